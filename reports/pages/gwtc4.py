"""The mass, mass-ratio, spin and rate figures of the GWTC-4.0 analysis."""

from collections.abc import Mapping

from bhpop.reports.pages.fit import BAND, mass_ratio_figure, mass_spectrum_figure, spin_figure
from bhpop.reports.pages.page import Plot
from bhpop.reports.plots.curves import band_figure
from bhpop.reports.plots.style import AXIS_LABELS, RATE_UNIT
from bhpop.studies.papers.gwtc4 import DEFAULT, EFFECTIVE_SPIN
from bhpop.studies.posterior.curves import PosteriorCurves


def gwtc4_plots(fits: Mapping[str, PosteriorCurves]) -> list[Plot]:
    """Both bodies share their spin laws, so only the primary's are drawn."""
    fit = fits[DEFAULT]
    spinning, history = fits.get(EFFECTIVE_SPIN, fit), {"all masses": fit.rate_history().table()}
    spins = [name for name in spinning.population.spin_columns if not name.endswith("_2")]
    rate = band_figure(history, AXIS_LABELS["redshift"], f"R(z) ({RATE_UNIT})", "y")
    return [
        Plot("mass_spectrum", mass_spectrum_figure(fit), f"The primary-mass spectrum: {BAND}."),
        Plot("mass_ratio", mass_ratio_figure(fit), f"The mass-ratio distribution: {BAND}."),
        *(Plot(n, spin_figure(spinning, n), f"The distribution of {n}: {BAND}.") for n in spins),
        Plot("rate", rate, f"The merger rate against redshift: {BAND}."),
    ]
