"""The physical process, stage by stage. Any stage can be swapped with `dataclasses.replace`.

A merger is a redshift and two independent black holes, accepted or rejected as a whole by the
taper, the pairing and the detector. Redrawing the masses at a fixed redshift would renormalise
the mass function there, which is another model.

Each stage turns a uniform number into its quantity and returns ln(weight): how much more often
nature makes that outcome. `scope` holds the parameters, `limits`, and the stars' `redshift` or
`metallicity`. Later stages also get the binary's columns. No stage reads the likelihood's mass
table.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from bhpop.populations.core.blocks import log_normal
from bhpop.populations.core.formula import Scope
from bhpop.populations.core.numerics import Array, look_up
from bhpop.populations.core.population import Population
from bhpop.populations.stellar.history import EARLIEST, MergerHistory
from bhpop.populations.stellar.population import (
    TAPER_START,
    ProgenitorPopulation,
    log_tail_shape,
    log_taper,
)
from bhpop.simulators.detector.detection import Signals, detect
from bhpop.simulators.measurement.observations import Observations, measure

SCATTER_REACH = 6.0
GAP_SCALE, SMALLEST_GAP = 0.3, -10.0


def redshifts(population: Population, scope: Scope) -> Array:
    """Mergers per unit redshift and detector time (G eq. 9)."""
    return population.rate.log_density(scope) + scope["log_spacetime_volume"]


def births(history: MergerHistory, scope: Scope, uniform: Array) -> Array:
    """ln(weight) of a birth redshift, for a binary of that `metallicity` and merger `redshift`.

    It stands in for the rate law, where the stars take their metallicity from a `history`.
    """
    cosmology, merging = scope["cosmology"], jnp.log1p(scope["redshift"])
    # The gap in ln(1 + z) is even in its logarithm for short delays, and in itself for long ones.
    reach = (EARLIEST - merging) / GAP_SCALE - SMALLEST_GAP
    stretched = SMALLEST_GAP + reach * uniform
    born = merging + GAP_SCALE * jax.nn.softplus(stretched)
    at_birth = {**scope, "redshift": (z := jnp.expm1(born)), "log1p_redshift": born}
    delay = cosmology.lookback_time(z) - cosmology.lookback_time(scope["redshift"])
    log_weight = (
        history.star_formation.log_density(at_birth)
        + history.metallicities.log_density(at_birth)
        - jnp.log(look_up(scope["metallicity_areas"], born, 0, EARLIEST))
        + history.merger_yield.log_density(scope)
        + history.delays.log_density({**scope, "delay_time": jnp.maximum(delay, 1)})
    )
    log_jacobian = cosmology.log_hubble_time(z) + jax.nn.log_sigmoid(stretched)
    log_weight += log_jacobian + jnp.log(GAP_SCALE * reach)
    return jnp.where((delay >= 1) & (born <= EARLIEST), log_weight, -jnp.inf)


def progenitors(chain: ProgenitorPopulation, scope: Scope, uniform: Array) -> tuple[Array, Array]:
    """ln(progenitor mass)."""
    low, high = chain.log_progenitor_range
    log_mass = low + (high - low) * uniform
    return log_mass, chain.log_progenitors(log_mass, scope) + math.log(high - low)


def remnants(
    chain: ProgenitorPopulation, scope: Scope, log_progenitor: Array, uniform: Array
) -> tuple[Array, Array]:
    """ln(mass) of the progenitor's remnant, with log-normal scatter (G eqs. 3 and 4)."""
    score = SCATTER_REACH * (2 * uniform - 1)
    log_mass = chain.log_remnant(log_progenitor, scope) + scope["sigma"] * score
    return log_mass, log_normal(score, 0.0, 1.0) + math.log(2 * SCATTER_REACH)


def second_generation(
    chain: ProgenitorPopulation, scope: Scope, log_progenitor: Array, uniform: Array
) -> tuple[Array, Array]:
    """ln(mass) in the tail (G eq. 6).

    The tail's height follows dN/dm at the largest remnant, so each progenitor feeds it by its
    own chance of landing there.
    """
    largest = scope["log_largest_remnant"]
    low, high = math.log(TAPER_START), math.log(scope["limits"].max_mass)
    log_mass = low + (high - low) * uniform
    landing = (
        log_normal(largest, chain.log_remnant(log_progenitor, scope), scope["sigma"]) - largest
    )
    shape = log_tail_shape(log_mass, largest, scope)
    return log_mass, landing + shape + log_mass + math.log(high - low)


def pairing(population: Population, scope: Scope) -> Array:
    """The taper on both masses, the limits, and the pairing function (G eq. 7)."""
    mass_1, mass_2 = scope["mass_1"], scope["mass_2"]
    function = population.pairing.log_density(scope)
    inside = population.limits.contain(mass_1, mass_2, 0.0) & (mass_2 > TAPER_START)
    return jnp.where(inside, function + log_taper(mass_1) + log_taper(mass_2), -jnp.inf)


@dataclass(frozen=True)
class Stages:
    """A model given as a density has no progenitors, and uses only detection and measurement."""

    redshifts: Callable[[Population, Scope], Array] = redshifts
    progenitors: Callable[..., tuple[Array, Array]] = progenitors
    remnants: Callable[..., tuple[Array, Array]] = remnants
    second_generation: Callable[..., tuple[Array, Array]] = second_generation
    pairing: Callable[[Population, Scope], Array] = pairing
    detection: Callable[..., Signals] = detect
    measurement: Callable[..., Observations] = measure
    births: Callable[[MergerHistory, Scope, Array], Array] = births


STAGES = Stages()
