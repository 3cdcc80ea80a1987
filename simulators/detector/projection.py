"""How much of its optimal SNR a source keeps: projection on the detector, times a scatter."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy.special

from bhpop.populations.core.numerics import Array, even_points, look_up, namespace

# The distribution of ln(factor) is flat within each of these cells.
EDGES = np.linspace(-7.0, 3.0, 501)
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2
LOG_SNR_RANGE = (-3.0, 9.0)
LOG_SNRS = np.linspace(*LOG_SNR_RANGE, 601)


@cache
def projection_shares() -> np.ndarray:
    """The share of isotropic sources in each cell, for one detector (Finn & Chernoff 1993)."""
    sky, azimuth, polarisation, inclination = even_points(2**17, 4).T
    plus, cross = (1 + sky**2) / 2 * np.cos(np.pi * azimuth), sky * np.sin(np.pi * azimuth)
    cos, sin = np.cos(np.pi * polarisation), np.sin(np.pi * polarisation)
    factor = np.hypot(
        (plus * cos - cross * sin) * (1 + inclination**2) / 2,
        (plus * sin + cross * cos) * inclination,
    )
    return np.histogram(np.log(factor), EDGES)[0] / len(factor)


def factor_shares(scatter: Array, offsets: Array, time_shares: Array) -> Array:
    """The share of sources in each cell, which sums to the share of time spent observing.

    The observing time is a mixture of states, each with its own offset in ln(SNR).
    """
    xp = namespace(scatter, offsets, time_shares)
    lags = np.arange(1 - len(CENTRES), len(CENTRES)) * (EDGES[1] - EDGES[0])
    kernels = xp.exp(-0.5 * ((lags - offsets[:, None]) / scatter) ** 2)
    kernel = time_shares @ (kernels / kernels.sum(axis=1, keepdims=True))
    return xp.convolve(kernel, projection_shares(), mode="valid")


def detection_probabilities(shares: Array, threshold: float) -> Array:
    """The chance that the SNR, with unit noise, passes `threshold`, at each of LOG_SNRS."""
    return _passing(threshold) @ shares


@cache
def _passing(threshold: float) -> np.ndarray:
    return np.asarray(scipy.special.ndtr(np.exp(LOG_SNRS[:, None] + CENTRES) - threshold))


@dataclass(frozen=True, eq=False)
class ProjectionFactor:
    """The distribution of ln(factor), and the coordinate in which it is measured."""

    shares: np.ndarray

    @cached_property
    def _survival(self) -> np.ndarray:
        return np.append(np.cumsum(self.shares[::-1])[::-1], 0)

    def share_above(self, log_factor: Array) -> np.ndarray:
        """The share of all sources with a larger factor."""
        return np.asarray(look_up(self._survival, log_factor, EDGES[0], EDGES[-1]))

    def with_share_above(self, share: Array) -> np.ndarray:
        """The inverse of `share_above`."""
        rising, edges = self._survival[::-1], EDGES[::-1]
        return np.asarray(np.interp(share, rising, edges))

    @cached_property
    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Among sources uniform in volume, loud factors count with their cube."""
        below = np.cumsum(self.shares * np.exp(3 * CENTRES))
        below /= below[-1]
        kept = (below > 1e-14) & (below < 1 - 1e-14)
        return EDGES[1:][kept], scipy.special.ndtri(below[kept])

    def to_score(self, log_factor: Array) -> np.ndarray:
        """A coordinate that is a unit normal for detected sources uniform in volume."""
        return np.asarray(np.interp(log_factor, *self._scores))

    def from_score(self, score: Array) -> np.ndarray:
        """The inverse of `to_score`."""
        return np.asarray(np.interp(score, self._scores[1], self._scores[0]))
