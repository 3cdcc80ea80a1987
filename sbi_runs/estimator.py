"""A neural posterior: a network over the set of events, and sbi's spline flow."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from sbi.neural_nets import posterior_nn
from torch import nn

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.posterior import Posterior
from bhpop.populations.model import Model
from bhpop.runtime.errors import InputError
from bhpop.sbi_runs.summaries import FEATURES, summarise_events
from bhpop.simulators.detector import Detector

WIDTH, CONTEXT = 64, 32

# Raised inside sbi's flow library, where users can do nothing about it.
warnings.filterwarnings("ignore", "torch.triangular_solve is deprecated", module="nflows")


class Network(nn.Module):
    """Averaging over events makes it blind to their order.

    The flow works on the priors' unit-normal scores, so no draw can leave the prior.
    """

    def __init__(self, parameters: int) -> None:
        super().__init__()
        self.per_event = nn.Sequential(
            nn.Linear(FEATURES, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
        )
        # Averages over a catalog differ little between catalogs; the flow needs those differences.
        self.standardise = nn.BatchNorm1d(WIDTH)
        self.per_catalog = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, CONTEXT)
        )
        build = posterior_nn(
            "nsf", "none", "none", hidden_features=48, num_transforms=3, num_bins=6, tail_bound=5.0
        )
        self.flow = build(torch.randn(8, parameters), torch.randn(8, CONTEXT))

    def embed(self, catalogs: torch.Tensor) -> torch.Tensor:
        pooled = self.per_event(catalogs).mean(dim=1)
        context: torch.Tensor = self.per_catalog(self.standardise(pooled))
        return context

    def loss(self, scores: torch.Tensor, catalogs: torch.Tensor) -> torch.Tensor:
        losses: torch.Tensor = self.flow.loss(scores, self.embed(catalogs))
        return losses.mean()


@dataclass(frozen=True)
class Estimator:
    """Trained for one model, detector and catalog size."""

    model: Model
    detector: Detector
    n_events: int
    network: Network

    def draw_scores(self, features: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
        """Unit-normal scores as (draws, catalogs, parameters), for summarised catalogs."""
        if features.shape[1] != self.n_events:
            raise InputError(
                f"the network was trained on {self.n_events} events, not {features.shape[1]}"
            )
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            context = self.network.eval().embed(torch.from_numpy(features))
            return np.asarray(self.network.flow.sample((count,), context).numpy(), float)

    def posterior(self, events: Catalog, count: int = 4000, seed: int = 0) -> Posterior:
        """Uncorrected draws: nothing here consults the likelihood."""
        scores = self.draw_scores(summarise_events(events, self.detector)[None], count, seed)
        values = self.model.prior_map.values(scores[:, 0])
        draws = {name: values[name] for name in self.model.free_parameters}
        draws |= {name: c for name, c in self.model.derive(values).items() if np.ptp(c)}
        return Posterior({name: c[self.model.allowed(values)] for name, c in draws.items()})
