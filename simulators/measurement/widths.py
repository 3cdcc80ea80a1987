"""Fitting a detector's measurement noise to the posteriors of real events."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.special import ndtri

from bhpop.catalogs.events import Catalog, full_name
from bhpop.catalogs.samples import Samples
from bhpop.populations.core.numerics import Array, even_points
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.runtime.errors import InputError
from bhpop.simulators.detector.detection import Signals
from bhpop.simulators.detector.sensitivity import (
    THRESHOLD,
    WIDTH_CHIRP_MASSES,
    Detector,
    Width,
    table_coordinates,
)
from bhpop.simulators.measurement.observations import measure, posterior_samples, truncated_normal

# The total mass pins down how the errors in chirp mass and mass ratio go together.
QUANTITIES = (
    "ln chirp mass",
    "mass ratio",
    "ln distance",
    "primary mass",
    "redshift",
    "ln total mass",
)
MIN_EVENTS = 15
REPLICAS, SAMPLES = 16, 128
# Real searches have a soft threshold. Scaling their median SNR to that of sources uniform in
# volume puts their weakest detections at the mock threshold.
MEDIAN_SNR = THRESHOLD * 2 ** (1 / 3)
_START = {"log_chirp_mass": (0.01, 0.04, 0.12, 0.18), "log_mass_ratio": (0.6,) * 4}
_START |= {
    "chirp_ratio_tilt": (0.2, 0.5, 1.0, 1.0),
    "amplitude": (1.5,) * 4,
    "chi_eff": (0.15,) * 4,
}


def _interval(column: Array) -> np.ndarray:
    return np.asarray(np.ptp(np.quantile(column, [0.05, 0.95], axis=-1), axis=0))


def posterior_widths(samples: Samples) -> np.ndarray:
    """90% widths of QUANTITIES, over the last axis of `samples`."""
    source = samples.source_frame(choose_cosmology())
    log_chirp = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)[0]
    columns = (log_chirp, samples.mass_ratio, np.log(samples.luminosity_distance))
    log_total = np.log(samples.mass_1_detector + samples.mass_2_detector)
    return np.stack(
        [_interval(c) for c in (*columns, source.mass_1, source.redshift, log_total)], axis=-1
    )


def median_chirp_mass(samples: Samples) -> float:
    """In the detector's frame, in M☉."""
    log_chirp = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)[0]
    return float(np.exp(np.median(log_chirp)))


def fit_widths(detector: Detector, events: Catalog, snrs: Mapping[str, float]) -> Detector:
    """Widths for which mock twins of the real events have posteriors as wide as theirs."""
    matched = [event for event in events if full_name(event.name) in snrs]
    if len(matched) < MIN_EVENTS:
        raise InputError(
            f"only {len(matched)} of the {len(events)} events have an SNR in the tables; "
            f"fitting the widths takes {MIN_EVENTS}"
        )
    snr = np.array([snrs[full_name(event.name)] for event in matched])
    snr = np.repeat(np.maximum(snr * MEDIAN_SNR / np.median(snr), THRESHOLD), REPLICAS)
    rng = np.random.default_rng(0)
    posteriors = [event.samples.equally_weighted() for event in matched]
    twins = [samples[rng.choice(len(samples), REPLICAS)] for samples in posteriors]
    mass_1, mass_2, distance = (
        np.concatenate([twin.columns[name] for twin in twins])
        for name in ("mass_1_detector", "mass_2_detector", "luminosity_distance")
    )
    log_chirp, ratio = table_coordinates(mass_1, mass_2)[0], mass_2 / mass_1
    signals = Signals(detector.amplitude.from_score(rng.standard_normal(len(snr))), snr)
    scores = ndtri(even_points(SAMPLES, 5).T)[:, None, :]
    real = np.log([posterior_widths(samples) for samples in posteriors])
    with_spin = np.array(["chi_eff" in event.samples.spins for event in matched])
    real_spin = np.array([_interval(s.spins.get("chi_eff", [0, 1])) for s in posteriors])
    spin_noise = rng.standard_normal(len(snr))
    names = [name for name in _START if name != "chi_eff" or with_spin.sum() >= MIN_EVENTS]

    def with_widths(vector: np.ndarray) -> Detector:
        rows = zip(names, vector.reshape(len(names), -1), strict=True)
        fitted = {
            name: Width(tuple(np.exp(row[:-1]).tolist()), float(row[-1])) for name, row in rows
        }
        return replace(detector, widths={**detector.widths, **fitted})

    def mock_widths(trial: Detector) -> tuple[np.ndarray, np.ndarray]:
        data = measure(trial, log_chirp, ratio, signals, np.random.default_rng(1))
        samples = posterior_samples(trial, data.rows(np.s_[:, None]), scores)
        # Each twin is moved to its real event's distance: the fit is of widths, not of SNRs.
        to_real = distance / np.median(samples.luminosity_distance, axis=1)
        moved = replace(samples, luminosity_distance=samples.luminosity_distance * to_real[:, None])
        width = trial.widths["chi_eff"](data.log_chirp, snr)
        spins = truncated_normal((width * spin_noise)[:, None], width[:, None], -1, 1, scores[4])
        per_event = np.log(posterior_widths(moved)).reshape(len(matched), REPLICAS, -1).mean(axis=1)
        return per_event, np.log(_interval(spins)).reshape(len(matched), -1).mean(axis=1)

    start = np.array([[*np.log(_START[name]), 1.0] for name in names])

    def residuals(vector: np.ndarray) -> np.ndarray:
        mock, mock_spin = mock_widths(with_widths(vector))
        spin = (mock_spin - np.log(real_spin))[with_spin] if "chi_eff" in names else []
        # A light pull towards the start settles masses at which there are no events.
        return np.concatenate([(mock - real).ravel(), spin, 0.15 * (vector - start.ravel())])

    lower, upper = (
        [[edge] * len(WIDTH_CHIRP_MASSES) + [power]] for edge, power in ((-7, 0), (2, 2))
    )
    bounds = np.tile(lower, len(names))[0], np.tile(upper, len(names))[0]
    # A few real posteriors are far wider than the rest; this loss follows the typical one.
    result = least_squares(
        residuals,
        start.ravel(),
        bounds=bounds,
        diff_step=1e-3,
        ftol=1e-3,
        loss="soft_l1",
        f_scale=0.1,
    )
    fitted = with_widths(result.x)
    comparison = {
        "events": [event.name for event in matched],
        "chirp_mass": [median_chirp_mass(samples) for samples in posteriors],
        "real": np.exp(real).round(5).tolist(),
        "mock": np.exp(mock_widths(fitted)[0]).round(5).tolist(),
    }
    return replace(fitted, notes={**detector.notes, "widths": comparison})
