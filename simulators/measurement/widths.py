"""Fitting a detector's measurement noise to the posteriors of real events."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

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
from bhpop.simulators.measurement.observations import Observations, measure, posterior_samples
from bhpop.simulators.measurement.spins import measure_spins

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
PULL = 0.3
# At each of WIDTH_CHIRP_MASSES, and then the power of the SNR.
_START = {
    "log_chirp_mass": (0.01, 0.04, 0.12, 0.18, 1),
    "log_mass_ratio": (0.6, 0.6, 0.6, 0.6, 1),
    "chirp_ratio_tilt": (0.2, 0.5, 1.0, 1.0, 0.5),
    "amplitude": (1.5, 1.5, 1.5, 1.5, 1),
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


class Twins(NamedTuple):
    """Mock sources with the masses, spins and SNRs of real events: REPLICAS for each."""

    names: list[str]
    posteriors: list[Samples]
    sources: Samples
    snr: np.ndarray

    @classmethod
    def of(cls, events: Catalog, snrs: Mapping[str, float], spins: tuple[str, ...] = ()) -> Twins:
        """For those `events` that have an SNR."""
        matched = [event for event in events if full_name(event.name) in snrs]
        if len(matched) < MIN_EVENTS:
            raise InputError(
                f"only {len(matched)} of the {len(events)} events have an SNR in the tables; "
                f"fitting the widths takes {MIN_EVENTS}"
            )
        snr = np.array([snrs[full_name(event.name)] for event in matched])
        snr = np.repeat(np.maximum(snr * MEDIAN_SNR / np.median(snr), THRESHOLD), REPLICAS)
        posteriors = [
            replace(e.samples, spins=e.samples.spin_columns(spins, e.place)).equally_weighted()
            for e in matched
        ]
        rng = np.random.default_rng(0)
        sources = Samples.joined([p[rng.choice(len(p), REPLICAS)] for p in posteriors])
        return cls([event.name for event in matched], posteriors, sources, snr)

    def measured(self, detector: Detector) -> Observations:
        """With the same noise at every call, as (twins, 1)."""
        sources, rng = self.sources, np.random.default_rng(1)
        log_chirp = table_coordinates(sources.mass_1_detector, sources.mass_2_detector)[0]
        signals = Signals(detector.amplitude.from_score(rng.normal(size=len(self.snr))), self.snr)
        data = measure(detector, log_chirp, sources.mass_ratio, signals, rng)
        if spins := dict(sources.spins):
            data = data._replace(**measure_spins(detector, data, sources.mass_ratio, spins, rng))
        return data.rows(np.s_[:, None])

    def by_event(self, rows: np.ndarray) -> np.ndarray:
        """The mean over each event's twins."""
        return rows.reshape(len(self.names), REPLICAS, -1).mean(axis=1)

    def comparison(self, real: np.ndarray, mock: np.ndarray) -> dict[str, Any]:
        """For a detector's notes."""
        masses = [round(median_chirp_mass(samples), 3) for samples in self.posteriors]
        tables = {"real": real.round(3).tolist(), "mock": mock.round(3).tolist()}
        return {"events": self.names, "chirp_mass": masses, **tables}


def fit_to_real(
    detector: Detector,
    starts: Mapping[str, tuple[float, ...]],
    mock: Callable[[Detector], np.ndarray],
    real: np.ndarray,
) -> Detector:
    """`detector`, with the widths named in `starts` set so that `mock` of it matches `real`."""
    start = np.ravel([[*np.log(widths[:-1]), widths[-1]] for widths in starts.values()])

    def with_widths(vector: np.ndarray) -> Detector:
        rows = zip(starts, vector.reshape(len(starts), -1), strict=True)
        fitted = {
            name: Width(tuple(np.exp(row[:-1]).tolist()), float(row[-1])) for name, row in rows
        }
        return replace(detector, widths={**detector.widths, **fitted})

    def residuals(vector: np.ndarray) -> np.ndarray:
        # A pull towards the start settles whatever the events leave open.
        return np.append(mock(with_widths(vector)) - real, PULL * (vector - start))

    ends = [[edge] * len(WIDTH_CHIRP_MASSES) + [power] for edge, power in ((-7, -0.5), (2, 2))]
    # A few real posteriors are far wider than the rest; this loss follows the typical one.
    options: dict[str, Any] = {"loss": "soft_l1", "f_scale": 0.2, "diff_step": 1e-5, "ftol": 1e-6}
    result = least_squares(residuals, start, bounds=np.tile(ends, len(starts)), **options)
    return with_widths(result.x.round(3))


def fit_widths(detector: Detector, events: Catalog, snrs: Mapping[str, float]) -> Detector:
    """Widths for which mock twins of the real events have posteriors as wide as theirs."""
    twins, scores = Twins.of(events, snrs), ndtri(even_points(SAMPLES, 4).T)[:, None, :]
    real = np.log([posterior_widths(samples) for samples in twins.posteriors])

    def mock(trial: Detector) -> np.ndarray:
        samples = posterior_samples(trial, twins.measured(trial), scores)
        # Each twin is moved to its real event's distance: the fit is of widths, not of SNRs.
        distance = samples.luminosity_distance
        to_real = twins.sources.luminosity_distance / np.median(distance, axis=1)
        moved = replace(samples, luminosity_distance=distance * to_real[:, None])
        return twins.by_event(np.log(posterior_widths(moved)))

    fitted = fit_to_real(detector, _START, mock, real)
    comparison = twins.comparison(np.exp(real), np.exp(mock(fitted)))
    spinning = fitted.for_spins()
    shared = {name: fitted.widths[name] for name in _START if name != "log_mass_ratio"}
    spinning = replace(spinning, widths={**spinning.widths, **shared}, spinning=None)
    own, notes = (
        {name: fitted.widths[name] for name in _START},
        {**detector.notes, "widths": comparison},
    )
    return replace(fitted, widths=own, spinning=spinning, notes=notes)
