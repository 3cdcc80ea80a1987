"""Black hole masses from a progenitor function and a remnant map (G eqs. 4–7).

G is Golomb, Isi & Farr 2024. The mass function is a small table that every sample looks up.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.blocks import HALF_LOG_2PI, log_planck_taper
from bhpop.populations.core.components import Component, Density
from bhpop.populations.core.formula import Draws, Formula, Scope, draw_count
from bhpop.populations.core.numerics import Array, bracket, midpoints
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.populations.stellar.history import MergerHistory
from bhpop.populations.stellar.remnant_curve import LIGHTEST_IN_GAP
from bhpop.populations.stellar.remnant_quadrature import (
    EVEN_STEP,
    is_jagged,
    nodes_along_map,
    pooled,
    spread_on_grid,
)
from bhpop.runtime.compute import in_batches, kernel, over_draws
from bhpop.runtime.errors import ModelError

TAPER_START, TAPER_WIDTH = 5.0, 2.5
# Tables hold this for ln(0), which cannot be interpolated.
NOTHING = -1e4
# The root-mean-square error allowed in ln(mass function), from interpolation along each axis.
TOLERANCE = 0.003
SUBDIVISIONS = 16
MAX_MASS_NODES, MAX_ROWS = 2048, 512


def log_taper(mass: Array) -> Array:
    """ln of the factor that turns black holes on above 5 M☉; `mass` is in solar masses."""
    return log_planck_taper(mass, TAPER_START, TAPER_WIDTH)


def log_tail_shape(log_mass: Array, log_largest: Array, scope: Scope) -> Array:
    """ln of the tail's dN/dm, over the first generation's at the largest remnant (G eq. 6)."""
    log_ratio = log_mass - log_largest
    turn_on = math.log(2) + jax.nn.log_sigmoid(jnp.expm1(log_ratio) / 0.05)
    return scope["log_f_pl"] + turn_on - scope["c"] * log_ratio


@dataclass(frozen=True)
class ProgenitorPopulation(Component):
    """dN/dm1 × dN/dm2. It is not renormalised at each redshift: the progenitors stay fixed.

    `progenitors` is a density over `progenitor_mass`, and `remnant` gives the median remnant
    mass, or zero where none is left. Either may take `redshift`.

    A `single_peaked` map is known to rise and fall once, smoothly, which spares some searches.
    A jagged one is summed over `even_nodes` progenitors; that is 0 for any other. The table has
    `rows` redshifts, which are quicker and slightly rougher if `gridded`. Only a
    `MetallicityPopulation` has a `history`.
    """

    progenitors: Density
    remnant: Formula
    progenitor_range: tuple[float, float] = (1.0, 300.0)
    second_generation: bool = True
    mass_nodes: int = 192
    rows: int = 8
    single_peaked: bool = False
    even_nodes: int = 0
    gridded: bool = False
    history: MergerHistory | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        return f"{self.progenitors.name} or {self.remnant.name}"

    @property
    def evolves(self) -> bool:
        """Whether the mass function depends on redshift."""
        return "redshift" in self.progenitors.inputs + self.remnant.inputs

    @property
    def own_parameters(self) -> tuple[str, ...]:
        """Those of the scatter and the tail, which belong to neither stage."""
        return ("sigma", "c", "log_f_pl") if self.second_generation else ("sigma",)

    @property
    def inputs(self) -> tuple[str, ...]:
        names = (*self.progenitors.inputs, *self.remnant.inputs, *self.own_parameters)
        return ("log_mass_1", "log_mass_2", *(n for n in names if n != "progenitor_mass"))

    @property
    def log_progenitor_range(self) -> tuple[float, float]:
        """ln(mass / M☉) of the lightest and the heaviest progenitor."""
        return math.log(self.progenitor_range[0]), math.log(self.progenitor_range[1])

    def typical(self, scope: Scope) -> Scope:
        """`scope`, with all that the stages need to know of a typical star at its one redshift."""
        return scope

    def log_progenitors(self, log_progenitor: Array, scope: Scope) -> Array:
        """ln dN/d(ln progenitor mass)."""
        scope = {**scope, "progenitor_mass": jnp.exp(log_progenitor)}
        return self.progenitors.log_density(scope) + log_progenitor

    def log_remnant(self, log_progenitor: Array, scope: Scope) -> Array:
        """ln(median remnant mass); far below any black hole where none is left."""
        mass = self.remnant({**scope, "progenitor_mass": jnp.exp(log_progenitor)})
        return jnp.log(jnp.maximum(mass, 1e-6))

    def log_largest_remnant(self, scope: Scope) -> Array:
        """ln M_BHmax at the single redshift in `scope`, by a search and a finer one.

        Where the map resumes above the pair-instability gap, this is the largest below the gap.
        """
        grid = jnp.linspace(*self.log_progenitor_range, max(self.even_nodes // 4, 256))
        log_remnants = self.log_remnant(grid, scope)
        if not self.single_peaked:
            log_remnants = _below_gap(grid, log_remnants)
        peak = grid[jnp.argmax(log_remnants)]
        nearby = peak + (grid[1] - grid[0]) * jnp.linspace(-1, 1, 65)
        return self.log_remnant(jnp.clip(nearby, *self.log_progenitor_range), scope).max()

    def suited_to_map(self, draws: Draws, limits: Limits) -> ProgenitorPopulation:
        """This chain with even nodes, if its map is jagged at any of `draws`."""
        low, high = self.log_progenitor_range
        even = replace(self, even_nodes=max(math.ceil((high - low) / EVEN_STEP), 4096))
        origins = {"redshift": np.linspace(0, limits.max_redshift, draw_count(draws))}
        origins["metallicity"] = np.geomspace(1e-4, 0.02, draw_count(draws))
        curves = in_batches(partial(_maps, even, limits), {**origins, **draws}, 4)
        return even if is_jagged(curves, 2 * self.mass_nodes) else self

    def _progenitor_nodes(self, scope: Scope) -> tuple[Array, Array]:
        """Nodes and weights in ln(progenitor mass)."""
        low, high = self.log_progenitor_range
        if self.even_nodes:
            nodes = low + (high - low) * midpoints(self.even_nodes)
            return jnp.asarray(nodes), (high - low) / self.even_nodes
        scouts = jnp.linspace(low, high, 2 * self.mass_nodes)
        cells = max(self.mass_nodes // 2, 64)
        return nodes_along_map(partial(self.log_remnant, scope=scope), scouts, cells)

    def _row(self, scope: Scope) -> Array:
        """ln dN/dm before the taper, at the mass nodes and one redshift (G eqs. 4–6)."""
        log_mass = jnp.linspace(*_log_mass_range(scope["limits"]), self.mass_nodes)
        nodes, weights = self._progenitor_nodes(scope)
        log_counts = self.log_progenitors(nodes, scope)
        log_scale = jax.lax.stop_gradient(log_counts.max())
        counts = jnp.exp(log_counts - log_scale) * weights
        medians, widths = self.log_remnant(nodes, scope), scope["sigma"]
        if self.gridded:
            grid = scope["limits"].max_mass, self.mass_nodes
            counts, medians, added = spread_on_grid(counts, medians, *grid)
            # A narrower normal would fall between the nodes.
            widths = jnp.sqrt(jnp.maximum(widths**2 - added, added))
        elif self.even_nodes:
            counts, medians, spread = pooled(
                counts, medians, scope["limits"].max_mass, self.mass_nodes
            )
            widths = jnp.sqrt(widths**2 + spread)
        counts /= widths

        def log_first_generation(log_at: Array) -> Array:
            scores = (log_at[..., None] - medians) / widths
            total = jnp.exp(-0.5 * scores**2) @ counts
            log_total = jnp.log(jnp.maximum(total, 1e-30)) + log_scale - log_at - HALF_LOG_2PI
            return jnp.where(total < 1e-30, NOTHING, log_total)

        if not self.second_generation:
            return log_first_generation(log_mass)
        log_largest = self.log_largest_remnant(scope)
        tail = log_first_generation(log_largest) + log_tail_shape(log_mass, log_largest, scope)
        return jnp.logaddexp(log_first_generation(log_mass), tail)

    def _rows(self, scope: Scope) -> Array:
        """One row for each redshift node; nodes are even in z/(1 + z)."""
        if not self.evolves:
            return self._row(scope)[None]
        ages = jnp.linspace(0, _age(scope["limits"].max_redshift), self.rows)
        return jax.vmap(lambda z: self._row({**scope, "redshift": z}))(ages / (1 - ages))

    def _tapered(self, rows: Array, scope: Scope) -> Array:
        """A much finer copy, on which the nearest entry will do. The taper is its sharpest part."""
        fine, (low, high) = subdivided(rows), _log_mass_range(scope["limits"])
        taper = log_taper(jnp.exp(low + (high - low) * midpoints(fine.shape[1])))
        return fine + jnp.maximum(taper, NOTHING)

    def log_mass_function(self, log_mass: Array, scope: Scope) -> Array:
        """ln dN/dm of single black holes, before they pair."""
        return self.log_density({**scope, "log_mass_1": log_mass, "log_mass_2": log_mass}) / 2

    def log_density(self, scope: Scope) -> Array:
        one_row = not self.evolves or jnp.ndim(scope["redshift"]) == 0
        rows = self._tapered(self._row(scope)[None] if one_row else self._rows(scope), scope)
        table = rows.T.ravel()

        def single(log_mass: Array) -> Array:
            cell = mass_cell(log_mass, scope, rows.shape[1])
            if one_row:
                return jnp.take(table, cell, mode="clip")
            oldest = _age(scope["limits"].max_redshift)
            row, fraction = bracket(_age(scope["redshift"]), 0.0, oldest, len(rows))
            near, far = (jnp.take(table, cell * len(rows) + r, mode="clip") for r in (row, row + 1))
            return near + fraction * (far - near)

        total = single(scope["log_mass_1"]) + single(scope["log_mass_2"])
        # As a sum, the cut-off spares the gradient a second look-up.
        return total + jnp.where(total < NOTHING / 4, -jnp.inf, 0.0)

    @property
    def progenitor_population(self) -> ProgenitorPopulation:
        return self

    def is_negative(self, scope: Scope) -> bool:
        masses = jnp.geomspace(*self.progenitor_range, 512)
        return self.progenitors.is_negative({**self.typical(scope), "progenitor_mass": masses})

    def coarse(self) -> Self:
        return replace(
            self,
            mass_nodes=self.mass_nodes // 2,
            rows=self.rows // 2,
            even_nodes=self.even_nodes // 4,
            gridded=self.evolves,
        )

    def resolved(self, draws: Draws, limits: Limits) -> ProgenitorPopulation:
        sample = {name: column[:: max(len(column) // 64, 1)] for name, column in draws.items()}
        errors = in_batches(partial(_interpolation_errors, self, limits), sample, 16)
        along_mass, along_rows = np.quantile(np.nan_to_num(errors), 0.9, axis=0)
        if max(along_mass, along_rows) <= TOLERANCE:
            return self
        finer = replace(
            self, mass_nodes=_refined(self.mass_nodes, along_mass), rows=self._more_rows(along_rows)
        )
        if finer.mass_nodes > MAX_MASS_NODES or finer.rows > MAX_ROWS:
            raise ModelError(
                "the black hole mass function is too sharp to tabulate; keep sigma above 0.01"
            )
        return finer.resolved(draws, limits)

    def _more_rows(self, error: float) -> int:
        return _refined(self.rows, error)

    def table_errors(self, scope: Scope) -> Array:
        """In ln(mass function): from the spacing of the masses, and from that of the rows."""
        rows = self._rows(scope)
        return jnp.stack([self._bend(rows, scope, 1), self._bend(rows, scope, 0)])

    def _bend(self, rows: Array, scope: Scope, axis: int) -> Array:
        """The error of straight lines along `axis`, from second differences."""
        if rows.shape[axis] < 3:
            return jnp.zeros(())
        bend = jnp.minimum(jnp.abs(jnp.diff(rows, n=2, axis=axis)), 3.0)
        inner = jax.lax.slice_in_dim(detection_weights(rows, scope), 1, -1, axis=axis)
        return jnp.sqrt((inner * bend**2).sum() / inner.sum() / 120)


def subdivided(rows: Array) -> Array:
    """Straight lines between the entries of each row, at the centres of much finer cells."""
    fine = rows[:, :-1, None] + jnp.diff(rows)[..., None] * midpoints(SUBDIVISIONS)
    return fine.reshape(len(rows), -1)


def fine_cell(x: Array, low: float, high: float, size: int) -> Array:
    """Which of `size` even cells from `low` to `high` holds `x`."""
    return jnp.clip((x - low) * (size / (high - low)), 0, size - 1).astype(jnp.int32)


def mass_cell(log_mass: Array, scope: Scope, size: int) -> Array:
    """Which of a table's `size` cells holds that mass."""
    return fine_cell(log_mass, *_log_mass_range(scope["limits"]), size)


