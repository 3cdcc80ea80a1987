"""`bhpop.reproduce`, and the result that it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bhpop.catalogs.event_lists import EVENT_LISTS
from bhpop.catalogs.events import Catalog, full_name
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.rereading import describe_data
from bhpop.exporting import download
from bhpop.fitting import Fit, exact_result
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import fit_exactly
from bhpop.populations import registry
from bhpop.populations.binaries import COMPONENT_SPINS
from bhpop.populations.model import Model
from bhpop.reports.check_tables import data_table, quoted_table
from bhpop.reports.fishbach_figures import fishbach_plots
from bhpop.reports.golomb_figures import golomb_plots
from bhpop.reports.page import Page, Plot
from bhpop.reports.text import TextTable
from bhpop.result import Result
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.progress import progress_bar
from bhpop.studies import fishbach, golomb
from bhpop.studies.carbon import GapEdge
from bhpop.studies.robustness import thinned

# Each paper's title, and the catalog that it analysed.
PAPERS = {
    "golomb-2024": ("Golomb, Isi & Farr 2024", "o3"),
    "fishbach-2021": ("Fishbach et al. 2021", "gwtc2"),
}
type Job = tuple[Model, Catalog, Injections]


@dataclass(repr=False)
class Reproduction(Result):
    """`fits` holds every fit by name. Each is saved under `fits/`, for `check` or `forecast`."""

    fits: dict[str, Fit]
    plots: Callable[[], list[Plot]]
    info: dict[str, Any]

    kind = "reproduction"

    def summary(self) -> TextTable:
        return quoted_table(self.info)

    def save(
        self, folder: str | Path, *, overwrite: bool = False, report: bool = True, pdf: bool = True
    ) -> Path:
        return super().save(folder, overwrite=overwrite, report=report, pdf=pdf)

    def _write(self, folder: Path) -> None:
        for name, fitted in self.fits.items():
            fitted.save(folder / "fits" / name, report=False)

    def _page(self) -> Page:
        title = PAPERS[self.info["paper"]][0]
        answer = (
            f"The analyses of {title}, repeated on {len(self.info['data']['events'])} events. The "
            "tables after the figures set each quoted number beside ours, and describe the data."
        )
        return Page(
            title, answer, self.plots(), {"Numbers": self.summary(), "Data": data_table(self.info)}
        )


def reproduce(
    paper: str,
    events: Catalog | None = None,
    injections: Injections | None = None,
    *,
    spin_events: Catalog | None = None,
    carbon_table: str | Path | None = None,
    effective_draws: int = 2000,
    seed: int = 0,
) -> Reproduction:
    """Every analysis of "golomb-2024" or "fishbach-2021": on the data given, or on downloads.

    Args:
        spin_events: For Golomb's figure 12: samples with spin magnitudes and tilts, if `events`
            have none.
        carbon_table: For Golomb's figure 11: columns sigma_c12 and edge_mass. The default is an
            approximation.
    """
    if paper not in PAPERS:
        raise unknown("paper", paper, PAPERS)
    if (events is None) != (injections is None):
        raise InputError("give both --events and --injections, or neither to download them")
    if paper != "golomb-2024" and (spin_events or carbon_table):
        raise InputError("--spin-events and --carbon-table belong to golomb-2024")
    edge, official = GapEdge.read(carbon_table), events is None
    if events is None or injections is None:
        release = download(PAPERS[paper][1])
        events, injections = release.events, release.injections

    def one(name: str, job: Job) -> Fit:
        likelihood, settings = Likelihood(*job), {"effective_draws": effective_draws, "seed": seed}
        exact = fit_exactly(
            likelihood,
            effective_draws=effective_draws,
            seed=seed,
            noise_allowed=name == golomb.FIDUCIAL_SPINS,
        )
        return exact_result(
            likelihood, exact, settings | {"sampler": "importance", "max_variance": None}
        )

    def fitted(jobs: Mapping[str, Job]) -> dict[str, Fit]:
        return {
            name: one(name, job)
            for name, job in progress_bar("Fits", len(jobs), "fits", jobs.items())
        }

    if paper == "golomb-2024":
        result = _golomb(fitted, events, injections, spin_events, edge)
    else:
        result = _fishbach(fitted, events, injections, seed)
    listed, present = set(EVENT_LISTS[PAPERS[paper][1]]), set(map(full_name, events.names))
    result.info |= {
        "paper": paper,
        "official_data": official,
        "events_missing": sorted(listed - present),
        "events_added": sorted(present - listed),
        "data": describe_data(events, injections),
        "settings": {"effective_draws": effective_draws, "seed": seed},
    }
    return result


def _have(names: tuple[str, ...], events: Catalog, injections: Injections) -> bool:
    held = [set(part.samples.spins) for part in (*events.events, injections)]  # type: ignore[attr-defined]
    return all(spins >= set(names) or spins >= set(COMPONENT_SPINS) for spins in held)


def _golomb(
    fitted: Callable[[Mapping[str, Job]], dict[str, Fit]],
    events: Catalog,
    injections: Injections,
    spin_events: Catalog | None,
    edge: GapEdge,
) -> Reproduction:
    jobs = {name: (model, events, injections) for name, model in golomb.models().items()}
    notes = {
        "Models": golomb.DEPARTURES,
        "Mass-gap edge": f"The paper's own fit is not printed; this is {edge.source}.",
    }
    if spin_events or _have(COMPONENT_SPINS, events, injections):
        jobs = {
            n: (m, spin_events or events, injections) for n, m in golomb.spin_models().items()
        } | jobs
        source = f"{len(spin_events)} other sets of samples" if spin_events else "the same samples"
        notes["Spins"] = f"Figure 12 fits {source}, with and without the fiducial spins."
    else:
        notes["Spins"] = (
            "Figure 12 is left out: the data lack spin magnitudes and tilts (--spin-events)."
        )
    fits = fitted(jobs)
    if golomb.FIDUCIAL_SPINS in fits:
        noise = fits[golomb.FIDUCIAL_SPINS].info["diagnostics"]["monte_carlo"]
        notes["Spins"] += (
            f" With them, the variance of ln L has a median of {noise['median_variance']:.2f} and "
            f"exceeds 1 in {noise['share_above_one']:.0%} of the posterior. Above 5%, `bhpop fit` "
            "refuses; this one fit keeps only the paper's guard of 4N effective injections."
        )
    numbers = golomb.numbers(fits, {name: f.info["ess"] for name, f in fits.items()}, edge)
    return Reproduction(
        fits, lambda: golomb_plots(fits, edge), {"numbers": numbers, "notes": notes}
    )


def _fishbach(
    fitted: Callable[[Mapping[str, Job]], dict[str, Fit]],
    events: Catalog,
    injections: Injections,
    seed: int,
) -> Reproduction:
    spin = "gaussian-chi-eff" if _have(("chi_eff",), events, injections) else None
    models = {name: registry.model(name, spin=spin) for name in (*fishbach.MODELS, fishbach.LINEAR)}
    sets = {"": events, fishbach.WITHOUT: events.without(fishbach.HEAVIEST)}
    jobs = {
        name + tag: (models[name], kept, injections)
        for name in fishbach.MODELS
        for tag, kept in sets.items()
    }
    linear = models[fishbach.LINEAR]
    for name, share in fishbach.THINNING.items():
        jobs[name] = (linear, events, thinned(injections, share, 100.0, 0.4, linear.cosmology))
    fits = fitted(jobs)
    checks = fishbach.Checks.of(fits, (events, injections), random_generator(seed))
    spins = (
        "A Gaussian in χeff, as in the paper."
        if spin
        else "Not modelled, as some data lack χeff; the paper fitted it."
    )
    info = {
        "numbers": fishbach.numbers(
            fits, {name: f.info["ess"] for name, f in fits.items()}, checks
        ),
        "notes": {"Models": fishbach.DEPARTURES, "Spins": spins},
    }
    return Reproduction(fits, lambda: fishbach_plots(fits, checks, events), info)
