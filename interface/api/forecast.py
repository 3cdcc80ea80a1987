"""`bhpop.forecast`, and the result that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bhpop.api.fit import Fit, fit, load_fit
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.reports.tables.study import power_table, precision_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Study, late_report
from bhpop.runtime.errors import InputError, require_count
from bhpop.runtime.runner import Scheduler
from bhpop.simulators.detector.plans import PlanChoice, make_plan
from bhpop.studies.cures import CURES, cures_of
from bhpop.studies.forecast.hypotheses import Values, from_fits, from_values
from bhpop.studies.forecast.power import fewest_catalogs
from bhpop.studies.forecast.study import run_forecast
from bhpop.studies.validation.mock_fits import checked_sizes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page

type Source = Fit | Model | str | Path
MAX_FORECAST_EVENTS = 5000


class Forecast(Study):
    """Power and precision against catalog size."""

    kind = "forecast"

    def summary(self) -> TextTable:
        return power_table(self.info)

    def precision(self) -> TextTable:
        """The observing time to reach each size, and each parameter's 90% width there."""
        return precision_table(self.info)

    def plot_power(self) -> Figure:
        """Each test's power against catalog size."""
        return late_report("study").power_figure(self.info)

    def plot_precision(self) -> Figure:
        """Each parameter's 90% width against catalog size."""
        return late_report("study").precision_figure(self.info)

    def _page(self) -> Page:
        return late_report("study").forecast_page(self.info)


def forecast(
    truth: Source,
    against: Source | Values | None = None,
    *,
    sizes: Sequence[int] = (100, 200, 400),
    detector: PlanChoice = "o3",
    catalogs: int = 200,
    values: Values | None = None,
    against_values: Values | None = None,
    rate: float | None = None,
    false_alarm: float = 0.05,
    events: Catalog | None = None,
    injections: Injections | None = None,
    verify: int = 0,
    seed: int = 0,
    work_folder: str | Path | None = None,
    scheduler: Scheduler = None,
) -> Forecast:
    """Find the catalog size at which two hypotheses can be told apart, and the precision there.

    Args:
        truth: A fit or its folder: its events are kept, and truths are drawn from its posterior.
            Or a model, at `values`, with no events so far.
        against: A rival fit of the same data; a model; or values to fix in the truth's model, such
            as {"b_1": 0}. Without one, only the precision and the evidence of growth are forecast.
        sizes: Catalog sizes, which count the events already observed.
        detector: A built-in one such as o3, o4b or et, the plan gwtc4, or a calibration's folder.
            Several make runs in sequence, each with its years, as in o3:0.9 o4b:2.
        catalogs: How many to simulate under each hypothesis.
        values: True parameters, if there is no fit. The rest take typical values.
        against_values: True parameters under a rival model. By default they are the truth's where
            the two share their physics, and typical otherwise.
        rate: With no fit, mergers per Gpc³ and year at z = 0.2, which set the times. Default: 30.
        false_alarm: The false-alarm rate of every test.
        events: The data of the fits, if their files have moved.
        injections: Likewise.
        verify: Also fit this many catalogs in full, to check the quick fits.
        seed: Of the random numbers.
        work_folder: Keep finished work here, and resume from it.
        scheduler: The address of a Dask scheduler to run on, or in Python a cluster.
    """
    sizes, plan = checked_sizes(sizes, catalogs), make_plan(detector)
    require_count("the largest catalog size", sizes[-1], 2, MAX_FORECAST_EVENTS)
    require_count("the number of catalogs to verify", verify, 0, 2 * catalogs)
    if not 0 < false_alarm < 0.5:
        raise InputError(f"the false-alarm rate must be above 0 and below 0.5, not {false_alarm}")
    if against is not None and catalogs < fewest_catalogs(false_alarm):
        raise InputError(
            f"a false-alarm rate of {false_alarm:g} takes at least "
            f"{fewest_catalogs(false_alarm)} catalogs"
        )
    if against is None and against_values:
        raise InputError(
            "a true value under the rival needs a rival: give --against-model or --against-fix "
            "too (in Python, against=)"
        )
    first = _opened(truth)
    if isinstance(against, Mapping):
        against = (first.model if isinstance(first, Fit) else first).with_priors(**against)
    rival = None if against is None else _opened(against)
    if isinstance(first, Fit):
        if values or against_values or rate is not None:
            raise InputError(
                "a fit supplies its own true values and rate; set them only for a model"
            )
        data = first.data(events, injections)
        fits = [
            first,
            *filter(None, [fit(rival, *data, seed=seed) if isinstance(rival, Model) else rival]),
        ]
        for fitted in fits:
            fitted.data(*data)
            if fitted.info["settings"]["max_variance"] is not None:
                raise InputError(
                    f"the fit of {fitted.model.name} has a variance cut; a forecast needs more "
                    "samples or injections, so that it has none"
                )
        cures = {name: any(cures_of(f.info["settings"])[name] for f in fits) for name in CURES}
        hypotheses = [replace(hypothesis, cures=cures) for hypothesis in from_fits(fits)]
    elif isinstance(rival, Fit):
        raise InputError("a rival fit has observed events, so the truth must be a fit of them too")
    else:
        data = None
        hypotheses = from_values(first, rival, values or {}, against_values or {}, rate, plan)
    settings = {"sizes": sizes, "catalogs": catalogs, "verify": verify, "seed": seed}
    return Forecast(
        *run_forecast(hypotheses, data, plan, settings, false_alarm, work_folder, scheduler)
    )


def _opened(source: Source) -> Fit | Model:
    if isinstance(source, Fit):
        return source
    if source in registry.BUILT_IN and Path(str(source)).is_dir():
        raise InputError(
            f"{source}: names a model and a folder; write ./{source}, or pass the model"
        )
    if isinstance(source, Model) or source in registry.BUILT_IN or ".py" in Path(source).name:
        return registry.model(source)
    return load_fit(source)
