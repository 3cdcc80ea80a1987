"""Simulated catalogs for training, written to disk in shards and streamed back."""

import re
from dataclasses import dataclass

import numpy as np

from bhpop.populations.model import Model
from bhpop.runtime.runner import task_generator
from bhpop.runtime.storage.checkpoint import Checkpoint
from bhpop.sbi_runs.summaries import FEATURES, summarise_data
from bhpop.simulators.detector.sensitivity import Detector
from bhpop.simulators.mock.observing import observe

SHARD = 128


def simulate_summaries(
    model: Model, detector: Detector, catalogs: int, n_events: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Prior draws as latent rows, and the (catalogs, events, features) that they give."""
    latent = model.draw_latent(catalogs, rng)
    data = observe(model, model.prior_map.values(latent), n_events, detector, rng).data
    # A few thousand events at a time stay in the cache.
    step = max(2000 // n_events, 1)
    pieces = [data.rows(np.s_[start : start + step]) for start in range(0, catalogs, step)]
    features = np.concatenate([summarise_data(piece, detector, rng) for piece in pieces])
    return latent, features


@dataclass(frozen=True)
class ShardJob:
    """Simulates the shard of a given number."""

    model: Model
    detector: Detector
    n_events: int
    seed: int

    def __call__(self, number: int) -> np.ndarray:
        rng = task_generator(self.seed, number)
        latent, features = simulate_summaries(self.model, self.detector, SHARD, self.n_events, rng)
        layout = [("scores", "f4", latent.shape[1:]), ("features", "f2", features.shape[1:])]
        shard = np.empty(SHARD, layout)
        shard["scores"], shard["features"] = latent, features
        return shard


@dataclass(frozen=True)
class Bank:
    """Events are independent, so any of a catalog's events are a smaller catalog."""

    checkpoint: Checkpoint

    @staticmethod
    def shard_bytes(n_events: int) -> int:
        """The size of one shard's features."""
        return SHARD * n_events * len(FEATURES) * 2

    def _listed(self) -> dict[int, bool]:
        """Whether each shard on disk is whole, by its number."""
        names = (
            re.fullmatch(r"shard-(\d+)\.npy", p.name) for p in self.checkpoint.folder.iterdir()
        )
        return {int(name[1]): self.checkpoint.has(name[0]) for name in names if name}

    def numbers(self) -> list[int]:
        """The numbers of the whole shards."""
        return sorted(number for number, whole in self._listed().items() if whole)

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
        shard = np.load(self.checkpoint.folder / f"shard-{number}.npy")
        chosen = rng.permutation(shard["features"].shape[1])[:n_events]
        return shard["scores"].copy(), np.take(shard["features"], chosen, axis=1)
