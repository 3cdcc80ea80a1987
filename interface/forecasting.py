"""`bhpop.forecast`, and the result that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.fitting import Fit, fit, load_fit
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.populations.parts import draw_count
from bhpop.reports.study_tables import power_table, precision_table
from bhpop.reports.text import TextTable
from bhpop.result import Study, late_report
from bhpop.runtime.errors import InputError, require_count, require_positive
from bhpop.runtime.journal import open_journal
from bhpop.runtime.runner import Scheduler, run_catalogs
from bhpop.simulators.observing import within_reach
from bhpop.simulators.plans import PlanChoice, Run, make_plan, plan_identity
from bhpop.studies.contenders import Data, Hypothesis
from bhpop.studies.forecast import ForecastJob
from bhpop.studies.mock_fits import checked_sizes, draws_digest
from bhpop.studies.power import fewest_catalogs, summarise_forecast
from bhpop.studies.redshift_bins import detection_expectations, percentile_estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.page import Page

type Source = Fit | Model | str | Path
type Values = Mapping[str, float]
TYPICAL_RATE = 30.0
MAX_FORECAST_EVENTS = 5000


class Forecast(Study):
    kind = "forecast"

    def summary(self) -> TextTable:
        return power_table(self.info)

    def precision(self) -> TextTable:
        """The observing time to reach each size, and each parameter's 90% width there."""
        return precision_table(self.info)

    def plot_power(self) -> Figure:
        return late_report("study").power_figure(self.info)

    def plot_precision(self) -> Figure:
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
    """The chance of telling `truth` from `against`, and the precision, at each catalog size.

    Args:
        truth: A fit or its folder: its events are kept, and truths are drawn from its posterior.
            Or a model, at `values`, with no events so far.
        against: A rival fit of the same data; a model; or values to fix in the truth's model, such
            as {"b_1": 0}. Without one, only the precision and the evidence of growth are forecast.
        sizes: Catalog sizes, which count the events already observed.
        detector: Of the new events: one detector, or runs in sequence such as ["o4:2", "o5"].
        catalogs: How many to simulate under each hypothesis.
        against_values: True values under a rival model. By default they are `values` where the
            two share their physics, and typical otherwise.
        rate: With `values`: mergers per Gpc³ and year at z = 0.2 (30). It sets the times.
        events: The data of the fits, if their files have moved.
        injections: Likewise.
        verify: Also fit this many catalogs in full, to check the quick fits.
        work_folder: Keep finished catalogs here, and resume from them.
        scheduler: A Dask cluster, or the address of its scheduler, to run on.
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
    data = None
    if isinstance(first, Fit):
        if values or against_values or rate is not None:
            raise InputError(
                "a fit supplies its own true values and rate; set them only for a model"
            )
        data = first.data(events, injections)
        if not len(data[0]) <= sizes[0] or len(data[0]) == sizes[-1]:
            raise InputError(
                f"sizes count the {len(data[0])} events already observed; go above that"
            )
        hypotheses = _from_fits(first, rival, data, seed)
    else:
        hypotheses = _from_values(first, rival, values or {}, against_values or {}, rate, plan)
    hypotheses = _labelled(hypotheses)
    identity: dict[str, Any] = {
        "hypothesis": [[registry.fingerprint(h.model), draws_digest(h.truths)] for h in hypotheses],
        "data": data and [part.digest() for part in data],
    }
    if identity["hypothesis"][1:] == identity["hypothesis"][:1]:
        raise InputError("the two hypotheses are the same")
    settings = {"detector": plan_identity(plan), "sizes": sizes, "catalogs": catalogs}
    settings |= {"verify": verify, "seed": seed}
    with open_journal(work_folder, identity | settings) as journal:
        job = ForecastJob(hypotheses, data, plan, sizes, verify, seed)
        records = run_catalogs(job, catalogs * len(hypotheses), journal, scheduler)
    info = summarise_forecast(records, [h.label for h in hypotheses], job.sizes, false_alarm)
    info |= {"n_observed": job.n_observed, "observed": job.observed_statistics()}
    info |= {"truths": {h.label: Posterior(h.truths).quantiles() for h in hypotheses}}
    info |= {"plan": [[run.detector.name, run.years] for run in plan]}
    info |= _percentiles(hypotheses, data)
    info |= {"models": {h.label: registry.describe(h.model) for h in hypotheses}}
    return Forecast(info | {"settings": settings | {"data": identity["data"]}}, records)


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


def _from_fits(first: Fit, rival: Fit | Model | None, data: Data, seed: int) -> list[Hypothesis]:
    if isinstance(rival, Model):
        rival = fit(rival, *data, seed=seed)
    hypotheses = []
    for fitted in filter(None, (first, rival)):
        fitted.data(*data)
        if fitted.info["settings"]["max_variance"] is not None:
            raise InputError(
                f"the fit of {fitted.model.name} has a variance cut; fit it without one"
            )
        truths = fitted.model.values_of(fitted.posterior.draws) | {"rate": fitted.posterior["rate"]}
        hypotheses.append(Hypothesis(fitted.model.name, fitted.model, truths))
    return hypotheses


def _from_values(
    first: Model,
    rival: Fit | Model | None,
    values: Values,
    rival_values: Values,
    rate: float | None,
    plan: Sequence[Run],
) -> list[Hypothesis]:
    if isinstance(rival, Fit):
        raise InputError("a rival fit has observed events, so the truth must be a fit of them too")
    require_positive("the rate", rate := TYPICAL_RATE if rate is None else rate)
    chosen = [(within_reach(first, [run.detector for run in plan]), values)]
    if rival is not None:
        shared = {
            n: x
            for n, x in values.items()
            if n in rival.free_parameters and rival.mass == first.mass
        }
        chosen.append(
            (
                rival.with_default_redshift(chosen[0][0].limits.max_redshift),
                shared | dict(rival_values),
            )
        )
    truths = [model.complete(given) for model, given in chosen]
    return [
        Hypothesis(model.name, model, draws | {"rate": np.full(draw_count(draws), rate)})
        for (model, _), draws in zip(chosen, truths, strict=True)
    ]


def _labelled(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Two hypotheses of one name are told apart by the priors in which they differ."""
    for hypothesis in hypotheses:
        if hypothesis.model.spin is not None:
            raise InputError(
                f"a forecast does not simulate spins; fit {hypothesis.label} without them"
            )
        if not hypothesis.model.free_parameters:
            raise InputError(f"every parameter of {hypothesis.label} is fixed: nothing to fit")
    if len(hypotheses) == 1 or hypotheses[0].label != hypotheses[1].label:
        return hypotheses
    first, second = (hypothesis.model.settings()["priors"] for hypothesis in hypotheses)
    changes = ", ".join(f"{n} = {prior}" for n, prior in second.items() if first.get(n) != prior)
    return [
        hypotheses[0],
        replace(hypotheses[1], label=f"{hypotheses[1].label} with {changes or 'other settings'}"),
    ]


def _percentiles(hypotheses: Sequence[Hypothesis], data: Data | None) -> dict[str, Any]:
    """Fishbach et al.'s estimate rests on the width of two posteriors, so it takes two fits."""
    if data is None or len(hypotheses) == 1:
        return {"percentile_estimate": None}
    gaps = {
        h.label: detection_expectations(h.model, h.some_values(256), data[1])[0] for h in hypotheses
    }
    return {
        "percentile_estimate": percentile_estimate(*gaps.values()),
        "percentile_gaps": {label: band.table() for label, band in gaps.items()},
    }
