"""What a calibrated detector predicts, beside what injections found."""

from typing import Any

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.simulators.detector.calibration import (
    all_under_reference,
    calibration_limits,
    found_under_reference,
)
from bhpop.simulators.detector.sensitivity import Detector

BINS = 16


def source_columns(samples: Samples) -> dict[str, np.ndarray]:
    """Source-frame m1 in M☉, q and redshift."""
    source = samples.source_frame(choose_cosmology())
    return {"mass_1": source.mass_1, "mass_ratio": samples.mass_ratio, "redshift": source.redshift}


def largest_gap(
    first: np.ndarray, first_weights: np.ndarray, second: np.ndarray, second_weights: np.ndarray
) -> float:
    """The Kolmogorov-Smirnov distance between two weighted samples."""
    steps = np.append(first_weights / first_weights.sum(), -second_weights / second_weights.sum())
    return float(np.abs(np.cumsum(steps[np.argsort(np.append(first, second))])).max())


def predicted_against_found(detector: Detector, injections: Injections) -> dict[str, Any]:
    """Histograms of detections for the calibration's broad reference population."""
    limits = calibration_limits(injections)
    found, weights = found_under_reference(injections, limits)
    everything, mergers = all_under_reference(limits)
    masses = everything.mass_1_detector, everything.mass_2_detector
    expected = mergers * detector.detection_probability(*masses, everything.luminosity_distance)
    seen, predicted, histograms = source_columns(found), source_columns(everything), {}
    for name, column in seen.items():
        spacing: Any = np.geomspace if name == "mass_1" else np.linspace
        low, high = np.quantile(column, [0.0005, 0.9995])
        edges = spacing(low, high, BINS + 1)
        histograms[name] = {
            "edges": edges,
            "found": np.histogram(column, edges, weights=weights)[0] / weights.sum(),
            "error": np.histogram(column, edges, weights=weights**2)[0] ** 0.5 / weights.sum(),
            "predicted": np.histogram(predicted[name], edges, weights=expected)[0] / weights.sum(),
            "ks_distance": largest_gap(column, weights, predicted[name], expected),
        }
    return {"predicted_over_found": float(expected.sum() / weights.sum()), "histograms": histograms}
