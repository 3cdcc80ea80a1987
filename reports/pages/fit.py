"""The figures and page of a fit, and of a comparison between fits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from bhpop.likelihood.engine import variance_limit
from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.quadrature import rate_redshift
from bhpop.reports.pages.page import Page, Plot
from bhpop.reports.plots.corner import corner_figure
from bhpop.reports.plots.curves import Bands, band_figure, predictions_figure, spectrum_figure
from bhpop.reports.plots.style import AXIS_LABELS, RATE_UNIT
from bhpop.reports.tables.text import (
    TextTable,
    checks_note,
    comparison_table,
    growth_finding,
    interval,
    membership_table,
    noise_note,
    parameter_table,
    prior_note,
)
from bhpop.studies.posterior.curves import Band, PosteriorCurves
from bhpop.studies.posterior.redshift_bins import HEAVY

type Summary = Mapping[str, Any]
PROGENITOR_LABEL = "Progenitor mass (M☉)"
# A spline's coefficients would fill a corner plot with thousands of panels.
LONGEST_VECTOR = 12
# Further down, a simulator's histogram runs out of draws, which would look like a cut-off.
DRAWN_DEPTH = 1000
BAND = "median and 90% credible band"


def _redshifts(fit: PosteriorCurves, given: Sequence[float] | None) -> Sequence[float]:
    near, far = rate_redshift(fit.model.limits), min(1.0, fit.model.limits.max_redshift)
    return given or ([near, far] if fit.model.population.masses_evolve else [near])


def _bands(
    fit: PosteriorCurves, curve: Callable[..., Band], redshifts: Sequence[float] | None
) -> Bands:
    """One for each redshift; or by default, one for each channel of a mixture."""
    if fit.channels and not redshifts:
        return {name: curve(channel).table() for name, channel in fit.channels.items()}
    return {f"z = {z:g}": curve(fit, redshift=z).table() for z in _redshifts(fit, redshifts)}


def mass_spectrum_figure(fit: PosteriorCurves, redshifts: Sequence[float] | None = None) -> Figure:
    """dR/dm1."""
    figure = spectrum_figure(_bands(fit, PosteriorCurves.mass_spectrum, redshifts))
    if fit.population.black_box:
        low, high = figure.axes[0].get_ylim()
        figure.axes[0].set_ylim(max(low, high / DRAWN_DEPTH), high)
    return figure


def mass_ratio_figure(fit: PosteriorCurves) -> Figure:
    """p(q)."""
    bands = _bands(fit, PosteriorCurves.mass_ratio_distribution, None)
    return band_figure(bands, AXIS_LABELS["mass_ratio"], "p(q)")


def spin_figure(fit: PosteriorCurves, spin: str | None = None) -> Figure:
    """The density of one spin."""
    near = None if fit.channels else [rate_redshift(fit.model.limits)]
    bands = _bands(fit, partial(PosteriorCurves.spin_distribution, spin=spin), near)
    return band_figure(
        bands, AXIS_LABELS[spin or fit.population.spin_columns[0]], "Probability density"
    )


def rate_figure(fit: PosteriorCurves, split: float = HEAVY) -> Figure:
    """R(z) of each channel, or else of primaries on either side of `split`, in M☉."""
    bands = {name: channel.rate_history().table() for name, channel in fit.channels.items()} or {
        f"m₁ below {split:g} M☉": fit.rate_history(below=split).table(),
        f"m₁ above {split:g} M☉": fit.rate_history(above=split).table(),
    }
    return band_figure(bands, AXIS_LABELS["redshift"], f"R(z) ({RATE_UNIT})", "y")


def percentile_figure(fit: PosteriorCurves) -> Figure:
    """The 99th percentile of m1 against redshift."""
    bands = {fit.model.name: fit.mass_percentile().table()}
    return band_figure(bands, AXIS_LABELS["redshift"], "99th percentile of m₁ (M☉)")


def remnant_figure(fit: PosteriorCurves) -> Figure:
    """Remnant mass against progenitor mass."""
    bands = {f"z = {z:g}": fit.remnant_map(z).table() for z in _redshifts(fit, None)}
    return band_figure(bands, PROGENITOR_LABEL, "Median remnant mass (M☉)", "x")


def progenitor_figure(fit: PosteriorCurves) -> Figure:
    """The progenitors' mass function."""
    bands = {"z = 0": fit.progenitor_function().table()}
    return band_figure(bands, PROGENITOR_LABEL, "dN/dM (relative)", "xy")


def posterior_figure(fit: PosteriorCurves, names: Sequence[str] | None = None) -> Figure:
    """A corner plot of `names`, by default the free parameters, less any long vectors."""
    vectors = (fit.model.column_names([name]) for name in fit.model.free_parameters)
    short = [column for columns in vectors if len(columns) <= LONGEST_VECTOR for column in columns]
    names = names or short or fit.model.column_names()[:LONGEST_VECTOR]
    return corner_figure(
        {fit.model.name: fit.posterior.draws}, names, fit.model.settings()["units"]
    )


def model_table(settings: Summary) -> TextTable:
    """A model's priors and limits."""
    own = settings.get("cosmological")
    note = (
        f"Masses {Limits(**settings['limits'])}; "
        + f"spins: {settings['spin'] or 'uniform and isotropic'}; "
        + f"cosmology: {settings['cosmology']}"
        + (f", except for {' and '.join(own)}." if own else ".")
    )
    return TextTable(("parameter", "prior"), list(settings["priors"].items()), note)


