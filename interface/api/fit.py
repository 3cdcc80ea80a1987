"""`bhpop.fit`, and the result that it returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.readers.rereading import reread_events, reread_injections
from bhpop.catalogs.writers.popsummary import write_popsummary
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import ExactFit
from bhpop.likelihood.kept_work import keeping_work
from bhpop.populations import registry
from bhpop.populations.fingerprints import physics, same_physics
from bhpop.populations.model import Model
from bhpop.reports.tables.text import DERIVED_UNITS, READING_CHOICES, TextTable, parameter_table
from bhpop.result import Result, late_report
from bhpop.runtime.compute import Precision
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.storage.formats import read_json, reading
from bhpop.runtime.storage.output import SUMMARY
from bhpop.runtime.storage.tables import write_table
from bhpop.studies.cures import fit_with_cures
from bhpop.studies.posterior.curves import PosteriorCurves
from bhpop.studies.posterior.rate_grids import RATE_UNITS, rates_on_grids
from bhpop.studies.posterior.reweighting import reweighted_events
from bhpop.studies.posterior.summary import summarise_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page

POSTERIOR = "posterior.nc"


class Fit(Result, PosteriorCurves):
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

    @classmethod
    def of(cls, exact: ExactFit, effective_draws: int, seed: int, **settings: Any) -> Fit:
        """From the engine's result, and the settings that it was made with."""
        likelihood, cut = exact.likelihood, exact.diagnostics.get("variance_cut", {})
        usual = {"sampler": exact.diagnostics["sampler"], "max_variance": cut.get("limit")}
        result = cls(
            likelihood.model, exact.posterior, {}, likelihood.events, likelihood.injections
        )
        settings = usual | settings | {"effective_draws": effective_draws, "seed": seed}
        result.info = summarise_fit(result, exact) | {"settings": settings}
        return result

    @property
    def ess(self) -> float:
        """The effective number of draws."""
        return self.info["ess"]

    @property
    def log_evidence(self) -> float | None:
        """ln of the evidence, if the sampler gives one. Compare it only on the same data."""
        return self.info.get("log_evidence")

    @property
    def membership(self) -> dict[str, dict[str, float]]:
        """For each channel of a mixture, the probability that each event came from it."""
        return self.info.get("membership", {})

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
        """Histograms and contours of the posterior."""
        parameters = [parameters] if isinstance(parameters, str) else parameters
        for name in set(parameters or ()) - set(self.posterior.draws):
            raise unknown("parameter", name, self.posterior.draws)
        return late_report("fit").posterior_figure(self, parameters)

    def plot_mass_spectrum(self, redshifts: Sequence[float] | None = None) -> Figure:
        """dR/dm1 in Gpc⁻³ yr⁻¹ M☉⁻¹, at each redshift or for each channel."""
        return late_report("fit").mass_spectrum_figure(self, redshifts)

    def plot_mass_ratio(self) -> Figure:
        """p(q)."""
        return late_report("fit").mass_ratio_figure(self)

    def plot_rate(self, split: float = 45.0) -> Figure:
        """R(z) in Gpc⁻³ yr⁻¹: of each channel, or of m1 below and above `split`, in M☉."""
        return late_report("fit").rate_figure(self, split)

    def plot_spins(self, spin: str | None = None) -> Figure:
        """The density of one spin, for each channel of a mixture."""
        return late_report("fit").spin_figure(self, spin)

    def plot_mass_percentile(self) -> Figure:
        """The 99th percentile of m1, in M☉, against redshift."""
        return late_report("fit").percentile_figure(self)

    def plot_remnant_map(self) -> Figure:
        """Remnant mass against progenitor mass, in M☉."""
        return late_report("fit").remnant_figure(self)

    def plot_progenitor_function(self) -> Figure:
        """The progenitors' mass function."""
        return late_report("fit").progenitor_figure(self)

    def _write(self, folder: Path) -> None:
        self.posterior.write(folder / POSTERIOR)
        write_table(folder / "posterior.csv", {**self.posterior.draws, **self.posterior.stats})
        events = self.info["data"]["events"]
        columns = ("name", "samples", "label", "distance_prior", "path", *READING_CHOICES)
        table = {key: [event.get(key, "") for event in events] for key in columns}
        table |= {f"in {name}": list(row.values()) for name, row in self.membership.items()}
        write_table(folder / "events.csv", table)
        units = self.info["model"]["units"] | DERIVED_UNITS | RATE_UNITS
        draws, grids = rates_on_grids(self.model, self.posterior)
        names = [event["name"] for event in events]
        write_popsummary(folder / "popsummary.h5", draws, self.model, units, names, grids)

    def _page(self) -> Page:
        return late_report("fit").fit_page(self, self.info)


def fit(
    model: str | Path | Model,
    events: Catalog,
    injections: Injections,
    *,
    sampler: str = "auto",
    effective_draws: int = 2000,
    max_variance: float | None = None,
    extra_injections: bool = False,
    event_densities: bool = False,
    precision: Precision = "single",
    seed: int = 0,
    work_folder: str | Path | None = None,
) -> Fit:
    """Fit a population to events with the exact likelihood.

    Raises `BhpopError` if the posterior cannot be trusted.

    Args:
        sampler: importance, smc or nuts; auto chooses between the first two.
        effective_draws: The least number of effective draws to return.
        max_variance: Remove the region where the variance of ln L is above this, as the LVK does;
            inf for never. Default: the model's cut, or else 1 where that is needed and harmless.
        extra_injections: Calibrate a detector to the injections, and draw many more from it.
        event_densities: Fit a density to each event's samples, and draw many more from it.
        precision: Of the likelihood's sums: single or double.
        seed: Of the random numbers.
        work_folder: If Monte Carlo error defeats the fit, keep its draws here for a rerun.
    """
    likelihood = Likelihood(registry.model(model), events, injections, precision)
    cures = {"extra_injections": extra_injections, "event_densities": event_densities}
    with keeping_work(work_folder, likelihood.model) as start:
        settings = effective_draws, seed, sampler, max_variance, start
        exact, cures = fit_with_cures(likelihood, cures, *settings)
    return Fit.of(exact, effective_draws, seed, precision=precision, **cures)


def read_fit_summary(folder: str | Path) -> dict[str, Any]:
    """A saved fit's `summary.json`."""
    return read_json(Path(folder) / SUMMARY, Fit.kind)


def load_fit(folder: str | Path, model: str | Path | Model | None = None) -> Fit:
    """Open a saved fit. Your own model must be passed again: no saved file ever runs code."""
    info = read_fit_summary(folder)
    with reading(Path(folder) / SUMMARY, "a fit's summary"):
        restored = registry.restore(info, model, str(folder))
    result = Fit(restored, Posterior.read(Path(folder) / POSTERIOR), info)
    changed = "densities" in info["model"] and not same_physics(info["model"], physics(restored))
    if model is not None and "fingerprint" in info:
        # In format 1, totals erred by up to 1% where m1 began above the lightest m2.
        tolerance = 0.003 if info["format_version"] > 1 else 0.015
        changed |= not result.reproduces(info["fingerprint"], tolerance)
    if changed:
        raise InputError(
            f"{folder}: {restored.name} no longer gives the spectra that it gave in this fit; pass "
            "the model as it was, or read the draws from posterior.nc"
        )
    return result
