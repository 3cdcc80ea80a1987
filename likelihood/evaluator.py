"""The hierarchical likelihood over one set of weighted samples: all of them, or a few."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.likelihood.sums import EMPTY, Sums, combine, sums_of_draws, sums_of_one_draw, tile_sums
from bhpop.likelihood.tiles import BLOCK_WIDTH, Layout, Tile, pack, tile_points
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.formula import Draws, draw_count, select_draws
from bhpop.populations.core.numerics import Array, namespace
from bhpop.populations.core.population import CHUNK_DRAWS, CHUNK_POINTS, Population, Values
from bhpop.populations.model import Model
from bhpop.populations.validation import explain_invalid
from bhpop.runtime.compute import Precision, threaded, using
from bhpop.runtime.staging import Staged


class Evaluation(NamedTuple):
    """The likelihood and its Monte Carlo error, with one row for each draw."""

    log_likelihood: np.ndarray  # −∞ with at most 4N effective injections
    variance: np.ndarray  # of ln L
    effective_samples: np.ndarray  # (draws, events)
    effective_injections: np.ndarray
    log_detections: np.ndarray  # ln(expected detections), in the model's own normalisation
    event_log_likelihood: np.ndarray  # (draws, events), each with its share of the selection term

    @classmethod
    def joined(cls, parts: Iterable[Evaluation]) -> Evaluation:
        """The rows of each in turn."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def cut(self, max_variance: float) -> np.ndarray:
        """ln L, or −∞ where its variance is above `max_variance`."""
        return np.where(self.variance <= max_variance, self.log_likelihood, -np.inf)


def variance_wall(variance: Array, limit: float, width: float) -> Array:
    """What a surrogate takes from ln L beyond the cut: a slope that leads samplers back to it."""
    if limit == np.inf:
        return 0.0
    xp = namespace(variance)
    return xp.hypot(1, xp.log(xp.maximum(variance / limit, 1)) / width) - 1


@dataclass(frozen=True, eq=False)
class Evaluator:
    """`population` is the model's, with tables of some fineness. Sums come in blocks of `width`."""

    model: Model
    population: Population
    samples: WeightedSamples
    precision: Precision = "single"
    width: int = BLOCK_WIDTH

    @property
    def density(self) -> Staged:
        """The population's, over the samples' columns, in two stages."""
        return self.population.apparent.staged(self.precision)

    @property
    def _tile_columns(self) -> list[str]:
        return self.density.columns

    @cached_property
    def _tiles(self) -> tuple[list[Tile], Layout]:
        stack, layout = pack(self.samples, self._tile_columns, self.width, tile_points())
        tiles = [jax.tree.map(itemgetter(tile), stack) for tile in range(len(stack.log_weight))]
        with using(self.precision):
            return jax.device_put(tiles), layout

    @cached_property
    def stack(self) -> tuple[Tile, Layout]:
        """The data of `traced`. At twice the usual size, XLA spreads a tile over the cores."""
        with using(self.precision), jax.ensure_compile_time_eval():
            return jax.device_put(
                pack(self.samples, self.density.columns, self.width, 2 * tile_points())
            )

    @property
    def offset(self) -> float:
        """The constant that `traced` leaves out of ln L, to keep its digits."""
        return float((self.samples.log_scale[:-1] - self.samples.log_scale[-1]).sum())

    def _sums(self, draws: Draws) -> Sums:
        density, (tiles, layout) = self.density, self._tiles
        return sums_of_draws(
            density, lambda batch: [tile_sums(density, t, batch) for t in tiles], layout, draws
        )

    def __call__(self, draws: Draws) -> Evaluation:
        sums = self._sums(draws)
        allowed, log_scale = self.model.allowed(draws), self.samples.log_scale
        invalid = np.flatnonzero(allowed & ~(sums.log_total < np.inf).all(axis=1))
        if len(invalid):
            first = select_draws(draws, invalid[:1])
            explain_invalid(self.model.name, self.population.apparent, self.samples.columns, first)
        value, variance = combine(sums)
        log_detections = sums.log_total[:, -1] + log_scale[-1]
        by_event = sums.log_total[:, :-1] + log_scale[:-1] - log_detections.clip(min=EMPTY)[:, None]
        kept = self.samples.log_weight.dtype
        return Evaluation(
            np.where(allowed, value + self.offset, -np.inf),
            variance,
            1 / np.maximum(sums.inverse_size[:, :-1], 1e-30, dtype=kept),
            1 / np.maximum(sums.variance[:, -1], 1e-30),
            log_detections,
            by_event.astype(kept, copy=False),
        )

    def traced(self, values: Values, stack: tuple[Tile, Layout]) -> tuple[Array, Array, Array]:
        """For JAX to transform: ln L less `offset`, its variance, and ln(expected detections)."""
        sums = sums_of_one_draw(self.density, *stack, values)
        value, variance = combine(sums)
        for rule in self.model.constraints:
            value = jnp.where(rule.call(self.population.scope({}, values)), value, -jnp.inf)
        return value, variance, sums.log_total[-1] + float(self.samples.log_scale[-1])

    def resolved(self, draws: Draws) -> Evaluator:
        """With the model's tables refined until they are accurate at `draws`."""
        population = self.population.resolved(draws)
        return self if population == self.population else replace(self, population=population)

    def normalised_weights(self, draws: Draws) -> Iterator[np.ndarray]:
        """Each term's share of its sum, as (draws, terms), for a few draws at a time."""
        samples = self.samples
        # Sums are taken in groups that fit in the cache.
        firsts = np.unique(samples.starts // (CHUNK_POINTS // 2), return_index=True)[1]

        def normalise(table: np.ndarray, group: tuple[int, int]) -> None:
            sizes, starts = samples.sizes[slice(*group)], samples.starts[slice(*group)]
            rows, starts = slice(starts[0], starts[0] + sizes.sum()), starts - starts[0]
            terms = table[:, rows]
            terms += samples.log_weight[rows]
            terms -= np.maximum.reduceat(terms, starts, axis=1).clip(EMPTY).repeat(sizes, axis=1)
            np.exp(terms, out=terms)
            terms /= np.add.reduceat(terms, starts, axis=1).clip(1).repeat(sizes, axis=1)

        for start in range(0, draw_count(draws), CHUNK_DRAWS):
            some = select_draws(draws, slice(start, start + CHUNK_DRAWS))
            table = self.population.apparent.tabulate(samples.columns, some)
            if not table.max() < np.inf:
                explain_invalid(self.model.name, self.population.apparent, samples.columns, some)
            threaded(partial(normalise, table), pairwise([*firsts, len(samples.sizes)]))
            yield table
