"""`bhpop.train`, `bhpop.estimator` and `bhpop.infer`: the neural route."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhpop.api.fit import Fit
from bhpop.catalogs.events import Catalog, require_read
from bhpop.catalogs.injections import Injections
from bhpop.likelihood.exact import Likelihood
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.reports.tables.study import training_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Result, late_report
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import InputError
from bhpop.runtime.runner import Scheduler
from bhpop.sbi_runs.estimator import SHIPPED_FOLDER, Estimator
from bhpop.simulators.detector.plans import PlanChoice, make_plan
from bhpop.studies.posterior.simulator_checks import checked_posterior
from bhpop.studies.posterior.summary import summarise_posterior
from bhpop.studies.validation.two_routes import corrected

if TYPE_CHECKING:
    from bhpop.reports.pages.page import Page


@dataclass(repr=False)
class Training(Result):
    """A trained `estimator`, for `infer` and `crosscheck`."""

    estimator: Estimator
    info: dict[str, Any]

    kind = "training"

    def summary(self) -> TextTable:
        return training_table(self.info)

    def _write(self, folder: Path) -> None:
        self.estimator.write(folder)

    def _page(self) -> Page:
        return late_report("study").training_page(self.info)


type EstimatorChoice = Estimator | Training | Model | str | Path


def train(
    model: str | Path | Model,
    *,
    detector: PlanChoice = "o3",
    min_events: int | None = None,
    max_events: int | None = None,
    minutes: float = 60.0,
    catalogs: int | None = None,
    simulations: int | None = None,
    events: Catalog | None = None,
    rounds: int | None = None,
    seed: int = 0,
    work_folder: str | Path | None = None,
    scheduler: Scheduler = None,
) -> Training:
    """Train a neural posterior on simulated catalogs.

    Args:
        detector: A built-in one such as o3, o4b or et, the plan gwtc4, or a calibration's folder.
            Several make runs in sequence, each with its years, as in o3:0.9 o4b:2.
        min_events: The smallest catalog that the network serves. Default: 20, or half of `events`.
        max_events: The largest. Default: 500, or the number of `events`.
        minutes: The time budget, of which at most half goes to simulating.
        catalogs: Simulate no more than this many. Default: up to 4 GB of them.
        simulations: For a slow simulator: run it at this many parameter values, however long that
            takes, and make many catalogs of each.
        events: Concentrate those simulations near this catalog. The network then serves no other.
        rounds: In which to do so. Default: 3.
        seed: Of the random numbers.
        work_folder: Keep finished work here, and resume from it.
        scheduler: The address of a Dask scheduler to run on, or in Python a cluster.
    """
    # Its optimiser takes a second to import, which inference need not wait for.
    from bhpop.sbi_runs.training import Budget, train_estimator

    usual = 20, 500, 1
    if events is not None:
        require_read(events, Catalog, "read_events")
        usual = max(len(events) // 2, 1), len(events), 3
    fewest, most, rounds = (
        default if given is None else given
        for given, default in zip((min_events, max_events, rounds), usual, strict=True)
    )
    budget = Budget((fewest, most), minutes, catalogs, simulations, rounds, seed)
    chosen = registry.model(model), make_plan(detector)
    trained = train_estimator(*chosen, budget, events, work_folder, scheduler)
    info = {"model": registry.describe(trained.model), "detector": trained.runs}
    return Training(trained, info | {"training": trained.training})


def estimator(
    choice: EstimatorChoice,
    *,
    model: str | Path | Model | None = None,
    detector: PlanChoice | None = None,
) -> Estimator:
    """A trained network: from a training or its folder, or the one shipped for a model.

    Args:
        model: Refuse a network that was trained for another. A network for your own model needs
            that model, since no saved file ever runs code.
        detector: Refuse a network that was trained for other detectors.
    """
    wanted = None if model is None else registry.model(model)
    if isinstance(choice, Training | Estimator):
        found, place = choice.estimator if isinstance(choice, Training) else choice, "the network"
    elif isinstance(choice, Model) or choice in registry.BUILT_IN or str(choice).endswith(".py"):
        wanted = registry.model(choice)
        if wanted.name not in [folder.name for folder in SHIPPED_FOLDER.iterdir()]:
            raise InputError(
                f"no network is shipped for {wanted.name}; make one with `bhpop train`, and pass "
                "its folder as --estimator"
            )
        found, place = Estimator.read(SHIPPED_FOLDER / wanted.name), "the shipped network"
    else:
        found, place = Estimator.read(Path(choice), wanted), str(choice)
    found.require_match(wanted, None if detector is None else make_plan(detector), place)
    return found


def infer(
    network: EstimatorChoice,
    events: Catalog,
    injections: Injections | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> Fit:
    """Draw from a neural posterior, corrected by the exact likelihood or not.

    With `injections`, the result is an exact fit. Without, the draws are uncorrected, and a catalog
    unlike the simulations is refused. A `Simulator` is run at some draws, for a rate and checks.

    Args:
        network: Anything that `bhpop.estimator` takes.
        draws: Effective draws if corrected (2,000), and draws if not (10,000).
        seed: Of the random numbers.
        scheduler: For a simulator: the address of a Dask scheduler, or in Python a cluster.
    """
    found, rng = estimator(network), random_generator(seed)
    if injections is not None:
        likelihood = Likelihood(found.model, events, injections)
        neural = found.given(found.summaries.of_events(events))
        draws = 2000 if draws is None else draws
        exact, report = corrected(neural, likelihood, draws, rng)
        result = Fit.of(exact, draws, seed, sampler="neural")
        result.info |= {"corrected": True, "network": report | {"training": found.training}}
        return result
    checks, draws = None, 10_000 if draws is None else draws
    if found.model.population.black_box:
        posterior, checks = checked_posterior(found, events, draws, rng, scheduler)
    else:
        posterior = found.posterior(events, draws, rng)
    result = Fit(found.model, posterior, {}, events)
    result.info = summarise_posterior(result, events, None) | {
        "corrected": False,
        "ess": len(posterior),
        "settings": {"sampler": "neural", "draws": len(posterior), "seed": seed},
        "diagnostics": {},
        "network": {"training": found.training},
    }
    result.info |= {"checks": checks} if checks else {}
    return result
