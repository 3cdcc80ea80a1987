"""`bhpop.crosscheck`, and the result that it returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bhpop.estimating import EstimatorChoice, estimator
from bhpop.likelihood.exact import Likelihood
from bhpop.populations import registry
from bhpop.reports.study_tables import agreement_table
from bhpop.reports.text import TextTable
from bhpop.result import Study, late_report
from bhpop.runtime.errors import require_count
from bhpop.runtime.journal import open_journal
from bhpop.runtime.runner import MAX_CATALOGS, Scheduler, run_catalogs
from bhpop.runtime.user_code import load_function
from bhpop.simulators.plans import make_plan
from bhpop.studies.crosscheck import (
    CrosscheckJob,
    LikelihoodMaker,
    network_coverage,
    summarise_crosscheck,
)
from bhpop.studies.mock_fits import MockSeries, checked_sizes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.page import Page


class Crosscheck(Study):
    """`info["verdict"]["passes"]` is false if either route is at fault."""

    kind = "crosscheck"

    def summary(self) -> TextTable:
        return agreement_table(self.info)

    def plot_ranks(self) -> Figure:
        return late_report("study").crosscheck_rank_figure(self.records)

    def plot_shifts(self) -> Figure:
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
    """Infer `catalogs` mock catalogs of each size by both routes, and judge each route.

    Args:
        network: Anything that `bhpop.estimator` takes.
        likelihood: Your own, to be judged: a function of (model, events, injections) that returns
            a function from columns of parameter values to ln L. Or "file.py:name" for one.
        coverage_catalogs: Test the network alone on this many more catalogs of each size.
        work_folder: Keep finished catalogs here, and resume from them.
        scheduler: A Dask cluster, or the address of its scheduler, to run on.
    """
    sizes = checked_sizes(n_events, catalogs)
    require_count("the number of coverage catalogs", coverage_catalogs, 0, MAX_CATALOGS)
    (make, origin), found = load_function(likelihood, "likelihood"), estimator(network)
    for size in sizes:
        require_count("the number of events for this network", size, *found.event_range)
    series = MockSeries(found.model, None, make_plan(found.detector), sizes, seed)
    settings = {"catalogs": catalogs, "likelihood": origin, "network": found.digest()}
    with open_journal(work_folder, series.identity() | settings) as journal:
        job = CrosscheckJob(series, found, make)
        records = run_catalogs(job, catalogs * len(sizes), journal, scheduler)
    alone = {
        str(n): network_coverage(found, coverage_catalogs, n, seed)
        for n in sizes
        if coverage_catalogs
    }
    info = summarise_crosscheck(records) | {"network_coverage": alone}
    settings |= {"n_events": sizes, "detector": found.detector.name, "seed": seed}
    return Crosscheck(
        info | {"model": registry.describe(found.model), "settings": settings}, records
    )
