"""Finding the posterior: a proposal tempered from the prior, on the cheap likelihood."""

from dataclasses import dataclass

import numpy as np

from bhpop.likelihood.exact import Evaluation, Evaluator, Likelihood
from bhpop.likelihood.mixture import Mixture, effective_size, log_unit_normal, relative_weights
from bhpop.likelihood.subset import Subsets
from bhpop.populations.parts import Draws
from bhpop.runtime.errors import FitError, MonteCarloError
from bhpop.runtime.progress import progress_bar

MAX_ROUNDS = 80
POOLED_ROUNDS = 4
PILOT_DRAWS = 16


@dataclass
class Adaptation:
    proposal: Mixture
    cheap: Evaluator
    subsets: Subsets
    typical: np.ndarray  # unit-normal scores of approximate posterior draws
    calls: int


@dataclass(frozen=True)
class _Round:
    proposal: Mixture
    scores: np.ndarray
    log_likelihood: np.ndarray


def cut(evaluation: Evaluation, max_variance: float) -> np.ndarray:
    return np.where(evaluation.variance <= max_variance, evaluation.log_likelihood, -np.inf)


def adapt(likelihood: Likelihood, max_variance: float, rng: np.random.Generator) -> Adaptation:
    model, subsets = likelihood.model, Subsets(likelihood)
    values, size = model.prior_map.values, model.prior_map.dimensions
    batch = 128 * int(np.clip(size + 4, 8, 40))
    proposal, cheap = Mixture.standard(size), subsets.around(model.draw_prior(PILOT_DRAWS, rng), rng)
    rounds: list[_Round] = []
    power, refreshed_at, settled = 0.0, 0.0, 0
    with progress_bar("Finding the posterior", None, "rounds") as bar:
        for count in range(1, MAX_ROUNDS + 1):
            bar.update()
            scores = proposal.draw(batch, rng)
            evaluation = cheap(values(scores))
            rounds.append(_Round(proposal, scores, cut(evaluation, max_variance)))
            if not any(np.isfinite(past.log_likelihood).sum() > size for past in rounds):
                if count == 12:
                    raise _why_nothing_fits(likelihood, model.draw_prior(512, rng), max_variance)
                cheap = subsets.around(model.draw_prior(4 * PILOT_DRAWS, rng), rng)
                continue
            pool, log_ratio, log_likelihood = _pool(rounds[-POOLED_ROUNDS:])
            power = _next_power(log_ratio, log_likelihood, power, batch / 5)
            weights = relative_weights(log_ratio + power * log_likelihood)
            enough = effective_size(weights) > batch / 5
            proposal = Mixture.fit(pool, weights if enough else _flattened(weights, batch // 8), rng)
            typical = pool[rng.choice(len(pool), 256, p=weights / weights.sum())]
            if power > 4 * refreshed_at or refreshed_at < power == 1:
                if power == 1:
                    likelihood.resolve(values(typical))
                cheap, refreshed_at = subsets.around(values(typical[:PILOT_DRAWS]), rng), power
            settled += power == 1 and enough
            if settled >= 3 and (effective_size(weights) > 0.3 * len(pool) or settled >= 6):
                return Adaptation(proposal, cheap, subsets, typical, count * batch)
    raise FitError(
        f"the sampler did not find the posterior of {model.name} in {MAX_ROUNDS} rounds; "
        "narrow the priors, fix some parameters, or try --sampler nuts"
    )


def _pool(rounds: list[_Round]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws of several rounds as one sample from the average of their proposals."""
    log_likelihood = np.concatenate([past.log_likelihood for past in rounds])
    scores = np.vstack([past.scores for past in rounds])
    log_proposal = np.logaddexp.reduce([past.proposal.log_density(scores) for past in rounds])
    return scores, log_unit_normal(scores) - log_proposal, log_likelihood


def _next_power(
    log_ratio: np.ndarray, log_likelihood: np.ndarray, power: float, wanted: float
) -> float:
    """The highest power of the likelihood that leaves `wanted` effective draws."""
    wanted = min(wanted, np.isfinite(log_likelihood).sum() / 3)
    for candidate in np.geomspace(1, max(power, 1e-6), 60):
        if effective_size(relative_weights(log_ratio + candidate * log_likelihood)) >= wanted:
            break
    return float(candidate)


def _flattened(weights: np.ndarray, count: int) -> np.ndarray:
    """Cap the `count` largest weights, so that a few draws cannot collapse the proposal."""
    positive = np.sort(weights[weights > 0])
    return np.asarray(np.minimum(weights, positive[-min(count, len(positive))]))


def _why_nothing_fits(likelihood: Likelihood, draws: Draws, max_variance: float) -> FitError:
    evaluation, name = likelihood.full(draws), likelihood.model.name
    supported = evaluation.event_log_likelihood > -np.inf
    rarest = int(supported.sum(axis=0).argmin())
    if not supported.all(axis=1).any():
        how = "almost no" if supported[:, rarest].any() else "no"
        return FitError(
            f"{likelihood.events.events[rarest].place}: has {how} support under {name}; "
            "widen the priors, or leave it out with --exclude"
        )
    if np.isfinite(max_variance) and np.isfinite(evaluation.log_likelihood).any():
        return MonteCarloError(
            f"almost none of the prior has a variance of ln L below {max_variance:g}; "
            "use more posterior samples or more injections"
        )
    return MonteCarloError(
        f"{likelihood.injections.place}: too few injections: {name} needs more than "
        f"{4 * len(likelihood.events)} effective ones and has at most "
        f"{evaluation.effective_injections.max():.0f}; use more injections"
    )
