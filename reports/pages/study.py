"""The figures and pages of training, recovery and cross-checks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bhpop.populations.model import RATE_NAMES
from bhpop.reports.pages.fit import model_table
from bhpop.reports.pages.page import Page, Plot
from bhpop.reports.plots.charts import rank_figure, size_figure
from bhpop.reports.plots.style import COLOURS, grid, legend, panel, styled
from bhpop.reports.tables import study as tables
from bhpop.studies.validation.ranks import by_name

type Summary = Mapping[str, Any]
type Records = Sequence[Summary]
RANKS = "The share of catalogs whose truth ranks below each level."
WIDTHS = "How each parameter's 90% interval narrows with size, in its own unit."
WIDTH = "Median width of the 90% interval"


@styled
def _loss_figure(losses: Sequence[float], held_out: str = "catalogs") -> Figure:
    figure, axes = panel("Validation check", "−ln(density at the truth)")
    line = axes.plot(np.arange(len(losses)) + 1, losses, "o-", ms=3, color=COLOURS[0])
    legend(axes, line, [f"held-out {held_out}"], loc="upper right")
    return figure


def training_page(summary: Summary) -> Page:
    """The report of `train`."""
    training, name = summary["training"], summary["model"]["name"]
    answer = (
        "The network serves catalogs of {} to {} events".format(
            *training["settings"]["event_range"]
        )
        + f" from {name}, seen by {summary['detector']}."
    )
    plot = Plot("loss", _loss_figure(training["validation_losses"]), "The validation loss.")
    shown = {"Training": tables.training_table(summary), "Model": model_table(summary["model"])}
    return Page(f"Neural posterior for {name}", answer, [plot], shown)


@styled
def held_out_figure(held_out: Summary) -> Figure:
    """An emulator's predictions, against the simulations that it had not seen."""
    figure, all_axes = grid(1, len(held_out))
    for axes, (name, found) in zip(all_axes, held_out.items(), strict=True):
        x, y = found["predicted"], found["simulated"]
        axes.errorbar(x, y, found["noise"], fmt="o", ms=3, lw=1, color=COLOURS[0])
        axes.axline((np.mean(x), np.mean(x)), slope=1, color="0.6", linestyle=":")
        axes.locator_params(nbins=5)
        axes.set(title=tables.EMULATED[name], xlabel="Predicted", ylabel="Simulated")
    return figure


def emulation_page(summary: Summary) -> Page:
    """The report of `emulate`."""
    losses, caption = summary["validation_losses"], "The held-out simulations, with their noise."
    plots = [Plot("loss", _loss_figure(losses, "mergers"), "The validation loss.")]
    if summary["held_out"]:
        plots.insert(0, Plot("held_out", held_out_figure(summary["held_out"]), caption))
    answer = f"It gives a density of {', '.join(summary['axes'])}."
    return Page("Emulator", answer, plots, {"Predictions": tables.emulation_table(summary)})


def recovery_rank_figure(records: Records) -> Figure:
    """The P-P plot of a recovery."""
    return rank_figure({"": by_name([r["ranks"] for r in records if "ranks" in r])})


def recovery_width_figure(summary: Summary) -> Figure:
    """Each parameter's 90% width against catalog size."""
    by_size = summary["by_size"]
    # A catalog of a given size has no true rate: its fitted rate grows with that size.
    first = next(iter(by_size.values()))
    names = [n for n, row in first.items() if "median_width_90" in row and n not in RATE_NAMES]
    series = {n: ([rows[n]["median_width_90"] for rows in by_size.values()], None) for n in names}
    return size_figure(list(map(int, by_size)), {"": series}, WIDTH, log=True)


def recovery_page(summary: Summary, records: Records) -> Page:
    """The report of `recover`."""
    plots = [Plot("ranks", recovery_rank_figure(records), RANKS)] if summary["rank_tests"] else []
    plots.append(Plot("widths", recovery_width_figure(summary), WIDTHS))
    shown = {"Recovery": tables.recovery_table(summary), **tables.failure_tables(summary)}
    shown["Fitted model"] = model_table(summary["model"])
    return Page(
        f"Recovery with {summary['model']['name']}", tables.recovery_answer(summary), plots, shown
    )


def crosscheck_rank_figure(records: Records) -> Figure:
    """Each route's P-P plot."""
    finished = [record for record in records if "ranks" in record]
    return rank_figure(
        {
            f"The {route} route": by_name(
                [r["ranks"][route] | {"TARP": r["tarp"][route]} for r in finished]
            )
            for route in ("exact", "neural")
        }
    )


def agreement_figure(summary: Summary, key: str) -> Figure:
    """The `shift` or `width_ratio` between the routes, against catalog size."""
    label, level = {
        "shift": ("Median mean shift (σ)", 0),
        "width_ratio": ("Median width ratio", 1),
    }[key]
    rows = [sized["parameters"] for sized in summary["by_size"].values()]
    series = {name: ([row[name][key] for row in rows], None) for name in rows[0]}
    return size_figure(list(map(int, summary["by_size"])), {"": series}, label, [level])


def crosscheck_page(summary: Summary, records: Records) -> Page:
    """The report of `crosscheck`."""
    plots = [Plot("ranks", crosscheck_rank_figure(records), RANKS)]
    plots += [
        Plot(key, agreement_figure(summary, key), "The neural posterior against the exact one.")
        for key in ("shift", "width_ratio")
    ]
    shown = {"Agreement": tables.agreement_table(summary)}
    for route, parameters in summary["calibration"].items():
        shown[f"Calibration of the {route} route"] = tables.coverage_table(
            parameters, summary["tarp"][route]
        )
    for size, alone in summary["network_coverage"].items():
        title = f"The network alone, on {alone['catalogs']:,} more catalogs of {size} events"
        shown[title] = tables.coverage_table(alone["parameters"], alone["tarp"])
    title = f"Cross-check of {summary['model']['name']}"
    return Page(
        title, tables.crosscheck_answer(summary), plots, shown | tables.failure_tables(summary)
    )
