"""Events with their posterior samples, and catalogs of them."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product

import numpy as np

from bhpop.catalogs.event_lists import O1_O2, SUPEREVENTS, date_of
from bhpop.catalogs.samples import Samples
from bhpop.catalogs.weights import effective_size
from bhpop.populations.core.binaries import chirp_mass
from bhpop.runtime.errors import InputError, unknown

MAX_EVENTS = 100_000
MAX_SAMPLES = 200_000_000
# An event's Monte Carlo error is the scatter of its own samples, and fewer than this understate it.
MIN_EVENT_SAMPLES = 20
# Entries of an `origin`: values without measurement error, and digests after and before `merged`.
EXACT, MERGED = "exact", "merged_digest"
# Catalog names without a time of day. On these days another event may share the date.
_SHORT_IN_O3 = ("GW190412_053044", "GW190425_081805", "GW190521_030229", "GW190814_211039")
SHORT_NAMES = {name[:8]: name for name in (*O1_O2.split(), *_SHORT_IN_O3)}
# Two names of one kind are two events.
_NAME_KINDS = (r"GW\d+_\d+", r"GW\d+[A-Z]+", r"S\d+[a-z]+")


def full_name(name: str) -> str:
    """An event's one name. "GW190521" and "S190521g" are GW190521_030229, never GW190521_074359."""
    if date_of(bare := name.strip()):
        name = bare.capitalize() if bare[0] in "Ss" else bare.upper()
    return SHORT_NAMES.get(name) or SUPEREVENTS.get(name, name)


@dataclass(frozen=True)
class Event:
    """`origin` records the file, and the analysis and prior that were read from it."""

    name: str
    samples: Samples
    origin: Mapping[str, str] = field(default_factory=dict)

    @property
    def place(self) -> str:
        """What error messages call it."""
        path = self.origin.get("path", "")
        return path if self.name[:8] in path else f"{path} event {self.name}".strip()

    def __post_init__(self) -> None:
        self.samples.check(self.place)

    def merged(self) -> Event:
        """With each repeated row once, so that its copies do not pass for independent draws."""
        if (samples := self.samples.merged()) is self.samples:
            return self
        digests = f"{_digest(samples)} from {self.digest()}"
        return Event(self.name, samples, {**self.origin, MERGED: digests})

    def digest(self) -> str:
        """That of the rows as their file lists them, which is how a saved fit knows them."""
        own = _digest(self.samples)
        merged, _, listed = self.origin.get(MERGED, "").partition(" from ")
        return listed if merged == own else own


def _digest(samples: Samples) -> str:
    return f"{samples.digest()} {samples.log_prior.mean(dtype=float):.3f}"


def _may_be_one(first: Event, second: Event) -> bool:
    """Whether their chirp masses overlap, and their distances too."""
    low, high = np.stack([_intervals(event.samples) for event in (first, second)], axis=1)
    return bool((low.max(axis=0) <= high.min(axis=0)).all())


def _intervals(samples: Samples) -> np.ndarray:
    even = samples.equally_weighted()
    columns = chirp_mass(even.mass_1_detector, even.mass_2_detector), even.luminosity_distance
    return np.asarray(np.quantile(columns, [0.01, 0.99], axis=1))


@dataclass(frozen=True)
class Catalog:
    """Distinct events, in order."""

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

    def require_distinct(self) -> None:
        """Refuse what looks like one event under two kinds of name, such as GW… and S…."""
        days: dict[str, dict[tuple[bool, ...], list[Event]]] = {}
        for event in self:
            if date := date_of(name := full_name(event.name)):
                kind = tuple(bool(re.fullmatch(pattern, name)) for pattern in _NAME_KINDS)
                days.setdefault(date, {}).setdefault(kind, []).append(event)
        groups = (pair for day in days.values() for pair in combinations(day.values(), 2))
        for first, second in (pair for group in groups for pair in product(*group)):
            if _may_be_one(first, second):
                raise InputError(
                    f"{second.place}: may be the same event as {first.place}, since their dates, "
                    "chirp masses and distances agree; exclude one or, if they are two events, "
                    "name both files GWyymmdd_hhmmss"
                )

    def require_samples(self) -> None:
        """Refuse an event with too few samples to estimate its own Monte Carlo error.

        Copies count as one sample, and weighted samples by their effective number.
        """
        for event in (event for event in self if event.origin.get(EXACT) != "yes"):
            distinct = replace(event.samples, spins={}).merged()
            count = len(distinct) if distinct.weights is None else effective_size(distinct.weights)
            if round(count) < MIN_EVENT_SAMPLES:
                raise InputError(
                    f"{event.place}: has {count:.0f} independent sample(s), and estimating its "
                    f"Monte Carlo error takes {MIN_EVENT_SAMPLES}; give more samples, exclude it, "
                    "or state --exact if its values have no measurement error"
                )

    def __len__(self) -> int:
        return len(self.events)

    def __iter__(self) -> Iterator[Event]:
        return iter(self.events)

    def __repr__(self) -> str:
        return f"Catalog({len(self)} events, {sum(len(e.samples) for e in self):,} samples)"

    @property
    def names(self) -> list[str]:
        """Each event's."""
        return [event.name for event in self]

    def marked(self, entries: Mapping[str, str]) -> Catalog:
        """A copy with `entries` in every event's origin."""
        return Catalog([replace(event, origin={**event.origin, **entries}) for event in self])

    def without(self, *names: str) -> Catalog:
        """A copy that lacks those events."""
        present = [full_name(name) for name in self.names]
        for name in names:
            if full_name(name) not in present:
                raise unknown_event(name, self.names)
        dropped = {full_name(name) for name in names}
        return Catalog([event for event in self if full_name(event.name) not in dropped])

    def digest(self) -> str:
        """Equal for the same samples under the same priors, in any order of events."""
        return hashlib.sha256(" ".join(sorted(e.digest() for e in self)).encode()).hexdigest()


def unknown_event(name: str, names: Sequence[str]) -> InputError:
    """The error for an event that is not among `names`."""
    started = [known for known in names if known.startswith(name.upper())]
    return unknown("event", name, started or names)


def require_read(given: object, kind: type, reader: str) -> None:
    """Refuse a path or a frame in the place of what `reader` returns."""
    if not isinstance(given, kind):
        raise InputError(f"expected what bhpop.{reader} returns, and got {type(given).__name__}")
