"""Noisy data of a detected source, and samples of the exact posterior given those data.

The data are the observed SNR, which decided detection, and untruncated Gaussian measurements of
the chirp mass, ln q and the amplitude factor. Widths depend only on observed values,
so the likelihood stays Gaussian.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import log_primary_over_chirp
from bhpop.populations.core.numerics import Array, look_up, look_up_2d
from bhpop.simulators.detector.detection import Signals
from bhpop.simulators.detector.sensitivity import THRESHOLD, Detector, Width, log_optimal_snr

MIN_MASS_RATIO = 0.005
_LOG_CHIRPS = np.linspace(-3.0, 12.0, 3001)
_SCORE_RANGE = (-5.5, 5.5)


class Observations(NamedTuple):
    """The noisy data of some events."""

    log_chirp: np.ndarray  # detector frame
    log_mass_ratio: np.ndarray  # may lie above zero
    amplitude_score: np.ndarray
    snr: np.ndarray

    def rows(self, index: Array) -> Observations:
        """Every column at `index`."""
        return Observations(*(column[index] for column in self))


@cache
def _stretched_chirps(width: Width) -> np.ndarray:
    """ln(chirp mass) in units of its own width, where the noise is the same at every mass."""
    steps = np.diff(_LOG_CHIRPS) / width.by_mass((_LOG_CHIRPS[1:] + _LOG_CHIRPS[:-1]) / 2)
    return np.append(0, np.cumsum(steps))


def _shifted_chirp(width: Width, log_chirp: Array, snr: Array, score: Array) -> np.ndarray:
    stretched = _stretched_chirps(width)
    start = look_up(stretched, log_chirp, _LOG_CHIRPS[0], _LOG_CHIRPS[-1])
    return np.asarray(np.interp(start + score * width.by_snr(snr), stretched, _LOG_CHIRPS))


def _correlation(detector: Detector, log_chirp: Array, snr: Array) -> tuple[Array, Array]:
    """The shared and own parts of the noise in chirp mass and in ln q.

    Heavy binaries are measured in total mass, so their chirp mass rises with q.
    """
    tilt = detector.widths["chirp_ratio_tilt"](log_chirp, snr)
    return tilt / np.hypot(1, tilt), 1 / np.hypot(1, tilt)


def measure(
    detector: Detector,
    log_chirp: np.ndarray,
    mass_ratio: np.ndarray,
    signals: Signals,
    rng: np.random.Generator,
) -> Observations:
    """Add noise to ln(detector-frame chirp mass / M☉), q and the amplitude."""
    widths, snr, noise = detector.widths, signals.snr, rng.standard_normal((3, len(log_chirp)))
    seen = _shifted_chirp(widths["log_chirp_mass"], log_chirp, snr, noise[0])
    score = detector.amplitude.to_score(signals.log_factor)
    shared, own = _correlation(detector, seen, snr)
    return Observations(
        seen,
        np.log(mass_ratio)
        + (shared * noise[0] + own * noise[1]) * widths["log_mass_ratio"](seen, snr),
        score + noise[2] * widths["amplitude"](seen, snr),
        snr,
    )


def truncated_normal(mean: Array, width: Array, low: float, high: float, score: Array) -> Array:
    """The value at a unit-normal `score`, accurate however far the mean lies outside."""
    side = np.where(mean < (low + high) / 2, -1, 1)
    start, stop = (ndtr(side * (edge - mean) / width) for edge in (low, high))
    return np.clip(mean + side * width * ndtri(start + ndtr(score) * (stop - start)), low, high)


@cache
def _snr_shifts() -> np.ndarray:
    """True minus observed SNR under a prior uniform in volume, by 8/observed SNR and score."""
    shifts = np.linspace(-6.5, 6.5, 2601)
    middles, rows = (shifts[1:] + shifts[:-1]) / 2, []
    for nearness in np.linspace(0, 1, 65):
        density = np.exp(-0.5 * middles**2) / (1 + middles * nearness / THRESHOLD) ** 4
        below = np.append(0, np.cumsum(density)) / density.sum()
        rows.append(np.interp(ndtr(np.linspace(*_SCORE_RANGE, 221)), below, shifts))
    return np.array(rows)


def posterior_mass_ratios(detector: Detector, data: Observations, score: Array) -> Array:
    """The posterior's q at a unit-normal `score`."""
    width = detector.widths["log_mass_ratio"](data.log_chirp, data.snr)
    return np.exp(truncated_normal(data.log_mass_ratio, width, np.log(MIN_MASS_RATIO), 0.0, score))


def posterior_coordinates(
    detector: Detector, data: Observations, scores: np.ndarray
) -> tuple[Array, Array, Array]:
    """ln(chirp mass), q and ln(distance) at four rows of unit-normal `scores`, which broadcast.

    The sampling prior is flat in the stretched chirp mass and in ln q, and uniform in the
    volume within which a source of those masses is seen. The amplitude factor is marginalised.
    """
    widths, ratio = detector.widths, posterior_mass_ratios(detector, data, scores[1])
    offset = (np.log(ratio) - data.log_mass_ratio) / widths["log_mass_ratio"](
        data.log_chirp, data.snr
    )
    shared, own = _correlation(detector, data.log_chirp, data.snr)
    chirp_score = shared * offset + own * scores[0]
    log_chirp = _shifted_chirp(widths["log_chirp_mass"], data.log_chirp, data.snr, chirp_score)
    kept = 1 / (1 + detector.widths["amplitude"](data.log_chirp, data.snr) ** 2)
    amplitude_score = kept * data.amplitude_score + np.sqrt(1 - kept) * scores[2]
    shift = look_up_2d(_snr_shifts(), THRESHOLD / data.snr, (0.0, 1.0), scores[3], _SCORE_RANGE)
    log_distance = _log_reach(detector, log_chirp, ratio) - np.log(data.snr + shift)
    log_distance += detector.amplitude.from_score(amplitude_score)
    return log_chirp, ratio, log_distance


def posterior_samples(detector: Detector, data: Observations, scores: np.ndarray) -> Samples:
    """`posterior_coordinates`, as samples with their prior."""
    log_chirp, ratio, log_distance = posterior_coordinates(detector, data, scores)
    mass_1 = np.exp(log_chirp + log_primary_over_chirp(ratio))
    log_prior = log_sampling_prior(detector, log_chirp, ratio, log_distance)
    return Samples(mass_1, ratio * mass_1, np.exp(log_distance), log_prior)


def _log_reach(detector: Detector, log_chirp: Array, ratio: Array) -> Array:
    """ln of the distance at which the optimal SNR is one."""
    return log_optimal_snr(detector.log_snr, log_chirp, ((1 - ratio) / (1 + ratio)) ** 2, 0.0)


def log_sampling_prior(
    detector: Detector, log_chirp: Array, ratio: Array, log_distance: Array
) -> Array:
    """The prior of mock posteriors, over both detector-frame masses and the distance."""
    log_mass_1 = log_chirp + log_primary_over_chirp(ratio)
    log_volume = 2 * log_distance - 3 * _log_reach(detector, log_chirp, ratio)
    return (
        log_volume
        - 2 * log_mass_1
        - np.log(ratio)
        - np.log(detector.widths["log_chirp_mass"].by_mass(log_chirp))
    )
