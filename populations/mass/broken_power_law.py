"""The phenomenological models of Fishbach et al. 2021 (F), on one broken power law."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import (
    log_broken_area,
    log_broken_power_law,
    log_broken_shape,
    log_power_law,
)
from bhpop.populations.core.components import Component, log_density
from bhpop.populations.core.numerics import Array, namespace, tabulated
from bhpop.populations.core.priors import SOLAR_MASS, Parameter, uniform, uniform_mass
from bhpop.populations.mass.pairing import LIGHTEST, RATIO_SLOPE, power_law_pairing
from bhpop.populations.model import Model
from bhpop.populations.redshift.rates import power_law_rate

CUTOFF_SLOPE = -20.0
BIN_EDGE = 0.4


def broken_power_law(
    log_mass_1: Array, m_min: Array, m_break: Array, m_max: Array, alpha_1: Array, alpha_2: Array
) -> Array:
    """ln p(m1) (F eq. 4)."""
    return log_broken_power_law(log_mass_1, m_min, m_break, m_max, alpha_1, alpha_2)


def _cutoff_end(limits: Limits) -> float:
    """F's 100 M☉, or a limit above that. A lower limit cuts the model and keeps its shape."""
    return max(limits.max_mass, Limits.max_mass)


def truncated(
    log_mass_1: Array, limits: Limits, m_min: Array, m_break: Array, alpha_1: Array
) -> Array:
    """ln p(m1): a power law that falls steeply above m_break."""
    return broken_power_law(log_mass_1, m_min, m_break, _cutoff_end(limits), alpha_1, CUTOFF_SLOPE)


def binned_truncated(
    log_mass_1: Array,
    redshift: Array,
    limits: Limits,
    m_min_low: Array,
    m_break_low: Array,
    alpha_1_low: Array,
    m_min_high: Array,
    m_break_high: Array,
    alpha_1_high: Array,
) -> Array:
    """ln p(m1 | z): one `truncated` on each side of z = 0.4."""
    low = truncated(log_mass_1, limits, m_min_low, m_break_low, alpha_1_low)
    high = truncated(log_mass_1, limits, m_min_high, m_break_high, alpha_1_high)
    return jnp.where(redshift > BIN_EDGE, high, low)


@log_density(normalised=True)
def binned_pairing(
    log_mass_1: Array,
    log_mass_2: Array,
    redshift: Array,
    m_min_low: Array,
    beta_low: Array,
    m_min_high: Array,
    beta_high: Array,
) -> Array:
    """ln p(m2 | m1, z): one power law on each side of z = 0.4."""
    m_min = jnp.where(redshift > BIN_EDGE, m_min_high, m_min_low)
    beta = jnp.where(redshift > BIN_EDGE, beta_high, beta_low)
    return log_power_law(log_mass_2, beta, jnp.log(m_min), log_mass_1)


def moving_break(redshift: Array, m_min: Array, m_max: Array, b_0: Array, b_1: Array) -> Array:
    """F Table 1."""
    return m_min + (m_max - m_min) * b_0 / (
        b_0 + (1 - b_0) * namespace(redshift, b_1).exp(-b_1 * redshift)
    )


def evolving_broken_power_law(
    log_mass_1: Array,
    redshift: Array,
    limits: Limits,
    m_min: Array,
    m_max: Array,
    alpha_1: Array,
    alpha_2: Array,
    b_0: Array,
    b_1: Array,
) -> Array:
    """ln p(m1 | z), with the break at `moving_break`."""

    def m_break(z: Array) -> Array:
        return moving_break(z, m_min, m_max, b_0, b_1)

    def log_area(z: Array) -> Array:
        return log_broken_area(m_min, m_break(z), m_max, alpha_1, alpha_2)

    log_break = tabulated(lambda z: jnp.log(m_break(z)), redshift, limits.max_redshift)
    shape = log_broken_shape(log_mass_1, m_min, log_break, m_max, alpha_1, alpha_2)
    return shape - tabulated(log_area, redshift, limits.max_redshift)


def evolving_truncated(
    log_mass_1: Array,
    redshift: Array,
    limits: Limits,
    m_min: Array,
    alpha_1: Array,
    b_0: Array,
    b_1: Array,
) -> Array:
    """ln p(m1 | z), with the cut-off at `moving_break`."""
    return evolving_broken_power_law(
        log_mass_1, redshift, limits, m_min, _cutoff_end(limits), alpha_1, CUTOFF_SLOPE, b_0, b_1
    )


def evolving_slope_broken_power_law(
    log_mass_1: Array,
    redshift: Array,
    limits: Limits,
    m_min: Array,
    m_break: Array,
    m_max: Array,
    alpha_1: Array,
    alpha_2: Array,
    alpha_2_slope: Array,
) -> Array:
    """ln p(m1 | z), with the upper slope linear in redshift."""
    m_break = jnp.clip(m_break, m_min, m_max)

    def slope(z: Array) -> Array:
        return alpha_2 + alpha_2_slope * z

    def log_area(z: Array) -> Array:
        return log_broken_area(m_min, m_break, m_max, alpha_1, slope(z))

    shape = log_broken_shape(log_mass_1, m_min, jnp.log(m_break), m_max, alpha_1, slope(redshift))
    return shape - tabulated(log_area, redshift, limits.max_redshift)


