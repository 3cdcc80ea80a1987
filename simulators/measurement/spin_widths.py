"""Fitting the noise in spins, and their tie to the mass ratio, to the posteriors of real events."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bhpop.catalogs.events import Catalog
from bhpop.populations.core.binaries import EFFECTIVE_SPINS
from bhpop.populations.core.numerics import even_points
from bhpop.populations.spin.isotropic import log_isotropic_chi_eff
from bhpop.simulators.detector.sensitivity import Detector
from bhpop.simulators.measurement.observations import log_sampling_prior, posterior_points
from bhpop.simulators.measurement.spins import chi_p_width
from bhpop.simulators.measurement.widths import SAMPLES, Twins, fit_to_real

# As in `widths`. The mass ratio is less certain here, where no prior on spins helps it.
_START = {
    "log_mass_ratio": (0.7, 0.7, 0.7, 0.7, 1),
    "chi_eff": (0.05, 0.1, 0.2, 0.3, 1),
    "ratio_spin_slope": (1.5, 1.0, 0.3, 0.1, 0),
}
_CHI_P_START = {"chi_p": (0.5, 0.5, 0.5, 0.5, 1)}


def ratio_spin_moments(ratio: np.ndarray, chi_eff: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """ln(standard deviation) of q and of χeff, and artanh(their correlation), on a last axis."""
    weights = weights / weights.sum(axis=-1, keepdims=True)
    q, chi = (x - (weights * x).sum(axis=-1, keepdims=True) for x in (ratio, chi_eff))
    qq, cc, qc = ((weights * product).sum(axis=-1) for product in (q * q, chi * chi, q * chi))
    return np.stack([np.log(qq) / 2, np.log(cc) / 2, np.arctanh(qc / np.sqrt(qq * cc))], axis=-1)


def fit_spin_widths(detector: Detector, events: Catalog, snrs: Mapping[str, float]) -> Detector:
    """Each spin's widths are left as they are, unless every event has that spin."""
    spinning, notes = detector.for_spins(), dict(detector.notes)
    for name, fit in zip(EFFECTIVE_SPINS, (_fit_chi_eff, _fit_chi_p), strict=True):
        if all(event.samples.has_spin(name) for event in events):
            twins = Twins.of(events, snrs, EFFECTIVE_SPINS[: EFFECTIVE_SPINS.index(name) + 1])
            spinning, *compared = fit(spinning, twins)
            notes[f"{name}_widths"] = twins.comparison(*compared)
    return replace(detector, spinning=spinning, notes=notes)


def _fit_chi_eff(detector: Detector, twins: Twins) -> tuple[Detector, np.ndarray, np.ndarray]:
    scores = ndtri(even_points(SAMPLES, 5).T)[:, None, :]
    real = np.array(
        [
            ratio_spin_moments(s.mass_ratio, s.spins["chi_eff"], np.ones(len(s)))
            for s in twins.posteriors
        ]
    )

    def mock(trial: Detector) -> np.ndarray:
        *place, spins, log_prior = posterior_points(
            trial, twins.measured(trial), scores, ("chi_eff",)
        )
        # Real posteriors have isotropic spins.
        log_weights = log_isotropic_chi_eff(spins["chi_eff"], place[1], 1.0) - log_prior
        log_weights += log_sampling_prior(trial, *place)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        return twins.by_event(ratio_spin_moments(place[1], spins["chi_eff"], weights))

    fitted = fit_to_real(detector, _START, mock, real)
    return fitted, real, mock(fitted)


def _fit_chi_p(detector: Detector, twins: Twins) -> tuple[Detector, np.ndarray, np.ndarray]:
    """Isotropic spins give χp a prior that the events' pooled posteriors stand in for."""
    prior = np.quantile(twins.sources.spins["chi_p"], even_points(SAMPLES, 1)[:, 0])
    real = np.log([[samples.spins["chi_p"].std()] for samples in twins.posteriors])

    def mock(trial: Detector) -> np.ndarray:
        data = twins.measured(trial)
        weights = np.exp(-0.5 * ((prior - data.chi_p) / chi_p_width(trial, data)) ** 2) + 1e-100
        return twins.by_event(ratio_spin_moments(prior, prior**2, weights)[:, 0])

    fitted = fit_to_real(detector, _CHI_P_START, mock, real)
    return fitted, real, mock(fitted)
