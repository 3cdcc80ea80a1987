"""Whether a catalog's events look like a simulator's: a scan for any range with too many or few."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, xlogy

# The ends of the ranges, as shares of the simulated events. They crowd into the tails.
ENDS = np.array([0, *ndtr(np.linspace(-3, 3, 41)), 1])
CATALOGS, FALSE_ALARM = 2000, 0.03
type Estimates = Mapping[str, np.ndarray]


def _deviances(below: np.ndarray, size: int) -> np.ndarray:
    """The binomial deviance of each range, from the counts `below` each of `ENDS`."""
    low, high = np.triu_indices(len(ENDS), 1)
    inside, expected = below[..., high] - below[..., low], size * (ENDS[high] - ENDS[low])
    outside = size - inside
    return np.asarray(
        xlogy(inside, inside / expected) + xlogy(outside, outside / (size - expected + 1e-12))
    )


def likeness(observed: Estimates, simulated: Estimates, rng: np.random.Generator) -> dict[str, Any]:
    """The range of any quantity that is least like many `simulated` events, with its p-value.

    That counts the search over all ranges and quantities. The simulator was fitted to these
    events, so it errs on the high side.
    """
    size, pool = (len(next(iter(columns.values()))) for columns in (observed, simulated))
    picks, by_chance, found = rng.integers(pool, size=(CATALOGS, size)), np.zeros(CATALOGS), []
    for name, column in simulated.items():
        edges = np.quantile(column, ENDS[1:-1])
        cells = np.searchsorted(edges, np.vstack([observed[name], column[picks]])) + 1
        below = np.cumsum([np.bincount(row, minlength=len(ENDS)) for row in cells], axis=1)
        deviances = _deviances(below, size)
        by_chance = np.maximum(by_chance, deviances[1:].max(axis=1))
        low, high = (ends[deviances[0].argmax()] for ends in np.triu_indices(len(ENDS), 1))
        edges = np.array([observed[name].min(), *edges, observed[name].max()])
        worst = {
            "quantity": name,
            "range": [min(edges[low], edges[low + 1]), max(edges[high], edges[high - 1])],
            "observed": int(below[0, high] - below[0, low]),
            "expected": size * (ENDS[high] - ENDS[low]),
        }
        found.append((deviances[0].max(), worst))
    deviance, worst = max(found, key=lambda pair: pair[0])
    p_value = float(1 + np.sum(by_chance >= deviance)) / (1 + CATALOGS)
    return worst | {"p_value": p_value, "passes": p_value > FALSE_ALARM}
