"""Passing over a bank of catalogs until the network is done, resumably."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, cast

import numpy as np
import torch
from pytorch_optimizer import SOAP
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from bhpop.runtime.errors import FitError
from bhpop.runtime.progress import progress_bar
from bhpop.runtime.runner import task_generator
from bhpop.runtime.storage.checkpoint import Checkpoint
from bhpop.sbi_runs.bank import Bank
from bhpop.sbi_runs.network import Network

SHARDS_PER_STEP = 2
MAX_PASSES = 60
LEARNING_RATE, WARM_UP_STEPS = 5e-3, 50
# The learning rate falls to zero over this last share of the training.
COOLING = 0.7
CHECKS, PATIENCE, AVERAGE_DECAY = 40, 8, 0.95
CHECKPOINT, BEST = "checkpoint.npz", "best."


@dataclass
class Progress:
    """`share` runs from 0 to 1 over the time or the passes allowed; a plateau lowers `end`."""

    simulation_seconds: float = 0.0
    seconds: float = 0.0
    steps: int = 0
    share: float = 0.0
    end: float = 1.0
    losses: list[float] = field(default_factory=list)
    round: int = 0
    earlier_seconds: float = 0.0

    @property
    def total_seconds(self) -> float:
        """Of all rounds, with their simulations."""
        return self.earlier_seconds + self.simulation_seconds + self.seconds

    def note(self, loss: float) -> None:
        """On a plateau, bring the end forward. Single checks are too noisy to tell one."""
        self.losses.append(loss)
        earlier, latest = self.losses[-2 * PATIENCE : -PATIENCE], self.losses[-PATIENCE:]
        if len(earlier) == PATIENCE and np.mean(latest) >= np.mean(earlier):
            self.end = min(self.end, 1.25 * self.share)


def _batches(
    bank: Bank, numbers: Sequence[int], span: tuple[int, int], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One catalog size for each shard, spread evenly in ln N."""
    for place, number in enumerate(numbers):
        size = span[0] * ((span[1] + 1) / span[0]) ** ((place + rng.random()) / len(numbers))
        yield bank.catalogs(number, int(size), rng)


def _loss(network: Network, batches: Iterator[tuple[np.ndarray, np.ndarray]]) -> torch.Tensor:
    like = network.entry.weight
    latent, features = zip(
        *([torch.from_numpy(a).to(like) for a in b] for b in batches), strict=True
    )
    return -network.log_density(torch.cat(latent)[None], network.embed(features)).mean()


def _most_steps(bank: Bank) -> float:
    return MAX_PASSES * len(bank.split()[1]) / SHARDS_PER_STEP


class Trainer:
    """Trains `network` in place, for catalog sizes in `span`, from where the checkpoint left it."""

    def __init__(
        self, network: Network, checkpoint: Checkpoint, span: tuple[int, int], seed: int
    ) -> None:
        self.network, self.checkpoint, self.span, self.seed = network, checkpoint, span, seed
        self.progress, self.best = Progress(), dict[str, np.ndarray]()
        if checkpoint.has(CHECKPOINT):
            with np.load(checkpoint.folder / CHECKPOINT) as saved:
                network.with_weights(saved)
                self.best = {name: saved[name] for name in saved if name.startswith(BEST)}
                names = asdict(self.progress).keys() & set(saved)
                self.progress = Progress(**{name: saved[name].tolist() for name in names})
        elif checkpoint.has("clock.json"):
            self.progress = Progress(**checkpoint.read("clock.json"))

    def begin_round(self, number: int) -> None:
        """A new round keeps the weights, and nothing else."""
        if number != self.progress.round:
            self.progress = Progress(round=number, earlier_seconds=self.progress.total_seconds)
            self.best = {}

    def record(self, bank: Bank) -> dict[str, Any]:
        """How the last round ended."""
        progress = self.progress
        limit = "time" if progress.steps < _most_steps(bank) else "passes"
        return {
            "stopped_by": "plateau" if progress.end < 1 else limit,
            "minutes": progress.total_seconds / 60,
            "steps": progress.steps,
            "validation_losses": progress.losses,
        }

    def optimise(self, bank: Bank, seconds: float) -> None:
        """For what the simulations left of `seconds`, but at least half of them."""
        network, progress, span = self.network, self.progress, self.span
        network.to("cuda" if torch.cuda.is_available() else "cpu")
        (held_out, used), most_steps = bank.split(), _most_steps(bank)
        rng = task_generator(self.seed, 0, progress.steps)
        seconds = max(seconds - progress.simulation_seconds, seconds / 2)
        # Second-order steps: these small networks reach a given loss several times sooner than by
        # Adam. torch's Muon does too, but only on processors with bfloat16 arithmetic.
        optimiser = SOAP(
            network.parameters(), betas=(0.95, 0.99), precondition_frequency=20, weight_decay=0.02
        )
        # Single steps are noisy until the rate has cooled, so the checks judge a running average.
        averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
        first, start = progress.steps, time.monotonic() - progress.seconds
        with progress_bar("Training", 100, "%") as bar:
            while progress.share < progress.end:
                warmth = (progress.steps - first + 1) / WARM_UP_STEPS
                scale = min(warmth, 1, (1 - progress.share / progress.end) / COOLING)
                optimiser.param_groups[0]["lr"] = LEARNING_RATE * scale
                shards = rng.choice(used, SHARDS_PER_STEP).tolist()
                loss = _loss(network, _batches(bank, shards, span, rng))
                if not loss.isfinite():
                    raise FitError("the training diverged; narrow the priors")
                optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
                optimiser.step()
                averaged.update_parameters(network)
                progress.steps, progress.seconds = progress.steps + 1, time.monotonic() - start
                progress.share = max(progress.steps / most_steps, progress.seconds / seconds)
                if progress.share >= min((len(progress.losses) + 1) / CHECKS, progress.end):
                    same_events = _batches(bank, held_out, span, task_generator(self.seed, 1, 0))
                    self._judge(cast(Network, averaged.module), same_events)
                    bar.set_postfix_str(f"validation loss {progress.losses[-1]:.2f}", refresh=False)
                    bar.update(int(100 * min(progress.share / progress.end, 1)) - bar.n)
        # Later passes over a small bank learn it by heart, and make the posterior too narrow.
        if self.best:
            network.with_weights({name.removeprefix(BEST): w for name, w in self.best.items()})
        network.cpu()

    @torch.no_grad()
    def _judge(self, judged: Network, batches: Iterator[tuple[np.ndarray, np.ndarray]]) -> None:
        """Note the validation loss, keep the best weights, and save."""
        self.progress.note(float(_loss(judged, batches)))
        if self.progress.losses[-1] == min(self.progress.losses):
            self.best = {BEST + name: array.copy() for name, array in judged.weights().items()}
        parts = self.network.weights() | self.best | asdict(self.progress)
        with self.checkpoint.writing(CHECKPOINT) as path:
            np.savez(path, allow_pickle=False, **parts)
