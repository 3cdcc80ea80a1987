"""The event tables that the Gravitational Wave Open Science Center exports."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bhpop.catalogs.event_lists import EVENT_LISTS, passing
from bhpop.catalogs.events import full_name
from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.tables import Table, read_table

NAMES, VERSION = ("commonName", "common_name", "name"), "version"
SNR, FAR, SECONDARY = "network_matched_filter_snr", "far", "mass_2_source"


@dataclass(frozen=True)
class Selection:
    """The `wanted` events must all be given, and the `allowed` ones may be. For each of the
    `undecided`, the tables leave blank the column that would decide."""

    wanted: Sequence[str]
    allowed: Sequence[str] = ()
    undecided: Mapping[str, str] = field(default_factory=dict)

    def keeps(self, name: str) -> bool:
        """Whether an event that was given belongs in the catalog."""
        if name in self.undecided and name not in self.allowed:
            raise InputError(
                f"{name}: its {self.undecided[name]} is blank in every GWOSC table given; add a "
                "table that has it, or exclude the event"
            )
        return name in self.wanted or name in self.allowed


def select_candidates(
    paths: Iterable[str | Path], max_far: float, min_secondary_mass: float
) -> Selection:
    """By false-alarm rate per year, and by median secondary mass in M☉."""
    fars, masses = _latest(paths, (FAR, SECONDARY))
    # Blanks are given the benefit of the doubt, to find the events for which they matter.
    hopeful = {name: (fars.get(name, 0.0), masses.get(name, np.inf)) for name in fars | masses}
    chosen = passing(hopeful, max_far, min_secondary_mass)
    blank = {n: SECONDARY if n in fars else FAR for n in chosen if n not in fars or n not in masses}
    # The cumulative table has no rates for O1 and O2, but the LVK's list puts them below 1 a year.
    listed = set(EVENT_LISTS["gwtc3"] if max_far >= 1 else ())
    allowed = [name for name, column in blank.items() if column == FAR and name in listed]
    return Selection([name for name in chosen if name not in blank], allowed, blank)


def read_snrs(paths: Iterable[str | Path]) -> dict[str, float]:
    """SNR by event name. Events without one are skipped."""
    return _latest(paths, (SNR,))[0]


def _latest(paths: Iterable[str | Path], columns: Sequence[str]) -> list[dict[str, float]]:
    """Each column by event name. Later tables prevail, and within a table the highest version;
    a blank replaces nothing."""
    latest: list[dict[str, float]] = [{} for _ in columns]
    for path in paths:
        table, names = _read(Path(path), columns)
        versions = table.numbers(VERSION) if VERSION in table.columns else np.zeros(len(names))
        for column, values in zip(columns, latest, strict=True):
            numbers = table.numbers(column, blank_allowed=True)
            seen: dict[tuple[str, float], float] = {}
            for row in (r for r in np.argsort(versions, kind="stable") if np.isfinite(numbers[r])):
                name, value, place = names[row], float(numbers[row]), f"line {table.lines[row]}"
                if value < 0 or (value == 0 and column != FAR):
                    raise InputError(f"{path}, {place}: {column} is {value:g}, not positive")
                if seen.setdefault((name, versions[row]), value) != value:
                    raise InputError(
                        f"{path}, {place}: gives {name} a second {column}, and no higher version; "
                        "keep one row"
                    )
                values[name] = value
    return latest


def _read(path: Path, columns: Sequence[str]) -> tuple[Table, list[str]]:
    table = read_table(path, (NAMES[0], *columns, *NAMES[1:], VERSION), at_least=len(columns) + 1)
    label = next((name for name in NAMES if name in table.columns), NAMES[0])
    for name in (name for name in (label, *columns) if name not in table.columns):
        raise InputError(f"{path}: has no {name} column")
    for line, name in zip(table.lines, table.columns[label], strict=True):
        if not name:
            raise InputError(f"{path}, line {line}: {label} is blank")
    return table, [full_name(name) for name in table.columns[label]]
