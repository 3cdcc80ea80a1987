"""The hierarchical likelihood of a catalog, with the rate marginalised under a 1/R prior."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from bhpop.catalogs.coverage import require_no_holes, shares_beyond_limits
from bhpop.catalogs.events import Catalog, require_read
from bhpop.catalogs.injections import Injections
from bhpop.likelihood.gradient import Stack, stacked, value_and_gradient
from bhpop.likelihood.points import BLOCK_WIDTH, Points, pack, prepare, tile_points
from bhpop.likelihood.sums import EMPTY, combine, into_shares, sums_of_draws
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws, draw_count
from bhpop.populations.population import CHUNK_DRAWS, Population
from bhpop.populations.validation import check_model, explain_invalid
from bhpop.runtime.compilations import keep_compilations
from bhpop.runtime.compute import Precision, threaded, using
from bhpop.runtime.errors import unknown


class Evaluation(NamedTuple):
    """The likelihood and its Monte Carlo error, with one row for each draw."""

    log_likelihood: np.ndarray  # −∞ with at most 4N effective injections
    variance: np.ndarray  # of ln L
    effective_samples: np.ndarray  # (draws, events)
    effective_injections: np.ndarray
    log_detections: np.ndarray  # ln(expected detections), in the model's own normalisation
    event_log_likelihood: np.ndarray  # (draws, events), each with its share of the selection term

    @classmethod
    def bare(cls, log_likelihood: np.ndarray, variance: np.ndarray) -> Evaluation:
        """For a likelihood that has no one set of events and injections to report on."""
        nothing = np.empty((len(log_likelihood), 0))
        return cls(log_likelihood, variance, nothing, nothing, nothing, nothing)


class Evaluator:
    """The likelihood over one set of points: all of them, or a weighted subset."""

    def __init__(
        self,
        model: Model,
        population: Population,
        points: Points,
        precision: Precision,
        width: int = BLOCK_WIDTH,
    ) -> None:
        self.model, self.population, self.points = model, population, points
        self.density = population.staged(precision)
        stack, self.layout = pack(points, self.density.columns, width, tile_points())
        tiles = [jax.tree.map(itemgetter(tile), stack) for tile in range(len(stack.log_weight))]
        with using(precision):
            self.tiles = jax.device_put(tiles)
        self.offset = float((points.log_scale[:-1] - points.log_scale[-1]).sum())

    @cached_property
    def stack(self) -> Stack:
        return stacked(self.density, self.points)

    def __call__(self, draws: Draws) -> Evaluation:
        sums = sums_of_draws(self.density, self.tiles, self.layout, draws)
        allowed = self.model.allowed(draws)
        invalid = allowed & ~(sums.log_total < np.inf).all(axis=1)
        if invalid.any():
            first = {name: column[invalid][:1] for name, column in draws.items()}
            explain_invalid(self.model.name, self.population, self.points.columns, first)
        value, variance = combine(sums)
        log_detections = sums.log_total[:, -1] + self.points.log_scale[-1]
        event_terms = sums.log_total[:, :-1] + self.points.log_scale[:-1]
        return Evaluation(
            np.where(allowed, value + self.offset, -np.inf),
            variance,
            1 / sums.inverse_size[:, :-1],
            1 / np.maximum(sums.variance[:, -1], 1e-30),
            log_detections,
            event_terms - log_detections.clip(min=EMPTY)[:, None],
        )


class Likelihood:
    """The exact likelihood of `events` under `model`, with the selection of `injections`.

    Parameter values are numbers or equally long arrays; those left out are fixed or typical.
    ln L includes a constant from the events' sampling priors, so compare only on the same data.
    """

    def __init__(
        self, model: Model, events: Catalog, injections: Injections, precision: Precision = "single"
    ) -> None:
        if precision not in ("single", "double"):
            raise unknown("precision", precision, ("single", "double"))
        require_read(events, Catalog, "read_events")
        require_read(injections, Injections, "read_injections")
        injections.require_cover(events)
        events.require_samples()
        keep_compilations()
        self.model = model.with_default_redshift(injections.default_redshift(model.cosmology))
        self.events, self.injections, self.precision = events, injections, precision
        check_model(self.model, self.model.draw_prior(32), injections.coverage(model.cosmology))
        self.beyond_limits = shares_beyond_limits(self.model, events, injections)
        require_no_holes(model, events, injections)
        self.points = prepare(self.model, events, injections, precision)
        self.full = Evaluator(self.model, self.model.population, self.points, precision)

    def resolve(self, draws: Draws) -> None:
        """Refine the model's tables until they are accurate at `draws`."""
        population = self.full.population.resolved(draws)
        if population != self.full.population:
            self.full = Evaluator(self.model, population, self.points, self.precision)

    def shares(self, draws: Draws, population: Population) -> Iterator[np.ndarray]:
        """Each point's share of its sum, as (draws, points), for a few draws at a time."""
        points = self.points

        def normalise(terms: np.ndarray, rows: slice) -> None:
            into_shares(terms[:, rows], points.log_weight[rows])

        for start in range(0, draw_count(draws), CHUNK_DRAWS):
            some = {name: column[start : start + CHUNK_DRAWS] for name, column in draws.items()}
            terms = population.tabulate(points.columns, some)
            if not terms.max() < np.inf:
                explain_invalid(self.model.name, population, points.columns, some)
            threaded(partial(normalise, terms), points.rows)
            yield terms

    def evaluate(self, values: Mapping[str, Any]) -> Evaluation:
        draws = self.model.complete(values)
        self.resolve(draws)
        return self.full(draws)

    def __call__(self, values: Mapping[str, Any]) -> np.ndarray:
        """ln L, one value for each draw."""
        return self.evaluate(values).log_likelihood

    def value_and_gradient(self, values: Mapping[str, float]) -> tuple[float, dict[str, float]]:
        """ln L and its gradient at one point, with the tables as `resolve` or a call left them.

        The gradient cannot see a hard edge that moves across samples.
        """
        full, point = self.full, self.model.complete(values)
        row = np.array([column[0] for column in point.values()])
        with using(self.precision):
            value, slopes = value_and_gradient(full.density, tuple(point), full.stack, row)
        return float(value) + full.offset, dict(zip(point, slopes.tolist(), strict=True))
