"""A model's physics without its priors: all that compiled code depends on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.binaries import (
    COMPONENT_SPINS,
    REDSHIFT_COLUMNS,
    Limits,
    binary_columns,
)
from bhpop.populations.numerics import Array
from bhpop.populations.parts import Draws, Part, draw_count
from bhpop.runtime.compute import padded_slice, threaded
from bhpop.runtime.staging import staged_over_draws

Values = Mapping[str, Array]
CHUNK_POINTS = 32768
CHUNK_DRAWS = 8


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

    def spin_alone(self) -> "Population":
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

    def _with_each(self, change: Callable[[Part], Part]) -> "Population":
        others = (self.pairing, self.rate, self.spin)
        pairing, rate, spin = (None if part is None else change(part) for part in others)
        return Population(change(self.mass), pairing, rate, spin, self.limits)

    def coarse(self) -> "Population":
        return self._with_each(lambda part: part.coarse())

    def resolved(self, draws: Draws) -> "Population":
        return self._with_each(lambda part: part.resolved(draws, self.limits))

    def tabulate(self, columns: Values, draws: Draws) -> Array:
        """`log_density` as (draws, points). Any number of either shares one compilation."""
        wanted = {name: columns[name] for name in self.inputs if name in columns}
        count = len(next(iter(columns.values())))
        table = np.empty((draw_count(draws), count), np.float32)

        def fill(corner: tuple[int, int]) -> None:
            draw, point = corner
            tile = table[draw : draw + CHUNK_DRAWS, point : point + CHUNK_POINTS]
            chunk = {n: padded_slice(c, point, CHUNK_POINTS, np.float32) for n, c in wanted.items()}
            some = {n: padded_slice(c, draw, CHUNK_DRAWS, np.float32) for n, c in draws.items()}
            tile[...] = np.asarray(_tabulate(self, chunk, some))[: len(tile), : tile.shape[1]]

        corners = product(range(0, len(table), CHUNK_DRAWS), range(0, count, CHUNK_POINTS))
        threaded(fill, corners)
        return table


@partial(jax.jit, static_argnums=0)
def _tabulate(population: Population, columns: Values, draws: Values) -> Array:
    def row(columns: Values, values: Values) -> Array:
        return jnp.broadcast_to(population.log_density(columns, values), (CHUNK_POINTS,))

    return staged_over_draws(row, columns, draws)
