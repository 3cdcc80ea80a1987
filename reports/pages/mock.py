"""The figures and pages of a mock catalog, a calibration and the demonstration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bhpop.catalogs.posterior import Posterior
from bhpop.reports.pages.page import Page, Plot
from bhpop.reports.plots.corner import corner_figure
from bhpop.reports.plots.curves import spectrum_figure
from bhpop.reports.plots.style import (
    AXIS_LABELS,
    COLOURS,
    Chart,
    legend,
    logarithmic,
    panel,
    styled,
)
from bhpop.reports.tables.text import TextTable, calibration_table, runs_table, span
from bhpop.simulators.detector.sensitivity import Detector, log_chirp_range, table_nodes
from bhpop.simulators.measurement.widths import QUANTITIES

type Summary = Mapping[str, Any]


@styled
def sources_figure(sources: Mapping[str, np.ndarray], runs: list[Summary]) -> Figure:
    """True masses and redshifts, by run."""
    figure, axes = panel(AXIS_LABELS["redshift"], AXIS_LABELS["mass_1"])
    groups = {"below threshold": (~sources["detected"], "0.75", ".")}
    for index, run in enumerate(runs):
        rows = sources["detected"] & (sources["run"] == index)
        groups[f"run {index + 1}: {run['detector']}"] = (
            rows,
            COLOURS[index % 7],
            "os^vD"[index % 5],
        )
    groups = {label: group for label, group in groups.items() if group[0].any()}
    handles = [
        axes.plot(sources["redshift"][rows], sources["mass_1"][rows], marker, color=colour, ms=3.5)[
            0
        ]
        for rows, colour, marker in groups.values()
    ]
    logarithmic(axes, "y", sources["mass_1"].min() / 1.3, sources["mass_1"].max() * 1.2)
    axes.set_xlim(left=0)
    legend(axes, handles, list(groups), loc="lower right")
    return figure


def simulation_page(sources: Mapping[str, np.ndarray], summary: Summary) -> Page:
    """The report of `simulate`."""
    name, runs = summary["model"]["name"], summary["runs"]
    outside = sum(run["events"] * run["share_outside_calibration"] for run in runs)
    answer = (
        f"{summary['n_events']:,} detections of {name}; {outside / summary['n_events']:.1%} of "
        "such detections lie outside the masses that the detector was calibrated on."
    )
    plot = Plot("sources", sources_figure(sources, runs), "True masses and redshifts.")
    truth = TextTable(("parameter", "value"), [[n, f"{x:g}"] for n, x in summary["truth"].items()])
    return Page(
        f"Mock catalog of {name}", answer, [plot], {"Runs": runs_table(summary), "Truth": truth}
    )


@styled
def _found_figure(name: str, histogram: Summary) -> Figure:
    figure, axes = panel(AXIS_LABELS[name], "Share of detections in each bin")
    edges = np.asarray(histogram["edges"])
    predicted = axes.stairs(histogram["predicted"], edges, color=COLOURS[0], linewidth=1.5)
    centres = (edges[1:] + edges[:-1]) / 2
    found = axes.errorbar(centres, histogram["found"], histogram["error"], fmt="ko", ms=3)
    if name == "mass_1":
        logarithmic(axes, "x", edges[0], edges[-1])
    axes.set_ylim(0, 1.3 * np.max(histogram["found"]))
    legend(axes, [predicted, found], ["predicted", "found injections"], loc="upper right", ncols=2)
    return figure


@styled
def _snr_figure(detector: Detector) -> Figure:
    figure, axes = panel("Detector-frame chirp mass (M☉)", "Optimal SNR at 1 Gpc, equal masses")
    snr = np.exp(detector.log_snr[:, 0])
    line = axes.plot(np.exp(table_nodes(len(snr))[0][:, 0]), snr, color=COLOURS[0])[0]
    ends = [detector.calibrated_range[f"{end}_chirp_mass"] for end in ("min", "max")]
    area = axes.axvspan(ends[0], ends[1], color="0.92", zorder=0)
    logarithmic(axes, "x", *np.exp(log_chirp_range(len(snr))))
    logarithmic(axes, "y", max(snr.min(), snr.max() / 300) / 1.5, snr.max() * 1.5)
    legend(
        axes, [line, area], [detector.name, "calibrated range"], loc="lower center", frameon=True
    )
    return figure


@styled
def _widths_figure(widths: Summary) -> Figure:
    figure = Chart((9, 5.6), layout="constrained")
    panels = figure.subplots(2, 3).ravel()
    for column, (axes, quantity) in enumerate(zip(panels, QUANTITIES, strict=True)):
        values = [np.array(widths[kind])[:, column] for kind in ("real", "mock")]
        handles = [
            axes.plot(widths["chirp_mass"], y, marker, color=colour, ms=4)[0]
            for y, marker, colour in zip(values, "ox", COLOURS, strict=False)
        ]
        unit = " (M☉)" if quantity == "primary mass" else ""
        axes.set(xlabel="Detector chirp mass (M☉)", ylabel=f"90% width, {quantity}{unit}")
        logarithmic(axes, "x", min(widths["chirp_mass"]) / 1.3, max(widths["chirp_mass"]) * 1.3)
        logarithmic(axes, "y", np.min(values) / 2, np.max(values) * 2)
    legend(panels[0], handles, ["real events", "mock twins"], loc="lower right")
    return figure


def calibration_page(detector: Detector, summary: Summary) -> Page:
    """The report of `calibrate`."""
    plots = []
    if check := summary.get("check"):
        answer = (
            f"{detector.name} predicts {check['predicted_over_found']:.3f} times the detections "
            "that the injections it was fitted to give for a broad reference population."
        )
        plots += [
            Plot(f"found_{name}", _found_figure(name, histogram), "Predicted against found.")
            for name, histogram in check["histograms"].items()
        ]
    else:
        answer = (
            f"{detector.name} is {detector.notes['carried_over_from']} carried over to other noise "
            "curves. No injections check it: it is a design sensitivity."
        )
    plots.append(Plot("optimal_snr", _snr_figure(detector), "The fitted optimal SNR."))
    if "widths" in detector.notes:
        caption = (
            "Posterior widths of the real events, and of mock ones with their masses and SNRs."
        )
        plots.append(Plot("widths", _widths_figure(detector.notes["widths"]), caption))
    return Page(
        f"Detector {detector.name}", answer, plots, {"Calibration": calibration_table(summary)}
    )


def routes_table(summary: Summary) -> TextTable:
    """Both routes' intervals beside the truth."""
    rows = [
        [
            name,
            f"{summary['truth'][name]:g}",
            *(span(summary[route][name]) for route in ("exact", "neural")),
            f"{agreement['shift']:+.2f} σ",
            f"{agreement['width_ratio']:.2f}",
        ]
        for name, agreement in summary["agreement"].items()
    ]
    return TextTable(("parameter", "truth", "exact", "neural", "mean shift", "width ratio"), rows)


def demo_page(
    posteriors: Mapping[str, Posterior],
    names: list[str],
    spectrum: Summary,
    true_spectrum: tuple[np.ndarray, np.ndarray],
    summary: Summary,
) -> Page:
    """The report of `demo`."""
    shifts, ratios = (
        [a[key] for a in summary["agreement"].values()] for key in ("shift", "width_ratio")
    )
    answer = (
        f"On {summary['n_events']} mock events, the neural posterior's means lie within "
        f"{np.abs(shifts).max():.2f} σ of the exact ones, and its widths are {min(ratios):.2f} to "
        f"{max(ratios):.2f} times theirs."
    )
    draws = {label: posterior.draws for label, posterior in posteriors.items()}
    corner = corner_figure(draws, names, summary["model"]["units"], summary["truth"])
    plots = [
        Plot("corner", corner, "The bump's parameters by both routes; contours hold 50% and 90%."),
        Plot(
            "mass_spectrum",
            spectrum_figure({"exact likelihood": spectrum}, true_spectrum),
            "The primary-mass spectrum at z = 0.2: median and 90% credible band.",
        ),
    ]
    return Page(
        "One catalog, two posteriors", answer, plots, {"Both routes": routes_table(summary)}
    )
