"""The figures and pages of predictive checks, and of a catalog."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bhpop.catalogs.events import Catalog
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.reports.pages.page import Page, Plot
from bhpop.reports.plots.charts import draw_histograms
from bhpop.reports.plots.style import AXIS_LABELS, COLOURS, grid, legend, logarithmic, panel, styled
from bhpop.reports.tables.check import check_answer, predictive_table, variations_table
from bhpop.reports.tables.text import data_note, events_table
from bhpop.studies.posterior.predictive import BINS, Predictions
from bhpop.studies.posterior.redshift_bins import HEAVY

type Summary = Mapping[str, Any]
SHOWN_EVENTS, SHOWN_LINES = 450, 60


@styled
def events_figure(predictions: Predictions) -> Figure:
    """Observed and predicted events, in m1 and redshift."""
    figure, axes = panel(AXIS_LABELS["mass_1"], AXIS_LABELS["redshift"])
    sets = int(np.clip(SHOWN_EVENTS // predictions.observed.mass_1.shape[1], 1, 10))
    kinds = {"predicted": (predictions.predicted, "x"), "observed": (predictions.observed, "o")}
    handles = [
        axes.plot(*(c[:sets].ravel() for c in catalogs), marker, color=colour, ms=3.5, alpha=0.7)[0]
        for (catalogs, marker), colour in zip(kinds.values(), COLOURS, strict=False)
    ]
    axes.axvline(HEAVY, color="0.3", linestyle="--", linewidth=1)
    line = axes.axhline(
        float(np.median(predictions.observed.redshift)), color="0.3", linestyle="--", linewidth=1
    )
    axes.set(xlim=(0, None), ylim=(0, None))
    labels = [f"{kind}, {sets} draws" for kind in kinds] + [f"{HEAVY:g} M☉, and the median z"]
    legend(axes, [*handles, line], labels, loc="upper left", frameon=True)
    return figure


def _panels(models: Mapping[str, Predictions]) -> tuple[Figure, list[Any]]:
    """For each model and redshift bin: its axes, and the sorted observed and predicted masses."""
    figure, all_axes = grid(len(models), len(BINS))
    panels = []
    for axes, (name, side) in zip(all_axes, ((n, s) for n in models for s in BINS), strict=True):
        axes.set_title(f"{name}, {side} z")
        panels.append(
            (axes, models[name].observed.by_bin()[side], models[name].predicted.by_bin()[side])
        )
    return figure, panels


@styled
def sorted_figure(models: Mapping[str, Predictions]) -> Figure:
    """Sorted predicted minus sorted observed masses, by model and redshift bin."""
    figure, panels = _panels(models)
    for axes, observed, predicted in panels:
        points = np.stack([observed, predicted - observed], axis=-1)[:SHOWN_LINES]
        lines = axes.add_collection(
            LineCollection(list(points), color=COLOURS[0], alpha=0.3, lw=0.7)
        )
        median = axes.plot(
            np.median(observed, axis=0), np.median(predicted - observed, axis=0), "k"
        )
        axes.axhline(0, color="0.3", linestyle=":", linewidth=1)
        axes.set(xlabel="Observed m₁ (M☉)", ylabel="Predicted − observed m₁ (M☉)")
    legend(
        figure,
        [lines, *median],
        ["one posterior draw", "median"],
        loc="outside upper center",
        ncols=2,
    )
    return figure


@styled
def cumulative_figure(models: Mapping[str, Predictions]) -> Figure:
    """Cumulative distributions of m1, by model and redshift bin."""
    figure, panels = _panels(models)
    for axes, observed, predicted in panels:
        shares = (np.arange(observed.shape[1]) + 0.5) / observed.shape[1]
        band = axes.fill_betweenx(
            shares, *np.quantile(predicted, [0.05, 0.95], axis=0), color=COLOURS[0], alpha=0.3, lw=0
        )
        step = max(len(shares) // 40, 1)
        bars = axes.hlines(
            shares[::-step],
            *np.quantile(observed, [0.05, 0.95], axis=0)[:, ::-step],
            color="k",
            lw=1,
        )
        axes.set(
            xlabel=AXIS_LABELS["mass_1"], ylabel="Cumulative share", xlim=(0, None), ylim=(0, 1)
        )
    legend(
        figure,
        [band, bars],
        ["predicted, 90%", "observed, 90%"],
        loc="outside upper center",
        ncols=2,
    )
    return figure


@styled
def _extremes_figure(predictions: Predictions) -> Figure:
    figure, all_axes = grid(2, len(BINS))
    values = {
        kind: predictions.statistics(getattr(predictions, kind))
        for kind in ("predicted", "observed")
    }
    titles = [
        (f"{what} at {side} z", unit)
        for what, unit in (("largest m₁", " (M☉)"), ("heavy events", ""))
        for side in BINS
    ]
    for axes, (name, unit) in zip(all_axes, titles, strict=True):
        draw_histograms(
            axes, {kind: values[kind][name] for kind in values}, name[0].upper() + name[1:] + unit
        )
    return figure


def check_page(predictions: Predictions, summary: Summary) -> Page:
    """The report of `check`."""
    named = {summary["model"]["name"]: predictions}
    plots = [
        Plot(
            "events",
            events_figure(predictions),
            "Observed events are reweighted to each draw's population.",
        ),
        Plot(
            "extremes",
            _extremes_figure(predictions),
            "The heaviest events on each side of the median redshift.",
        ),
        Plot(
            "sorted_masses", sorted_figure(named), "Sorted predicted minus sorted observed masses."
        ),
        Plot(
            "cumulative", cumulative_figure(named), "Cumulative distributions of the primary mass."
        ),
    ]
    tables = {"Predictive p-values": predictive_table(summary)}
    tables |= {"Robustness": variations_table(summary)} if summary["variations"] else {}
    return Page(f"Checks of {summary['model']['name']}", check_answer(summary), plots, tables)


@styled
def _catalog_figure(events: Catalog) -> Figure:
    figure, axes = panel(AXIS_LABELS["mass_1"], AXIS_LABELS["redshift"])
    sources = (e.samples.equally_weighted().source_frame(choose_cosmology()) for e in events)
    mass, z = np.transpose(
        [np.quantile([s.mass_1, s.redshift], [0.05, 0.5, 0.95], axis=1) for s in sources]
    )
    marks = axes.errorbar(
        mass[1],
        z[1],
        np.diff(z, axis=0),
        np.diff(mass, axis=0),
        "o",
        ms=3,
        color=COLOURS[0],
        ecolor="0.8",
        lw=0.7,
    )
    logarithmic(axes, "x", mass.min() / 1.2, mass.max() * 1.2)
    legend(axes, [marks], ["medians and 90% intervals"], loc="upper left")
    return figure


def catalog_page(events: Catalog, data: Summary) -> Page:
    """The report of `download` and `export`."""
    plot = Plot("events", _catalog_figure(events), "Each event under its own sampling prior.")
    return Page("Catalog", data_note(data), [plot], {"Events": events_table(data)})
