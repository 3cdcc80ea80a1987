"""A likelihood on few, evenly spread points, for studies that need thousands of evidences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhpop.catalogs.samples import CACHED_ROWS, Samples
from bhpop.likelihood.exact import Evaluator, Likelihood
from bhpop.likelihood.points import Points, terms
from bhpop.likelihood.subset import PER_EVENT, Subsets
from bhpop.likelihood.sums import into_shares
from bhpop.likelihood.target import Target
from bhpop.likelihood.tuning import tuned
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws

# Points picked from each event's samples to steer the sampler. The answer gets this factor more.
CHEAP_POINTS, FULL_FACTOR = 32, 4
# An event with more samples than the others gets more picks, up to this many times.
MAX_PICKS_FACTOR = 16
UNIFORM_SHARE = 0.3
CORNER_DRAWS = 512
type Rows = dict[str, np.ndarray]


def thinned_target(
    likelihood: Likelihood, posterior: Draws, rng: np.random.Generator
) -> tuple[Target, Evaluator]:
    """Fixed subsets of `likelihood`: two to sample `posterior` on, and a precise one."""
    model, subsets, population = likelihood.model, Subsets(likelihood), likelihood.full.population
    # A later posterior may lie in any corner of this one, and no event may lose its support there.
    largest = np.zeros_like(likelihood.points.log_weight)
    for shares in likelihood.shares(
        {n: c[:CORNER_DRAWS] for n, c in posterior.items()}, population
    ):
        np.maximum(largest, shares.max(axis=0), out=largest)
    quotas = subsets.quotas * CHEAP_POINTS // PER_EVENT
    quotas[:-1] *= np.ceil(np.add.reduceat(largest, likelihood.points.starts)[:-1] / 3).astype(int)
    *few, many = (
        subsets.pick(largest, factor * quotas, rng) for factor in (1, FULL_FACTOR, 8 * FULL_FACTOR)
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
        cls,
        likelihood: Likelihood,
        near: Draws,
        posterior: Draws | None,
        sizes: Sequence[int],
        rng: np.random.Generator,
    ) -> list[SelectionPoints]:
        """One for each number of events, since the term's error grows with that number."""
        subsets = Subsets(likelihood)
        importance = subsets.importance(near)
        counts = [max(2048, 24 * n) * FULL_FACTOR**level for n in sizes for level in (0, 1, 2.5)]
        sets = [
            subsets.pick(importance, np.append(subsets.quotas[:-1], int(count)), rng).selection()
            for count in counts
        ]
        if posterior:
            sets = tuned(likelihood.model, sets, likelihood.points, posterior)
        return [cls(*sets[start : start + 3]) for start in range(0, len(sets), 3)]


def event_rows(model: Model, samples: Samples) -> Rows:
    """Terms as (events, samples), with zero weight beyond the limits."""
    parts, step = [], max(CACHED_ROWS // samples.log_prior.shape[1], 1)
    for start in range(0, len(samples), step):
        columns, log_weight, inside = terms(model, samples[start : start + step], "an event")
        columns = {name: c for name, c in columns.items() if name in model.population.inputs}
        columns[""] = np.where(inside, log_weight, -np.inf)
        parts.append({name: column.astype(np.float32) for name, column in columns.items()})
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    # A density need not be valid beyond the limits, so those samples move to one within them.
    beyond = np.isneginf(rows[""])
    for name in rows.keys() - {""}:
        np.copyto(rows[name], rows[name].flat[np.argmin(beyond)], where=beyond)
    return rows


def _points(groups: Sequence[Rows], selection: Points) -> Points:
    def joined(name: str, last: np.ndarray) -> np.ndarray:
        return np.concatenate([*(rows[name].ravel() for rows in groups), last])

    counts = np.concatenate([np.full(*rows[""].shape) for rows in groups])
    return Points(
        {name: joined(name, selection.columns[name]) for name in groups[0] if name},
        joined("", selection.log_weight),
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
        rows: Rows,
        selection: SelectionPoints,
        draws: Draws,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.population, self.groups = model, model.population, [rows]
        self.selection, self.rng, self.count = selection, rng, CHEAP_POINTS
        self.first_samples = rows[""].shape[1]
        self.pick_near(draws)

    def pick_near(self, draws: Draws) -> None:
        self.chances = [self._chances(rows, draws) for rows in self.groups]
        self._build()

    def _chances(self, rows: Rows, draws: Draws) -> np.ndarray:
        flat = {name: column.ravel() for name, column in rows.items()}
        shares = self.population.coarse().tabulate(flat, draws).reshape(-1, *rows[""].shape)
        into_shares(shares, rows[""])
        importance = np.sqrt(np.einsum("des,des->es", shares, shares)).astype(float)
        importance += UNIFORM_SHARE / rows[""].shape[1] * np.isfinite(rows[""]) + 1e-30
        return np.asarray(importance / importance.sum(axis=1, keepdims=True))

    def _picked(self, least: int, selection: Points) -> Points:
        groups = []
        for rows, chances in zip(self.groups, self.chances, strict=True):
            events, samples = chances.shape
            count = least * min(samples // self.first_samples, MAX_PICKS_FACTOR)
            steps = (np.arange(count) + self.rng.uniform(1e-4, 1 - 1e-4, (events, 1))) / count
            picked = np.searchsorted(np.cumsum(chances), np.arange(events)[:, None] + steps)
            groups.append({name: np.take(column, picked) for name, column in rows.items()})
            groups[-1][""] -= np.log(samples * np.take(chances, picked))
        return _points(groups, selection)

    @property
    def has_noisy_events(self) -> bool:
        return any(rows[""].shape[1] >= 8 * self.first_samples for rows in self.groups)

    def noise(self, draws: Draws) -> np.ndarray:
        """Each event's mean of one over its effective number of samples."""
        points = _points(self.groups, self.selection.cheap)
        evaluation = Evaluator(self.model, self.population.coarse(), points, "single")(draws)
        return np.asarray(np.mean(1 / evaluation.effective_samples, axis=0))

    def enlarge(self, groups: Sequence[Samples]) -> Evaluator:
        """Pick from these samples of the same events from now on. Returns their own likelihood."""
        self.groups = [event_rows(self.model, samples) for samples in groups]
        points = _points(self.groups, self.selection.precise)
        return Evaluator(self.model, self.population, points, "single")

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
