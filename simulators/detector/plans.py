"""Observing plans: runs in sequence, each with a detector and a duration."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bhpop.catalogs.injections import PLAN
from bhpop.runtime.errors import InputError
from bhpop.simulators.detector.sensitivity import PLANS, Detector, find_detector

type DetectorChoice = str | Path | Detector
type PlanChoice = DetectorChoice | Sequence[DetectorChoice | tuple[DetectorChoice, float]]
MAX_YEARS = 1000.0


class Run(NamedTuple):
    """One detector, observing for some years."""

    detector: Detector
    years: float


def plan_origin(plan: Sequence[Run]) -> dict[str, str]:
    """Marks mock events and injections, so that those of different plans cannot be mixed."""
    return {PLAN: ", ".join(f"{d.name} {d.tag} for {years:g} yr" for d, years in plan)}


def stated_runs(text: str | None) -> list[tuple[str, float]]:
    """Each run's detector tag and years, from the text of `plan_origin`; none for real events."""
    return [(tag, float(t)) for tag, t in re.findall(r"(\(\w{6}\)) for (\S+) yr", text or "")]


def plan_label(plan: Sequence[Run]) -> str:
    """As a user would type it."""
    return " ".join(d.name + f":{years:.3g}" * (len(plan) > 1) for d, years in plan)


def plan_identity(plan: Sequence[Run]) -> list[str]:
    """Text that changes with any run's detector or duration."""
    return [f"{detector.name} {detector.digest()} {years:g}" for detector, years in plan]


def make_plan(choice: PlanChoice, years: float | None = None, range_factor: float = 1) -> list[Run]:
    """From a detector, "o3:0.9", a name in `PLANS`, or a list of those or of (detector, years)."""
    entries = [choice] if isinstance(choice, str | Path | Detector) else list(choice)
    named = [_split(run) for entry in entries for run in PLANS.get(str(entry).lower(), [entry])]
    if years is not None and (len(named) != 1 or named[0][1] is not None):
        raise InputError("give the observing time once: with --years, or as DETECTOR:YEARS")
    plan = []
    for name, stated in named:
        detector = find_detector(name).scaled(range_factor)
        duration = next(time for time in (stated, years, detector.years) if time is not None)
        if not 0 < duration <= MAX_YEARS:
            raise InputError(
                f"a run must last above 0 and up to {MAX_YEARS:g} years, not {duration}"
            )
        plan.append(Run(detector, float(duration)))
    if not plan:
        raise InputError("an observing plan needs at least one run")
    return plan


def _split(
    entry: DetectorChoice | tuple[DetectorChoice, float],
) -> tuple[DetectorChoice, float | None]:
    if isinstance(entry, tuple):
        return entry
    if isinstance(entry, str) and (match := re.fullmatch(r"(.+):(-?\d*\.?\d+)", entry)):
        return match[1], float(match[2])
    return entry, None
