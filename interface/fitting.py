"""`bhpop.fit`, and the result that it returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.rereading import describe_data, reread_events, reread_injections
from bhpop.catalogs.summary_file import write_popsummary
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import ExactFit, fit_exactly
from bhpop.populations import registry
from bhpop.populations.fingerprints import physics, same_physics
from bhpop.populations.model import Model
from bhpop.reports.text import DERIVED_UNITS, READING_CHOICES, TextTable, parameter_table
from bhpop.result import Result, late_report
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.formats import read_json, reading
from bhpop.runtime.output import SUMMARY
from bhpop.runtime.tables import write_table
from bhpop.studies.derived import Derived, growth_record
from bhpop.studies.prior_limits import prior_limited
from bhpop.studies.rate_grids import RATE_UNITS, rates_on_grids
from bhpop.studies.reweighting import reweighted_events

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.page import Page

POSTERIOR = "posterior.nc"


class Fit(Result, Derived):
    """A posterior, with the curves that follow from it. `fit.posterior["name"]` are its draws."""

    kind = "fit"

    def __init__(
        self,
        model: Model,
        posterior: Posterior,
        info: dict[str, Any],
        events: Catalog | None = None,
        injections: Injections | None = None,
    ) -> None:
        super().__init__(model, posterior)
        self.info, self._events, self._injections = info, events, injections

    def summary(self) -> TextTable:
        return parameter_table(self.info)

    def data(
        self, events: Catalog | None = None, injections: Injections | None = None
    ) -> tuple[Catalog, Injections]:
        """The events and injections of this fit: as given, or read again from their files."""
        record = self.info["data"]
        if "injections_digest" not in record:
            raise InputError("these neural draws are uncorrected; infer again with --injections")
        folder = Path(record.get("working_folder", "."))
        events = events or self._events or reread_events(record["events"], folder)
        injections = (
            injections or self._injections or reread_injections(record["injections"], folder)
        )
        for name, part in (("events", events), ("injections", injections)):
            if part.digest() != record[f"{name}_digest"]:
                raise InputError(
                    f"the fit of {self.model.name} was made with other {name} than these"
                )
        self._events, self._injections = events, injections
        return events, injections

    def reweighted_events(
        self, events: Catalog, injections: Injections, count: int = 2000, seed: int = 0
    ) -> dict[str, dict[str, np.ndarray]]:
        """Source-frame samples of each fitted event, with the population as their prior."""
        fitted = {event["name"] for event in self.info["data"]["events"]}
        if not fitted >= set(events.names):
            raise InputError(f"{min(set(events.names) - fitted)} was not part of this fit")
        likelihood = Likelihood(self.model, events, injections)
        return reweighted_events(likelihood, self.posterior, count, seed)

    def plot_corner(self, parameters: Sequence[str] | None = None) -> Figure:
        parameters = [parameters] if isinstance(parameters, str) else parameters
        for name in set(parameters or ()) - set(self.posterior.draws):
            raise unknown("parameter", name, self.posterior.draws)
        return late_report("fit").posterior_figure(self, parameters)

    def plot_mass_spectrum(self, redshifts: Sequence[float] | None = None) -> Figure:
        return late_report("fit").mass_spectrum_figure(self, redshifts)

    def plot_mass_ratio(self) -> Figure:
        return late_report("fit").mass_ratio_figure(self)

    def plot_rate(self, split: float = 45.0) -> Figure:
        return late_report("fit").rate_figure(self, split)

    def plot_mass_percentile(self) -> Figure:
        return late_report("fit").percentile_figure(self)

    def plot_remnant_map(self) -> Figure:
        return late_report("fit").remnant_figure(self)

    def plot_progenitor_function(self) -> Figure:
        return late_report("fit").progenitor_figure(self)

    def _write(self, folder: Path) -> None:
        self.posterior.write(folder / POSTERIOR)
        write_table(folder / "posterior.csv", {**self.posterior.draws, **self.posterior.stats})
        events = self.info["data"]["events"]
        columns = ("name", "samples", "label", "distance_prior", "path", *READING_CHOICES)
        write_table(
            folder / "events.csv", {key: [e.get(key, "") for e in events] for key in columns}
        )
        units = self.info["model"]["units"] | DERIVED_UNITS | RATE_UNITS
        draws, grids = rates_on_grids(self.model, self.posterior)
        names = [event["name"] for event in events]
        write_popsummary(folder / "popsummary.h5", draws, self.model.name, units, names, grids)

    def _page(self) -> Page:
        return late_report("fit").fit_page(self, self.info)


def fit(
    model: str | Path | Model,
    events: Catalog,
    injections: Injections,
    *,
    sampler: str = "importance",
    effective_draws: int = 2000,
    max_variance: float | None = None,
    seed: int = 0,
) -> Fit:
    """Sample the exact posterior of `model`. Raises `BhpopError` if it cannot be trusted.

    Args:
        sampler: "importance", which also gives the evidence, or "nuts".
        effective_draws: The least number of effective draws to return.
        max_variance: Remove the region where the variance of ln L is above this, as the LVK does.
    """
    likelihood = Likelihood(registry.model(model), events, injections)
    exact = fit_exactly(likelihood, sampler, effective_draws, max_variance, seed)
    settings = {"sampler": sampler, "effective_draws": effective_draws}
    settings |= {"max_variance": max_variance, "seed": seed}
    return exact_result(likelihood, exact, settings)


def exact_result(likelihood: Likelihood, exact: ExactFit, settings: dict[str, Any]) -> Fit:
    result = Fit(likelihood.model, exact.posterior, {}, likelihood.events, likelihood.injections)
    result.info = {
        "parameters": exact.posterior.quantiles(),
        "ess": exact.ess,
        "log_evidence": exact.log_evidence,
        "log_evidence_error": exact.log_evidence_error,
        **growth_record(result),
        "prior_limited": prior_limited(result.model, result.posterior),
        "model": registry.describe(likelihood.model) | registry.fingerprint(likelihood.model),
        "settings": settings,
        "diagnostics": exact.diagnostics,
        "data": describe_data(likelihood.events, likelihood.injections),
        "fingerprint": result.fingerprint(),
        "mass_spectrum": result.mass_spectrum().table(),
    }
    return result


def read_fit_summary(folder: str | Path) -> dict[str, Any]:
    return read_json(Path(folder) / SUMMARY, Fit.kind)


def load_fit(folder: str | Path, model: str | Path | Model | None = None) -> Fit:
    """Open a saved fit. Your own model must be passed again: no saved file ever runs code."""
    info = read_fit_summary(folder)
    with reading(Path(folder) / SUMMARY, "a fit's summary"):
        restored = registry.restore(info, model, str(folder))
    result = Fit(restored, Posterior.read(Path(folder) / POSTERIOR), info)
    changed = "densities" in info["model"] and not same_physics(info["model"], physics(restored))
    if changed or (
        model is not None and "fingerprint" in info and not result.reproduces(info["fingerprint"])
    ):
        raise InputError(
            f"{folder}: {restored.name} no longer gives the spectra that it gave in this fit; pass "
            "the model as it was, or read the draws from posterior.nc"
        )
    return result
