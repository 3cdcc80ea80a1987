"""`bhpop.check`, and the result that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhpop.api.fit import Fit, load_fit
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.likelihood.exact import Likelihood
from bhpop.populations import registry
from bhpop.reports.tables.check import predictive_table, variations_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Result, late_report
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import require_count
from bhpop.studies.cures import cured, cures_of
from bhpop.studies.posterior.predictive import Predictions
from bhpop.studies.posterior.robustness import RobustnessChecks, thinned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page


@dataclass(repr=False)
class Check(Result):
    """A fit's predicted catalogs beside the observed one."""

    predictions: Predictions
    info: dict[str, Any]

    kind = "check"

    def summary(self) -> TextTable:
        return predictive_table(self.info)

    def variations(self) -> TextTable:
        """How far each change that was asked for moves the posterior."""
        return variations_table(self.info)

    def __repr__(self) -> str:
        return (
            f"{self.summary()}\n\n{self.variations()}"
            if self.info["variations"]
            else repr(self.summary())
        )

    def plot_events(self) -> Figure:
        """Observed and predicted events, in m1 (M☉) and redshift."""
        return late_report("check").events_figure(self.predictions)

    def plot_cumulative(self) -> Figure:
        """Cumulative distributions of m1 (M☉), at low and high redshift."""
        return late_report("check").cumulative_figure(
            {self.info["model"]["name"]: self.predictions}
        )

    def _page(self) -> Page:
        return late_report("check").check_page(self.predictions, self.info)


def check(
    fit: Fit | str | Path,
    *,
    events: Catalog | None = None,
    injections: Injections | None = None,
    draws: int = 500,
    leave_out: str | Sequence[str] = (),
    thin: float | Sequence[float] = (),
    thin_above_total_mass: float = 100.0,
    thin_below_redshift: float = 0.4,
    spin: str | None = None,
    priors: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Check:
    """Test a fit's predictions, and its robustness to any changes asked for.

    Args:
        events: The fit's data, if their files have moved.
        injections: Likewise.
        draws: The number of predicted catalogs.
        leave_out: Events to leave out one at a time, or each.
        thin: Refit with these shares of the heavy, near injections missed.
        thin_above_total_mass: What counts as heavy, in source-frame M☉.
        thin_below_redshift: What counts as near.
        spin: Refit with this spin model.
        priors: Refit with these priors.
        seed: Of the random numbers.
    """
    require_count("the number of predicted catalogs", draws, 100, 10_000)
    fit, rng = fit if isinstance(fit, Fit) else load_fit(fit), random_generator(seed)
    model, (events, injections) = fit.model, fit.data(events, injections)
    names = [leave_out] if isinstance(leave_out, str) else list(leave_out)
    names = events.names if names == ["each"] else names
    region = (thin_above_total_mass, thin_below_redshift)
    changes: dict[str, dict[str, Any]] = {
        f"{share:.0%} fewer heavy, near injections": {
            "injections": thinned(injections, share, *region, model.cosmology)
        }
        for share in np.ravel(thin).tolist()
    }
    if spin is not None:
        changes[f"spins {spin}"] = {"model": registry.model(model, spin=spin)}
    if priors:
        changes[", ".join(f"{n} = {p}" for n, p in priors.items())] = {
            "model": model.with_priors(**priors)
        }
    cures = cures_of(fit.info["settings"])
    likelihood = cured(Likelihood(model, events, injections), **cures)
    predictions = Predictions.of(likelihood, fit.posterior, draws, rng)
    variations = RobustnessChecks(
        likelihood, fit.posterior, fit.info["settings"]["max_variance"], cures, rng
    )
    rows = variations.leave_out(names) if names else []
    rows += [variations.refit(change, **changed) for change, changed in changes.items()]
    info = {"predictive": predictions.p_values(), "variations": rows}
    info |= {name: fit.info[name] for name in ("growth_credibility", "model", "data")}
    return Check(
        predictions, info | {"settings": {"draws": draws, "thinned_region": region, "seed": seed}}
    )
