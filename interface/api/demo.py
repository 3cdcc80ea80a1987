"""`bhpop.demo`: one mock catalog, inferred by both routes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bhpop.api.fit import POSTERIOR, Fit, fit
from bhpop.api.simulate import Simulation, simulate
from bhpop.catalogs.posterior import Posterior
from bhpop.populations.registry import BUILT_IN
from bhpop.reports.pages.mock import demo_page, routes_table
from bhpop.reports.pages.page import Page
from bhpop.reports.tables.text import TextTable
from bhpop.result import Result
from bhpop.sbi_runs.training import Budget, train_estimator
from bhpop.simulators.detector.plans import make_plan
from bhpop.simulators.detector.sensitivity import find_detector
from bhpop.studies.posterior.curves import PosteriorCurves
from bhpop.studies.validation.two_routes import agreement

N_EVENTS, MINUTES = 100, 2.0
BUMP = ("m_tr", "dm_max", "sigma")


@dataclass(repr=False)
class Demonstration(Result):
    """A mock catalog, with its posterior by each route."""

    simulation: Simulation
    exact: Fit
    neural: Posterior
    info: dict[str, Any]

    kind = "demo"

    def summary(self) -> TextTable:
        return routes_table(self.info)

    def _write(self, folder: Path) -> None:
        self.simulation._write(folder)
        self.exact.posterior.write(folder / POSTERIOR)
        self.neural.write(folder / f"neural_{POSTERIOR}")

    def _page(self) -> Page:
        values = self.simulation.truth | {"rate": self.info["rate"]}
        truth = Posterior({name: np.array([value]) for name, value in values.items()})
        spectrum = PosteriorCurves(self.simulation.model, truth).mass_spectrum()
        return demo_page(
            {"exact likelihood": self.exact.posterior, "neural posterior": self.neural},
            self.exact.model.column_names(),
            self.exact.info["mass_spectrum"],
            (spectrum.x, spectrum.median),
            self.info,
        )


def demo(*, catalogs: int = 12_000, seed: int = 0) -> Demonstration:
    """Simulate 100 events, and infer their mass bump by both routes.

    Args:
        catalogs: How many simulations the network is trained on.
        seed: Of the random numbers.
    """
    model, detector = BUILT_IN["progenitor"], find_detector("o3")
    model = model.with_priors(**{n: model.typical(n) for n in model.parameters if n not in BUMP})
    simulation = simulate(model, detector=detector, n_events=N_EVENTS, seed=seed)
    exact = fit(model, simulation.events, simulation.injections, seed=seed)
    budget = Budget((N_EVENTS, N_EVENTS), MINUTES, catalogs, seed=seed)
    estimator = train_estimator(model, make_plan(detector), budget)
    neural = estimator.posterior(simulation.events, seed=seed)
    info = simulation.info | {
        "exact": exact.info["parameters"],
        "neural": neural.quantiles(),
        "agreement": agreement(exact.posterior, neural),
        "settings": {"catalogs": catalogs, "seed": seed},
    }
    return Demonstration(simulation, exact, neural, info)