def _described_model_table(fit: PosteriorCurves, summary: Summary) -> TextTable:
    table = model_table(summary["model"])
    rows = [[name, prior, fit.model.parameters[name].description] for name, prior in table.rows]
    return TextTable((*table.header, "meaning"), rows, table.note)


def _monte_carlo_table(summary: Summary) -> TextTable:
    noise, events = summary["diagnostics"]["monte_carlo"], summary["data"]["events"]
    effective = noise["median_effective_samples"]
    rows = [
        [
            e["name"],
            f"{e['samples']:,}",
            f"{effective[e['name']]:,.0f}",
            e.get("label", ""),
            e.get("distance_prior", ""),
        ]
        for e in sorted(events, key=lambda event: effective[event["name"]])[:10]
    ]
    note = (
        f"The events with the fewest effective samples, of {len(events)}. The variance of ln L has "
        f"a median of {noise['median_variance']:.2f} "
        f"({noise['median_variance_from_injections']:.2f} from the "
        f"{noise['median_effective_injections']:,.0f} effective injections), and exceeds "
        f"{variance_limit(len(events)):g} in {noise['share_above_one']:.1%} of the posterior."
    )
    return TextTable(("event", "samples", "effective", "analysis", "distance prior"), rows, note)


def _uncorrected_page(fit: PosteriorCurves, summary: Summary) -> Page:
    answer = (
        f"Uncorrected neural draws for {len(summary['data']['events'])} events. They assume the "
        "training detector's selection and noise; pass injections to make them exact. "
    ) + prior_note(summary)
    plot = Plot("corner", posterior_figure(fit), "Uncorrected draws; contours hold 50% and 90%.")
    tables = {"Parameters": parameter_table(summary), "Model": _described_model_table(fit, summary)}
    return Page(f"Neural posterior of {fit.model.name}", answer, [plot], tables)


def _simulator_page(fit: PosteriorCurves, summary: Summary) -> Page:
    answer = f"{_rate_answer(fit, summary)}. {checks_note(summary)} {prior_note(summary)}"
    predicted = "Each event's typical value, against catalogs simulated from the posterior."
    plots = [
        *_main_plots(fit),
        Plot("predictions", predictions_figure(summary["checks"]["predictions"]), predicted),
    ]
    tables = {"Parameters": parameter_table(summary), "Model": _described_model_table(fit, summary)}
    return Page(f"Neural posterior of {fit.model.name}", answer, plots, tables)


def _main_plots(fit: PosteriorCurves) -> list[Plot]:
    return [
        Plot("mass_spectrum", mass_spectrum_figure(fit), f"The primary-mass spectrum: {BAND}."),
        Plot("corner", posterior_figure(fit), "The posterior; contours hold 50% and 90%."),
        Plot("mass_ratio", mass_ratio_figure(fit), f"The mass-ratio distribution: {BAND}."),
    ]


def _rate_answer(fit: PosteriorCurves, summary: Summary) -> str:
    median, low, high = interval(summary["parameters"]["rate"])
    return (
        f"Under {fit.model.name}, these {len(summary['data']['events'])} events give a merger rate "
        f"of {median} ({low} to {high}) {RATE_UNIT} at z = {rate_redshift(fit.model.limits):g}"
    )


def fit_page(fit: PosteriorCurves, summary: Summary) -> Page:
    """The report of `fit` and `infer`."""
    if summary.get("corrected") is False:
        return (_simulator_page if "checks" in summary else _uncorrected_page)(fit, summary)
    answer = _rate_answer(fit, summary)
    if summary["growth_credibility"] is not None:
        answer += f", and {growth_finding(summary)}"
    plots = [
        *_main_plots(fit),
        Plot("rate", rate_figure(fit), f"The merger rate against redshift: {BAND}."),
    ]
    for spin in fit.population.spin_columns:
        plots.append(Plot(spin, spin_figure(fit, spin), f"The distribution of {spin}: {BAND}."))
    if fit.population.masses_evolve:
        caption = f"The 99th percentile of m₁: {BAND}."
        plots.append(Plot("mass_percentile", percentile_figure(fit), caption))
    if fit.population.stars:
        plots.append(Plot("remnant_map", remnant_figure(fit), f"The remnant map: {BAND}."))
        plots.append(Plot("progenitors", progenitor_figure(fit), f"The progenitors: {BAND}."))
    tables = {
        "Parameters": parameter_table(summary),
        **({"Channels": membership_table(summary)} if summary.get("membership") else {}),
        "Monte Carlo error": _monte_carlo_table(summary),
        "Model": _described_model_table(fit, summary),
    }
    answer = " ".join(filter(None, [f"{answer}.", noise_note(summary), prior_note(summary)]))
    return Page(f"Fit of {fit.model.name}", answer, plots, tables)


def comparison_page(rows: Sequence[Summary], spectra: Mapping[str, Summary]) -> Page:
    """The report of `compare`."""
    best, second = rows[:2]
    lead, error = -second["log_bayes_factor"], second["error"]
    verdict = "is favoured over" if lead > max(1, 3 * error) else "is not clearly better than"
    answer = f"{best['fit']} {verdict} {second['fit']}: ln Bayes factor {lead:.2f} ± {error:.2f}."
    caption = f"Primary-mass spectra at z = 0.2: {BAND}."
    plots = [Plot("mass_spectra", spectrum_figure(spectra), caption)] if spectra else []
    return Page("Model comparison", answer, plots, {"Bayes factors": comparison_table(rows)})
