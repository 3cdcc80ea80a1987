"""`bhpop.simulate`, and the result that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.stored import write_events, write_injections
from bhpop.populations import registry
from bhpop.populations.model import Model
from bhpop.reports.tables.text import TextTable, runs_table
from bhpop.result import Result, late_report
from bhpop.runtime.compute import random_generator
from bhpop.runtime.storage.tables import write_table
from bhpop.simulators.detector.plans import PlanChoice, make_plan
from bhpop.simulators.mock.catalog import draw_catalog
from bhpop.simulators.stages import STAGES, Stages
from bhpop.studies.validation.sizing import sized_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page


@dataclass(repr=False)
class Simulation(Result):
    """`sources` holds each source's true values and noisy data; `truth`, the population's."""

    model: Model
    truth: dict[str, float]
    events: Catalog
    injections: Injections
    sources: dict[str, np.ndarray]
    info: dict[str, Any]

    kind = "simulation"

    def summary(self) -> TextTable:
        return runs_table(self.info)

    def plot_sources(self) -> Figure:
        """True masses, in M☉, against redshift."""
        return self._page().plots[0].figure

    def _write(self, folder: Path) -> None:
        write_events(folder / "events.h5", self.events)
        write_injections(folder / "injections.h5", self.injections)
        write_table(folder / "sources.csv", self.sources)

    def _page(self) -> Page:
        return late_report("mock").simulation_page(self.sources, self.info)


def simulate(
    model: str | Path | Model,
    values: Mapping[str, float] | None = None,
    *,
    detector: PlanChoice = "o3",
    n_events: int | None = None,
    rate: float | None = None,
    years: float | None = None,
    range_factor: float = 1.0,
    snr_floor: float | None = None,
    n_samples: int | None = None,
    n_injections: int | None = None,
    stages: Stages = STAGES,
    seed: int = 0,
) -> Simulation:
    """Draw a mock catalog, with posterior samples and matching injections.

    Args:
        values: True parameters, inside the priors or not. The rest take typical values.
        detector: A built-in one such as o3, o4b or et, the plan gwtc4, or a calibration's folder.
            Several make runs in sequence, each with its years, as in o3:0.9 o4b:2.
        n_events: Draw exactly this many detections.
        rate: Or draw a Poisson number, at this many mergers per Gpc³ and year at z = 0.2.
        years: The observing time of a single run.
        range_factor: Scale how far every detector sees.
        snr_floor: Also list undetected sources, down to this observed SNR.
        n_samples: Posterior samples for each event. Default: enough for a precise likelihood.
        n_injections: The number of injections. Default: likewise.
        seed: Of the random numbers.
    """
    rng, plan = random_generator(seed), make_plan(detector, years, range_factor)
    mock = draw_catalog(registry.model(model), values, plan, rng, n_events, rate, snr_floor, stages)
    data = sized_data(mock, rng, n_samples, n_injections)
    settings = {"n_events": n_events, "rate": rate, "range_factor": range_factor, "seed": seed}
    settings |= {"snr_floor": snr_floor, "n_samples": n_samples, "n_injections": n_injections}
    info = {
        "truth": mock.truth,
        "rate": mock.rate,
        "n_events": len(mock),
        "n_samples": sum(len(event.samples) for event in data.events),
        "n_injections": len(data.injections),
        "log_likelihood_variance": data.variance,
        "runs": mock.runs,
        "model": registry.describe(mock.model),
        "settings": settings,
    }
    return Simulation(mock.model, mock.truth, data.events, data.injections, mock.sources, info)
