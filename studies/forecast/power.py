"""From a forecast's catalogs to thresholds, power, and the size at which that power is reached."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bhpop.catalogs.posterior import quantiles
from bhpop.studies.validation.mock_fits import split_failures
from bhpop.studies.validation.ranks import by_name

RESAMPLES = 400
# From a statistic under the truth and under its rival, along the last axis, to a chance.
type Chance = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Aims(NamedTuple):
    """The `power` sought, at a `false_alarm` rate or for an ln Bayes factor above `decisive`."""

    false_alarm: float = 0.05
    power: float = 0.9
    decisive: float = 5.0


@dataclass(frozen=True)
class Outcomes:
    """Catalogs of one size and hypothesis. Statistics are (independent groups, their catalogs)."""

    statistics: dict[str, np.ndarray]
    years: np.ndarray
    widths: dict[str, np.ndarray]

    @classmethod
    def joined(cls, parts: Sequence[Outcomes]) -> Outcomes:
        """Their groups in turn."""
        statistics, widths = (
            {name: np.concatenate([part[name] for part in own]) for name in own[0]}
            for own in ([p.statistics for p in parts], [p.widths for p in parts])
        )
        return cls(statistics, np.concatenate([part.years for part in parts]), widths)

    @classmethod
    def of_fits(cls, rows: Sequence[dict[str, Any]]) -> Outcomes:
        """From each catalog's record of this size."""
        statistics, widths = (
            by_name([r["statistics"] for r in rows]),
            [r.get("width_90") for r in rows],
        )
        return cls(
            {name: column[:, None] for name, column in statistics.items()},
            np.array([row["years"] for row in rows]),
            by_name(measured) if (measured := list(filter(None, widths))) else {},
        )


class Point(NamedTuple):
    """One catalog size. Those not `shown` only serve to place a size between the others."""

    size: int
    method: str
    sides: Sequence[Outcomes]
    shown: bool = True


def fitted_points(records: Sequence[dict[str, Any]], sizes: Sequence[int]) -> list[Point]:
    """From the records of fitted catalogs."""
    sides = sorted({record["hypothesis"] for record in records})
    finished = [split_failures([r for r in records if r["hypothesis"] == s])[0] for s in sides]
    return [
        Point(size, "fits", [Outcomes.of_fits([r["sizes"][step] for r in own]) for own in finished])
        for step, size in enumerate(sizes)
    ]


def fewest_catalogs(false_alarm: float) -> int:
    """The fewest catalogs that can set a threshold at this false-alarm rate."""
    return math.ceil(1 / false_alarm) - 1


def threshold(null: np.ndarray, false_alarm: float) -> np.ndarray:
    """The value that one more draw of `null` exceeds with a chance of at most `false_alarm`."""
    count = null.shape[-1]
    place = min(math.ceil((1 - false_alarm) * (count + 1) - 1e-9), count) - 1
    return np.asarray(np.partition(null, place)[..., place])


