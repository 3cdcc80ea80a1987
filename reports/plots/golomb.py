"""Figures 1 to 12 of Golomb, Isi & Farr 2024."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bhpop.reports.pages.fit import PROGENITOR_LABEL
from bhpop.reports.pages.page import Plot
from bhpop.reports.plots.charts import draw_histograms
from bhpop.reports.plots.corner import PRIOR, corner_figure
from bhpop.reports.plots.curves import SPECTRUM_LABEL, draw_bands
from bhpop.reports.plots.style import AXIS_LABELS, COLOURS, grid, legend, logarithmic, panel, styled
from bhpop.studies.papers.golomb import FIDUCIAL_SPINS, illustration
from bhpop.studies.posterior.carbon import MEASURED_S_300, MEASURED_S_300_ERROR, GapEdge
from bhpop.studies.posterior.curves import Band, PosteriorCurves

BLACK_HOLE_LABEL, RELATIVE = "Black hole mass (M☉)", "dN/dm (relative)"
BUMP = ("sigma", "m_tr", "m_bh_max")
CARBON_LABEL = "σ_C12 (standard deviations)"


def _within(band: Band, low: float, high: float) -> dict[str, list[float]]:
    kept = (band.x >= low) & (band.x <= high)
    return Band(band.x[kept], band.draws[:, kept]).table()


@styled
def _chain_figure(fit: PosteriorCurves, label: str) -> Figure:
    figure, (stars, remnants, holes) = grid(1, 3)
    draw_bands(stars, {label: _within(fit.progenitor_function(), 5, 90)}, "xy")
    scatter = {f"{p:g}th percentile": _within(fit.remnant_map(percent=p), 1, 90) for p in (95, 5)}
    draw_bands(remnants, scatter)
    draw_bands(
        holes, {label: _within(fit.black_hole_function(first_generation=True), 5.5, 70)}, "xy"
    )
    stars.set(xlabel=PROGENITOR_LABEL, ylabel="dN/dM (relative)", title="Progenitors")
    remnants.set(xlabel=PROGENITOR_LABEL, ylabel=BLACK_HOLE_LABEL, title="Remnants")
    holes.set(xlabel=BLACK_HOLE_LABEL, ylabel=RELATIVE, title="First generation")
    return figure


def _draw_functions(axes: Axes, bands: Mapping[str, Band]) -> None:
    draw_bands(axes, {label: _within(band, 5.7, 100) for label, band in bands.items()}, "xy")
    axes.set(xlabel=BLACK_HOLE_LABEL, ylabel=RELATIVE)


@styled
def _variations_figure() -> Figure:
    figure, all_axes = grid(2, 2)
    panels: Sequence[Mapping[str, Mapping[str, float]]] = (
        {f"m_tr = {m} M☉": {"m_tr": m} for m in (25, 35, 45)},
        {f"m_bh_max = {35 + gap} M☉": {"dm_max": gap} for gap in (2, 10, 20)},
        {f"sigma = {sigma}": {"sigma": sigma} for sigma in (0.05, 0.1, 0.3)},
        {f"f_pl = {share}": {"log_f_pl": np.log(share)} for share in (0.01, 0.04, 0.2)},
    )
    for axes, changes in zip(all_axes, panels, strict=True):
        _draw_functions(
            axes, {label: illustration(**c).black_hole_function() for label, c in changes.items()}
        )
    return figure


@styled
def _evolution_figure() -> Figure:
    (figure, axes), moving = panel("", ""), illustration(m_tr_dot=5.0)
    _draw_functions(axes, {f"z = {z:g}": moving.black_hole_function(z) for z in (0, 0.5, 1, 1.9)})
    return figure


@styled
def _draws_figure(fit: PosteriorCurves) -> Figure:
    figure, axes = panel(AXIS_LABELS["mass_1"], SPECTRUM_LABEL)
    band = fit.mass_spectrum(0.0, np.geomspace(5.2, 100, 200))
    lines = axes.plot(band.x, band.draws[::5].T, color=COLOURS[0], alpha=0.2, lw=0.7)
    median = axes.plot(band.x, band.median, "k")
    logarithmic(axes, "x", 5, 100)
    logarithmic(axes, "y", band.q05[-1] / 3, 4 * band.q95.max())
    legend(axes, [lines[0], *median], ["one posterior draw", "median"], loc="upper right")
    return figure


def _corner(
    fits: Mapping[str, PosteriorCurves], names: Sequence[str], prior: bool = False
) -> Figure:
    model = next(iter(fits.values())).model
    draws = {label: fit.posterior.draws for label, fit in fits.items()}
    draws |= {PRIOR: model.reported(model.draw_prior(40_000))} if prior else {}
    return corner_figure(draws, names, model.settings()["units"] | {"m_bh_max": "M☉"})


@styled
def _peak_figure(fits: Mapping[str, PosteriorCurves]) -> Figure:
    figure, (masses, ratios) = grid(1, 2)
    draw_bands(
        masses, {name: _within(fit.mass_spectrum(), 4, 100) for name, fit in fits.items()}, "xy"
    )
    draw_bands(ratios, {name: fit.mass_ratio_distribution().table() for name, fit in fits.items()})
    masses.set(xlabel=AXIS_LABELS["mass_1"], ylabel=SPECTRUM_LABEL)
    ratios.set(xlabel=AXIS_LABELS["mass_ratio"], ylabel="p(q)")
    return figure


@styled
def _carbon_figure(fit: PosteriorCurves, edge: GapEdge) -> Figure:
    figure, (relation, sigmas, factors) = grid(1, 3)
    rate = edge.reaction_rate(fit.posterior["m_bh_max"])
    masses = np.linspace(edge.masses[-1], edge.masses[0], 50)
    handles = relation.plot(edge.sigma(masses), masses, color=COLOURS[0])
    beyond = np.linspace(min(28, edge.masses[-1]), edge.masses[-1], 50)
    handles += relation.plot(edge.sigma(beyond), beyond, "--", color=COLOURS[1])
    relation.set(xlabel=CARBON_LABEL, ylabel="Lower edge of the mass gap (M☉)")
    given = "approximation" if "approximation" in edge.source else "table"
    legend(relation, handles, [given, "extrapolation"], loc="upper right")
    draw_histograms(sigmas, {"posterior": rate["sigma_c12"]}, CARBON_LABEL)
    measured = np.random.default_rng(0).normal(MEASURED_S_300, MEASURED_S_300_ERROR, 20_000)
    draw_histograms(
        factors,
        {"posterior": rate["s_300"], "deBoer et al. 2017": measured},
        "S₃₀₀ (keV barn)",
        log=True,
    )
    return figure


def golomb_plots(fits: Mapping[str, PosteriorCurves], edge: GapEdge) -> list[Plot]:
    """All figures, in the paper's order."""
    fixed, evolving = fits["progenitor"], fits["evolving"]
    both = {name: fits[name] for name in ("progenitor", "power-law-peak")}
    figures = [
        (
            _chain_figure(illustration(), "fiducial values"),
            "From progenitors to first-generation black holes.",
        ),
        (_variations_figure(), "The mass function as each parameter leaves its fiducial value."),
        (_evolution_figure(), "The mass function at m_tr_dot = 5 M☉."),
        (_draws_figure(fixed), "The primary-mass spectrum at z = 0, without evolution."),
        (
            _corner({"no evolution": fixed}, BUMP, prior=True),
            "The bump; contours hold 50% and 90%.",
        ),
        (_chain_figure(fixed, "posterior"), "The inferred chain: medians and 90% bands."),
        (
            _corner({"evolving": evolving, "no evolution": fixed}, (*BUMP, "m_tr_dot")),
            "The bump, with and without evolution.",
        ),
        (
            _corner({"wide prior": fits["wide"]}, (*BUMP, "m_tr_dot"), prior=True),
            "The same under a wide prior on m_tr_dot.",
        ),
        (
            _corner({"evolving": evolving}, ("lambda_z", "kappa", "z_peak"), prior=True),
            "The merger rate's history.",
        ),
        (_peak_figure(both), "Against Power Law + Peak with the same rate history, at z = 0.2."),
        (_carbon_figure(evolving, edge), f"The carbon reaction rate, from {edge.source}."),
    ]
    if FIDUCIAL_SPINS in fits:
        pair = {
            "sampling prior's spins": fits["spins-none"],
            "fiducial spins": fits[FIDUCIAL_SPINS],
        }
        figures.append(
            (
                _corner(pair, (*BUMP, "m_tr_dot", "lambda_z")),
                "The effect of the spins; see the note on its Monte Carlo error.",
            )
        )
    return Plot.numbered(figures)
