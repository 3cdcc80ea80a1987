"""Heavy events at low and high redshift, split at the median as in Fishbach et al. 2021 (F)."""

from typing import Any

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.weights import relative_weights, weighted_quantiles
from bhpop.populations.core.formula import Draws
from bhpop.populations.model import Model
from bhpop.simulators.sources.resampling import each_population_weight
from bhpop.studies.posterior.curves import Band

HEAVY = 45.0
SHARES = 1 - np.geomspace(0.5, 0.002, 49)


def split_masses(mass: np.ndarray, redshift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted masses of the nearer half of the events and of the farther, along the last axis."""
    ordered = np.take_along_axis(mass, np.argsort(redshift, axis=-1), axis=-1)
    low, high = np.array_split(ordered, 2, axis=-1)
    return np.sort(low), np.sort(high)


def detection_expectations(
    model: Model, draws: Draws, injections: Injections
) -> tuple[Band, np.ndarray]:
    """Without Poisson noise, for each draw: the far bin's mass quantiles minus the near bin's
    (F figure 11), and the share of all detections that are heavy and near, and heavy and far."""
    source = injections.samples.source_frame(model.cosmology)
    order = np.argsort(source.mass_1)
    mass, redshift = source.mass_1[order], source.redshift[order]
    by_redshift, gaps, heavy = np.argsort(redshift), [], []
    for log_weights in each_population_weight(
        model, draws, injections.samples[order], injections.place
    ):
        weights = relative_weights(log_weights)
        median = weighted_quantiles(redshift[by_redshift], weights[by_redshift], np.array(0.5))
        bins = [weights * (redshift <= median), weights * (redshift > median)]
        low, high = (weighted_quantiles(mass, part, SHARES) for part in bins)
        gaps.append(high - low)
        heavy.append([part[mass > HEAVY].sum() / weights.sum() for part in bins])
    return Band(SHARES, np.array(gaps)), np.array(heavy)


def percentile_estimate(first: Band, second: Band) -> dict[str, Any]:
    """F's estimate: the catalog size that resolves the quantile where two 90% bands part."""
    apart = (first.q05 > second.q95) | (second.q05 > first.q95)
    share = float(SHARES[apart.argmax()]) if apart.any() else None
    return {"quantile": share, "n_events": None if share is None else 2 / (1 - share)}
