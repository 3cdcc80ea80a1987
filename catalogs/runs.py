"""The LVK's observing runs, and whether a selection function covers those of a catalog."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from bhpop.catalogs.event_lists import run_of
from bhpop.catalogs.events import Catalog


class ObservingRun(NamedTuple):
    """Times are in years. `longest` also counts the break or engineering run before it."""

    live: float
    calendar: float
    longest: float
    binary_black_holes: int


# Live times have two or more detectors on. For O4 they are lower bounds, and O4c's count is rough.
OBSERVING_RUNS = {
    "O1": ObservingRun(0.133, 0.354, 0.354, 3),
    "O2": ObservingRun(0.323, 0.734, 0.734, 7),
    "O3a": ObservingRun(0.41, 0.501, 0.501, 36),
    "O3b": ObservingRun(0.34, 0.41, 0.494, 23),
    "O4a": ObservingRun(0.3, 0.649, 0.756, 84),
    "O4b": ObservingRun(0.3, 0.802, 1.002, 104),
    "O4c": ObservingRun(0.2, 0.805, 0.805, 60),
}
# The analysis times of released injection sets, in years. Each tells its runs beyond doubt.
_RELEASED = {
    0.911019: ("O3a", "O3b"),
    2.000456: ("O1", "O2", "O3a", "O3b"),
    1.367379: ("O1", "O2", "O3a", "O3b"),
    0.755647: ("O4a",),
    1.757725: ("O4a", "O4b"),
}
SLACK = 0.02
# A run may have no event by chance, but not if that is less likely than this.
SMALLEST_CHANCE = 0.01
type Runs = Sequence[str]


def released_runs(years: float) -> Runs | None:
    """The runs of the released injection set that has exactly this analysis time, if any."""
    return next((runs for time, runs in _RELEASED.items() if abs(years - time) < 1e-4), None)


def runs_lasting(years: float) -> list[Runs]:
    """Each stretch of runs that an analysis time of `years` may belong to."""
    if runs := released_runs(years):
        return [runs]
    names, by_calendar, possible = list(OBSERVING_RUNS), list[Runs](), list[Runs]()
    for start, stop in combinations(range(len(names) + 1), 2):
        stretch = names[start:stop]
        live, calendar, longest, _ = map(sum, zip(*map(OBSERVING_RUNS.get, stretch), strict=True))
        if math.isclose(years, calendar, rel_tol=SLACK):
            by_calendar.append(stretch)
        if live * (1 - SLACK) <= years <= longest * (1 + SLACK):
            possible.append(stretch)
    return by_calendar or possible


def runs_of(events: Catalog) -> list[str]:
    """The runs of the events whose names carry a date."""
    present = set(map(run_of, events.names))
    return [run for run in OBSERVING_RUNS if run in present]


def runs_without_events(runs: Runs, events: Catalog) -> list[str]:
    """Those of `runs` that no event is from, if every event has a date."""
    present = set(map(run_of, events.names))
    return [] if None in present else [run for run in runs if run not in present]


def mismatch(runs: Runs, events: Catalog) -> str | None:
    """Why `events` cannot be the detections of `runs`; None if they can."""
    if foreign := [name for name in events.names if run_of(name) not in (None, *runs)]:
        others = f", and {len(foreign) - 1} more events are from other runs" * (len(foreign) > 1)
        return f"{foreign[0]} is from {run_of(foreign[0])}{others}"
    empty = runs_without_events(runs, events)
    missing, total = (sum(OBSERVING_RUNS[r].binary_black_holes for r in s) for s in (empty, runs))
    if (1 - missing / total) ** len(events) < SMALLEST_CHANCE:
        return f"none of the {len(events)} events is from {' or '.join(empty)}"
    return None


def mismatch_with_time(years: float, events: Catalog) -> str | None:
    """`mismatch`, where the analysis time is all that is known of the runs."""
    candidates, own = runs_lasting(years), runs_of(events)
    if not own or any(mismatch(runs, events) is None for runs in candidates):
        return None
    if len(candidates) == 1:
        runs = candidates[0]
        return f"{years:.4g} yr is that of {' '.join(runs)}, but {mismatch(runs, events)}"
    calendar = sum(OBSERVING_RUNS[run].calendar for run in own)
    return f"{years:.4g} yr is not that of the events' runs, {' '.join(own)} ({calendar:.3g} yr)"
