"""`bhpop.compare`, and the result that it returns."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhpop.api.fit import Fit, read_fit_summary
from bhpop.reports.tables.text import TextTable, comparison_table
from bhpop.result import Result, late_report
from bhpop.studies.posterior.comparison import bayes_factors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page


class Comparison(Result):
    """Bayes factors between fits, best first."""

    kind = "comparison"

    def __init__(self, fits: Mapping[str, Mapping[str, Any]]) -> None:
        self.info = {"bayes_factors": bayes_factors(fits)}
        self.info |= {"models": {label: fit["model"] for label, fit in fits.items()}}
        self._spectra = {label: fit["mass_spectrum"] for label, fit in fits.items()}

    def summary(self) -> TextTable:
        return comparison_table(self.info["bayes_factors"])

    def plot_mass_spectra(self) -> Figure:
        """Each fit's dR/dm1 at z = 0.2."""
        return self._page().plots[0].figure

    def _page(self) -> Page:
        return late_report("fit").comparison_page(self.info["bayes_factors"], self._spectra)


def compare(*fits: Fit | str | Path) -> Comparison:
    """Give Bayes factors between fits of the same data.

    Args:
        fits: The fits, or their folders.
    """
    summaries = [fit.info if isinstance(fit, Fit) else read_fit_summary(fit) for fit in fits]
    labels = [
        f"{number} ({fit.model.name})" if isinstance(fit, Fit) else str(fit)
        for number, fit in enumerate(fits, 1)
    ]
    return Comparison(dict(zip(labels, summaries, strict=True)))
