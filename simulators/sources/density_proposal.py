"""Proposing mergers for a model that is given as a density.

Cells are even in ln(m1), and logarithmic in the gap ln(m1/m2) near equal masses: a normalised
p(m2 | m1) diverges at the lightest binaries, and is bounded in these coordinates.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from bhpop.populations.core.numerics import Array, log_sum
from bhpop.populations.core.population import Population, Values
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.simulators.sources.cells import Cells, cell_max, unit_interval
from bhpop.simulators.sources.selection import REDSHIFT_CELLS, Selection
from bhpop.simulators.stages import Stages

SHAPE = (REDSHIFT_CELLS, 64, 64)
# Places in each cell of m1 at which a narrow peak is sought: 0.1% apart in mass.
PEAK_SEARCH = 64
# The bound's own margin covers a rise of this much in ln(weight).
SMALL_RISE = 0.2
GAP_SCALE, SMALLEST_GAP = 0.25, -12.0


@dataclass
class DensityProposal:
    """An envelope over the mergers that `selection` keeps, at one set of parameter `values`."""

    population: Population
    cosmology: Cosmology
    stages: Stages
    selection: Selection
    values: Values

    RANDOM_NUMBERS = 4

    def __post_init__(self) -> None:
        # One channel's lightest binaries may begin amid another's.
        channels = self.population.channels.values() or [self.population]
        envelope = log_sum([self._envelope(channel) for channel in channels])
        self.cells = Cells.under(cell_max(envelope, (0,)).reshape(1, -1))
        self.log_bound = self.cells.log_scale[0] + math.log(1.5)

    def _envelope(self, channel: Population) -> Array:
        places = jnp.ix_(*(jnp.linspace(1e-6, 1 - 1e-6, n + 1) for n in SHAPE))
        corners = self._weigh(channel, *places)[3]
        envelope = cell_max(corners, (1, 2)) + self._hidden_peaks(channel)[:, None]
        # Where the lightest binaries begin inside a cell, its corners miss the peak at small gaps.
        occupied = (corners > -jnp.inf).any(axis=2, keepdims=True)
        begins = occupied[:, 1:] & ~occupied[:, :-1]
        return jnp.where(begins, jax.lax.cummax(envelope, axis=2, reverse=True), envelope)

    def _hidden_peaks(self, channel: Population) -> Array:
        """For each cell in m1: how far ln(weight) rises inside it, above both of its ends."""
        places = (jnp.arange(SHAPE[1])[:, None] + jnp.linspace(0, 1, PEAK_SEARCH)) / SHAPE[1]
        near_equal = jnp.full_like(places, 0.35)
        rows = self._weigh(channel, near_equal, places.clip(1e-6, 1 - 1e-6), near_equal)[3]
        rise = rows.max(axis=1) - jnp.maximum(rows[:, 0], rows[:, -1])
        return jnp.where(jnp.isfinite(rows).all(axis=1) & (rise > SMALL_RISE), rise, 0)

    def _weigh(
        self, population: Population, for_redshift: Array, for_mass: Array, for_gap: Array
    ) -> tuple[Array, ...]:
        limits = population.limits
        z, log_jacobian = self.selection.redshift(for_redshift, limits.max_redshift)
        span = math.log(limits.max_mass / limits.min_mass)
        log_mass_1 = math.log(limits.min_mass) + span * for_mass
        reach = span / GAP_SCALE - SMALLEST_GAP
        stretched = SMALLEST_GAP + reach * for_gap
        log_mass_2 = log_mass_1 - GAP_SCALE * jax.nn.softplus(stretched)
        log_jacobian += log_mass_1 + log_mass_2 + jax.nn.log_sigmoid(stretched)
        mass_1 = jnp.exp(log_mass_1)
        mass_2 = jnp.minimum(jnp.exp(log_mass_2), mass_1)
        log_weight = population.log_rate(mass_1, mass_2, z, self.values) + log_jacobian
        log_weight += self.cosmology.log_spacetime_volume(z) + math.log(span * reach * GAP_SCALE)
        seen = self.selection.log_probability(self.cosmology, mass_1, mass_2, z)
        return mass_1, mass_2, z, log_weight + seen

    def draw(self, bits: Array) -> tuple[Array, Array]:
        """(m1, m2, z) as three rows, and ln(mergers per year over the proposal's density)."""
        cell, log_density = self.cells.draw(0, bits[0])
        axes = zip(jnp.unravel_index(cell, SHAPE), bits[1:], SHAPE, strict=True)
        places = ((i + unit_interval(b)) / n for i, b, n in axes)
        *binary, log_weight = self._weigh(self.population, *places)
        return jnp.stack(binary), log_weight - log_density
