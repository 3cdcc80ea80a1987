"""Noisy data of a detected source, and samples of the exact posterior given those data.

The data are the observed SNR, which decided detection, and untruncated Gaussian measurements of
the chirp mass, ln q and the amplitude factor. Widths depend only on observed values,
so the likelihood stays Gaussian.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import Spins, log_primary_over_chirp, mass_asymmetry
from bhpop.populations.core.numerics import Array, look_up, look_up_2d
from bhpop.simulators.detector.detection import Signals
from bhpop.simulators.detector.sensitivity import THRESHOLD, Detector, Width
from bhpop.simulators.measurement.spins import SPIN_SCORES, posterior_spins, truncated_normal

MIN_MASS_RATIO = 0.005
_LOG_CHIRPS = np.linspace(-3.0, 12.0, 3001)
_SCORE_RANGE = (-5.5, 5.5)


class Observations(NamedTuple):
    """The noisy data of some events. Spins are measured only if the population has any."""

    log_chirp: np.ndarray  # detector frame
    log_mass_ratio: np.ndarray  # may lie above zero
    amplitude_score: np.ndarray
    snr: np.ndarray
    chi_eff: Array = None  # less its tie to the mass ratio
    chi_p: Array = None
    # Factors on the detector's widths, if they differ from event to event.
    log_chirp_mass_factor: Array = None
    log_mass_ratio_factor: Array = None
    chirp_ratio_tilt_factor: Array = None
    amplitude_factor: Array = None
    chi_eff_factor: Array = None

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Those that it has."""
        return {name: column for name, column in self._asdict().items() if column is not None}

    def rows(self, index: Array) -> Observations:
        """Every column at `index`."""
        return Observations(**{name: column[index] for name, column in self.columns.items()})

    def factor(self, name: str) -> Array:
        """On the detector's width in that quantity."""
        return self.columns.get(f"{name}_factor", 1.0)

    def width(self, detector: Detector, name: str) -> Array:
        """Of the noise in that quantity."""
        return detector.widths[name](self.log_chirp, self.snr) * self.factor(name)


class PosteriorPoints(NamedTuple):
    """`log_prior` is over both detector-frame masses, the distance and `spins`."""

    log_chirp: np.ndarray
    mass_ratio: np.ndarray
    log_distance: np.ndarray
    spins: Spins
    log_prior: np.ndarray


@lru_cache(64)
def _stretched_chirps(width: Width) -> np.ndarray:
    """ln(chirp mass) in units of its own width, where the noise is the same at every mass."""
    steps = np.diff(_LOG_CHIRPS) / width.by_mass((_LOG_CHIRPS[1:] + _LOG_CHIRPS[:-1]) / 2)
    return np.append(0, np.cumsum(steps))


def _shifted_chirp(detector: Detector, data: Observations, score: Array) -> np.ndarray:
    stretched = _stretched_chirps(width := detector.widths["log_chirp_mass"])
    start = look_up(stretched, data.log_chirp, _LOG_CHIRPS[0], _LOG_CHIRPS[-1])
    step = width.by_snr(data.snr) * data.factor("log_chirp_mass")
    return np.asarray(np.interp(start + score * step, stretched, _LOG_CHIRPS))


def _correlation(detector: Detector, data: Observations) -> tuple[Array, Array]:
    """The shared and own parts of the noise in chirp mass and in ln q.

    Heavy binaries are measured in total mass, so their chirp mass rises with q.
    """
    tilt = data.width(detector, "chirp_ratio_tilt")
    return tilt / np.hypot(1, tilt), 1 / np.hypot(1, tilt)


def measure(
    detector: Detector,
    log_chirp: np.ndarray,
    mass_ratio: np.ndarray,
    signals: Signals,
    rng: np.random.Generator,
    **factors: np.ndarray,
) -> Observations:
    """Add noise to ln(detector-frame chirp mass / M☉), q and the amplitude."""
    score, noise = (
        detector.amplitude.to_score(signals.log_factor),
        rng.normal(size=(3, len(log_chirp))),
    )
    data = Observations(log_chirp, np.log(mass_ratio), score, signals.snr, **factors)
    data = data._replace(log_chirp=_shifted_chirp(detector, data, noise[0]))
    shared, own = _correlation(detector, data)
    ratio_noise = (shared * noise[0] + own * noise[1]) * data.width(detector, "log_mass_ratio")
    return data._replace(
        log_mass_ratio=data.log_mass_ratio + ratio_noise,
        amplitude_score=score + noise[2] * data.width(detector, "amplitude"),
    )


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


