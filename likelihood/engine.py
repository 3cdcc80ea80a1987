"""The one function that turns a target into a posterior, and the guards that it applies."""

import importlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bhpop.catalogs.posterior import Posterior
from bhpop.likelihood import samplers
from bhpop.likelihood.evaluator import Evaluation
from bhpop.likelihood.proposals.warped import Distribution
from bhpop.likelihood.target import Target
from bhpop.populations.model import Model
from bhpop.runtime.compute import serial_blas
from bhpop.runtime.errors import ConvergenceError, FitError, InputError, MonteCarloError, unknown
from bhpop.runtime.user_code import module_names

NOISY_SHARE_LIMIT = 0.05
# Beyond this many times the variance limit, spikes of noise can trap a sampler.
SPIKE_FACTOR = 4.0
_REMEDIES = (
    "Use more posterior samples, or --event-densities",
    "Use more samples and injections, or --event-densities with --extra-injections",
    "Use more injections, or --extra-injections",
)


def variance_limit(events: int) -> float:
    """The variance of ln L that a posterior tolerates: 1, as the LVK has it, to 1,000 events.

    Noise shifts a posterior by about √(variance / events) standard deviations, since it acts over
    a range that narrows as 1/√events. So larger catalogs may have more.
    """
    return max(1.0, (events - 800) / 200)


@dataclass(frozen=True)
class PosteriorDraws:
    """What a sampler returns: distinct draws, and the `rows` of them that have equal weight.

    Attributes:
        latent: The draws, as the unit normals of `model.prior_map`.
        evaluation: The full likelihood at each.
        ess: The effective number of draws.
        proposal: A distribution that follows this posterior, for a similar one to start from.
    """

    model: Model
    latent: np.ndarray
    evaluation: Evaluation
    rows: np.ndarray
    ess: float
    chains: int = 1
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    proposal: Distribution | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, np.ndarray]:
        """Every parameter's equally weighted draws."""
        return self.model.prior_map.values(self.latent[self.rows])

    @property
    def posterior(self) -> Posterior:
        """The free and derived parameters' equally weighted draws."""
        return Posterior(self.model.reported(self.values), chains=self.chains)

    @property
    def noisy(self) -> np.ndarray:
        """Which of `rows` have too large a variance of ln L."""
        limit = variance_limit(self.evaluation.effective_samples.shape[1])
        return self.evaluation.variance[self.rows] > limit

    @property
    def too_noisy(self) -> bool:
        """Whether Monte Carlo error dominates this posterior."""
        return bool(self.noisy.mean() > NOISY_SHARE_LIMIT)


@dataclass(frozen=True)
class Request:
    """What a sampler is given. It works on latent rows, whose prior is the unit normal."""

    target: Target
    effective_draws: int
    max_variance: float
    start: Distribution | None
    rng: np.random.Generator

    def log_likelihood(self, latent: np.ndarray) -> np.ndarray:
        """The full ln L of each row, and −∞ beyond the constraint or the variance cut."""
        return self.target.full(self.target.model.prior_map.values(latent)).cut(self.max_variance)

    def result(self, latent: np.ndarray, ess: float, **more: Any) -> PosteriorDraws:
        """From equally weighted rows. `more` goes to `PosteriorDraws`."""
        model = self.target.model
        evaluation = self.target.full(model.prior_map.values(latent))
        return PosteriorDraws(model, latent, evaluation, np.arange(len(latent)), ess, **more)


def sample_posterior(
    target: Target,
    effective_draws: int,
    rng: np.random.Generator,
    *,
    sampler: str = "auto",
    start: Distribution | None = None,
    max_variance: float = np.inf,
    noise_allowed: bool = False,
) -> PosteriorDraws:
    """Raises `FitError` rather than return draws that cannot be trusted.

    Args:
        start: A distribution that covers the posterior, which spares the search from the prior.
        max_variance: The likelihood is zero where the variance of ln L is above this.
        noise_allowed: Return draws that are `too_noisy`, for the caller to report or repeat.
    """
    if sampler not in (known := module_names(samplers)):
        raise unknown("sampler", sampler, known)
    if not target.model.free_parameters:
        raise InputError(f"every parameter of {target.model.name} is fixed: nothing to fit")
    sample = importlib.import_module(f"{samplers.__name__}.{sampler}").sample
    with serial_blas():
        draws: PosteriorDraws = sample(Request(target, effective_draws, max_variance, start, rng))
    if not draws.ess >= effective_draws:
        raise ConvergenceError(
            f"the fit did not converge: {draws.ess:.0f} effective draws of the {effective_draws} "
            "wanted; narrow the priors, fix some parameters, or use more samples and injections"
        )
    if not np.isfinite(draws.evaluation.cut(max_variance)[draws.rows]).all():
        raise FitError(f"the sampler {sampler} returned draws at which the likelihood is zero")
    if draws.too_noisy and not noise_allowed:
        raise blame(draws, target)
    return draws


def blame(draws: PosteriorDraws, target: Target, shift: float | None = None) -> MonteCarloError:
    """The error for draws that are `too_noisy`. `shift` is how far the cut would move them."""
    evaluation, noisy = draws.evaluation, draws.rows[draws.noisy]
    from_injections = len(target.places) ** 2 / evaluation.effective_injections
    share = np.mean(from_injections[noisy] / evaluation.variance[noisy])
    samples = np.median(evaluation.effective_samples[noisy], axis=0)
    worst = ", ".join(f"{target.places[i]} ({samples[i]:.0f})" for i in np.argsort(samples)[:3])
    limit = variance_limit(len(target.places))
    remedy = _REMEDIES[int(share > 0.25) + int(share > 0.75)]
    cost = "" if shift is None else f", which moves a quantile by {shift:.2f} of its 90% width"
    error = MonteCarloError(
        f"the fit is dominated by Monte Carlo error: {draws.noisy.mean():.0%} of the posterior has "
        f"a variance of ln L above {limit:g}. {share:.0%} of it is from the injections, "
        f"and the fewest effective samples are in {worst}. {remedy}, or "
        f"--max-variance {limit:g} to cut that region{cost}"
    )
    error.latent = draws.latent[draws.rows]
    error.injections_alone = bool(
        np.mean((evaluation.variance - from_injections)[draws.rows] > limit / 2) < NOISY_SHARE_LIMIT
    )
    return error
