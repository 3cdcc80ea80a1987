"""Training a neural posterior: simulate a bank of catalogs, then pass over it until done."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from pytorch_optimizer import SOAP
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from bhpop.catalogs.events import MAX_EVENTS
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.populations.validation import check_for_drawing
from bhpop.runtime.errors import FitError, InputError, require_count, require_positive
from bhpop.runtime.progress import progress_bar
from bhpop.runtime.runner import Scheduler, run_tasks, task_generator
from bhpop.runtime.storage.checkpoint import Checkpoint, open_checkpoint
from bhpop.sbi_runs.bank import SHARD, Bank, ShardJob
from bhpop.sbi_runs.estimator import Estimator
from bhpop.sbi_runs.network import Architecture, Network, seeded
from bhpop.sbi_runs.out_of_distribution import OutOfDistributionCheck
from bhpop.sbi_runs.summaries import Summaries
from bhpop.simulators.detector.plans import Run, plan_identity
from bhpop.simulators.mock.observing import inside_horizon

# With fewer catalogs, the network learns them by heart.
SIMULATION_SHARE = 0.5
MAX_BANK_BYTES = 4e9
MIN_SHARDS, MAX_HELD_OUT, FAMILIAR_SHARDS = 4, 16, 64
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


def train_estimator(
    model: Model,
    plan: Sequence[Run],
    event_range: tuple[int, int],
    minutes: float,
    catalogs: int | None,
    seed: int,
    folder: str | Path | None = None,
    scheduler: Scheduler = None,
) -> Estimator:
    """Within `minutes` in all. Finished work is kept in `folder`, and resumed from it."""
    _check_request(model, event_range, minutes, catalogs)
    model = inside_horizon(model, [run.detector for run in plan])
    summaries = Summaries(plan[-1].detector, model.population.spin_columns)
    check_for_drawing(model, model.draw_prior(32))
    settings = {"event_range": event_range, "minutes": minutes, "catalogs": catalogs, "seed": seed}
    identity: dict[str, Any] = {
        "model": registry.fingerprint(model),
        "detector": plan_identity(plan),
    }
    identity["features"] = summaries.names
    with open_checkpoint(folder, identity | settings) as checkpoint:
        bank, rng = Bank(checkpoint), task_generator(seed)
        with seeded(rng):
            network = Network(Architecture(model.prior_map.dimensions, len(summaries.names)))
        progress = _resume(checkpoint, network, best := dict[str, np.ndarray]())
        bank.repair(job := ShardJob(model, plan, summaries, event_range[1], seed))
        if not progress.steps:
            _simulate(job, bank, progress, 60 * minutes * SIMULATION_SHARE, catalogs, scheduler)
        numbers = bank.numbers()
        network.to("cuda" if torch.cuda.is_available() else "cpu")
        _optimise(network, best, bank, event_range, progress, 60 * minutes, seed)
        # Later passes over a small bank learn it by heart, and make the posterior too narrow.
        if best:
            network.with_weights({name.removeprefix(BEST): array for name, array in best.items()})

        def simulated(size: int) -> np.ndarray:
            return np.vstack([bank.catalogs(n, size, rng)[1] for n in numbers[:FAMILIAR_SHARDS]])

        familiarity = OutOfDistributionCheck.of(simulated, event_range)
    timed_out = progress.steps < MAX_PASSES * (len(numbers) - _held_out(numbers)) / SHARDS_PER_STEP
    training = {
        "settings": settings,
        "catalogs": len(numbers) * SHARD,
        "stopped_by": "plateau" if progress.end < 1 else "time" if timed_out else "passes",
        "minutes": (progress.simulation_seconds + progress.seconds) / 60,
        "steps": progress.steps,
        "validation_losses": progress.losses,
    }
    return Estimator(model, plan, summaries, network.cpu(), familiarity, training)


def _check_request(
    model: Model, event_range: tuple[int, int], minutes: float, catalogs: int | None
) -> None:
    require_count("the fewest events", event_range[0], 1, MAX_EVENTS)
    require_count("the most events", event_range[1], event_range[0], MAX_EVENTS)
    require_positive("the training time", minutes)
    if catalogs is not None:
        require_count("the number of training catalogs", catalogs, MIN_SHARDS * SHARD, 10**8)
    if not model.free_parameters:
        raise InputError(f"every parameter of {model.name} is fixed: nothing to learn")


def _resume(checkpoint: Checkpoint, network: Network, best: dict[str, np.ndarray]) -> Progress:
    """Also fills `best` with the weights that had the lowest validation loss."""
    if checkpoint.has(CHECKPOINT):
        with np.load(checkpoint.folder / CHECKPOINT) as saved:
            network.with_weights(saved)
            best |= {name: saved[name] for name in saved if name.startswith(BEST)}
            return Progress(**{name: saved[name].tolist() for name in asdict(Progress())})
    return Progress(**checkpoint.read("clock.json")) if checkpoint.has("clock.json") else Progress()


def _simulate(
    job: ShardJob,
    bank: Bank,
    progress: Progress,
    seconds: float,
    catalogs: int | None,
    scheduler: Scheduler,
) -> None:
    most = max(int(MAX_BANK_BYTES // job.shard_bytes), MIN_SHARDS)
    wanted, done = math.ceil(catalogs / SHARD) if catalogs else most, set(bank.numbers())
    start = time.monotonic() - progress.simulation_seconds
    missing = takewhile(
        lambda number: number < MIN_SHARDS or time.monotonic() - start < seconds,
        (number for number in range(wanted) if number not in done),
    )
    with progress_bar("Simulating", 100, "%") as bar:
        for number, shard in run_tasks(job, missing, scheduler):
            bank.add(number, shard)
            done.add(number)
            progress.simulation_seconds = time.monotonic() - start
            bank.checkpoint.write("clock.json", {"simulation_seconds": progress.simulation_seconds})
            share = min(max(len(done) / wanted, progress.simulation_seconds / seconds), 1)
            bar.update(int(100 * share) - bar.n)


def _held_out(numbers: Sequence[int]) -> int:
    return min(len(numbers) // 10 + 1, MAX_HELD_OUT)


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


def _optimise(
    network: Network,
    best: dict[str, np.ndarray],
    bank: Bank,
    span: tuple[int, int],
    progress: Progress,
    seconds: float,
    seed: int,
) -> None:
    numbers, rng = bank.numbers(), task_generator(seed, 0, progress.steps)
    held_out, used = numbers[: _held_out(numbers)], np.array(numbers[_held_out(numbers) :])
    max_steps = MAX_PASSES * len(used) / SHARDS_PER_STEP
    seconds = max(seconds - progress.simulation_seconds, seconds / 2)
    # Second-order steps: these small networks reach a given loss several times sooner than by Adam.
    # torch's Muon does too, but only on processors with bfloat16 arithmetic.
    optimiser = SOAP(
        network.parameters(), betas=(0.95, 0.99), precondition_frequency=20, weight_decay=0.02
    )
    # Single steps are noisy until the rate has cooled, so the checks judge a running average.
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
    judged = cast(Network, averaged.module)
    first, start = progress.steps, time.monotonic() - progress.seconds
    with progress_bar("Training", 100, "%") as bar:
        while progress.share < progress.end:
            warmth = (progress.steps - first + 1) / WARM_UP_STEPS
            scale = min(warmth, 1, (1 - progress.share / progress.end) / COOLING)
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * scale
            loss = _loss(
                network, _batches(bank, rng.choice(used, SHARDS_PER_STEP).tolist(), span, rng)
            )
            if not loss.isfinite():
                raise FitError("the training diverged; narrow the priors")
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            optimiser.step()
            averaged.update_parameters(network)
            progress.steps, progress.seconds = progress.steps + 1, time.monotonic() - start
            progress.share = max(progress.steps / max_steps, progress.seconds / seconds)
            if progress.share >= min((len(progress.losses) + 1) / CHECKS, progress.end):
                with torch.no_grad():
                    same_events = task_generator(seed, 1, 0)
                    _note(
                        progress, float(_loss(judged, _batches(bank, held_out, span, same_events)))
                    )
                weights = network.weights()
                if progress.losses[-1] == min(progress.losses):
                    best |= {BEST + name: array.copy() for name, array in judged.weights().items()}
                with bank.checkpoint.writing(CHECKPOINT) as path:
                    np.savez(path, allow_pickle=False, **weights, **best, **asdict(progress))
                bar.set_postfix_str(f"validation loss {progress.losses[-1]:.2f}", refresh=False)
                bar.update(int(100 * min(progress.share / progress.end, 1)) - bar.n)


def _note(progress: Progress, loss: float) -> None:
    """On a plateau, bring the end forward. Single checks are too noisy to tell one."""
    progress.losses.append(loss)
    earlier, latest = progress.losses[-2 * PATIENCE : -PATIENCE], progress.losses[-PATIENCE:]
    if len(earlier) == PATIENCE and np.mean(latest) >= np.mean(earlier):
        progress.end = min(progress.end, 1.25 * progress.share)
