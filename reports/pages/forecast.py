"""The figures and pages of forecasts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bhpop.reports.pages.fit import model_table
from bhpop.reports.pages.page import Page, Plot
from bhpop.reports.pages.study import WIDTH, WIDTHS
from bhpop.reports.plots.charts import size_figure
from bhpop.reports.plots.curves import percentile_gap_figure
from bhpop.reports.plots.style import grid, legend, line_style, logarithmic, styled
from bhpop.reports.tables import forecast as tables
from bhpop.reports.tables.study import failure_tables
from bhpop.runtime.errors import FitError

type Summary = Mapping[str, Any]
POWER = "The share of catalogs that pass each test. Dotted lines mark 50% and the power sought."
GAPS = (
    "How much heavier the farther half of the detections is, at each percentile, without Poisson "
    "noise: medians and 90% bands. Where the bands part, the percentile tells the hypotheses apart."
)
SCAN = "What each combination needs, with 90% intervals. Those beyond the sizes tried are left out."


def _power_curve(test: Summary) -> tuple[Any, ...]:
    """It goes through the sizes found for each goal, which a straight line would miss."""
    columns = [[row[key] for row in test["by_size"].values()] for key in ("power", "error")]
    goals = [(goal, at) for goal, at in test["reach"].items() if at and not at["or_fewer"]]
    return *columns, *((at["n_events"], float(goal) / 100) for goal, at in goals)


def power_figure(summary: Summary) -> Figure:
    """Each test's power against catalog size."""
    panels = {
        f"If {outlook['label']} is true": {
            label: _power_curve(test) for label, test in tables.curves(summary, outlook).items()
        }
        for outlook in summary["hypotheses"]
    }
    figure = size_figure(summary["sizes"], panels, "Power", (0.5, summary["power"]))
    for axes in figure.axes:
        axes.set_ylim(-0.02, 1.03)
    return figure


def precision_figure(summary: Summary) -> Figure:
    """Each parameter's 90% width against catalog size."""
    outlook, sizes = summary["hypotheses"][0], summary["sizes"]
    if not outlook["width_90"]:
        raise FitError(f"every catalog of {outlook['label']} that was to give widths failed")
    series = {
        name: ([widths.get(str(n), {"median": np.nan})["median"] for n in sizes], None)
        for name, widths in outlook["width_90"].items()
    }
    return size_figure(sizes, {f"If {outlook['label']} is true": series}, WIDTH, log=True)


def forecast_page(summary: Summary) -> Page:
    """The report of `forecast`."""
    plots, shown = [], {}
    if tables.answers(summary):
        plots.append(Plot("power", power_figure(summary), POWER))
        shown["Power"] = tables.power_table(summary, answered=False)
    if len(summary["hypotheses"]) == 2:
        shown["Thresholds"] = tables.threshold_table(summary)
    if summary["percentile_estimate"]:
        figure = percentile_gap_figure(summary["percentile_gaps"])
        plots.append(Plot("percentile_gap", figure, GAPS))
    if summary["hypotheses"][0]["width_90"]:
        plots.append(Plot("precision", precision_figure(summary), WIDTHS))
    shown |= {
        "Precision": tables.precision_table(summary),
        "Truths": tables.truth_table(summary),
        **failure_tables(summary),
    }
    shown |= {f"Model: {label}": model_table(model) for label, model in summary["models"].items()}
    return Page("Forecast", tables.forecast_answer(summary), plots, shown)


@styled
def scan_figure(summary: Summary) -> Figure:
    """Events and years against the first scanned parameter, with a curve for each of the rest."""
    forecasts = summary["forecasts"]
    if not (tests := list(tables.answers(forecasts[0]))):
        raise FitError("this scan has no test to plot; see each of its forecasts' precision")
    along = min(forecasts[0]["scanned"], key=lambda name: name == "detector")
    series: dict[str, list[Summary]] = {}
    for one in forecasts:
        others = ((name, x) for name, x in one["scanned"].items() if name != along)
        label = ", ".join(x if isinstance(x, str) else f"{name} = {x:g}" for name, x in others)
        series.setdefault(label, []).append(one)
    figure, panels = grid(2, len(tests), legend_width=1.2)
    quantities = {"n_events": "Events needed", "years": "Years needed"}
    for row, (key, y_label) in zip(
        (panels[: len(tests)], panels[len(tests) :]), quantities.items(), strict=True
    ):
        drawn = []
        for axes, test in zip(row, tests, strict=True):
            handles = []
            for index, own in enumerate(series.values()):
                drawn.append(
                    table := np.array([_ends(tables.answers(one)[test], key) for one in own]).T
                )
                style = {"marker": "os^vD"[index % 5], "ms": 4, **line_style(index)}
                places = [one["scanned"][along] for one in own]
                handles.append(axes.errorbar(places, table[0], abs(table[1:] - table[0]), **style))
            x_label = "Shift from z = 0 to 1 (M☉)" if along == "shift" else along
            axes.set(title=test * (key == "n_events"), xlabel=x_label, ylabel=y_label)
        if len(known := (found := np.hstack(drawn))[np.isfinite(found)]):
            for axes in row:
                logarithmic(axes, "y", known.min() / 1.5, known.max() * 1.5)
    if any(series):
        legend(figure, handles, list(series), loc="outside right center")
    return figure


def _ends(goal: Summary | None, key: str) -> np.ndarray:
    """A value and the ends of its interval, with NaN for any that is unknown."""
    known = goal and not goal["or_fewer"]
    return np.array([goal[key], *goal[f"{key}_90"]] if goal and known else [None] * 3, float)


def scan_page(summary: Summary) -> Page:
    """The report of `forecast --scan`."""
    first = summary["forecasts"][0]
    plots = [Plot("scan", scan_figure(summary), SCAN)] if tables.answers(first) else []
    shown = {
        "Scan": replace(tables.scan_table(summary), note=""),
        "Truths of its first row": tables.truth_table(first),
    }
    for one in summary["forecasts"]:
        title = ", ".join(f"{name} = {x}" for name, x in one["scanned"].items())
        shown[title] = tables.power_table(one, answered=False)
        shown |= {f"{text}, {title}": table for text, table in failure_tables(one).items()}
    return Page("Forecast scan", tables.scan_answer(summary), plots, shown)
