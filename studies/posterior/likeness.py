"""Whether a catalog's events look like a simulator's: a scan for any range with too many or few."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, xlogy

# The ends of the ranges, as shares of the simulated events. They crowd into the tails.
ENDS = np.array([0, *ndtr(np.linspace(-3, 3, 41)), 1])
FALSE_ALARM = 0.03
type Estimates = Mapping[str, np.ndarray]


def _scores(below: np.ndarray, size: int) -> np.ndarray:
    """The signed root of each range's binomial deviance, from the counts `below` each of `ENDS`."""
    low, high = np.triu_indices(len(ENDS), 1)
    expected, inside = size * (ENDS[high] - ENDS[low]), np.arange(size + 1)[:, None]
    outside = size - inside
    table = xlogy(inside, inside / expected) + xlogy(outside, outside / (size - expected + 1e-12))
    table = np.sign(inside - expected) * np.sqrt(table.clip(0))
    return np.take_along_axis(table, below[:, high] - below[:, low], axis=0)


def likeness(
    observed: Estimates, simulated: Estimates, picks: np.ndarray, fits: np.ndarray
) -> dict[str, Any]:
    """The range of any quantity that is least like many `simulated` events, with its p-value.

    That counts the search over all ranges and quantities. A fit takes up part of any excess, so
    each range is judged by what its catalog's fit does not explain.

    Args:
        picks: Catalogs of simulated events, as (catalogs, events) of their numbers.
        fits: The fitted parameters of the observed catalog, and then of each of those.
    """
    size, by_chance, found = picks.shape[1], np.zeros(len(picks)), []
    trends = np.column_stack([np.ones(len(fits)), fits])
    for name, column in simulated.items():
        edges = np.quantile(column, ENDS[1:-1])
        cells = np.vstack([edges.searchsorted(observed[name]), edges.searchsorted(column)[picks]])
        below = np.cumsum([np.bincount(row + 1, minlength=len(ENDS)) for row in cells], axis=1)
        scores = _scores(below, size)
        left = scores - trends @ (np.linalg.pinv(trends[1:]) @ scores[1:])
        excess = np.abs(left) * scores[1:].std(axis=0) / (left[1:].std(axis=0) + 1e-9)
        by_chance = np.maximum(by_chance, excess[1:].max(axis=1))
        low, high = (ends[excess[0].argmax()] for ends in np.triu_indices(len(ENDS), 1))
        edges = np.array([observed[name].min(), *edges, observed[name].max()])
        worst = {
            "quantity": name,
            "range": [min(edges[low], edges[low + 1]), max(edges[high], edges[high - 1])],
            "observed": int(below[0, high] - below[0, low]),
            "expected": size * (ENDS[high] - ENDS[low]),
        }
        found.append((excess[0].max(), worst))
    largest, worst = max(found, key=lambda pair: pair[0])
    p_value = float(1 + np.sum(by_chance >= largest)) / (1 + len(picks))
    return worst | {"p_value": p_value, "passes": p_value > FALSE_ALARM}