def score_count(spins: tuple[str, ...]) -> int:
    """How many unit normals one posterior sample takes, with these spin columns."""
    return 4 + SPIN_SCORES[len(spins)]


def posterior_points(
    detector: Detector,
    data: Observations,
    scores: np.ndarray,
    spins: tuple[str, ...] = (),
    ratio_slope: float = 0.0,
) -> PosteriorPoints:
    """At `score_count` rows of unit-normal `scores`, which broadcast with the data.

    The sampling prior is flat in the stretched chirp mass, goes as q^`ratio_slope` in ln q, and is
    uniform in the volume within which such a source is seen. The amplitude factor is marginalised.
    """
    detector = detector.for_spins(spins)
    width = data.width(detector, "log_mass_ratio")
    centre = data.log_mass_ratio + ratio_slope * width**2
    log_ratio = truncated_normal(centre, width, np.log(MIN_MASS_RATIO), 0.0, scores[1])
    shared, own = _correlation(detector, data)
    chirp_score = shared * (log_ratio - data.log_mass_ratio) / width + own * scores[0]
    log_chirp, ratio = _shifted_chirp(detector, data, chirp_score), np.exp(log_ratio)
    drawn, chi_eff, log_prior = dict[str, np.ndarray](), None, ratio_slope * log_ratio
    if spins:
        drawn, chi_eff, log_spin_prior = posterior_spins(detector, data, ratio, scores[4:], spins)
        log_prior = log_prior + log_spin_prior
    kept = 1 / (1 + data.width(detector, "amplitude") ** 2)
    amplitude_score = kept * data.amplitude_score + np.sqrt(1 - kept) * scores[2]
    shift = look_up_2d(_snr_shifts(), THRESHOLD / data.snr, (0.0, 1.0), scores[3], _SCORE_RANGE)
    log_reach = _log_reach(detector, log_chirp, ratio, chi_eff)
    log_distance = log_reach - np.log(data.snr + shift)
    log_distance += detector.amplitude.from_score(amplitude_score)
    log_prior += log_sampling_prior(detector, log_chirp, ratio, log_distance, log_reach)
    return PosteriorPoints(log_chirp, ratio, log_distance, drawn, log_prior)


def posterior_samples(
    detector: Detector, data: Observations, scores: np.ndarray, spins: tuple[str, ...] = ()
) -> Samples:
    """`posterior_points`, as samples with their prior."""
    points = posterior_points(detector, data, scores, spins)
    mass_1 = np.exp(points.log_chirp + log_primary_over_chirp(points.mass_ratio))
    masses, distance = (mass_1, points.mass_ratio * mass_1), np.exp(points.log_distance)
    return Samples(*masses, distance, points.log_prior, points.spins).over_isotropic()


def _log_reach(detector: Detector, log_chirp: Array, ratio: Array, chi_eff: Array = None) -> Array:
    """ln of the distance at which the optimal SNR is one."""
    return detector.log_optimal_snr(log_chirp, mass_asymmetry(ratio), 0.0, chi_eff)


def log_sampling_prior(
    detector: Detector, log_chirp: Array, ratio: Array, log_distance: Array, log_reach: Array = None
) -> Array:
    """The prior of mock posteriors, over both detector-frame masses and the distance."""
    log_mass_1 = log_chirp + log_primary_over_chirp(ratio)
    log_reach = _log_reach(detector, log_chirp, ratio) if log_reach is None else log_reach
    log_volume = 2 * log_distance - 3 * log_reach
    return (
        log_volume
        - 2 * log_mass_1
        - np.log(ratio)
        - np.log(detector.widths["log_chirp_mass"].by_mass(log_chirp))
    )
