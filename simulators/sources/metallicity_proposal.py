"""Proposing mergers whose two stars share a birth redshift and a metallicity."""

from typing import Any

import jax.numpy as jnp

from bhpop.populations.core.components import Product
from bhpop.populations.core.numerics import Array
from bhpop.populations.stellar.history import metallicity_at
from bhpop.simulators.sources.cells import Cells, cell_max, unit_interval
from bhpop.simulators.sources.progenitor_proposal import ORIGIN_CELLS, ProgenitorProposal
from bhpop.simulators.sources.selection import REDSHIFT_CELLS

DELAY_CELLS = 64
# Places in each cell of metallicity at which a narrow distribution's peak is sought.
PEAK_SEARCH = 3


class MetallicityProposal(ProgenitorProposal):
    """Each cell of merger redshift has a row of black holes for each cell of metallicity."""

    RANDOM_NUMBERS = ProgenitorProposal.RANDOM_NUMBERS + 3
    ORIGIN_AXES = 1

    def __post_init__(self) -> None:
        population = self.population
        assert population.stars is not None
        assert population.stars.history is not None
        self.history = population.stars.history
        self.areas = self.history.metallicity_areas(self._scope())
        # Births and delays are drawn one by one, in the place of the rate law that sums them.
        factors = list(population.component.factors)
        factors.remove(self.history)
        self.population = population.of(Product(tuple(factors)))
        super().__post_init__()

    def _origin(self, place: Array) -> dict[str, Any]:
        return {"metallicity": metallicity_at(place)}

    def _log_births(self, for_redshift: Array, place: Array, for_delay: Array) -> Array:
        z = self.selection.redshift(for_redshift, self.limits.max_redshift)[0]
        scope = self._scope(redshift=z, metallicity_areas=self.areas, **self._origin(place))
        return self.stages.births(self.history, scope, for_delay)

    def _row_envelope(self) -> Array:
        shape = REDSHIFT_CELLS, PEAK_SEARCH * ORIGIN_CELLS, DELAY_CELLS
        corners = self._log_births(*jnp.ix_(*(jnp.linspace(0, 1, n + 1) for n in shape)))
        bounds = cell_max(corners, (0, 1, 2)).reshape(-1, PEAK_SEARCH, DELAY_CELLS).max(axis=1)
        self.delays = Cells.under(bounds)
        return super()._row_envelope() + self.delays.log_scale

    def _draw_origin(self, row: Array, bits: Array) -> tuple[Array, Array, Array]:
        for_redshift = (row // ORIGIN_CELLS + unit_interval(bits[0])) / REDSHIFT_CELLS
        place = (row % ORIGIN_CELLS + unit_interval(bits[1])) / ORIGIN_CELLS
        cell, log_density = self.delays.draw(row, bits[2])
        for_delay = (cell + unit_interval(bits[3])) / DELAY_CELLS
        return for_redshift, place, self._log_births(for_redshift, place, for_delay) - log_density