def linear_truncated(
    log_mass_1: Array,
    redshift: Array,
    limits: Limits,
    m_min: Array,
    m_break: Array,
    m_break_slope: Array,
    alpha_1: Array,
    alpha_1_slope: Array,
) -> Array:
    """F §3.5."""
    end = _cutoff_end(limits)

    def cutoff(z: Array) -> Array:
        return jnp.clip(m_break + m_break_slope * z, 2 * m_min, end)

    def log_area(z: Array) -> Array:
        return log_broken_area(m_min, cutoff(z), end, alpha_1 + alpha_1_slope * z, CUTOFF_SLOPE)

    slope = alpha_1 + alpha_1_slope * redshift
    shape = log_broken_shape(log_mass_1, m_min, jnp.log(cutoff(redshift)), end, slope, CUTOFF_SLOPE)
    return shape - tabulated(log_area, redshift, limits.max_redshift, nodes=1024)


def _cutoff(typical: float, text: str = "start of the cut-off", low: float = 30) -> Parameter:
    return uniform_mass(low, 100, typical, r"m_\mathrm{break}", text)


_SHARED = {
    "m_min": LIGHTEST,
    "alpha_1": uniform(-5, 2, -1.8, r"\alpha_1", "slope of m1 below the break"),
    "beta": RATIO_SLOPE,
}
_END = {"m_max": uniform_mass(65, 100, 87.0, r"m_\mathrm{max}", "heaviest black hole")}
_BREAK = {"m_break": uniform_mass(20, 65, 38.0, r"m_\mathrm{break}", "where the slope changes")}
_UPPER_SLOPE = {"alpha_2": uniform(-10, 2, -6.5, r"\alpha_2", "slope above the break, at z = 0")}
_MOVING_BREAK = {
    "b_0": uniform(0, 1, 0.3, "b_0", "place of the break at z = 0", domain=(0.0, 1.0)),
    "b_1": uniform(-4, 4, 1.8, "b_1", "growth of the break with redshift"),
}
_BINNED = {
    f"{name}_{side}": parameter.renamed({}, side)
    for side, typical in (("low", 42.0), ("high", 73.0))
    for name, parameter in (_SHARED | {"m_break": _cutoff(typical)}).items()
}


def _model(
    name: str,
    mass: Callable[..., Array],
    parameters: dict[str, Parameter],
    description: str,
    pairing: Component = power_law_pairing,
    **options: Any,
) -> Model:
    return Model(
        name,
        log_density(mass, normalised=True),
        pairing,
        power_law_rate,
        parameters=parameters | power_law_rate.parameters,
        normalised=True,
        description=description,
        **options,
    )


MODELS = [
    _model(
        "truncated",
        truncated,
        _SHARED | {"m_break": _cutoff(55.0)},
        "a power law with a sharp cut-off",
        feature=lambda m_break: m_break,
    ),
    _model(
        "binned-truncated",
        binned_truncated,
        _BINNED,
        "truncated, separately below (_low) and above (_high) z = 0.4",
        binned_pairing,
        growth=lambda m_break_low, m_break_high: m_break_high - m_break_low,
    ),
    _model(
        "evolving-truncated",
        evolving_truncated,
        _SHARED | _MOVING_BREAK,
        "truncated, with the cut-off moving with redshift",
        feature=lambda redshift, limits, m_min, b_0, b_1: moving_break(
            redshift, m_min, _cutoff_end(limits), b_0, b_1
        ),
        growth=lambda b_1: b_1,
    ),
    _model(
        "broken-power-law",
        broken_power_law,
        _SHARED
        | _END
        | _BREAK
        | {"alpha_2": uniform(-12, 2, -6.5, r"\alpha_2", "slope above the break")},
        "two power laws that meet at a break",
        feature=lambda m_break: m_break,
    ),
    _model(
        "evolving-broken-power-law",
        evolving_broken_power_law,
        _SHARED | _END | _UPPER_SLOPE | _MOVING_BREAK,
        "broken-power-law, with the break moving with redshift",
        feature=moving_break,
        growth=lambda b_1: b_1,
    ),
    _model(
        "evolving-slope-broken-power-law",
        evolving_slope_broken_power_law,
        _SHARED
        | _END
        | _BREAK
        | _UPPER_SLOPE
        | {"alpha_2_slope": uniform(-12, 12, 1.0, r"\alpha_2'", "its change per unit redshift")},
        "broken-power-law, with the upper slope linear in redshift",
        growth=lambda alpha_2_slope: alpha_2_slope,
    ),
    _model(
        "linear-truncated",
        linear_truncated,
        _SHARED
        | {
            "m_break": _cutoff(35.0, "start of the cut-off, at z = 0", low=20),
            "m_break_slope": uniform(
                -50,
                100,
                45.0,
                r"m_\mathrm{break}'",
                "its change per unit redshift",
                unit=SOLAR_MASS,
            ),
            "alpha_1_slope": uniform(-3, 3, 0.0, r"\alpha_1'", "alpha_1's change, likewise"),
        },
        "truncated, with the cut-off and the slope linear in redshift",
        growth=lambda m_break_slope: m_break_slope,
        feature=lambda redshift, m_break, m_break_slope: m_break + m_break_slope * redshift,
    ),
]
