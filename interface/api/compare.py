"""`bhpop.compare` and `bhpop.evidence`, and the result that they return."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhpop.api.fit import Fit, read_fit_summary
from bhpop.catalogs.events import Catalog, require_read
from bhpop.catalogs.readers.rereading import describe_data
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.reports.tables.text import TextTable, comparison_table
from bhpop.result import Result, late_report
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import InputError
from bhpop.runtime.runner import Scheduler
from bhpop.studies.posterior.comparison import bayes_factors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.api.neural import EstimatorChoice
    from bhpop.reports.pages.page import Page


class Comparison(Result):
    """Bayes factors between fits, best first."""

    kind = "comparison"

    def __init__(self, info: dict[str, Any], spectra: Mapping[str, Any]) -> None:
        self.info, self._spectra = info, spectra

    def summary(self) -> TextTable:
        return comparison_table(self.info["bayes_factors"])

    def plot_mass_spectra(self) -> Figure:
        """Each fit's dR/dm1 at z = 0.2."""
        if not self._spectra:
            raise InputError("a comparison of networks has no spectra; `infer` gives each one's")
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
    labelled = dict(zip(labels, summaries, strict=True))
    rows = bayes_factors(labelled)
    models, spectra = (
        {n: fit[k] for n, fit in labelled.items()} for k in ("model", "mass_spectrum")
    )
    return Comparison({"bayes_factors": rows, "models": models}, spectra)


def evidence(
    *networks: EstimatorChoice,
    events: Catalog,
    models: Sequence[str | Path | Model] = (),
    seed: int = 0,
    scheduler: Scheduler = None,
) -> Comparison:
    """Give Bayes factors between simulators, or any models, from their networks.

    Args:
        networks: Two or more trainings, or their folders, for the same detectors and spins.
        models: Each network's model, in the same order, if one is your own.
        seed: Of the random numbers.
        scheduler: The address of a Dask scheduler to run on, or in Python a cluster.
    """
    from bhpop.api.neural import estimator
    from bhpop.studies.posterior.neural_comparison import neural_bayes_factors

    require_read(events, Catalog, "read_events")
    if models and len(models) != len(networks):
        raise InputError(f"give one model for each of the {len(networks)} networks, in their order")
    found = {}
    for number, (choice, model) in enumerate(zip_longest(networks, models), 1):
        opened = estimator(choice, model=model)
        label = choice if isinstance(choice, str | Path) else f"{number} ({opened.model.name})"
        found[str(label)] = opened
    rows = neural_bayes_factors(found, events, random_generator(seed), scheduler)
    described = {label: registry.describe(opened.model) for label, opened in found.items()}
    info = {"bayes_factors": rows, "models": described, "data": describe_data(events, None)}
    return Comparison(info, {})
