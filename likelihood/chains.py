"""From Markov chains on the surrogate to draws of the full posterior, and its evidence."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from bhpop.catalogs.weights import (
    effective_size,
    log_unit_normal,
    relative_weights,
    systematic_counts,
)
from bhpop.likelihood.engine import PosteriorDraws, Request
from bhpop.likelihood.evaluator import Evaluation
from bhpop.likelihood.proposals.warped import Proposal


def weighted_by_full(
    request: Request,
    steps: np.ndarray,
    ess: float,
    log_surrogate: Callable[[np.ndarray], np.ndarray],
    known: Evaluation | None = None,
    **more: Any,
) -> PosteriorDraws:
    """Resample `steps`, as (step, chain, latent axis), by the full likelihood over their own.

    Args:
        ess: The effective draws of the chains as they are.
        log_surrogate: The ln L that they followed.
        known: The result's `evaluation` from when the chains were shorter.
        more: Further fields of `PosteriorDraws`.
    """
    model, rng, latent = request.target.model, request.rng, np.concatenate(steps)
    done = len(known.variance) if known else 0
    evaluation = request.target.full(model.prior_map.values(latent[done:]))
    evaluation = Evaluation.joined([known, evaluation]) if known else evaluation
    steering = log_surrogate(latent)
    log_ratios = evaluation.cut(request.max_variance) - np.where(
        steering > -np.inf, steering, np.inf
    )
    places = np.arange(len(latent)).reshape(len(steps), -1).T
    weights = relative_weights(log_ratios)[places]
    if not weights.any(axis=1).all():
        return PosteriorDraws(model, latent, evaluation, np.empty(0, int), 0.0)
    repeats = np.hstack([systematic_counts(2 * row / row.mean(), rng) for row in weights])
    # A proposal that had seen the draws which it is compared with would bias the evidence.
    seen, unseen = np.array_split(places.ravel(), 2)
    proposal = Proposal.fit(latent[seen], np.ones(len(seen)), rng)
    fresh = proposal.draw(2 * len(latent), rng)
    theirs, ours = (
        log_likelihood + log_unit_normal(rows) - proposal.log_density(rows)
        for rows, log_likelihood in (
            (fresh, log_surrogate(fresh)),
            (latent[unseen], steering[unseen]),
        )
    )
    log_evidence, variance = _bridge(theirs, ours, ess / 2)
    log_evidence += log_ratios.max() + np.log(weights.mean()) - model.log_allowed_share
    variance += weights.var() / weights.mean() ** 2 / ess
    return PosteriorDraws(
        model,
        latent,
        evaluation,
        np.repeat(places.ravel(), repeats),
        ess * effective_size(repeats) / len(latent),
        log_evidence=float(log_evidence),
        log_evidence_error=float(np.sqrt(variance)),
        proposal=proposal,
        **more,
    )


def _bridge(proposed: np.ndarray, sampled: np.ndarray, ess: float) -> tuple[float, float]:
    """ln evidence and its variance, by bridge sampling (Meng & Wong 1996).

    Both arrays are ln(prior × likelihood / proposal): at the proposal's draws, and at the
    posterior's, of which `ess` are effective.
    """

    def overlaps(log_evidence: float) -> tuple[np.ndarray, np.ndarray]:
        shift = np.log(ess / len(proposed)) - log_evidence
        return expit(proposed + shift), expit(-sampled - shift)

    def balance(log_evidence: float) -> float:
        first, second = overlaps(log_evidence)
        return first.sum() - ess * second.mean()

    centre = float(np.median(sampled))
    log_evidence = brentq(balance, centre - 500, centre + 500)
    first, second = (part.var() / part.mean() ** 2 for part in overlaps(log_evidence))
    return log_evidence, first / len(proposed) + second / ess
