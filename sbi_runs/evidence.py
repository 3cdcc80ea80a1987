"""Evidences of several models for one catalog, from their simulations alone.

At any parameter values, the evidence is likelihood × prior / posterior (Chib 1995). Each model's
network gives the posterior. The likelihoods' ratio is a product over the events, and a classifier
learns each factor from simulated events.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import PolynomialFeatures, scale

from bhpop.catalogs.weights import log_unit_normal
from bhpop.runtime.runner import Scheduler
from bhpop.sbi_runs.bank import simulate_at
from bhpop.sbi_runs.estimator import Estimator
from bhpop.sbi_runs.out_of_distribution import MEASURED

# Independent estimates. Each is made at the densest of a few posterior draws.
ESTIMATES, CANDIDATES = 8, 4
# Each simulates so many catalogs. Their total sets the noise in ln B, which is about 0.2.
CATALOGS, COMPONENTS, DEGREE = 1024, 64, 4
PARTS, FEWEST_EVENTS = 16, 50


class Simulated(NamedTuple):
    """One model at one set of values: ln(prior / posterior) there, and its events' features."""

    log_occam: float
    features: np.ndarray


def simulate_near(
    estimator: Estimator, observed: np.ndarray, rng: np.random.Generator, scheduler: Scheduler
) -> Simulated:
    """Run one network's model near the middle of its posterior for the `observed` features."""
    posterior, model = estimator.given(observed), estimator.model
    latent = posterior.draw_allowed(CANDIDATES, rng)
    log_posterior = posterior.log_density(latent)
    best = latent[[log_posterior.argmax()]]
    count = CATALOGS * max(len(observed), FEWEST_EVENTS) // PARTS
    own = model, estimator.plan, estimator.summaries, best.repeat(PARTS, axis=0)
    # As catalogs of one event. Widths that many shared would tell the models apart by chance.
    features = simulate_at(*own, 1, rng, scheduler, count)[0][:, 0]
    log_prior = log_unit_normal(best)[0] - model.log_allowed_share
    return Simulated(log_prior - log_posterior.max(), features)


def log_evidences(
    simulated: Sequence[Simulated], observed: np.ndarray, basis: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """One estimate for each model, up to a constant.

    The classifier is linear in the leading principal components of `basis`(features), and in
    powers of the masses and the redshift. Those follow a smooth ratio into the tails.
    """
    log_occam, features = zip(*simulated, strict=True)
    pool = np.vstack([observed, *features])
    learned = PCA(COMPONENTS, svd_solver="covariance_eigh").fit_transform(basis(pool))
    powers = PolynomialFeatures(DEGREE, include_bias=False).fit_transform(pool[:, :MEASURED])
    terms = scale(np.hstack([learned, powers, pool[:, MEASURED:]], dtype=float))
    labels = np.arange(len(features)).repeat(len(features[0]))
    classifier = LogisticRegression(solver="newton-cholesky", tol=1e-6)
    classifier.fit(terms[len(observed) :], labels)
    return np.asarray(classifier.predict_log_proba(terms[: len(observed)]).sum(axis=0) + log_occam)
