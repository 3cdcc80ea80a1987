"""What the compiled simulator knows of a detector, and where it looks in redshift."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.numerics import Array, namespace
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.simulators.detector.sensitivity import (
    TABLE_SHAPE,
    THRESHOLD,
    Detector,
    log_detection_probability,
    log_optimal_snr,
    table_coordinates,
)
from bhpop.simulators.detector.spin_gain import SpinGain

NEAREST_REDSHIFT = 1e-4
REDSHIFT_CELLS = 16


class Selection(NamedTuple):
    """A detector's tables, as arrays that compiled code can take."""

    log_snr: Array
    log_probabilities: Array
    redshift_scale: Array
    aligned: SpinGain | None = None  # if every source counts as fully aligned

    @classmethod
    def of(
        cls, detector: Detector | None, threshold: float = THRESHOLD, aligned: bool = False
    ) -> Selection:
        """Without a detector, every merger is kept."""
        if detector is None:
            return cls(np.zeros(TABLE_SHAPE), np.zeros(2), np.array(0.3))
        # Roughly the redshift within which light binaries are loud.
        near = np.exp(log_optimal_snr(detector.log_snr, np.log(10.0), np.array(0.0), 0)) / 60 / 4400
        tables = detector.log_snr, detector.log_probabilities(threshold)
        return cls(*tables, np.clip(near, 1e-3, 0.3), detector.spin_gain if aligned else None)

    def redshift(self, uniform: Array, max_redshift: float) -> tuple[Array, Array]:
        """Redshifts, dense where this detector sees most, and ln(dz/d uniform)."""
        xp, start = namespace(uniform, self.redshift_scale), NEAREST_REDSHIFT + self.redshift_scale
        span = xp.log((max_redshift + self.redshift_scale) / start)
        redshift = xp.minimum(NEAREST_REDSHIFT + start * xp.expm1(span * uniform), max_redshift)
        return redshift, xp.log(start * span) + span * uniform

    def log_probability(
        self, cosmology: Cosmology, mass_1: Array, mass_2: Array, redshift: Array
    ) -> Array:
        """ln(chance of detection), for source-frame masses in M☉."""
        log_chirp, asymmetry = table_coordinates(mass_1, mass_2)
        log_chirp = log_chirp + jnp.log1p(redshift)
        log_snr = log_optimal_snr(
            self.log_snr, log_chirp, asymmetry, cosmology.log_distance(redshift)
        )
        if self.aligned is not None:
            log_snr += self.aligned(log_chirp, asymmetry, 1.0)
        return log_detection_probability(self.log_probabilities, log_snr)
