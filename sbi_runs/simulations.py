"""A fixed number of simulations, each of which gives many catalogs: for slow simulators."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bhpop.populations.model import Model
from bhpop.runtime.errors import FitError
from bhpop.runtime.runner import task_generator
from bhpop.sbi_runs.bank import MAX_HELD_OUT, SHARD, Bank, ShardJob, packed, simulate_features

# So many catalogs in all are enough to learn from.
CATALOGS = 2**16
CANDIDATES = 2**20
# A region reaches this much beyond the farthest of a posterior's draws.
MARGIN = 1.1
HELD_OUT_SHARE = 0.1


def with_few_calls(model: Model) -> Model:
    """`model`, whose simulator is called once for many binaries, and not often for few."""
    box = model.population.black_box
    return replace(model, mass=replace(box, slow=True)) if box else model


class Design:
    """Latent rows that fill the prior evenly, in one fixed order.

    The first ones inside any region fill the prior there, so later rounds reuse earlier ones.
    """

    def __init__(self, model: Model, seed: int) -> None:
        self.latent = model.even_latent(CANDIDATES, seed)

    def numbers(self, count: int, done: Collection[int], draws: np.ndarray | None) -> list[int]:
        """`count` new rows, and the `done` ones among them, in an ellipsoid around any `draws`."""
        inside = np.arange(len(self.latent))
        if draws is not None:
            distances = _distances(self.latent, draws)
            enough = np.partition(distances, count + len(done))[count + len(done)]
            inside = inside[distances <= max(MARGIN * _distances(draws, draws).max(), enough)]
        new = np.cumsum(~np.isin(inside, list(done)))
        return list(inside[new <= count].tolist())

    def require_covered(self, numbers: Collection[int], draws: np.ndarray) -> None:
        """Refuse a posterior that the last round's region cuts off."""
        # Rows of the design that were skipped lie outside that region.
        skipped = np.setdiff1d(np.arange(max(numbers)), list(numbers))
        bulk = np.quantile(_distances(draws, draws), 0.9)
        near = _distances(self.latent[: max(numbers) + 1], draws) < bulk
        if near[skipped].sum() > 0.02 * near[list(numbers)].sum():
            raise FitError(
                "the posterior moved out of the region that the last round simulated; give more "
                "--simulations or --minutes, or fewer --rounds"
            )


def _distances(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """From the mean of `draws`, in their standard deviations."""
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(draws.T))))
    return np.asarray(np.linalg.norm((rows - draws.mean(axis=0)) @ whitening.T, axis=1))


@dataclass(frozen=True)
class SimulationJob(ShardJob):
    """Here a shard is one simulation, at that row of `latent`, cut into so many `catalogs`."""

    latent: Mapping[int, np.ndarray]
    catalogs: int

    def __call__(self, number: int) -> np.ndarray:
        rng, latent = task_generator(self.seed, number), self.latent[number][None]
        own = self.model, self.plan, self.summaries, self.model.prior_map.values(latent)
        return packed(latent, simulate_features(*own, self.n_events, rng, self.catalogs)[0])


@dataclass(frozen=True)
class SimulationBank(Bank):
    """Those `simulations` of the checkpoint, dealt into shards that each mix many of them."""

    simulations: list[int]

    @cached_property
    def _parts(self) -> list[list[np.ndarray]]:
        """Whole simulations are held out, since their catalogs share a truth."""
        table = np.array([Bank._shard(self, number) for number in self.simulations])
        parts = np.split(table[::-1], [max(int(HELD_OUT_SHARE * len(table)), 1)])
        return [np.array_split(part.T.ravel(), -(-part.size // SHARD)) for part in parts]

    def split(self) -> tuple[list[int], list[int]]:
        held_out, used = map(len, self._parts)
        return [-1 - n for n in range(min(held_out, MAX_HELD_OUT))], list(range(used))

    def _shard(self, number: int) -> np.ndarray:
        return self._parts[number >= 0][number]
