"""`bhpop.reproduce`, and the result that it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bhpop.api.export import download
from bhpop.api.fit import Fit
from bhpop.catalogs.event_lists import EVENT_LISTS
from bhpop.catalogs.events import Catalog, full_name
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.readers.rereading import describe_data
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import fit_exactly
from bhpop.reports.pages.gwtc4 import gwtc4_plots
from bhpop.reports.pages.page import Page, Plot
from bhpop.reports.plots.fishbach import fishbach_plots
from bhpop.reports.plots.golomb import golomb_plots
from bhpop.reports.tables.check import data_source, data_table, quoted_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Result
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.progress import progress_bar
from bhpop.studies.papers import fishbach, golomb, gwtc4
from bhpop.studies.posterior.carbon import GapEdge

# Each paper's title, and the catalog that it analysed.
PAPERS = {
    "golomb-2024": ("Golomb, Isi & Farr 2024", "o3"),
    "fishbach-2021": ("Fishbach et al. 2021", "gwtc2"),
    "gwtc-4": ("the LVK's GWTC-4.0 population paper", "gwtc4"),
}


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
            f"The analyses of {title}, repeated on {len(self.info['data']['events'])} events. "
            f"{data_source(self.info)} The tables after the figures set each quoted number beside "
            "ours, and describe the data."
        )
        return Page(
            title[0].upper() + title[1:],
            answer,
            self.plots(),
            {"Numbers": self.summary(), "Data": data_table(self.info)},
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
    """Repeat a paper's analyses and figures, on the data given or on downloads.

    Args:
        paper: golomb-2024, fishbach-2021 or gwtc-4.
        spin_events: For Golomb's figure 12: samples with spin magnitudes and tilts, if the events
            have none.
        carbon_table: For Golomb's figure 11: columns sigma_c12 and edge_mass. Default: an
            approximation.
        effective_draws: Of each fit.
        seed: Of the random numbers.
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

    if paper == "golomb-2024":
        jobs, notes = golomb.jobs(events, injections, spin_events, edge)
    else:
        jobs, notes = (gwtc4 if paper == "gwtc-4" else fishbach).jobs(events, injections)
    fits = {}
    for name, job in progress_bar("Fits", len(jobs), "fits", jobs.items()):
        noisy = name == golomb.FIDUCIAL_SPINS
        exact = fit_exactly(Likelihood(*job), effective_draws, seed, noise_allowed=noisy)
        fits[name] = Fit.of(exact, effective_draws, seed)
        if noisy:
            notes["Spins"] += golomb.NOISE_NOTE.format(**exact.diagnostics["monte_carlo"])
    ess = {name: fitted.ess for name, fitted in fits.items()}
    if paper == "golomb-2024":
        numbers, plots = golomb.numbers(fits, ess, edge), partial(golomb_plots, fits, edge)
    elif paper == "gwtc-4":
        numbers, plots = gwtc4.numbers(fits, ess), partial(gwtc4_plots, fits)
    else:
        checks = fishbach.Checks.of(fits, (events, injections), random_generator(seed))
        numbers = fishbach.numbers(fits, ess, checks)
        plots = partial(fishbach_plots, fits, checks, events)
    listed, present = set(EVENT_LISTS[PAPERS[paper][1]]), set(map(full_name, events.names))
    info = {
        "paper": paper,
        "numbers": numbers,
        "notes": notes,
        "official_data": official,
        "events_missing": sorted(listed - present),
        "events_added": sorted(present - listed),
        "data": describe_data(events, injections),
        "settings": {"effective_draws": effective_draws, "seed": seed},
    }
    return Reproduction(fits, plots, info)
