"""Events with their posterior samples, and catalogs of them."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bhpop.catalogs.event_lists import O1_O2
from bhpop.catalogs.samples import Samples
from bhpop.runtime.errors import InputError, unknown

MAX_EVENTS = 20_000
MAX_SAMPLES = 200_000_000
# Catalog names without a time of day. On these days another event may share the date.
SHORT_NAMES = {name[:8]: name for name in (*O1_O2.split(), "GW190412_053044", "GW190521_030229")}


def full_name(name: str) -> str:
    """An event's one name. "GW190521" is GW190521_030229, never GW190521_074359."""
    if re.fullmatch(r"GW\d{6}(_\d{6})?", name.strip(), re.I):
        name = name.strip().upper()
    return SHORT_NAMES.get(name, name)


@dataclass(frozen=True)
class Event:
    """`origin` records the file, and the analysis and prior that were read from it."""

    name: str
    samples: Samples
    origin: Mapping[str, str] = field(default_factory=dict)

    @property
    def place(self) -> str:
        path = self.origin.get("path", "")
        return path if self.name[:8] in path else f"{path} event {self.name}".strip()

    def __post_init__(self) -> None:
        self.samples.check(self.place)


@dataclass(frozen=True)
class Catalog:
    events: Sequence[Event]

    def __post_init__(self) -> None:
        if not 1 <= len(self) <= MAX_EVENTS:
            raise InputError(f"a catalog needs 1 to {MAX_EVENTS:,} events, not {len(self):,}")
        seen: dict[str, Event] = {}
        for event in self:
            for key in (full_name(event.name), event.samples.digest()):
                if key in seen:
                    raise InputError(f"{event.place}: is the same event as {seen[key].place}")
                seen[key] = event

    def __len__(self) -> int:
        return len(self.events)

    def __iter__(self) -> Iterator[Event]:
        return iter(self.events)

    def __repr__(self) -> str:
        return f"Catalog({len(self)} events, {sum(len(e.samples) for e in self):,} samples)"

    @property
    def names(self) -> list[str]:
        return [event.name for event in self]

    def marked(self, entries: Mapping[str, str]) -> Catalog:
        return Catalog([replace(event, origin={**event.origin, **entries}) for event in self])

    def without(self, *names: str) -> Catalog:
        present = [full_name(name) for name in self.names]
        for name in names:
            if full_name(name) not in present:
                started = [known for known in self.names if known.startswith(name.upper())]
                raise unknown("event", name, started or self.names)
        dropped = {full_name(name) for name in names}
        return Catalog([event for event in self if full_name(event.name) not in dropped])

    def digest(self) -> str:
        """Equal for the same samples under the same priors, in any order of events."""
        parts = [f"{e.samples.digest()} {e.samples.log_prior.mean():.3f}" for e in self]
        return hashlib.sha256(" ".join(sorted(parts)).encode()).hexdigest()


def require_read(given: object, kind: type, reader: str) -> None:
    if not isinstance(given, kind):
        raise InputError(f"expected what bhpop.{reader} returns, and got {type(given).__name__}")
