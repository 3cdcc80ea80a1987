"""The few numbers by which the network knows an event: moments of its posterior."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.samples import Samples
from bhpop.populations.cosmology import choose_cosmology
from bhpop.populations.numerics import even_points
from bhpop.simulators.detector import Detector, table_coordinates
from bhpop.simulators.measurement import Observations, log_sampling_prior, posterior_samples

FEATURES = 8
NODES = 16
# Rough centres and spreads, so that every feature is of order one.
_CENTRES = np.array([3.2, 0.7, 7.6, 3.2, 2.8, -3.0, -1.8, -1.3])
_SPREADS = np.array([0.8, 0.15, 0.8, 0.7, 0.7, 1.2, 0.3, 0.2])


def _moments(samples: Samples, weights: np.ndarray) -> np.ndarray:
    log_chirp = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)[0]
    stretch = 1 + choose_cosmology().redshift(samples.luminosity_distance)
    source_masses = np.log([samples.mass_1_detector / stretch, samples.mass_2_detector / stretch])
    measured = np.array([log_chirp, samples.mass_ratio, np.log(samples.luminosity_distance)])
    means = measured @ weights
    log_widths = np.log((measured - means[..., None]) ** 2 @ weights + 1e-12) / 2
    features = np.moveaxis(np.concatenate([means, source_masses @ weights, log_widths]), 0, -1)
    return np.asarray((features - _CENTRES) / _SPREADS, np.float32)


def summarise_events(events: Catalog, detector: Detector) -> np.ndarray:
    """(events, features), with each posterior moved to the sampling prior of the mock ones."""
    rows = []
    for event in events:
        samples = event.samples
        log_chirp = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)[0]
        place = log_chirp, samples.mass_ratio, np.log(samples.luminosity_distance)
        log_weights = log_sampling_prior(detector, *place) - samples.log_prior
        weights = np.exp(log_weights - log_weights.max())
        rows.append(_moments(samples, weights / weights.sum()))
    return np.array(rows)


@cache
def _nodes() -> np.ndarray:
    """A few points with exactly the mean and covariance of four unit normals."""
    half = ndtri(even_points(NODES // 2, 4))
    points = np.vstack([half, -half])
    return np.asarray(np.linalg.solve(np.linalg.cholesky(points.T @ points / NODES), points.T))


def summarise_data(data: Observations, detector: Detector) -> np.ndarray:
    """The same moments straight from simulated data, as (catalogs, events, features)."""
    samples = posterior_samples(detector, data.rows(np.s_[..., None]), _nodes())
    return _moments(samples, np.full(NODES, 1 / NODES))
