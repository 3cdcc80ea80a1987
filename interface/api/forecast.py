"""`bhpop.forecast`, and the results that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import inf, prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhpop.api.fit import Fit, fit, load_fit
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.emulators import with_density
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.populations.redshift.cosmology import COSMOLOGICAL
from bhpop.reports.tables.forecast import power_table, precision_table, scan_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Study, late_report
from bhpop.runtime.errors import InputError, require_count, require_positive, unknown
from bhpop.runtime.runner import MAX_CATALOGS, Scheduler
from bhpop.runtime.storage.formats import reading
from bhpop.runtime.storage.output import SUMMARY
from bhpop.simulators.detector.plans import PlanChoice, Run, make_plan, plan_label
from bhpop.simulators.mock.observing import horizon
from bhpop.studies.cures import CURES, cures_of
from bhpop.studies.forecast.effects import Evolution
from bhpop.studies.forecast.hypotheses import Values, from_fits
from bhpop.studies.forecast.power import Aims, fewest_catalogs, fitted_points, summarise_forecast
from bhpop.studies.forecast.questions import Question, nested_rival
from bhpop.studies.forecast.study import MAX_FORECAST_EVENTS, METHODS, Settings, run_forecasts
from bhpop.studies.validation.mock_fits import checked_sizes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page

type Source = Fit | Model | str | Path
MAX_SCANNED = 200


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
        return late_report("forecast").power_figure(self.info)

    def plot_precision(self) -> Figure:
        """Each parameter's 90% width against catalog size."""
        return late_report("forecast").precision_figure(self.info)

    def _page(self) -> Page:
        return late_report("forecast").forecast_page(self.info)


class Scan(Study):
    """One forecast for each combination of the scanned values."""

    kind = "forecast"

    @property
    def forecasts(self) -> list[Forecast]:
        """In the order of the table. Each has its combination in `info["scanned"]`."""
        return [
            Forecast(info, [record for record in self.records if record["forecast"] == place])
            for place, info in enumerate(self.info["forecasts"])
        ]

    def summary(self) -> TextTable:
        return scan_table(self.info)

    def plot(self) -> Figure:
        """The events and the years that each combination needs."""
        return late_report("forecast").scan_figure(self.info)

    def _page(self) -> Page:
        return late_report("forecast").scan_page(self.info)


