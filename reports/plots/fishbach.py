"""Figures 1 to 11 of Fishbach et al. 2021."""

from collections.abc import Mapping

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bhpop.catalogs.event_lists import run_of
from bhpop.catalogs.events import Catalog
from bhpop.populations.mass.broken_power_law import moving_break
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.reports.pages.check import cumulative_figure, events_figure, sorted_figure
from bhpop.reports.pages.page import Plot
from bhpop.reports.plots.charts import draw_histograms
from bhpop.reports.plots.corner import contours, corner_figure
from bhpop.reports.plots.curves import (
    SPECTRUM_LABEL,
    band_figure,
    draw_bands,
    percentile_gap_figure,
)
from bhpop.reports.plots.style import (
    AXIS_LABELS,
    RATE_UNIT,
    grid,
    legend,
    line_style,
    logarithmic,
    panel,
    styled,
)
from bhpop.simulators.detector.sensitivity import find_detector
from bhpop.studies.papers.fishbach import (
    BINNED,
    BROKEN,
    EVOLVING,
    EVOLVING_BROKEN,
    SLOPE,
    TRUNCATED,
    Checks,
    reach,
)
from bhpop.studies.posterior.curves import PosteriorCurves
from bhpop.studies.posterior.redshift_bins import HEAVY

type Fits = Mapping[str, PosteriorCurves]
REDSHIFTS = np.linspace(0, 1.2, 13)


def _outline(mass: np.ndarray, redshift: np.ndarray) -> list[np.ndarray]:
    points = np.log([mass, redshift])
    low, high = np.quantile(points, [0.001, 0.999], axis=1)
    low, width = low - 0.15 * (high - low), 1.3 * (high - low)
    unit = ((points.T - low) / width).T
    return [np.exp(low + width * line) for line in contours(unit[0], unit[1], [0.9])]


@styled
def _events_figure(events: Catalog) -> Figure:
    (figure, axes), lvk = panel(AXIS_LABELS["mass_1"], AXIS_LABELS["redshift"]), choose_cosmology()
    outlines: dict[str, list[np.ndarray]] = {}
    for event in events:
        source = event.samples.equally_weighted().source_frame(lvk)
        early = run_of(event.name) in ("O1", "O2")
        outlines.setdefault("O1 and O2" if early else "later", []).extend(
            _outline(source.mass_1, source.redshift)
        )
    handles: list[object] = [
        axes.add_collection(LineCollection(lines, lw=0.9, color=line_style(index)["color"]))
        for index, lines in enumerate(outlines.values())
    ]
    curves = reach(find_detector("gwtc2"), lvk)
    handles += axes.plot(curves["mass"], curves["median"], "k--")
    handles.append(axes.fill_between(curves["mass"], curves["horizon"], 3, color="0.9", zorder=0))
    logarithmic(axes, "x", 5, 150)
    axes.set_ylim(0, 1.5)
    legend(
        axes,
        handles,
        [*outlines, "median z at a constant rate", "out of reach"],
        loc="upper left",
        frameon=True,
    )
    return figure


@styled
def _spectra_figure(fits: Fits) -> Figure:
    figure, all_axes = grid(1, 3)
    for axes, name in zip(all_axes, (EVOLVING, EVOLVING_BROKEN, BINNED), strict=True):
        masses = np.geomspace(4, 100, 200)
        draw_bands(
            axes,
            {f"z = {z:g}": fits[name].mass_spectrum(z, masses).table() for z in (0.1, 1)},
            "xy",
        )
        axes.set(xlabel=AXIS_LABELS["mass_1"], ylabel=SPECTRUM_LABEL, title=name)
    return figure


@styled
def _rates_figure(fits: Fits) -> Figure:
    figure, all_axes = grid(1, 2)
    for axes, side in zip(all_axes, ("below", "above"), strict=True):
        bands = {
            n: fits[n].rate_history(REDSHIFTS, **{side: HEAVY}).table() for n in (BROKEN, EVOLVING)
        }
        draw_bands(axes, bands, "y")
        axes.set(
            xlabel=AXIS_LABELS["redshift"],
            ylabel=f"R(z) ({RATE_UNIT})",
            title=f"m₁ {side} {HEAVY:g} M☉",
        )
    return figure


def _break_figure(fit: PosteriorCurves) -> Figure:
    name, draws = "m_break at z = 1 minus z = 0", fit.posterior
    values = [draws[key] for key in ("m_min", "m_max", "b_0", "b_1")]
    rise = moving_break(1.0, *values) - moving_break(0.0, *values)
    columns = {name: rise, "alpha_2": draws["alpha_2"]}
    return corner_figure(
        {"posterior": columns}, list(columns), {name: "M☉"}, {name: 0.0}, "no evolution"
    )


@styled
def _slopes_figure(fit: PosteriorCurves) -> Figure:
    near = fit.posterior["alpha_2"]
    columns = {
        "alpha_2 at z = 0": near,
        "alpha_2_slope": fit.posterior["alpha_2_slope"],
    }
    columns["alpha_2 at z = 1"] = near + fit.posterior["alpha_2_slope"]
    return corner_figure(
        {"posterior": columns}, list(columns), {}, {list(columns)[1]: 0.0}, "no evolution"
    )


@styled
def _heavy_figure(checks: Checks) -> Figure:
    figure, (ratios, counts) = grid(1, 2)
    label = f"Events above {HEAVY:g} M☉"
    draw_histograms(
        ratios,
        {n: checks.heavy_ratio(n).clip(max=1000) for n in checks.heavy},
        f"{label}, high z over low z",
        log=True,
    )
    sets = {name: checks.predictions[name].predicted for name in checks.heavy}
    sets["observed"] = checks.predictions[BROKEN].observed
    draw_histograms(
        counts,
        {n: (c.by_bin()["low"] > HEAVY).sum(axis=1) for n, c in sets.items()},
        f"{label} at low z",
    )
    return figure


def fishbach_plots(fits: Fits, checks: Checks, events: Catalog) -> list[Plot]:
    """All figures, in the paper's order."""
    shown = {name: checks.predictions[name] for name in (BROKEN, EVOLVING, EVOLVING_BROKEN)}
    percentiles = {
        n: fits[n].mass_percentile(REDSHIFTS).table() for n in (EVOLVING_BROKEN, EVOLVING)
    }
    figures = [
        (
            _events_figure(events),
            "90% regions under the sampling prior. The curves are for equal masses.",
        ),
        (
            events_figure(checks.predictions[TRUNCATED]),
            "Predicted and observed events under truncated.",
        ),
        (_spectra_figure(fits), "Primary-mass spectra at two redshifts: medians and 90% bands."),
        (_rates_figure(fits), "The merger rates of light and heavy binaries."),
        (
            band_figure(percentiles, AXIS_LABELS["redshift"], "99th percentile of m₁ (M☉)"),
            "The mass scale.",
        ),
        (
            _break_figure(fits[EVOLVING_BROKEN]),
            "The break's rise against the upper slope; contours hold 50% and 90%.",
        ),
        (_slopes_figure(fits[SLOPE]), "The upper slope at two redshifts."),
        (
            _heavy_figure(checks),
            "Heavy events: their expected ratio (the last bin is open), and their count.",
        ),
        (sorted_figure(shown), "Sorted predicted minus sorted observed masses."),
        (cumulative_figure(shown), "Cumulative distributions of the primary mass."),
        (
            percentile_gap_figure({n: band.table() for n, band in checks.gaps.items()}),
            "The gap in mass percentiles between the redshift bins.",
        ),
    ]
    return Plot.numbered(figures)
