"""Noisy data on a source's spins, and spins drawn from the posterior given those data.

Light binaries reveal one mix of χeff and mass ratio, so the measured quantity is
χeff − slope × (1 − 4η). χp is measured by itself. Component spins are known only through these.
"""

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from bhpop.populations.core.binaries import Spins, mass_asymmetry, precessing_spin
from bhpop.populations.core.numerics import Array, even_points
from bhpop.simulators.detector.sensitivity import Detector

# The unit normals that a posterior sample takes for its spins, by their number.
SPIN_SCORES = {0: 0, 1: 1, 2: 2, 4: 5}
# No signal tells χp better than this, and samples of component spins could not follow it.
LEAST_CHI_P_WIDTH = 0.05
IN_PLANE_CANDIDATES, ALIGNED_SCALE = 6, 0.3


def truncated_normal(mean: Array, width: Array, low: float, high: float, score: Array) -> Array:
    """The value at a unit-normal `score`, accurate however far the mean lies outside."""
    side = np.where(mean < (low + high) / 2, -1, 1)
    start, stop = (ndtr(side * (edge - mean) / width) for edge in (low, high))
    return np.clip(mean + side * width * ndtri(start + ndtr(score) * (stop - start)), low, high)


def chi_p_width(detector: Detector, data: Any) -> Array:
    """Detectors of format 1 do not measure χp."""
    if "chi_p" not in detector.widths:
        return 100.0
    return np.hypot(data.width(detector, "chi_p"), LEAST_CHI_P_WIDTH)


def _noise(detector: Detector, data: Any, mass_ratio: Array) -> tuple[Array, Array, Array]:
    """How far χeff lies above the quantity that is measured; its width; and that of χp."""
    slope = data.width(detector, "ratio_spin_slope") if "ratio_spin_slope" in detector.widths else 0
    offset = slope * mass_asymmetry(mass_ratio)
    return offset, data.width(detector, "chi_eff"), chi_p_width(detector, data)


def measure_spins(
    detector: Detector, data: Any, mass_ratio: Array, spins: Spins, rng: np.random.Generator
) -> Spins:
    """The spin fields of the `Observations` that `data` has the rest of."""
    offset, along, across = _noise(detector, data, mass_ratio)
    noise = rng.standard_normal((2, *np.shape(mass_ratio)))
    seen = {"chi_eff": spins["chi_eff"] - offset + along * noise[0]}
    return seen | ({"chi_p": spins["chi_p"] + across * noise[1]} if "chi_p" in spins else {})


def posterior_spins(
    detector: Detector, data: Any, mass_ratio: Array, scores: np.ndarray, names: tuple[str, ...]
) -> tuple[Spins, Array, Array]:
    """The spins `names` at unit-normal `scores`; their χeff; and ln of their sampling prior.

    That prior is flat in χeff and χp, but for what the ends of χeff cut off at each mass ratio.
    """
    offset, along, across = _noise(detector, data, mass_ratio)
    mean = data.chi_eff + offset
    chi_eff = truncated_normal(mean, along, -1.0, 1.0, scores[0]).clip(-1 + 1e-7, 1 - 1e-7)
    inner, outer = (log_ndtr((end - np.abs(mean)) / along) for end in (1, -1))
    log_prior = np.minimum(-inner - np.log(-np.expm1(outer - inner)), 50)
    if "chi_eff" in names:
        spins = {"chi_eff": chi_eff}
        if "chi_p" in names:
            spins["chi_p"] = truncated_normal(data.chi_p, across, 0.0, 1.0, scores[1])
        return spins, chi_eff, log_prior
    aligned, log_split = _split(chi_eff, mass_ratio, ndtr(scores[1]))
    spins, log_fit = _in_plane(aligned, mass_ratio, data.chi_p, across, ndtr(scores[2:5]))
    return spins, chi_eff, log_prior + log_split - log_fit


def _split(chi_eff: Array, q: Array, uniform: Array) -> tuple[list[Array], Array]:
    """Both aligned components, and ln of their density over that of χeff."""
    total = (1 + q) * chi_eff
    low, high = (np.arctan(((total + end) / q).clip(-1, 1) / ALIGNED_SCALE) for end in (-1, 1))
    second = ALIGNED_SCALE * np.tan(low + (high - low) * uniform)
    spread = (high - low) * (ALIGNED_SCALE + second**2 / ALIGNED_SCALE)
    return [total - q * second, second], -np.log(spread * (1 + q))


def _in_plane(
    aligned: list[Array], q: Array, seen: Array, width: Array, uniform: np.ndarray
) -> tuple[Spins, Array]:
    """One of a few isotropic completions, chosen by the likelihood of χp; and ln of its weight."""
    sizes = [np.abs(along).clip(1e-9, 1 - 1e-9) for along in aligned]
    shifts = even_points(IN_PLANE_CANDIDATES, 2).T.reshape(2, -1, *[1] * np.ndim(sizes[0]))
    candidates = {}
    for body, size in enumerate(sizes):
        candidates[f"a_{body + 1}"] = magnitude = size ** ((uniform[body] + shifts[body]) % 1)
        candidates[f"cos_tilt_{body + 1}"] = np.copysign(size / magnitude, aligned[body])
    log_fits = -0.5 * ((precessing_spin(q, candidates) - seen) / width) ** 2
    best = log_fits.max(axis=0)
    below = np.exp(log_fits - best).cumsum(axis=0)
    chosen = np.sum(below[:-1] < uniform[2] * below[-1], axis=0, keepdims=True)
    spins = {name: np.take_along_axis(c, chosen, 0)[0] for name, c in candidates.items()}
    # Given its aligned part s, an isotropic spin has the density 1/(−ln |s|) in size and tilt.
    weight = below[-1] / IN_PLANE_CANDIDATES * np.log(sizes[0]) * np.log(sizes[1])
    return spins, best.clip(-50) + np.log(weight)
