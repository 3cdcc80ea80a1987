"""One catalog, inferred by the exact likelihood and by a neural posterior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import jensenshannon

from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.weights import effective_size, log_unit_normal, relative_weights
from bhpop.likelihood.engine import variance_limit
from bhpop.likelihood.evaluator import Evaluation
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.fitting import ExactFit, fit_exactly
from bhpop.populations.core.formula import Draws
from bhpop.sbi_runs.estimator import NeuralPosterior

WEIGHED_DRAWS = 1000
# Below this efficiency the network may have missed a mode, so the sampler searches from the prior.
USEFUL_EFFICIENCY = 0.05


class Weighed(NamedTuple):
    """A network's draws beside the likelihood. `efficiency` is effective draws per draw."""

    latent: np.ndarray
    log_likelihood: np.ndarray
    efficiency: float


def weigh(
    neural: NeuralPosterior,
    full: Callable[[Draws], Evaluation],
    rng: np.random.Generator,
    max_variance: float = np.inf,
) -> Weighed:
    """Importance weights of the network's draws, under the `full` likelihood and a variance cut."""
    latent = neural.draw_allowed(WEIGHED_DRAWS, rng)
    log_likelihood = full(neural.model.prior_map.values(latent)).cut(max_variance)
    weights = relative_weights(
        log_likelihood + log_unit_normal(latent) - neural.log_density(latent)
    )
    return Weighed(latent, log_likelihood, effective_size(weights) / len(weights))


def agreement(exact: Posterior, neural: Posterior) -> dict[str, dict[str, float]]:
    """The neural mean's shift in exact standard deviations, neural over exact width, and the
    Jensen-Shannon divergence of the marginals in bits."""
    rows = {}
    for name, draws in neural.draws.items():
        edges = np.histogram_bin_edges(np.append(draws, exact[name]), 60)
        shapes = [
            gaussian_filter1d(np.histogram(x, edges)[0] * 1.0, 2) for x in (draws, exact[name])
        ]
        rows[name] = {
            "shift": float((draws.mean() - exact[name].mean()) / exact[name].std()),
            "width_ratio": float(draws.std() / exact[name].std()),
            "divergence": float(jensenshannon(*shapes, base=2) ** 2),
        }
    return rows


def corrected(
    neural: NeuralPosterior, likelihood: Likelihood, effective_draws: int, rng: np.random.Generator
) -> tuple[ExactFit, dict[str, Any]]:
    """The exact posterior by way of the network, and how near the network came by itself."""
    model = neural.model
    latent = neural.draw_allowed(4 * WEIGHED_DRAWS, rng)
    uncorrected = Posterior(model.reported(model.prior_map.values(latent)))
    likelihood.full = likelihood.full.resolved(model.prior_map.values(latent))
    cut = (model.max_variance or np.inf) * variance_limit(len(likelihood.events))
    efficiency = weigh(neural, likelihood.full, rng, cut).efficiency
    useful = efficiency >= USEFUL_EFFICIENCY
    fit = fit_exactly(likelihood, effective_draws, rng, start=neural if useful else None)
    return fit, {
        "efficiency": efficiency,
        "continued_with_exact_sampler": not useful,
        "uncorrected": uncorrected.quantiles(),
        "agreement": agreement(fit.posterior, uncorrected),
    }
