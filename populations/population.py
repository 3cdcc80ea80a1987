"""A model's physics without its priors: all that compiled code depends on."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from bhpop.populations.binaries import (
    BINARY_COLUMNS,
    COMPONENT_SPINS,
    REDSHIFT_COLUMNS,
    Limits,
    binary_columns,
)
from bhpop.populations.numerics import Array
from bhpop.populations.parts import Draws, Part, draw_count
from bhpop.runtime.compute import Precision, kernel, over_some_draws, padded_slice, using
from bhpop.runtime.staging import Prepared, Staged

type Values = Mapping[str, Array]
CHUNK_POINTS = 32768
CHUNK_DRAWS = 8
_STAGING = threading.Lock()


@dataclass(frozen=True)
class Population:
    """The product of the parts is dR/(dm1 dm2 dspins) at each redshift, up to one constant."""

    mass: Part
    pairing: Part | None
    rate: Part | None
    spin: Part | None
    limits: Limits

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(p for p in (self.mass, self.pairing, self.rate, self.spin) if p is not None)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.inputs))

    @property
    def spin_columns(self) -> tuple[str, ...]:
        """The coordinates that the spin part is a density over."""
        if self.spin is None:
            return ()
        return ("chi_eff",) if "chi_eff" in self.spin.inputs else COMPONENT_SPINS

    @property
    def masses_evolve(self) -> bool:
        parts = (self.mass, self.pairing)
        return any(REDSHIFT_COLUMNS & set(part.inputs) for part in parts if part is not None)

    def spin_alone(self) -> Population:
        assert self.spin is not None
        return Population(self.spin, None, None, None, self.limits)

    def scope(self, columns: Values, values: Values) -> dict[str, Any]:
        return {**columns, **values, "limits": self.limits}

    def log_density(self, columns: Values, values: Values) -> Array:
        """The sum of the parts, with no limits applied: for columns known to lie inside them."""
        scope = self.scope(columns, values)
        return sum(part.log_density(scope) for part in self.parts)

    def log_rate(self, mass_1: Array, mass_2: Array, redshift: Array, values: Values) -> Array:
        """ln dR/(dm1 dm2) over all spins, and zero rate outside the limits. For compiled code."""
        spinless = replace(self, spin=None)
        masses = jnp.broadcast_arrays(mass_1, mass_2)
        columns = binary_columns(spinless.inputs, masses[0], masses[1], redshift)
        inside = self.limits.contain(mass_1, mass_2, redshift)
        return jnp.where(inside, spinless.log_density(columns, values), -jnp.inf)

    def _with_each(self, change: Callable[[Part], Part]) -> Population:
        others = (self.pairing, self.rate, self.spin)
        pairing, rate, spin = (None if part is None else change(part) for part in others)
        return Population(change(self.mass), pairing, rate, spin, self.limits)

    def coarse(self) -> Population:
        return self._with_each(lambda part: part.coarse())

    def resolved(self, draws: Draws) -> Population:
        return self._with_each(lambda part: part.resolved(draws, self.limits))

    def staged(self, precision: Precision = "single", one_redshift: bool = False) -> Staged:
        """`log_density` in two stages. Equal populations share them, and so their compiled code.

        With `one_redshift`, the redshift columns are among each draw's values.
        """
        with _STAGING:
            return _staged(self, precision, one_redshift)

    def tabulate(self, columns: Values, draws: Draws) -> Array:
        """`log_density` as (draws, points). Any number of either shares one compilation."""
        density, count = self.staged(), len(next(iter(columns.values())))
        table = np.empty((draw_count(draws), count), np.float32)

        def fill(rows: slice, batch: Prepared) -> None:
            for point in range(0, count, CHUNK_POINTS):
                chunk = [padded_slice(columns[n], point, CHUNK_POINTS, np.float32) for n in names]
                for draw in range(0, batch.length, CHUNK_DRAWS):
                    tile = table[rows][draw : draw + CHUNK_DRAWS, point : point + CHUNK_POINTS]
                    found = _tabulate(
                        density, dict(zip(names, chunk, strict=True)), batch.rows, draw, len(tile)
                    )
                    tile[...] = np.asarray(found)[: len(tile), : tile.shape[1]]

        names = density.columns or list(columns)[:1]
        density.in_batches(fill, draws)
        return table


@lru_cache(256)
def _staged(population: Population, precision: Precision, one_redshift: bool) -> Staged:
    inputs = set(population.inputs) - {"limits"}
    columns = (inputs & set(BINARY_COLUMNS)) - (REDSHIFT_COLUMNS if one_redshift else set())
    with using(precision):
        return Staged(population.log_density, columns, inputs - columns, precision)


@partial(kernel, static_argnums=0)
def _tabulate(
    density: Staged, columns: Values, rows: list[Array], start: Array, count: Array
) -> Array:
    return over_some_draws(partial(density.finish, columns), rows, start, count, CHUNK_DRAWS)
