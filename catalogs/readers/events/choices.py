"""What a user states about event files that do not tell it themselves."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bhpop.catalogs.events import EXACT
from bhpop.catalogs.readers.events.column_names import MAPPABLE
from bhpop.catalogs.readers.events.sampling_priors import DISTANCE_PRIORS, MASS_PRIORS
from bhpop.catalogs.readers.events.spin_priors import SPIN_PRIORS
from bhpop.runtime.errors import InputError, require_positive, unknown

_KNOWN = {
    "distance_prior": DISTANCE_PRIORS,
    "mass_frame": ("detector", "source"),
    "mass_prior": tuple(MASS_PRIORS),
    "spin_prior": SPIN_PRIORS,
}


@dataclass(frozen=True)
class Choices:
    """The arguments of `read_events` of these names. An event's `origin` records them."""

    label: str | None = None
    distance_prior: str | None = None
    mass_frame: str | None = None
    mass_prior: str | None = None
    spin_prior: str | None = None
    max_spin: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    exact: bool = False

    def __post_init__(self) -> None:
        for name, known in _KNOWN.items():
            if (choice := getattr(self, name)) not in (None, *known):
                raise unknown(name.replace("_", " "), str(choice), known)
        if self.max_spin is not None:
            require_positive("the largest spin", self.max_spin)
            if self.max_spin > 1:
                raise InputError(f"the largest spin must be at most 1, not {self.max_spin}")
        if not isinstance(self.columns, Mapping):
            raise InputError('give columns as a dict, such as {"mass_1": "heavier"}')
        for name, own in self.columns.items():
            if name not in MAPPABLE:
                raise InputError(
                    f"{unknown('column', str(name), MAPPABLE)} (bhpop's name is first)"
                )
            if not isinstance(own, str):
                raise InputError(f"give the column for {name} by its name, not as {own!r}")
            if list(self.columns.values()).count(own) > 1:
                raise InputError(f"the column {own} is given for two quantities")

    @classmethod
    def recorded(cls, origin: Mapping[str, Any]) -> Choices:
        """Those that read an event again as its `origin` says that it was read."""
        named = {n: origin[n] for n, known in _KNOWN.items() if origin.get(n) in known}
        return cls(
            label=origin.get("label"),
            max_spin=float(origin["max_spin"]) if "max_spin" in origin else None,
            columns=json.loads(origin.get("columns", "{}")),
            exact=origin.get(EXACT) == "yes",
            **{"spin_prior": SPIN_PRIORS[0]} | named,
        )

    def with_any_priors(self) -> Choices:
        """With the usual prior for each that is not stated."""
        priors = ("distance_prior", "mass_prior", "spin_prior")
        usual: dict[str, Any] = {name: getattr(self, name) or _KNOWN[name][0] for name in priors}
        return replace(self, **usual)

    def require_used(self, origins: Sequence[Mapping[str, str]]) -> None:
        """Refuse a column that no file has, or a mass or spin prior that every file overrules."""
        used = {pair for o in origins for pair in json.loads(o.get("columns", "{}")).items()}
        for name, own in self.columns.items():
            if (name, own) not in used:
                raise InputError(f"no event has the column {own}, which --columns gives for {name}")
        for name in ("mass_prior", "spin_prior", "max_spin"):
            stated = getattr(self, name)
            told = {origin.get(name, "stored with the samples") for origin in origins}
            if stated and str(float(stated) if name == "max_spin" else stated) not in told:
                raise InputError(
                    f"--{name.replace('_', '-')} {stated} serves no event, since every file tells "
                    f"its own ({', '.join(sorted(told))}); leave it out"
                )
