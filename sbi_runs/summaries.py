"""The few numbers by which the network knows an event: moments of its posterior."""

from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from bhpop.catalogs.events import Catalog
from bhpop.populations.core.binaries import log_primary_over_chirp
from bhpop.populations.core.numerics import midpoints
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.simulators.detector.sensitivity import Detector, table_coordinates
from bhpop.simulators.measurement.observations import (
    Observations,
    log_sampling_prior,
    posterior_coordinates,
)

MEASURED = ("chirp mass", "mass ratio", "distance")
FEATURES = (*MEASURED, *(f"width in {name}" for name in MEASURED), "primary mass", "secondary mass")
NODES = 10
# Rough centres and spreads, so that every feature is of order one.
_CENTRES = np.array([3.2, 0.7, 7.6, -3.0, -1.8, -1.3, 3.2, 2.8])
_SPREADS = np.array([0.8, 0.15, 0.8, 1.5, 1.0, 1.0, 0.6, 0.6])
# Training blurs the moments as a finite sample does, and the widths as real noise does, from event
# to event and from catalog to catalog. The network then cannot lean on what only mock events obey.
TYPICAL_SAMPLES, EVENT_SCATTER, CATALOG_SCATTER = 1000, 0.2, 0.15


def _moments(columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and ln(standard deviations) of ln(chirp mass), q and ln(distance)."""
    means = columns @ weights
    return means, np.log((columns - means[..., None]) ** 2 @ weights + 1e-12) / 2


def _features(means: np.ndarray, log_widths: np.ndarray) -> np.ndarray:
    log_chirp, ratio, log_distance = means
    redshift = choose_cosmology().redshift(np.exp(log_distance))
    log_primary = log_chirp + log_primary_over_chirp(ratio.clip(1e-3)) - np.log1p(redshift)
    columns = [*means, *log_widths, log_primary, log_primary + np.log(ratio.clip(1e-3))]
    return np.asarray((np.stack(columns, axis=-1) - _CENTRES) / _SPREADS, np.float32)


def point_estimates(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each event's source-frame primary mass and distance."""
    columns = dict(zip(FEATURES, (features * _SPREADS + _CENTRES).T, strict=True))
    return np.exp(columns["primary mass"]), np.exp(columns["distance"])


def summarise_events(events: Catalog, detector: Detector) -> np.ndarray:
    """(events, features), with each posterior moved to the sampling prior of the mock ones."""
    rows = []
    for event in events:
        # Evenly thinned: more samples than this add time and no information.
        samples = event.samples[:: max(len(event.samples) // (4 * TYPICAL_SAMPLES), 1)]
        log_chirp = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)[0]
        place = log_chirp, samples.mass_ratio, np.log(samples.luminosity_distance)
        log_weights = log_sampling_prior(detector, *place) - samples.log_prior
        weights = np.exp(log_weights - log_weights.max())
        rows.append(_moments(np.array(place), weights / weights.sum()))
    return _features(*np.moveaxis(np.array(rows), 0, -1))


@cache
def _nodes() -> np.ndarray:
    """Four nearly uncorrelated orders of points with a unit normal's first five moments."""
    quantiles = ndtri(midpoints(NODES))

    def stretched(bend: float) -> np.ndarray:
        points = quantiles + bend * quantiles**3
        return np.asarray(points / points.std())

    points = stretched(brentq(lambda bend: np.mean(stretched(bend) ** 4) - 3, 0, 10))
    orders = np.random.default_rng(0).permuted(np.tile(points, (20_000, 4, 1)), axis=2)
    overlaps = np.triu(orders @ orders.swapaxes(1, 2), 1)
    return np.asarray(orders[np.abs(overlaps).max(axis=(1, 2)).argmin()])


def summarise_data(
    data: Observations, detector: Detector, rng: np.random.Generator | None = None
) -> np.ndarray:
    """The same moments straight from data, as (catalogs, events, features); blurred with `rng`."""
    columns = posterior_coordinates(detector, data.rows(np.s_[..., None]), _nodes())
    means, log_widths = _moments(np.array(columns), np.full(NODES, 1 / NODES))
    if rng is not None:
        means += rng.normal(size=means.shape) * np.exp(log_widths) / np.sqrt(TYPICAL_SAMPLES)
        log_widths += rng.normal(0, EVENT_SCATTER, means.shape)
        log_widths += rng.normal(0, CATALOG_SCATTER, (*means.shape[:-1], 1))
    return _features(means, log_widths)
