"""How aligned spins lengthen a signal, and so raise its SNR."""

from typing import NamedTuple

import numpy as np

from bhpop.populations.core.numerics import Array, look_up, namespace

NODES = 8


class SpinGain(NamedTuple):
    """ln SNR rises by slope × (χeff + curvature × χeff²). The defaults leave it unchanged.

    Attributes:
        slopes: At detector-frame total masses that are even in their logarithm.
        masses: The first and last of those, in M☉.
    """

    slopes: Array = np.zeros(NODES)
    curvature: Array = 0.0
    masses: Array = np.array([8.0, 1024.0])

    def __call__(self, log_chirp: Array, asymmetry: Array, chi_eff: Array) -> Array:
        """ln(SNR over that of an SNR table, whose spins are uniform and isotropic).

        Over such spins, the volume that a detector sees is nearly that of the table.
        """
        xp = namespace(log_chirp, self.slopes)
        log_total = log_chirp - 0.6 * xp.log(xp.maximum(1 - asymmetry, 1e-6) / 4)
        slope = look_up(self.slopes, log_total, *xp.log(self.masses))
        variance = (1 + asymmetry) / 18
        average = self.curvature * variance + 1.5 * slope * variance
        return slope * (chi_eff + self.curvature * chi_eff**2 - average)