def power(false_alarm: float, sign: int, signal: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The chance that sign × statistic passes its threshold."""
    return np.asarray(np.mean(sign * signal > threshold(sign * null, false_alarm)[..., None], -1))


def _beyond(level: float, sign: int, signal: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.asarray(np.mean(sign * signal > level, axis=-1))


def _excludes_zero(credibility: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.asarray(np.mean(np.abs(credibility - 0.5) > 0.45, axis=-1))


def size_for(sizes: Sequence[int], chances: np.ndarray, goal: float) -> float:
    """Where `chances` pass `goal` for good: 0 if they do from the first, and ∞ if not by the last.

    A test's significance grows as √N, so the normal score of a chance is interpolated in that.
    """
    short = np.flatnonzero(chances < goal)
    if not len(short) or short[-1] == len(sizes) - 1:
        return math.inf if len(short) else 0.0
    pair = slice(int(short[-1]), int(short[-1]) + 2)
    return float(np.interp(ndtri(goal), ndtri(chances[pair]), np.sqrt(sizes[pair])) ** 2)


def _chances(points: Sequence[Point], side: int, name: str, chance: Chance) -> np.ndarray:
    """As (1 + RESAMPLES, points): of the catalogs themselves, and then of resampled ones."""
    columns = []
    for point in points:
        # All sizes of one method come from the same groups, so they are resampled alike.
        rng = np.random.default_rng(list(point.method.encode()))
        tables = [point.sides[s % len(point.sides)].statistics[name] for s in (side, side + 1)]
        # One fewer than all makes up for the spread that few groups hide.
        again = [t[rng.integers(len(t), size=(RESAMPLES, max(len(t) - 1, 1)))] for t in tables]
        found = (
            chance(*(t.ravel() for t in tables)),
            chance(*(t.reshape(RESAMPLES, -1) for t in again)),
        )
        columns.append(np.append(*found))
    return np.column_stack(columns)


def _reach(
    points: Sequence[Point], side: int, chances: np.ndarray, goal: float
) -> dict[str, Any] | None:
    """The size and time for `goal`, with 90% intervals. An end beyond the sizes is None."""
    sizes = [point.size for point in points]
    margins = np.minimum([0.5 / len(point.sides[side].years) for point in points], (1 - goal) / 2)
    found = np.array([size_for(sizes, row, goal) for row in chances.clip(margins, 1 - margins)])
    if found[0] == math.inf:
        return None
    # Each resampled size takes the pace of another catalog, so that a date has both errors.
    levels = np.append(0.5, np.linspace(0, 1, RESAMPLES + 2)[1:-1])
    paces = np.transpose([np.quantile(point.sides[side].years, levels) for point in points])
    years = np.array([np.interp(n, sizes, pace) for n, pace in zip(found, paces, strict=True)])
    ends = np.quantile(found[1:], [0.05, 0.95], method="nearest")
    known = (ends > 0) & (ends < math.inf)
    return {
        "n_events": round(max(found[0], sizes[0])),
        "years": float(years[0]),
        "or_fewer": bool(found[0] == 0),
        "n_events_90": [round(n) if ok else None for n, ok in zip(ends, known, strict=True)],
        "years_90": np.where(known, np.quantile(years[1:], [0.05, 0.95]), np.array(None)).tolist(),
    }


def _curve(
    points: Sequence[Point], side: int, aims: Aims, name: str, chance: Chance
) -> dict[str, Any]:
    chances = _chances(points, side, name, chance)
    rows = {
        str(point.size): {
            "power": float(column[0]),
            "error": max(float(column[1:].std()), 1 / (len(point.sides[side].years) + 1)),
        }
        for point, column in zip(points, chances.T, strict=True)
        if point.shown
    }
    goals = sorted({0.5, aims.power})
    reach = {f"{100 * goal:g}": _reach(points, side, chances, goal) for goal in goals}
    return {"by_size": rows, "reach": reach}


def outlook(points: Sequence[Point], side: int, aims: Aims) -> dict[str, Any]:
    """What to expect if hypothesis `side` is true."""
    shown, (*_, last) = {str(p.size): p for p in points if p.shown}, points
    own, curve, tests = last.sides[side], partial(_curve, points, side, aims), {}
    favour, rivalled = 1 - 2 * side, len(last.sides) == 2
    for name, signal in own.statistics.items() if rivalled else ():
        higher = signal.mean() >= last.sides[1 - side].statistics[name].mean()
        sign = favour if name == "log_bayes_factor" else 1 if higher else -1
        test = tests[name] = curve(name, partial(power, aims.false_alarm, sign))
        test["side"] = "above" if sign > 0 else "below"
        for size, point in shown.items():
            null = sign * point.sides[1 - side].statistics[name].ravel()
            test["by_size"][size]["threshold"] = sign * float(threshold(null, aims.false_alarm))
    widths: dict[str, dict[str, Any]] = {}
    for size, point in shown.items():
        for name, column in point.sides[side].widths.items():
            widths.setdefault(name, {})[size] = quantiles(column)
    decisive, grows = (
        partial(_beyond, aims.decisive, favour),
        "growth_credibility" in own.statistics,
    )
    return {
        "years": {size: quantiles(point.sides[side].years) for size, point in shown.items()},
        "tests": tests,
        "decisive": curve("log_bayes_factor", decisive) if rivalled else None,
        "zero_growth_excluded": curve("growth_credibility", _excludes_zero) if grows else None,
        "width_90": widths,
    }


def summarise_forecast(
    points: Sequence[Point], labels: Sequence[str], aims: Aims
) -> dict[str, Any]:
    """Each hypothesis's powers, times and widths."""
    return {
        "sizes": [point.size for point in points if point.shown],
        "methods": [point.method for point in points if point.shown],
        "false_alarm_rate": aims.false_alarm,
        "power": aims.power,
        "decisive": aims.decisive,
        "hypotheses": [
            {"label": label} | outlook(points, s, aims) for s, label in enumerate(labels)
        ],
    }
