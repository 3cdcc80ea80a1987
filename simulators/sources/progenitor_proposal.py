"""Proposing mergers by the physical process, tilted towards those that are kept.

Only about one merger in a thousand is detected. The tilt bounds the chance of being kept by a
product h(m1) h(m2) in each redshift cell, so both black holes are still drawn independently.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from bhpop.populations.core.binaries import BINARY_COLUMNS, binary_columns
from bhpop.populations.core.numerics import Array, look_up
from bhpop.populations.core.population import Population, Values
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.populations.stellar.population import TAPER_START
from bhpop.simulators.sources.cells import LOG_ZERO, Cells, cell_max, unit_interval
from bhpop.simulators.sources.selection import REDSHIFT_CELLS, Selection
from bhpop.simulators.stages import Stages

PROGENITOR_CELLS, SCATTER_CELLS, MASS_BINS = 64, 16, 24
# A star's origin is its redshift or its metallicity, as a place from 0 to 1.
ORIGIN_CELLS = REDSHIFT_CELLS
# A map of unknown shape is searched at least at this many places in each progenitor cell.
SEARCH_PLACES = 32
# Peaks inside a cell can rise a little above its corners.
MARGIN = 1.15


@dataclass
class ProgenitorProposal:
    """An envelope over the mergers that `selection` keeps, at one set of parameter `values`."""

    population: Population
    cosmology: Cosmology
    stages: Stages
    selection: Selection
    values: Values

    RANDOM_NUMBERS = 8
    # The origin's axes beside that of redshift.
    ORIGIN_AXES = 0

    def __post_init__(self) -> None:
        assert self.population.stars is not None
        self.chain, self.limits = self.population.stars, self.population.limits
        self.largest = jax.vmap(
            lambda place: jnp.exp(
                self.chain.log_largest_remnant(self._scope(**self._origin(place)))
            )
        )(jnp.linspace(0, 1, 2 * ORIGIN_CELLS + 1 if self.chain.evolves else 2))
        self.black_holes = Cells.under(self._black_hole_envelope())
        self.rows = Cells.under(self._row_envelope()[None])
        self.log_bound = self.rows.log_scale[0] + self._log_constant + math.log(MARGIN)

    def _origin(self, place: Array) -> dict[str, Any]:
        return {"redshift": self.selection.redshift(place, self.limits.max_redshift)[0]}

    def _row_envelope(self) -> Array:
        return 2 * self.black_holes.log_scale

    def _draw_origin(self, row: Array, bits: Array) -> tuple[Array, Array, Array]:
        """The places of the merger's redshift and of its stars' origin, and ln(weight)."""
        place = (row + unit_interval(bits[0])) / REDSHIFT_CELLS
        return place, place, 0.0

    @property
    def _generations(self) -> int:
        return 2 if self.chain.second_generation else 1

    @property
    def _log_constant(self) -> float:
        """Each pair can be drawn in either order, and each generation has a share of the cube."""
        return math.log(self._generations**2 / 2)

    def _scope(self, **columns: Array) -> dict[str, Any]:
        return self.population.scope(columns, self.values)

    def _log_largest(self, place: Array) -> Array:
        return jnp.log(look_up(self.largest, place, 0.0, 1.0))

    def _black_hole(
        self, place: Array, second: Array, for_progenitor: Array, for_mass: Array
    ) -> tuple[Array, Array]:
        scope = self._scope(**self._origin(place), log_largest_remnant=self._log_largest(place))
        progenitor, log_count = self.stages.progenitors(self.chain, scope, for_progenitor)
        log_mass, log_weight = self.stages.remnants(self.chain, scope, progenitor, for_mass)
        if self.chain.second_generation:
            tail = self.stages.second_generation(self.chain, scope, progenitor, for_mass)
            log_mass = jnp.where(second, tail[0], log_mass)
            log_weight = jnp.where(second, tail[1], log_weight)
        log_mass, log_weight = jnp.broadcast_arrays(log_mass, log_count + log_weight)
        return log_mass, log_weight

    def _pair(self, for_redshift: Array, log_a: Array, log_b: Array) -> tuple[Array, ...]:
        """Sorted masses, redshift, and ln of the weight that the pair as a whole carries."""
        z, log_jacobian = self.selection.redshift(for_redshift, self.limits.max_redshift)
        mass_1, mass_2 = jnp.exp(jnp.maximum(log_a, log_b)), jnp.exp(jnp.minimum(log_a, log_b))
        scope = self._scope(
            **binary_columns(BINARY_COLUMNS, mass_1, mass_2, z),
            log_spacetime_volume=self.cosmology.log_spacetime_volume(z),
        )
        log_weight = self.stages.redshifts(self.population, scope) + log_jacobian
        log_weight += self.stages.pairing(self.population, scope)
        seen = self.selection.log_probability(self.cosmology, mass_1, mass_2, z)
        return mass_1, mass_2, z, log_weight + seen

    def _tilt(self, log_masses: Array, log_counts: Array) -> Array:
        """ln h as (redshift cell, lowest bin, highest bin): its largest over that run of bins."""
        places = jnp.linspace(0, 1, REDSHIFT_CELLS + 1)[:, None, None]
        corners = self._pair(places, log_masses[None, :, None], log_masses[None, None, :])[3]
        bound = cell_max(corners, (0, 1, 2))
        bound = jnp.maximum(bound, jnp.maximum(bound.max(axis=(1, 2), keepdims=True), -1e4) - 40)
        # Start from the chance of being kept beside a typical partner.
        tilt = (bound + log_counts).max(axis=2)
        for _ in range(2):
            # The mean of any tilt and the least partner that it allows is a valid bound.
            tilt = (tilt + (bound - tilt[:, None, :]).max(axis=2)) / 2
        runs = jnp.where(jnp.tri(MASS_BINS, dtype=bool).T, tilt[:, None, :], LOG_ZERO)
        return jax.lax.cummax(runs, axis=2)

    def _bounding_progenitors(self, places: Array) -> Array:
        """Uniform numbers whose progenitors bound their cell, as (origin, cell, 5).

        A spike or an island of black holes can hide between a cell's ends. So beside those come
        its lightest and heaviest remnants, and the one that feeds the tail most. Stars that leave
        nothing are passed over, or a cell at a gap's edge would seem to make every mass.
        """
        count = max(self.chain.even_nodes // (4 * PROGENITOR_CELLS), SEARCH_PLACES)
        within = jnp.linspace(0, 1, count + 1)
        starts = jnp.arange(PROGENITOR_CELLS)[:, None]

        def at(place: Array) -> Array:
            scope = self._scope(**self._origin(place))
            uniform = (starts + within) / PROGENITOR_CELLS
            progenitors = self.stages.progenitors(self.chain, scope, uniform)[0]
            remnants = self.chain.log_remnant(progenitors, scope)
            from_largest = abs(remnants - self._log_largest(place))
            scores = (within, -within, remnants, -remnants, from_largest)
            best = [jnp.where(remnants < 0, jnp.inf, score).argmin(axis=1) for score in scores]
            return (starts + within[jnp.stack(best, axis=1)]) / PROGENITOR_CELLS

        return jax.vmap(at)(places)

    def _black_hole_envelope(self) -> Array:
        low = math.log(max(TAPER_START, self.limits.min_mass)) + 1e-5
        high = math.log(self.limits.max_mass) - 1e-5
        places = jnp.linspace(0, 1, ORIGIN_CELLS + 1 if self.chain.evolves else 1)
        if self.chain.single_peaked:
            progenitors = jnp.linspace(0, 1, PROGENITOR_CELLS + 1)[None]
        else:
            progenitors = self._bounding_progenitors(places).reshape(len(places), -1)
        log_mass, log_weight = self._black_hole(
            places[:, None, None, None],
            jnp.arange(self._generations)[None, :, None, None] == 1,
            progenitors[:, None, :, None],
            jnp.linspace(0, 1, SCATTER_CELLS + 1)[None, None, None, :],
        )

        def in_cell(values: Array) -> Array:
            if self.chain.single_peaked:
                return cell_max(values, (0, 2, 3))
            grouped = values.reshape(*values.shape[:2], PROGENITOR_CELLS, -1, SCATTER_CELLS + 1)
            return cell_max(grouped.max(axis=3), (0, 3))

        bins = jnp.floor((log_mass - low) * (MASS_BINS / (high - low)))
        first, last = -in_cell(-bins), in_cell(bins)
        run = jnp.clip(first, 0, MASS_BINS - 1) * MASS_BINS + jnp.clip(last, 0, MASS_BINS - 1)
        rows = MASS_BINS**2 * jnp.arange(REDSHIFT_CELLS).reshape(-1, *[1] * (3 + self.ORIGIN_AXES))
        middle = len(bins) // 2
        own_bin = jnp.where(bins[middle] < 0, MASS_BINS, bins[middle]).astype(jnp.int32)
        log_counts = jnp.full(MASS_BINS, -1e3).at[own_bin].max(log_weight[middle], mode="drop")
        tilts = self._tilt(
            jnp.linspace(low, high, MASS_BINS + 1), log_counts - log_counts.max()
        ).ravel()
        tilt = jnp.take(tilts, rows + run.astype(jnp.int32), mode="clip")
        envelope = in_cell(log_weight) + tilt
        reachable = (last >= 0) & (first < MASS_BINS)
        return jnp.where(reachable, envelope, -jnp.inf).reshape(-1, math.prod(envelope.shape[-3:]))

    def draw(self, bits: Array) -> tuple[Array, Array]:
        """(m1, m2, z) as three rows, and ln(mergers per year over the proposal's density)."""
        row, log_row_density = self.rows.draw(0, bits[0])
        for_redshift, place, log_origin = self._draw_origin(row, bits[7:])
        cell, log_cell_density = self.black_holes.draw(row, bits[1:3])
        log_mass, log_weight = self._black_hole(
            place,
            cell >= PROGENITOR_CELLS * SCATTER_CELLS,
            (cell // SCATTER_CELLS % PROGENITOR_CELLS + unit_interval(bits[3:5]))
            / PROGENITOR_CELLS,
            (cell % SCATTER_CELLS + unit_interval(bits[5:7])) / SCATTER_CELLS,
        )
        *binary, log_pair = self._pair(for_redshift, log_mass[0], log_mass[1])
        single = log_weight - log_cell_density
        total = single[0] + single[1] + log_pair + log_origin - log_row_density + self._log_constant
        return jnp.stack(binary), total
