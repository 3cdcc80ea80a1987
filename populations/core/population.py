"""A model's physics without its priors: all that compiled code depends on."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import (
    BINARY_COLUMNS,
    REDSHIFT_COLUMNS,
    SPIN_RANGES,
    SPIN_SETS,
    Limits,
    binary_columns,
)
from bhpop.populations.core.components import Component, Product
from bhpop.populations.core.formula import Draws, draw_count
from bhpop.populations.core.numerics import Array
from bhpop.populations.redshift.apparent import Apparent
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.runtime.compute import Precision, kernel, over_some_draws, padded_slice, using
from bhpop.runtime.staging import Prepared, Staged

if TYPE_CHECKING:
    from bhpop.populations.core.black_box import BlackBox
    from bhpop.populations.stellar.population import ProgenitorPopulation

type Values = Mapping[str, Array]
CHUNK_POINTS, RATE_POINTS = 32768, 512
CHUNK_DRAWS = 8
_STAGING = threading.Lock()


@dataclass(frozen=True)
class Population:
    """`component` is dR/(dm1 dm2 dspins) at each redshift, up to one constant.

    Attributes:
        cosmology: The one that data are converted with.
        cosmological: The parameters by which its own cosmology differs from that.
        shapes: Those of the parameters that are vectors.
    """

    component: Component
    limits: Limits
    cosmology: Cosmology
    cosmological: tuple[str, ...]
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def of(self, component: Component) -> Population:
        """Another component, with the same limits and parameters."""
        return replace(self, component=component)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns and parameters that it takes."""
        return self.component.inputs + self.cosmological

    @cached_property
    def apparent(self) -> Population:
        """As a density over the masses and redshifts that `cosmology` gives to the data."""
        return self.of(Apparent(self.component, self.cosmology)) if self.cosmological else self

    def cosmology_at(self, values: Values) -> Cosmology:
        """Its own, at one set of values."""
        return self.cosmology.at({name: values[name].reshape(()) for name in self.cosmological})

    @cached_property
    def spin_columns(self) -> tuple[str, ...]:
        """The spins that it is a density over."""
        spins = self.component.takes(SPIN_RANGES)
        return next(names for names in SPIN_SETS if spins <= set(names))

    @cached_property
    def spinless(self) -> Population:
        """Integrated over all spins."""
        return self.of(self.component.without_spins())

    @cached_property
    def channels(self) -> dict[str, Population]:
        """The populations whose sum this is, if it holds a mixture."""
        return {name: self.of(channel) for name, channel in self.component.channels.items()}

    @cached_property
    def _masses_and_rate(self) -> tuple[Product, Product]:
        return Product(self.spinless.component.factors).split_at_masses()

    @property
    def masses(self) -> Component:
        """The factors that take a mass, integrated over spins."""
        return self._masses_and_rate[0]

    @property
    def rate(self) -> Component:
        """The other factors: the rate law."""
        return self._masses_and_rate[1]

    @property
    def stars(self) -> ProgenitorPopulation | None:
        """The progenitor population that makes these masses, if there is one."""
        return next(filter(None, (f.progenitor_population for f in self.masses.factors)), None)

    @property
    def black_box(self) -> BlackBox | None:
        """The function that draws the binaries of a simulator, which has no density."""
        return next(filter(None, (factor.black_box for factor in self.component.factors)), None)

    @property
    def pairing(self) -> Component:
        """The factors that take a mass, other than `stars`."""
        return Product(tuple(factor for factor in self.masses.factors if factor != self.stars))

    @property
    def masses_evolve(self) -> bool:
        """Whether the mass distribution may change with redshift."""
        return bool(self.masses.takes(REDSHIFT_COLUMNS))

    def scope(self, columns: Values, values: Values) -> dict[str, Any]:
        """All that a component may ask for."""
        return {"cosmology": self.cosmology_at(values), **columns, **values, "limits": self.limits}

    def log_density(self, columns: Values, values: Values) -> Array:
        """With no limits applied: for columns known to lie inside them."""
        return self.component.log_density(self.scope(columns, values))

    def log_rate(self, mass_1: Array, mass_2: Array, redshift: Array, values: Values) -> Array:
        """ln dR/(dm1 dm2) over all spins, and zero rate outside the limits. For compiled code."""
        mass_1, mass_2 = jnp.broadcast_arrays(mass_1, mass_2)
        columns = binary_columns(BINARY_COLUMNS, mass_1, mass_2, redshift)
        inside = self.limits.contain(mass_1, mass_2, redshift)
        return jnp.where(inside, self.spinless.log_density(columns, values), -jnp.inf)

    def log_rate_law(self, redshifts: np.ndarray, draws: Draws) -> np.ndarray:
        """ln of the factors that take no mass, as (draws, redshifts)."""
        if not self.rate.factors:
            return np.zeros((draw_count(draws), len(redshifts)))
        columns = binary_columns(REDSHIFT_COLUMNS, None, None, redshifts)
        return np.asarray(self.of(self.rate).tabulate(columns, draws, RATE_POINTS), float)

    def coarse(self) -> Population:
        """A cheaper approximation, good enough to steer a sampler."""
        return self.of(self.component.coarse())

    def resolved(self, draws: Draws) -> Population:
        """With any tables fine enough for `draws`."""
        return self.of(self.component.resolved(draws, self.limits))

    def log_spin_density(self, columns: Values, draws: Draws) -> Array:
        """ln p(spins | masses, redshift) as (draws, points); NaN where there are no mergers."""
        spins = self.of(Product(tuple(f for f in self.component.factors if f.takes(SPIN_RANGES))))
        with np.errstate(invalid="ignore"):
            total = (
                spins.spinless.tabulate(columns, draws) if spins.spinless.component.factors else 0
            )
            return spins.tabulate(columns, draws) - total

    def staged(self, precision: Precision = "single", one_redshift: bool = False) -> Staged:
        """`log_density` in two stages. Equal populations share them, and so their compiled code.

        With `one_redshift`, the redshift columns are among each draw's values.
        """
        with _STAGING:
            return _staged(self, precision, one_redshift)

    def tabulate(self, columns: Values, draws: Draws, size: int = CHUNK_POINTS) -> Array:
        """`log_density` as (draws, points). Calls with one chunk `size` share one compilation."""
        density, count = self.staged(), len(next(iter(columns.values())))
        table = np.empty((draw_count(draws), count), np.float32)

        def fill(rows: slice, batch: Prepared) -> None:
            for point in range(0, count, size):
                chunk = [padded_slice(columns[n], point, size, np.float32) for n in names]
                for draw in range(0, batch.length, CHUNK_DRAWS):
                    tile = table[rows][draw : draw + CHUNK_DRAWS, point : point + size]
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
        shapes = {name: dict(population.shapes).get(name, ()) for name in inputs - columns}
        return Staged(population.log_density, columns, shapes, precision)


@partial(kernel, static_argnums=0)
def _tabulate(
    density: Staged, columns: Values, rows: list[Array], start: Array, count: Array
) -> Array:
    return over_some_draws(partial(density.finish, columns), rows, start, count, CHUNK_DRAWS)
