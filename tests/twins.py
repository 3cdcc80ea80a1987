"""Simulators whose physics is also known as a density."""

from functools import lru_cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import bhpop

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SIMULATOR = bhpop.model(EXAMPLES / "simulator.py")
PRIORS = {name: SIMULATOR.parameters[name] for name in ("m_peak", "width")}
OPTIONS = {"parameters": PRIORS, "rate": SIMULATOR.rate, "mass_range": (3, 100)}
CMC_COLUMNS = {"radius": 2, "distance": 3, "metallicity": 4, "stars": 5, "delay_time": 7}
CMC_COLUMNS |= {"mass_1": 9, "mass_2": 10}


def plain(rng, redshift, m_peak, width):
    return SIMULATOR.mass.formula.function(rng, redshift, m_peak, width)


@bhpop.density
def log_normal_pair(mass_1, mass_2, m_peak, width):
    scores = jnp.log(mass_1 / m_peak) ** 2 + jnp.log(mass_2 / m_peak) ** 2
    return jnp.exp(-scores / (2 * width**2)) / (jnp.pi * width**2 * mass_1 * mass_2)


def draw_gamma(rng, redshift, m_peak, width):
    masses = rng.gamma(width**-2, m_peak * width**2, (2, len(redshift)))
    return {"mass_1": masses[0], "mass_2": masses[1]}


@bhpop.log_density
def gamma_pair(mass_1, mass_2, m_peak, width):
    shape = sum(jnp.log(m / m_peak) - m / m_peak + 1 for m in (mass_1, mass_2))
    return shape / width**2 - jnp.log(mass_1 * mass_2)


@lru_cache(16)
def _holes(a, b, c, m_tr, dm_max, sigma, log_f_pl):
    """dN/dm on a grid, by Golomb, Isi & Farr 2024."""
    stars, masses = np.geomspace(1.5, 100, 400), np.geomspace(5.01, 100, 200)
    counts = stars * (stars / 20) ** -np.where(stars < 20, a, b)
    medians = (stars - (stars - m_tr).clip(0) ** 2 / (4 * dm_max)).clip(1e-3)
    at = np.append(masses, largest := m_tr + dm_max)
    scores = (np.log(at)[:, None] - np.log(medians)) / sigma
    first = np.exp(-0.5 * scores.clip(-30, 30) ** 2) @ counts / at
    tail = 2 * np.exp(log_f_pl) * expit((masses / largest - 1) / 0.05) * (masses / largest) ** -c
    x = ((masses - 5) / 2.5).clip(0, 1 - 1e-9)
    return masses, (first[:-1] + first[-1] * tail) * expit(1 / (1 - x) - 1 / x)


def draw_progenitor(rng, redshift, a, b, c, m_tr, dm_max, sigma, log_f_pl, beta):
    """Heavy holes are drawn more often, and weigh less."""
    grid, density = _holes(a, b, c, m_tr, dm_max, sigma, log_f_pl)
    tilt = 1.1 + beta / 2
    odds = density * grid ** (1 + tilt)
    below = np.append(0, np.cumsum(odds[1:] + odds[:-1]))
    masses = np.interp(rng.uniform(0, below[-1], (2, len(redshift))), below, grid)
    weight = below[-1] ** 2 * masses.prod(axis=0) ** -tilt * masses.sum(axis=0) ** beta
    return {"mass_1": masses[0], "mass_2": masses[1], "weight": weight}


DENSITY = bhpop.Model("log-normal", log_normal_pair, **OPTIONS)
_PROGENITOR = bhpop.model("progenitor")
TWINS = {
    "log-normal": (SIMULATOR, DENSITY),
    "gamma": (
        bhpop.Simulator("gamma", draw_gamma, **OPTIONS),
        bhpop.Model("gamma", gamma_pair, **OPTIONS),
    ),
    "progenitor": (
        bhpop.Simulator(
            "progenitor-draws",
            draw_progenitor,
            parameters=_PROGENITOR.parameters,
            rate=_PROGENITOR.rate,
            mass_range=_PROGENITOR.mass_range,
        ),
        _PROGENITOR,
    ),
}
