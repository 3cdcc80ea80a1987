"""A likelihood on few, evenly spread points, for studies that need thousands of evidences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhpop.catalogs.samples import Samples
from bhpop.likelihood.exact import Evaluator, Likelihood
from bhpop.likelihood.points import Points, terms
from bhpop.likelihood.subset import PER_EVENT, Subsets
from bhpop.likelihood.sums import EMPTY
from bhpop.likelihood.target import Target
from bhpop.likelihood.tuning import tuned
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws

# Points picked from each event's samples to steer the sampler. The answer gets this factor more.
CHEAP_POINTS, FULL_FACTOR = 32, 4
UNIFORM_SHARE = 0.3
EVENTS_AT_ONCE = 16


def thinned_target(
    likelihood: Likelihood, near: Draws, posterior: Draws, rng: np.random.Generator
) -> tuple[Target, Evaluator]:
    """Fixed subsets of `likelihood`: two to sample `posterior` on, and a precise one."""
    model, subsets, population = likelihood.model, Subsets(likelihood), likelihood.full.population
    importance = subsets.importance(near)
    *few, many = (
        subsets.pick(importance, factor * subsets.quotas * CHEAP_POINTS // PER_EVENT, rng)
        for factor in (1, FULL_FACTOR, 8 * FULL_FACTOR)
    )
    cheap, full = tuned(model, few, many, posterior)
    target = Target(
        model,
        Evaluator(model, population, full, "single", FULL_FACTOR * CHEAP_POINTS),
        Evaluator(model, population.coarse(), cheap, "single", CHEAP_POINTS),
    )
    return target, Evaluator(model, population, many, "single")


@dataclass(frozen=True)
class SelectionPoints:
    """One detector's selection term under one model, worked out for a whole study."""

    cheap: Points
    full: Points
    precise: Points

    @classmethod
    def of(
        cls, likelihood: Likelihood, draws: Draws, sizes: Sequence[int], rng: np.random.Generator
    ) -> list["SelectionPoints"]:
        """One for each number of events, since the term's error grows with that number."""
        subsets = Subsets(likelihood)
        importance = subsets.importance(draws)

        def points(count: float) -> Points:
            return subsets.pick(
                importance, np.append(subsets.quotas[:-1], int(count)), rng
            ).selection()

        counts = [max(2048, 24 * size) for size in sizes]
        return [
            cls(*(points(count * FULL_FACTOR**level) for level in (0, 1, 2.5))) for count in counts
        ]

    def tuned(self, model: Model, posterior: Draws) -> "SelectionPoints":
        cheap, full = tuned(model, [self.cheap, self.full], self.precise, posterior)
        return SelectionPoints(cheap, full, self.precise)


def event_rows(model: Model, samples: Samples) -> dict[str, np.ndarray]:
    """Terms as (events, samples), with zero weight beyond the limits."""
    parts = []
    for start in range(0, len(samples), EVENTS_AT_ONCE):
        columns, log_weight, inside = terms(
            model, samples[start : start + EVENTS_AT_ONCE], "an event"
        )
        spare = np.argmax(inside)
        rows = {
            name: np.where(inside, column, column.flat[spare])
            for name, column in columns.items()
            if name in model.population.inputs
        }
        rows[""] = np.where(inside, log_weight, -np.inf)
        parts.append({name: column.astype(np.float32) for name, column in rows.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _points(rows: dict[str, np.ndarray], selection: Points) -> Points:
    counts = np.full(*rows[""].shape)
    return Points(
        {name: np.append(rows[name], selection.columns[name]) for name in rows if name},
        np.append(rows[""], selection.log_weight),
        np.append(counts, selection.sizes),
        np.append(-np.log(counts), selection.log_scale),
        np.append(counts, selection.drawn),
    )


class SparseTarget(Target):
    """Picks from `rows`, at even steps of their importance near `draws`.

    Neighbouring samples of an event must be alike.
    """

    def __init__(
        self,
        model: Model,
        rows: dict[str, np.ndarray],
        selection: SelectionPoints,
        draws: Draws,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.population, self.rows = model, model.population, rows
        self.selection, self.rng, self.count = selection, rng, CHEAP_POINTS
        self.pick_near(draws)

    def pick_near(self, draws: Draws) -> None:
        rows = self.rows
        flat = {name: column.ravel() for name, column in rows.items()}
        shares = self.population.coarse().tabulate(flat, draws).reshape(-1, *rows[""].shape)
        shares += rows[""]
        shares -= shares.max(axis=2, keepdims=True).clip(min=EMPTY)
        np.exp(shares, out=shares)
        shares /= shares.sum(axis=2, keepdims=True).clip(min=1)
        importance = np.sqrt(np.einsum("des,des->es", shares, shares)).astype(float)
        importance += UNIFORM_SHARE / rows[""].shape[1] * np.isfinite(rows[""]) + 1e-30
        self.chances = importance / importance.sum(axis=1, keepdims=True)
        self._build()

    def _picked(self, count: int, selection: Points) -> Points:
        events, samples = self.chances.shape
        steps = (np.arange(count) + self.rng.uniform(1e-4, 1 - 1e-4, (events, 1))) / count
        picked = np.searchsorted(np.cumsum(self.chances), np.arange(events)[:, None] + steps)
        rows = {name: np.take(column, picked) for name, column in self.rows.items()}
        rows[""] -= np.log(samples * np.take(self.chances, picked))
        return _points(rows, selection)

    def precise(self, rows: dict[str, np.ndarray]) -> Evaluator:
        """The same events' likelihood on every one of `rows`, which may have more samples."""
        return Evaluator(
            self.model, self.population, _points(rows, self.selection.precise), "single"
        )

    def _build(self) -> None:
        grown = self.count > CHEAP_POINTS
        cheap = self._picked(self.count, self.selection.full if grown else self.selection.cheap)
        full = self._picked(
            FULL_FACTOR * self.count, self.selection.precise if grown else self.selection.full
        )
        self.cheap = Evaluator(self.model, self.population.coarse(), cheap, "single", CHEAP_POINTS)
        self.full = Evaluator(
            self.model, self.population, full, "single", FULL_FACTOR * CHEAP_POINTS
        )

    def resolve(self, draws: Draws) -> None:
        if (population := self.population.resolved(draws)) != self.population:
            self.population = population
            self._build()

    def grow(self) -> None:
        """If the fewer points steer badly, the more are suspect too."""
        self.count = min(4 * self.count, 16 * CHEAP_POINTS)
        self._build()
