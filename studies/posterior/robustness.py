"""How a posterior moves without one event, with fewer injections, or under another model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bhpop.catalogs.events import Catalog, full_name
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.weights import effective_size, relative_weights, systematic_counts
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import fit_exactly
from bhpop.populations.core.formula import select_draws
from bhpop.populations.model import RATE_NAMES, Model
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.runtime.errors import FitError, InputError
from bhpop.runtime.progress import progress_bar
from bhpop.studies.cures import cured
from bhpop.studies.posterior.curves import PosteriorCurves

REFIT_DRAWS = 1000
# Reweighting cannot reach where the event had ruled the population out. Uneven weights show it.
MIN_EFFICIENCY, MAX_WEIGHT = 0.6, 15.0


def thinned(
    injections: Injections,
    share: float,
    above_total_mass: float,
    below_redshift: float,
    cosmology: Cosmology,
) -> Injections:
    """As if `share` of the heavy, near injections had been missed (F §3.5).

    Their weights are lowered, which has the mean of throwing some away and none of its noise.
    """
    if not 0 <= share < 1:
        raise InputError(
            f"the share of injections to thin must be from 0 to below 1, not {share:g}"
        )
    source = injections.samples.source_frame(cosmology)
    inside = (source.mass_1 + source.mass_2 > above_total_mass) & (source.redshift < below_redshift)
    if not inside.any():
        raise InputError(f"{injections.place}: has no injection in the region to thin")
    log_prior = injections.samples.log_prior - inside * np.log1p(-share)
    return replace(injections, samples=replace(injections.samples, log_prior=log_prior))


@dataclass(frozen=True)
class RobustnessChecks:
    """Each method returns rows that say how far one change moves the posterior of `likelihood`."""

    likelihood: Likelihood
    posterior: Posterior
    max_variance: float | None
    cures: Mapping[str, bool]
    rng: np.random.Generator

    def _row(self, change: str, method: str, model: Model, changed: Posterior) -> dict[str, Any]:
        shifts = {
            name: float((changed[name].mean() - column.mean()) / column.std())
            for name, column in self.posterior.draws.items()
            if name in changed.draws and name not in RATE_NAMES
        }
        return {
            "change": change,
            "method": method,
            "parameters": changed.quantiles(),
            "shifts": shifts,
            "growth_credibility": PosteriorCurves(model, changed).growth_credibility(),
        }

    def refit(
        self,
        change: str,
        model: Model | None = None,
        events: Catalog | None = None,
        injections: Injections | None = None,
    ) -> dict[str, Any]:
        """A new fit, with whatever is given replaced."""
        usual = self.likelihood
        likelihood = Likelihood(
            model or usual.model, events or usual.events, injections or usual.injections
        )
        try:
            fit = fit_exactly(
                cured(likelihood, **self.cures),
                REFIT_DRAWS,
                self.rng,
                max_variance=self.max_variance,
            )
        except FitError as error:
            return {"change": change, "method": "refit", "failure": str(error)}
        return self._row(change, "refit", likelihood.model, fit.posterior)

    def leave_out(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """Each event in turn: by reweighting where that is reliable, and else by a new fit."""
        likelihood, rows = self.likelihood, []
        remaining = [likelihood.events.without(name) for name in names]
        values = likelihood.model.values_of(self.posterior.spread(2 * REFIT_DRAWS).draws)
        terms = likelihood.evaluate(values).event_log_likelihood
        places = {full_name(name): place for place, name in enumerate(likelihood.events.names)}
        for name, events in progress_bar(
            "Leaving out", len(names), "events", zip(names, remaining, strict=True)
        ):
            change = f"without {full_name(name)}"
            weights = relative_weights(-terms[:, places[full_name(name)]])
            weights /= weights.mean()
            if (
                effective_size(weights) < MIN_EFFICIENCY * len(weights)
                or weights.max() > MAX_WEIGHT
            ):
                rows.append(self.refit(change, events=events))
                continue
            counts = systematic_counts(4 * weights, self.rng)
            draws = likelihood.model.reported(
                select_draws(values, np.arange(len(counts)).repeat(counts))
            )
            rows.append(self._row(change, "reweighted", likelihood.model, Posterior(draws)))
        return rows
