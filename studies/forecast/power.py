"""From a forecast's catalogs to thresholds, power, and the size at which that power is reached."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bhpop.catalogs.posterior import quantiles
from bhpop.studies.validation.mock_fits import split_failures
from bhpop.studies.validation.ranks import by_name

GOALS = (0.5, 0.9)
RESAMPLES = 300


def fewest_catalogs(false_alarm: float) -> int:
    """The fewest catalogs that can set a threshold at this false-alarm rate."""
    return math.ceil(1 / false_alarm) - 1


def threshold(null: np.ndarray, false_alarm: float) -> np.ndarray:
    """The value that one more draw of `null` exceeds with a chance of at most `false_alarm`."""
    count = null.shape[-1]
    place = math.ceil((1 - false_alarm) * (count + 1) - 1e-9)
    return np.asarray(np.sort(null)[..., min(place, count) - 1])


def power(
    signal: np.ndarray, null: np.ndarray, false_alarm: float, sign: float
) -> dict[str, float]:
    """The chance that sign × statistic passes its threshold. The error counts the threshold's."""
    signal, null, rng = sign * signal, sign * null, np.random.default_rng(0)
    level = threshold(null, false_alarm)
    again = [rng.choice(column, (RESAMPLES, len(column))) for column in (signal, null)]
    spread = np.mean(again[0] > threshold(again[1], false_alarm)[:, None], axis=1).std()
    return {
        "threshold": float(sign * level),
        "power": float(np.mean(signal > level)),
        "error": max(float(spread), 1 / (len(signal) + 1)),
    }


def reach(
    sizes: Sequence[int], years: Sequence[float], powers: Sequence[float], goal: float
) -> dict[str, Any] | None:
    """Where the power passes `goal` for good, linear in ln N; None if not by the largest size."""
    short = [place for place, value in enumerate(powers) if value < goal]
    if not short:
        return {"n_events": sizes[0], "years": years[0], "or_fewer": True}
    if short[-1] == len(sizes) - 1:
        return None
    pair = slice(short[-1], short[-1] + 2)
    size = float(np.exp(np.interp(goal, powers[pair], np.log(sizes[pair]))))
    return {
        "n_events": round(size),
        "years": float(np.interp(size, sizes, years)),
        "or_fewer": False,
    }


def _curve(
    rows: list[dict[str, float]], sizes: Sequence[int], years: Sequence[float]
) -> dict[str, Any]:
    powers = [row["power"] for row in rows]
    goals = {f"{100 * goal:.0f}": reach(sizes, years, powers, goal) for goal in GOALS}
    return {"by_size": dict(zip(map(str, sizes), rows, strict=True)), "reach": goals}


def _columns(records: Sequence[Any], key: str) -> dict[str, np.ndarray]:
    """Each as (sizes, catalogs)."""
    by_size = [
        by_name([row[key] for row in rows])
        for rows in zip(*(r["sizes"] for r in records), strict=True)
    ]
    return {name: np.array([columns[name] for columns in by_size]) for name in by_size[0]}


def _outlook(
    own: Sequence[Any], other: Sequence[Any], first: bool, sizes: Sequence[int], false_alarm: float
) -> dict[str, Any]:
    """What to expect if the hypothesis of the catalogs `own` is true."""
    years = [
        quantiles(column)
        for column in np.array([[row["years"] for row in r["sizes"]] for r in own]).T
    ]
    typical = [row["median"] for row in years]
    signals, tests = _columns(own, "statistics"), {}
    for name, nulls in _columns(other, "statistics").items() if other else ():
        higher = (
            first if name == "log_bayes_factor" else signals[name][-1].mean() >= nulls[-1].mean()
        )
        rows = [
            power(s, n, false_alarm, 1 if higher else -1)
            for s, n in zip(signals[name], nulls, strict=True)
        ]
        tests[name] = {"side": "above" if higher else "below"} | _curve(rows, sizes, typical)
    measured, excluded = [record for record in own if "width_90" in record["sizes"][0]], None
    if (credibility := signals.get("growth_credibility")) is not None:
        shares = np.mean((credibility > 0.95) | (credibility < 0.05), axis=1)
        errors = np.maximum(np.sqrt(shares * (1 - shares) / len(own)), 1 / (len(own) + 1))
        excluded = _curve(
            [{"power": p, "error": e} for p, e in zip(shares, errors, strict=True)], sizes, typical
        )
    return {
        "catalogs": len(own),
        "years": dict(zip(map(str, sizes), years, strict=True)),
        "tests": tests,
        "zero_growth_excluded": excluded,
        "width_90": {
            name: dict(zip(map(str, sizes), map(quantiles, widths), strict=True))
            for name, widths in (_columns(measured, "width_90") if measured else {}).items()
        },
    }


def summarise_forecast(
    records: Sequence[dict[str, Any]],
    labels: Sequence[str],
    sizes: Sequence[int],
    false_alarm: float,
) -> dict[str, Any]:
    """Each hypothesis's powers, times and widths, from the catalogs' records."""
    sides = [
        split_failures([r for r in records if r["hypothesis"] == side])
        for side in range(len(labels))
    ]
    finished = [*(side[0] for side in sides), []]
    outlooks = [
        {"label": label}
        | _outlook(finished[side], finished[1 - side], side == 0, sizes, false_alarm)
        for side, label in enumerate(labels)
    ]
    failures = [record for _, failed in sides for record in failed]
    verified = [
        {
            "catalog": record["catalog"],
            "n_events": size,
            "quick": row["statistics"],
            "full": row["full_statistics"],
        }
        for record in records
        if "sizes" in record
        for size, row in zip(sizes, record["sizes"], strict=True)
        if "full_statistics" in row
    ]
    return {
        "sizes": list(sizes),
        "false_alarm_rate": false_alarm,
        "hypotheses": outlooks,
        "verified": verified,
        "catalogs": len(records),
        "failed": len(failures),
        "failures": failures,
    }