def detection_weights(rows: Array, scope: Scope) -> Array:
    """Roughly each mass node's share of the detections, in each row."""
    log_mass = jnp.linspace(*_log_mass_range(scope["limits"]), rows.shape[1])
    return jax.nn.softmax(rows + 2.5 * log_mass + log_taper(jnp.exp(log_mass)), axis=1)


def _below_gap(log_progenitors: Array, log_remnants: Array) -> Array:
    """The map without its branch above the gap, if it also makes black holes below the gap."""
    empty = (log_remnants < 0) & (log_progenitors > math.log(LIGHTEST_IN_GAP))
    empty &= log_progenitors < log_progenitors[jnp.argmax(log_remnants)]
    gap_end = jnp.where(empty, log_progenitors, -jnp.inf).max()
    below = jnp.where(log_progenitors < gap_end, log_remnants, -jnp.inf)
    return jnp.where(below.max() > math.log(TAPER_START), below, log_remnants)


def _age(redshift: Array) -> Array:
    return redshift / (1 + redshift)


def _log_mass_range(limits: Limits) -> tuple[float, float]:
    return math.log(TAPER_START), math.log(limits.max_mass)


def _refined(nodes: int, error: float) -> int:
    """Interpolation errors fall with the square of the number of nodes."""
    if error <= TOLERANCE:
        return nodes
    return nodes * 2 ** min(math.ceil(math.log2(error / TOLERANCE) / 2), 2)


@partial(kernel, static_argnums=(0, 1))
def _maps(chain: ProgenitorPopulation, limits: Limits, draws: Scope) -> Array:
    grid = jnp.linspace(*chain.log_progenitor_range, chain.even_nodes)
    return over_draws(lambda values: chain.log_remnant(grid, {**values, "limits": limits}), draws)


@partial(kernel, static_argnums=(0, 1))
def _interpolation_errors(chain: ProgenitorPopulation, limits: Limits, draws: Scope) -> Array:
    # The fineness that a table needs hardly depends on the cosmology.
    constants = {"limits": limits, "cosmology": choose_cosmology()}
    return over_draws(lambda values: chain.table_errors({**constants, **values}), draws)
