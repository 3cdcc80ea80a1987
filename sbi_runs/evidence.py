"""Evidences of several models for one catalog, from their simulations alone.

Events are simulated at draws of each network's posterior. A small network then learns each draw's
density of single events, as a factor on that of all of them together. The product over the
observed events is a likelihood, and the draws are importance samples of its evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pytorch_optimizer import SOAP
from scipy.special import logsumexp
from torch import Tensor, nn

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.weights import effective_size, log_unit_normal, relative_weights
from bhpop.runtime.errors import FitError
from bhpop.runtime.runner import Scheduler
from bhpop.sbi_runs.bank import simulate_at
from bhpop.sbi_runs.estimator import Estimator
from bhpop.sbi_runs.network import seeded, with_waves

DRAWS, FOLDS = 512, 4
# The variance of ln B is about the catalog's size over the number of simulated events.
EVENTS_PER_OBSERVED, FEWEST_EVENTS = 5, 256
WIDTH, RANK, WAVES = 48, 12, 4
STEPS, LEARNING_RATE, BATCH = 400, 5e-3, (32, 32)
LEAST_EFFICIENCY = 0.05


class Simulated(NamedTuple):
    """One model's posterior draws, ln(prior / their density), and events at each."""

    latent: np.ndarray
    log_weights: np.ndarray
    features: np.ndarray


def _perceptron(inputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
    return nn.Sequential(*hidden, nn.Linear(WIDTH, RANK))


def _log_likelihoods(
    latent: Sequence[np.ndarray], events: Tensor, observed: Tensor, rng: np.random.Generator
) -> np.ndarray:
    """As (models, draws), up to one constant. `events` is (models, draws, events, features)."""
    scaled = [torch.tensor((rows - rows.mean(0)) / rows.std(0)).float() for rows in latent]
    with seeded(rng):
        of_event = _perceptron(with_waves(observed, WAVES).shape[-1])
        of_draw = nn.ModuleList(_perceptron(rows.shape[1]) for rows in scaled)

    def embedded(features: Tensor) -> Tensor:
        return torch.as_tensor(of_event(with_waves(features, WAVES)))

    def slopes(draws: np.ndarray) -> Tensor:
        return torch.cat([net(rows[draws]) for net, rows in zip(of_draw, scaled, strict=True)])

    optimiser = SOAP([*of_event.parameters(), *of_draw.parameters()], weight_decay=0.02)
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        draws, some = (
            rng.permutation(n)[:k] for n, k in zip(events.shape[1:3], BATCH, strict=True)
        )
        batch, own = embedded(events[:, draws[:, None], some].flatten(0, 1)), slopes(draws)
        log_totals = (own @ batch.flatten(0, 1).T).logsumexp(dim=1)
        optimiser.zero_grad()
        (log_totals - (own * batch.mean(dim=1)).sum(dim=1)).mean().backward()
        optimiser.step()
    with torch.no_grad():
        # An error in a draw's normalisation would count once for each event, so sum it in full.
        own, parts = slopes(np.arange(DRAWS)), events.flatten(0, 2).split(1024)
        log_totals = torch.stack([(own @ embedded(part).T).logsumexp(dim=1) for part in parts])
        log_ratios = (own @ embedded(observed).T).double() - log_totals.double().logsumexp(0)[
            :, None
        ]
    return log_ratios.sum(dim=1).reshape(len(latent), -1).numpy()


def log_evidences(
    simulated: Sequence[Simulated], observed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """As (FOLDS, models): independent estimates, each of which has its own constant."""
    latent, log_weights, features = zip(*simulated, strict=True)
    folds = torch.from_numpy(np.array(features)).chunk(FOLDS, dim=2)
    terms = [_log_likelihoods(latent, own, torch.from_numpy(observed), rng) for own in folds]
    terms = np.array(terms) + log_weights
    for place, row in enumerate(terms.mean(axis=0), 1):
        if effective_size(relative_weights(row)) < LEAST_EFFICIENCY * DRAWS:
            raise FitError(f"network {place} is too far from its posterior; train it for longer")
    # Each fold takes other draws, so that their scatter holds that error too.
    return np.array([logsumexp(fold[:, n::FOLDS], axis=1) for n, fold in enumerate(terms)])


def simulate_near(
    estimator: Estimator, events: Catalog, rng: np.random.Generator, scheduler: Scheduler
) -> Simulated:
    """Run one network's model at draws of its posterior."""
    latent, observed = estimator.latent_draws(events, DRAWS, rng)
    log_weights = log_unit_normal(latent) - estimator.given(observed).log_density(latent)
    count = FOLDS * (max(EVENTS_PER_OBSERVED * len(events), FEWEST_EVENTS) // FOLDS)
    own = estimator.model, estimator.plan, estimator.summaries
    features = simulate_at(*own, latent, count, rng, scheduler)[0]
    return Simulated(latent, log_weights - estimator.model.log_allowed_share, features)
