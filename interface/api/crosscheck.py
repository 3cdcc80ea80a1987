"""`bhpop.crosscheck`, and the result that it returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bhpop.api.neural import EstimatorChoice, estimator
from bhpop.likelihood.exact import Likelihood
from bhpop.populations import registry
from bhpop.populations.validation import check_model
from bhpop.reports.tables.study import agreement_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Study, late_report
from bhpop.runtime.errors import require_count
from bhpop.runtime.runner import MAX_CATALOGS, Scheduler, run_catalogs
from bhpop.runtime.storage.checkpoint import open_checkpoint
from bhpop.runtime.user_code import load_function
from bhpop.studies.validation.crosscheck import (
    CrosscheckJob,
    LikelihoodMaker,
    network_coverage,
    summarise_crosscheck,
)
from bhpop.studies.validation.mock_fits import MockSeries, checked_sizes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page


class Crosscheck(Study):
    """`info["verdict"]["passes"]` is false if either route is at fault."""

    kind = "crosscheck"

    def summary(self) -> TextTable:
        return agreement_table(self.info)

    def plot_ranks(self) -> Figure:
        """Each route's P-P plot."""
        return late_report("study").crosscheck_rank_figure(self.records)

    def plot_shifts(self) -> Figure:
        """The neural means' shifts, in exact standard deviations."""
        return late_report("study").agreement_figure(self.info, "shift")

    def _page(self) -> Page:
        return late_report("study").crosscheck_page(self.info, self.records)


def crosscheck(
    network: EstimatorChoice,
    *,
    catalogs: int = 30,
    n_events: int | Sequence[int] = 100,
    likelihood: LikelihoodMaker | str | Path = Likelihood,
    coverage_catalogs: int = 1000,
    seed: int = 0,
    work_folder: str | Path | None = None,
    scheduler: Scheduler = None,
) -> Crosscheck:
    """Judge the likelihood and a network against each other, on many mock catalogs.

    Args:
        network: Anything that `bhpop.estimator` takes.
        catalogs: How many of each size.
        n_events: The catalog sizes.
        likelihood: Your own to be judged, or its FILE.py:NAME. It is a function of (model, events,
            injections) that returns a function from columns of parameter values to ln L.
        coverage_catalogs: Test the network alone on this many more catalogs of each size.
        seed: Of the random numbers.
        work_folder: Keep finished work here, and resume from it.
        scheduler: The address of a Dask scheduler to run on, or in Python a cluster.
    """
    sizes = checked_sizes(n_events, catalogs)
    require_count("the number of coverage catalogs", coverage_catalogs, 0, MAX_CATALOGS)
    (make, origin), found = load_function(likelihood, "likelihood"), estimator(network)
    check_model(found.model, found.model.draw_prior(32))
    for size in sizes:
        require_count("the number of events for this network", size, *found.event_range)
    series = MockSeries(found.model, None, found.plan, sizes, seed)
    settings = {"catalogs": catalogs, "likelihood": origin, "network": found.digest()}
    with open_checkpoint(work_folder, series.identity() | settings) as checkpoint:
        job = CrosscheckJob(series, found, make)
        records = run_catalogs(job, catalogs * len(sizes), checkpoint, scheduler)
    alone = {
        str(n): network_coverage(found, coverage_catalogs, n, seed)
        for n in sizes
        if coverage_catalogs
    }
    info = summarise_crosscheck(records) | {"network_coverage": alone}
    settings |= {"n_events": sizes, "detector": found.runs, "seed": seed}
    return Crosscheck(
        info | {"model": registry.describe(found.model), "settings": settings}, records
    )
