"""Statistics of weighted draws."""

import numpy as np

from bhpop.catalogs.posterior import QUANTILES

REPORTED = np.array(list(QUANTILES.values()))


def effective_size(weights: np.ndarray) -> float:
    """Kish's effective number of draws."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0


def relative_weights(log_weights: np.ndarray) -> np.ndarray:
    """Weights whose largest is 1, unless all are zero."""
    log_weights = np.asarray(log_weights, float)
    return np.exp(log_weights - float(log_weights.max(initial=-1e300)))


def capped(weights: np.ndarray, count: int) -> np.ndarray:
    """Level the `count` largest weights, so that a few draws cannot dominate a fit."""
    positive = np.sort(weights[weights > 0])
    level = float(positive[-min(count, len(positive))]) if len(positive) else 0.0
    return weights.clip(max=level)


def limited(weights: np.ndarray, share: float) -> np.ndarray:
    """Weights that add up to 1, of which none is above `share` unless too few are positive."""
    ordered = np.sort(weights[weights > 0])[::-1][: int(0.5 / share)]
    rest = np.sort(weights).cumsum()[::-1][: len(ordered)]
    levels = share * rest / (1 - share * np.arange(len(ordered)))
    weights = weights.clip(max=max(levels.min(), ordered[-1]))
    return np.asarray(weights / weights.sum())


def weighted_quantiles(column: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values below which `shares` of the weight lie."""
    order = np.argsort(column)
    below, ordered = weights[order].cumsum(), column[order]
    return np.interp(shares, below / below[-1], ordered)


def quantile_error(column: np.ndarray, weights: np.ndarray) -> float:
    """The largest standard error of the reported quantiles, as a share of the 90% width."""
    order = np.argsort(column)
    ordered = weights[order] / weights.sum()
    below, squares = np.cumsum(ordered), np.cumsum(ordered**2)
    inner = np.interp(REPORTED, below, squares)
    spread = np.sqrt(inner * (1 - REPORTED) ** 2 + (squares[-1] - inner) * REPORTED**2)
    low, centre, high = np.interp(REPORTED + np.outer([-2, 0, 2], spread), below, column[order])
    return float((high - low).max() / 4 / max(centre[-1] - centre[0], 1e-300))


def systematic_counts(expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers with the `expected` means, whose running sum never strays by more than one."""
    return np.diff(np.floor(np.append(0, np.cumsum(expected)) + rng.random())).astype(int)


def log_unit_normal(scores: np.ndarray) -> np.ndarray:
    """ln of the unit normal's density at each row."""
    return np.asarray(-0.5 * (scores**2 + np.log(2 * np.pi)).sum(axis=1))
