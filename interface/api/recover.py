"""`bhpop.recover`, and the result that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bhpop.api.fit import Fit, load_fit
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.populations.validation import check_for_drawing, check_model
from bhpop.reports.tables.study import recovery_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Study, late_report
from bhpop.runtime.errors import InputError, require_count, unknown
from bhpop.runtime.runner import Scheduler, run_catalogs
from bhpop.runtime.storage.checkpoint import open_checkpoint
from bhpop.simulators.detector.plans import PlanChoice, make_plan
from bhpop.simulators.mock.observing import inside_horizon
from bhpop.studies.validation.mock_fits import MockSeries, checked_sizes
from bhpop.studies.validation.recovery import RecoveryJob, summarise_recovery

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.api.neural import EstimatorChoice
    from bhpop.reports.pages.page import Page

ROUTES = ("exact", "neural")


class Recovery(Study):
    """`info["calibrated"]` is None unless the truths are draws of the fitted prior."""

    kind = "recovery"

    def summary(self) -> TextTable:
        return recovery_table(self.info)

    def plot_ranks(self) -> Figure:
        """The P-P plot."""
        return late_report("study").recovery_rank_figure(self.records)

    def plot_widths(self) -> Figure:
        """Each parameter's 90% width against catalog size."""
        return late_report("study").recovery_width_figure(self.info)

    def _page(self) -> Page:
        return late_report("study").recovery_page(self.info, self.records)


def recover(
    model: str | Path | Model,
    *,
    catalogs: int = 100,
    n_events: int | Sequence[int] = 100,
    truth: Fit | str | Path | Mapping[str, float] | None = None,
    simulated_model: str | Path | Model | None = None,
    detector: PlanChoice = "o3",
    route: str = "exact",
    network: EstimatorChoice | None = None,
    seed: int = 0,
    work_folder: str | Path | None = None,
    scheduler: Scheduler = None,
) -> Recovery:
    """Fit many mock catalogs, and compare with their truths.

    Args:
        catalogs: How many of each size.
        n_events: The catalog sizes.
        truth: A fit or its folder, to draw truths from its posterior; or fixed values, with
            typical ones for the rest. By default, each is a draw of the prior.
        simulated_model: The model to simulate, if it is not the fitted one.
        detector: A built-in one such as o3, o4b or et, the plan gwtc4, or a calibration's folder.
            Several make runs in sequence, each with its years, as in o3:0.9 o4b:2.
        route: exact, or neural for a network's uncorrected draws.
        network: For the neural route, if not the shipped one.
        seed: Of the random numbers.
        work_folder: Keep finished work here, and resume from it.
        scheduler: The address of a Dask scheduler to run on, or in Python a cluster.
    """
    if route not in ROUTES:
        raise unknown("route", route, ROUTES)
    sizes = checked_sizes(n_events, catalogs)
    plan = make_plan(detector)
    fitted = registry.model(model)
    simulated = fitted if simulated_model is None else registry.model(simulated_model)
    if isinstance(truth, str | Path):
        truth = load_fit(truth, simulated_model)
    truths = None
    if isinstance(truth, Fit):
        simulated, truths = truth.model, truth.model.values_of(truth.posterior.draws)
    elif truth is not None:
        simulated = simulated.taking(truth)
        truths = simulated.complete(truth)
    simulated = inside_horizon(simulated, [run.detector for run in plan])
    fitted = fitted.ending_with(simulated)
    if not fitted.free_parameters:
        raise InputError(f"every parameter of {fitted.name} is fixed: nothing to fit")
    neural = route == "neural" or network is not None
    (check_for_drawing if neural else check_model)(fitted, fitted.draw_prior(32))
    series = MockSeries(simulated, truths, plan, sizes, seed)
    job = RecoveryJob(series, fitted, same_physics=fitted.population == simulated.population)
    if neural:
        from bhpop.api.neural import estimator

        network = estimator(network or fitted, model=fitted, detector=plan)
        job = replace(job, estimator=network)
        for size in sizes:
            require_count("the number of events for this network", size, *network.event_range)
    settings = {"catalogs": catalogs, "network": job.estimator and job.estimator.digest()}
    identity = series.identity() | {"fitted model": registry.fingerprint(fitted)}
    with open_checkpoint(work_folder, identity | settings) as checkpoint:
        records = run_catalogs(job, catalogs * len(sizes), checkpoint, scheduler)
    same_prior = not registry.difference(identity["simulated model"], identity["fitted model"])
    info = summarise_recovery(records, from_prior=truths is None and same_prior) | {
        "route": ROUTES[job.estimator is not None],
        "model": registry.describe(fitted),
        "simulated_model": registry.describe(simulated),
        "settings": settings
        | {name: identity[name] for name in ("truth", "detector", "sizes", "seed")},
    }
    return Recovery(info, records)


def load_recovery(folder: str | Path) -> Recovery:
    """Open a saved recovery study."""
    return Recovery.read(folder)
