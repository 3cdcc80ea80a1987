"""Simulated catalogs for training, written to disk in shards and streamed back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhpop.populations.core.formula import Draws, draw_count
from bhpop.populations.model import Model
from bhpop.runtime.runner import Scheduler, run_all, task_generator
from bhpop.runtime.storage.checkpoint import Checkpoint
from bhpop.sbi_runs.summaries import Summaries
from bhpop.simulators.detector.plans import Run
from bhpop.simulators.mock.observing import observe

SHARD, MAX_HELD_OUT = 128, 16
TASK_DRAWS = 8
# The log-normal scatter of each width about the detector's, between events and between catalogs.
# Real posteriors differ this much, and the network must learn to read each one's own widths.
WIDTH_SCATTER = {
    "log_chirp_mass_factor": (0.25, 0.15),
    "log_mass_ratio_factor": (0.25, 0.15),
    "chirp_ratio_tilt_factor": (0.4, 0.2),
    "amplitude_factor": (0.5, 0.25),
    "chi_eff_factor": (0.3, 0.15),
}


def simulate_summaries(
    model: Model,
    plan: Sequence[Run],
    summaries: Summaries,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Prior draws as latent rows, and the features of (catalogs, events) that they give."""
    latent = model.draw_latent(shape[0], rng)
    values = model.prior_map.values(latent)
    return latent, simulate_features(model, plan, summaries, values, shape[1], rng)[0]


def simulate_features(
    model: Model,
    plan: Sequence[Run],
    summaries: Summaries,
    values: Draws,
    n_events: int,
    rng: np.random.Generator,
    catalogs: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """The features of so many `catalogs` for each draw, and that draw's ln(detections).

    Those are in the model's own normalisation.
    """
    rows, shape = draw_count(values) * catalogs, (draw_count(values), catalogs * n_events)
    factors = {
        name: rng.lognormal(0, own, (rows, n_events)) * rng.lognormal(0, shared, (rows, 1))
        for name, (own, shared) in WIDTH_SCATTER.items()
    }
    batches = [observe(model, values, shape[1], run.detector, rng, factors=factors) for run in plan]
    odds = np.array([b.mergers.log_yearly for b in batches]).T + np.log([r.years for r in plan])
    runs = (odds[:, None] + rng.gumbel(size=(*shape, len(plan)))).argmax(axis=-1)
    features = np.empty((*shape, len(summaries.names)), np.float32)
    for place, (batch, run) in enumerate(zip(batches, plan, strict=True)):
        # A thousand events at a time stay in the cache.
        own = np.nonzero(runs == place)
        for start in range(0, len(own[0]), 1000):
            some = tuple(axis[start : start + 1000] for axis in own)
            features[some] = summaries.of_data(batch.data.rows(some), run.detector, rng)
    return features.reshape(rows, n_events, -1), np.logaddexp.reduce(odds, axis=1)


def simulate_at(
    model: Model,
    plan: Sequence[Run],
    summaries: Summaries,
    latent: np.ndarray,
    n_events: int,
    rng: np.random.Generator,
    scheduler: Scheduler,
    catalogs: int = 1,
) -> list[np.ndarray]:
    """`simulate_features` at each row of `latent`, spread over the workers."""
    seed = int(rng.integers(2**62))

    def job(start: int) -> tuple[np.ndarray, np.ndarray]:
        values = model.prior_map.values(latent[start : start + TASK_DRAWS])
        rng = task_generator(seed, start)
        return simulate_features(model, plan, summaries, values, n_events, rng, catalogs)

    parts = run_all("Simulating", job, range(0, len(latent), TASK_DRAWS), scheduler)
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def packed(latent: np.ndarray, features: np.ndarray) -> np.ndarray:
    """A shard: one record for each catalog."""
    layout = [("scores", "f4", latent.shape[1:]), ("features", "f2", features.shape[1:])]
    shard = np.empty(len(features), layout)
    shard["scores"], shard["features"] = latent, features
    return shard


@dataclass(frozen=True)
class ShardJob:
    """Simulates the shard of a given number."""

    model: Model
    plan: Sequence[Run]
    summaries: Summaries
    n_events: int
    seed: int

    @property
    def shard_bytes(self) -> int:
        """The size of one shard's features."""
        return SHARD * self.n_events * len(self.summaries.names) * 2

    def __call__(self, number: int) -> np.ndarray:
        rng, shape = task_generator(self.seed, number), (SHARD, self.n_events)
        return packed(*simulate_summaries(self.model, self.plan, self.summaries, shape, rng))


@dataclass(frozen=True)
class Bank:
    """Events are independent, so any of a catalog's events are a smaller catalog."""

    checkpoint: Checkpoint

    def _listed(self) -> dict[int, bool]:
        """Whether each shard on disk is whole, by its number."""
        names = (
            re.fullmatch(r"shard-(\d+)\.npy", p.name) for p in self.checkpoint.folder.iterdir()
        )
        return {int(name[1]): self.checkpoint.has(name[0]) for name in names if name}

    def numbers(self) -> list[int]:
        """The numbers of the whole shards."""
        return sorted(number for number, whole in self._listed().items() if whole)

    def split(self) -> tuple[list[int], list[int]]:
        """The numbers of the shards that are held out, and of those to train on."""
        numbers = self.numbers()
        held_out = min(len(numbers) // 10 + 1, MAX_HELD_OUT)
        return numbers[:held_out], numbers[held_out:]

    def _shard(self, number: int) -> np.ndarray:
        return np.asarray(np.load(self.checkpoint.folder / f"shard-{number}.npy"))

    def repair(self, job: ShardJob) -> None:
        """Simulate damaged shards again, so that a resumed training has the bank it began with."""
        for number in (number for number, whole in self._listed().items() if not whole):
            self.add(number, job(number))

    def add(self, number: int, shard: np.ndarray) -> None:
        """Save a shard, whole or not at all."""
        with self.checkpoint.writing(f"shard-{number}.npy") as path:
            np.save(path, shard)

    def catalogs(
        self, number: int, n_events: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A shard's truths, and the features of `n_events` events of each catalog."""
        shard = self._shard(number)
        chosen = rng.permutation(shard["features"].shape[1])[:n_events]
        return shard["scores"].copy(), np.take(shard["features"], chosen, axis=1)