def forecast(
    truth: Source,
    against: Source | Values | None = None,
    *,
    shift: float | None = None,
    detector: PlanChoice = "o3",
    scan: Mapping[str, Sequence[Any]] | None = None,
    values: Values | None = None,
    against_values: Values | None = None,
    precision_only: bool = False,
    rate: float | None = None,
    power: float = 0.9,
    false_alarm: float = 0.05,
    decisive: float = 5.0,
    sizes: Sequence[int] | None = None,
    method: str = "auto",
    catalogs: int = 200,
    events: Catalog | None = None,
    injections: Injections | None = None,
    verify: int = 0,
    seed: int = 0,
    work_folder: str | Path | None = None,
    scheduler: Scheduler = None,
) -> Forecast | Scan:
    """Find the catalog size and the date at which two hypotheses can be told apart.

    Args:
        truth: A fit or its folder: its events are kept, and truths are drawn from its posterior.
            Or a model, at `values`, with no events so far. A simulator is emulated first.
        against: A rival fit of the same data; a model; or values to fix in the truth's model, such
            as {"b_1": 0}. Default: the truth's model with its evolution stopped, if it has any.
        shift: How far the model's feature moves between z = 0 and 1, in M☉.
        detector: A built-in one such as o3, o4b or et, the plan gwtc4, or a calibration's folder.
            Several make runs in sequence, each with its years, as in o3:0.9 o4b:2.
        scan: Lists of values for shift, detector or any parameter. The result is then a `Scan`.
        values: True parameters, if there is no fit. The rest take typical values.
        against_values: True parameters under a rival model. Default: those that fit the truth best.
        precision_only: Forecast the widths, with no rival.
        rate: With no fit, mergers per Gpc³ and year at z = 0.2, which set the times. Default: 30.
        power: The chance of success for which a size is sought.
        false_alarm: The false-alarm rate of every test.
        decisive: The ln Bayes factor that counts as decisive evidence.
        sizes: Catalog sizes, which count the events already observed. Default: round ones about
            the answer, or 100, 200 and 400 where only fits will do.
        method: fits, or information for the information per event. With auto, fits serve until the
            information agrees with them.
        catalogs: How many to fit under each hypothesis.
        events: The data of the fits, if their files have moved.
        injections: Likewise.
        verify: Also fit this many catalogs in full, to check the quick fits.
        seed: Of the random numbers.
        work_folder: Keep finished work here, and resume from it.
        scheduler: The address of a Dask scheduler to run on, or in Python a cluster.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    require_count("the number of catalogs", catalogs, 1, MAX_CATALOGS)
    require_count("the number of catalogs to verify", verify, 0, 2 * catalogs)
    sizes = None if sizes is None else checked_sizes(sizes, catalogs, MAX_FORECAST_EVENTS)
    aims, first = _checked_aims(false_alarm, power, decisive), _opened(truth)
    if precision_only and against is not None:
        raise InputError("a forecast of the precision alone takes no rival")
    rival = None if precision_only else {} if against is None else against
    rival = rival if rival is None or isinstance(rival, Mapping) else _opened(rival)
    given = {**(values or {}), **({} if shift is None else {"shift": shift})}
    model = first.model if isinstance(first, Fit) else first
    combinations, questions = _combinations(scan or {}, given, model), []
    plans = [make_plan(own.get("detector", detector)) for own in combinations]
    # Truths and fits then share one density, so its errors do not grow with the catalog.
    reach = horizon(model, [run.detector for plan in plans for run in plan])
    if isinstance(first, Model):
        first = with_density(first, reach, seed, scheduler)
    rival = with_density(rival, reach, seed, scheduler) if isinstance(rival, Model) else rival
    fits = _fits(first, rival, events, injections, seed) if isinstance(first, Fit) else None
    for combination, plan in zip(combinations, plans, strict=True):
        own: dict[str, Any] = given | {n: x for n, x in combination.items() if n != "detector"}
        if fits and (own or against_values or rate is not None):
            raise InputError(
                "a fit supplies its own true values and rate; set them only for a model"
            )
        if fits:
            questions.append(_of_fits(fits, plan))
        elif isinstance(first, Fit) or isinstance(rival, Fit):
            raise InputError(
                "a rival fit has observed events, so the truth must be a fit of them too"
            )
        else:
            moved = own.pop("shift", None)
            questions.append(
                Question.of_model(first, plan, own, moved, rate, rival, against_values or {})
            )
    if len(questions[0].hypotheses) == 2 and catalogs < fewest_catalogs(false_alarm):
        raise InputError(
            f"a false-alarm rate of {false_alarm:g} takes at least {fewest_catalogs(false_alarm)} "
            "catalogs; for widths alone, give --precision-only"
        )
    settings = Settings(sizes, catalogs, method, verify, seed)
    found = run_forecasts(questions, settings, aims, work_folder, scheduler)
    if not scan:
        return Forecast(*found[0])
    labels = [
        {n: x if isinstance(x, float | str) else plan_label(question.plan) for n, x in c.items()}
        for c, question in zip(combinations, questions, strict=True)
    ]
    each = [info | {"scanned": label} for (info, _), label in zip(found, labels, strict=True)]
    records = [r | {"forecast": place} for place, (_, own) in enumerate(found) for r in own]
    return Scan({"forecasts": each}, records)


def load_forecast(folder: str | Path) -> Forecast | Scan:
    """Open a saved forecast or scan."""
    stored = Forecast.read(folder)
    info, records = stored.info, stored.records
    if "forecasts" in info:
        return Scan(info, records)
    if "methods" not in info:
        # Earlier releases stored no intervals, but all the catalogs that they follow from.
        with reading(Path(folder) / SUMMARY, "a forecast"):
            labels = [outlook["label"] for outlook in info["hypotheses"]]
            points = fitted_points(records, info["sizes"])
            info |= summarise_forecast(points, labels, Aims(info["false_alarm_rate"]))
        info |= {"checks": [], "obstacle": None, "effect": None, "rival_matched": False}
    return stored


def _checked_aims(false_alarm: float, power: float, decisive: float) -> Aims:
    if not 0.001 <= false_alarm < 0.5:
        raise InputError(f"the false-alarm rate must be from 0.001 to below 0.5, not {false_alarm}")
    if not 0.5 <= power <= 0.99:
        raise InputError(f"the power must be from 0.5 to 0.99, not {power}")
    require_positive("the decisive ln Bayes factor", decisive)
    return Aims(false_alarm, power, decisive)


def _combinations(
    scan: Mapping[str, Sequence[Any]], given: Values, model: Model
) -> list[dict[str, Any]]:
    for name, options in scan.items():
        if name in given:
            raise InputError(f"{name} is both scanned and set")
        if isinstance(options, str) or not hasattr(options, "__len__") or not len(options):
            raise InputError(f"a scan of {name} takes a list of values, not {options!r}")
    require_count(
        "the number of forecasts in a scan", prod(map(len, scan.values())), 1, MAX_SCANNED
    )
    lists, known = [], ["shift", "detector", *COSMOLOGICAL, *model.column_names(model.parameters)]
    for name, options in scan.items():
        if name not in known:
            raise unknown("parameter", name, known)
        try:
            lists.append(options if name == "detector" else list(map(float, options)))
        except (TypeError, ValueError) as error:
            raise InputError(f"the scanned values of {name} must be numbers: {error}") from error
    return [dict(zip(scan, combination, strict=True)) for combination in product(*lists)]


def _fits(
    first: Fit,
    rival: Fit | Model | Values | None,
    events: Catalog | None,
    injections: Injections | None,
    seed: int,
) -> list[Fit]:
    """The truth's fit, and its rival's, which is made here if need be."""
    data, settings = first.data(events, injections), first.info["settings"]
    if isinstance(rival, Mapping):
        rival = nested_rival(first.model, rival, Evolution.of(first.model))
    if isinstance(rival, Model):
        options: dict[str, Any] = cures_of(settings) | {"max_variance": settings["max_variance"]}
        rival = fit(rival, *data, seed=seed, **options)
    if rival:
        rival.data(*data)
    return [first, rival] if rival else [first]


def _of_fits(fits: Sequence[Fit], plan: Sequence[Run]) -> Question:
    """Evidences compare only under one cut and the same cures, so each takes those of either."""
    data, settings = fits[0].data(), [fitted.info["settings"] for fitted in fits]
    cures = {name: any(cures_of(own)[name] for own in settings) for name in CURES}
    cut = min(own["max_variance"] or inf for own in settings)
    hypotheses = [replace(h, cures=cures, max_variance=cut) for h in from_fits(fits, data[1], plan)]
    return Question(hypotheses, plan, Evolution.of(hypotheses[0].model), data)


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
