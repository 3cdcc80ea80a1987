"""Training a neural posterior: simulate a bank of catalogs, then pass over it until done."""

import math
import time
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from bhpop.catalogs.events import MAX_EVENTS, Catalog
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.populations.validation import check_for_drawing
from bhpop.runtime.errors import InputError, require_count, require_positive
from bhpop.runtime.progress import progress_bar
from bhpop.runtime.runner import MAX_CATALOGS, Scheduler, run_tasks, task_generator
from bhpop.runtime.storage.checkpoint import open_checkpoint
from bhpop.sbi_runs.bank import SHARD, Bank, ShardJob
from bhpop.sbi_runs.estimator import Estimator, NeuralPosterior
from bhpop.sbi_runs.network import Architecture, Network, seeded
from bhpop.sbi_runs.optimisation import Progress, Trainer
from bhpop.sbi_runs.out_of_distribution import OutOfDistributionCheck
from bhpop.sbi_runs.simulations import (
    CATALOGS,
    Design,
    SimulationBank,
    SimulationJob,
    with_few_calls,
)
from bhpop.sbi_runs.summaries import Summaries
from bhpop.simulators.detector.plans import Run, plan_identity
from bhpop.simulators.mock.observing import inside_horizon

# With fewer catalogs, the network learns them by heart.
SIMULATION_SHARE = 0.5
MAX_BANK_BYTES = 4e9
MIN_SHARDS, FAMILIAR_SHARDS = 4, 64
FEWEST_SIMULATIONS, MAX_ROUNDS = 100, 10
ROUNDS_PART = "draws.json"


class Budget(NamedTuple):
    """As for `bhpop.train`."""

    event_range: tuple[int, int]
    minutes: float
    catalogs: int | None = None
    simulations: int | None = None
    rounds: int = 1
    seed: int = 0


def train_estimator(
    model: Model,
    plan: Sequence[Run],
    budget: Budget,
    events: Catalog | None = None,
    folder: str | Path | None = None,
    scheduler: Scheduler = None,
) -> Estimator:
    """Finished work is kept in `folder`, and resumed from it."""
    _check_request(model, budget, events)
    model = inside_horizon(model, [run.detector for run in plan])
    model = with_few_calls(model) if budget.simulations else model
    summaries = Summaries(plan[-1].detector, model.population.spin_columns)
    check_for_drawing(model, model.draw_prior(32))
    settings = budget._asdict() | {"events": events and events.digest()}
    if not budget.simulations:
        del settings["rounds"]
    identity: dict[str, Any] = {
        "model": registry.fingerprint(model),
        "detector": plan_identity(plan),
    }
    identity["features"] = summaries.names
    with open_checkpoint(folder, identity | settings) as checkpoint:
        bank, rng = Bank(checkpoint), task_generator(budget.seed)
        with seeded(rng):
            network = Network(Architecture(model.prior_map.dimensions, len(summaries.names)))
        trainer = Trainer(network, checkpoint, budget.event_range, budget.seed)
        job = ShardJob(model, plan, summaries, budget.event_range[1], budget.seed)
        if budget.simulations:
            bank = _train_in_rounds(trainer, job, budget, events, scheduler)
        else:
            bank.repair(job)
            if not trainer.progress.steps:
                _simulate(job, bank, trainer.progress, budget, scheduler)
            trainer.optimise(bank, 60 * budget.minutes)
        held_out, used = bank.split()

        def simulated(size: int) -> np.ndarray:
            shards = [*held_out, *used][:FAMILIAR_SHARDS]
            return np.vstack([bank.catalogs(number, size, rng)[1] for number in shards])

        familiarity = OutOfDistributionCheck.of(simulated, budget.event_range)
        training = {"settings": settings, "catalogs": (len(held_out) + len(used)) * SHARD}
        training |= trainer.record(bank)
    return Estimator(model, plan, summaries, network, familiarity, training)


def _train_in_rounds(
    trainer: Trainer, shards: ShardJob, budget: Budget, events: Catalog | None, scheduler: Scheduler
) -> Bank:
    """Each later round simulates the prior only where the last one's posterior lies.

    That needs no correction, while the region holds the posterior (Deistler et al. 2022).
    """
    checkpoint, total = trainer.checkpoint, budget.simulations or 0
    design, rng = Design(shards.model, budget.seed), task_generator(budget.seed, 2, 0)
    observed = events and shards.summaries.of_events(events)
    most = min(CATALOGS, MAX_BANK_BYTES / 2 * SHARD // shards.shard_bytes)
    each = int(np.clip(most // total, 1, SHARD))

    @torch.no_grad()
    def posterior() -> np.ndarray:
        hidden = trainer.network.embed([torch.as_tensor(observed)[None]])
        return NeuralPosterior(shards.model, trainer.network, hidden).draw_allowed(4000, rng)

    rounds = checkpoint.read(ROUNDS_PART)["rounds"] if checkpoint.has(ROUNDS_PART) else []
    for place in range(max(len(rounds) - 1, 0), budget.rounds):
        if place == len(rounds):
            done, draws = set().union(*rounds), posterior() if place else None
            rounds.append(design.numbers(total // budget.rounds, done, draws))
            checkpoint.write(ROUNDS_PART, {"rounds": rounds})
        trainer.begin_round(place)
        bank, start = SimulationBank(checkpoint, rounds[place]), time.monotonic()
        latent = {number: design.latent[number] for number in rounds[place]}
        job = SimulationJob(**vars(shards), latent=latent, catalogs=each)
        missing = sorted(latent.keys() - set(bank.numbers()))
        tasks = run_tasks(job, missing, scheduler)
        for number, shard in progress_bar("Simulating", len(missing), "simulations", tasks):
            bank.add(number, shard)
        trainer.progress.simulation_seconds += time.monotonic() - start
        trainer.optimise(bank, 60 * budget.minutes / budget.rounds)
    if budget.rounds > 1:
        design.require_covered(rounds[-1], posterior())
    return bank


def _check_request(model: Model, budget: Budget, events: Catalog | None) -> None:
    fewest, most = budget.event_range
    require_count("the fewest events", fewest, 1, MAX_EVENTS)
    require_count("the most events", most, fewest, MAX_EVENTS)
    require_positive("the training time", budget.minutes)
    require_count("the number of rounds", budget.rounds, 1, MAX_ROUNDS)
    if budget.catalogs is not None:
        require_count("the number of training catalogs", budget.catalogs, MIN_SHARDS * SHARD, 10**8)
    if budget.simulations is not None:
        each, most_each = budget.simulations // budget.rounds, MAX_CATALOGS // budget.rounds
        require_count("the number of simulations in a round", each, FEWEST_SIMULATIONS, most_each)
    if budget.simulations and budget.catalogs:
        raise InputError("give --catalogs or --simulations, not both")
    if events is not None:
        require_count("the number of observed events", len(events), fewest, most)
    if (events is not None or budget.rounds > 1) and not (events and budget.simulations):
        raise InputError("training in rounds takes both --events and --simulations")
    if not model.free_parameters:
        raise InputError(f"every parameter of {model.name} is fixed: nothing to learn")


def _simulate(
    job: ShardJob, bank: Bank, progress: Progress, budget: Budget, scheduler: Scheduler
) -> None:
    seconds, catalogs = 60 * budget.minutes * SIMULATION_SHARE, budget.catalogs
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
