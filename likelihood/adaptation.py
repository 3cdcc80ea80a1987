"""Finding the posterior: a proposal tempered from the prior, on the cheap likelihood."""

from dataclasses import dataclass

import numpy as np

from bhpop.catalogs.weights import capped, effective_size, log_unit_normal, relative_weights
from bhpop.likelihood.exact import Evaluation
from bhpop.likelihood.proposal import Distribution, Proposal
from bhpop.likelihood.target import Target
from bhpop.runtime.errors import FitError
from bhpop.runtime.progress import progress_bar

MAX_ROUNDS, MAX_MENDINGS = 80, 3
POOLED_ROUNDS = 4
PILOT_DRAWS, TYPICAL_DRAWS = 16, 512
HOT_POWER, HOT_SHARE = 0.55, 0.35


@dataclass(frozen=True)
class Round:
    """Independent draws of unit-normal scores, with their cheap ln L."""

    proposal: Distribution
    scores: np.ndarray
    log_likelihood: np.ndarray


def cut(evaluation: Evaluation, max_variance: float) -> np.ndarray:
    return np.where(evaluation.variance <= max_variance, evaluation.log_likelihood, -np.inf)


def pooled(rounds: list[Round]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scores, ln(prior/proposal) and ln L, as one sample from the average of the proposals."""
    scores = np.vstack([past.scores for past in rounds])
    counts: dict[int, tuple[Distribution, int]] = {}
    for past in rounds:
        earlier = counts.get(id(past.proposal), (past.proposal, 0))[1]
        counts[id(past.proposal)] = (past.proposal, earlier + len(past.scores))
    terms = [p.log_density(scores) + np.log(count / len(scores)) for p, count in counts.values()]
    log_ratio = log_unit_normal(scores) - np.logaddexp.reduce(terms)
    return scores, log_ratio, np.concatenate([past.log_likelihood for past in rounds])


class Search:
    """A proposal and a cheap likelihood that follow the posterior together.

    With a `start` that already covers the posterior, tempering begins there and not at the prior.
    """

    def __init__(
        self,
        target: Target,
        max_variance: float,
        rng: np.random.Generator,
        start: Distribution | None = None,
    ) -> None:
        self.target, self.max_variance, self.rng, self.start = target, max_variance, rng, start
        model = target.model
        self.values = model.prior_map.values
        self.proposal: Distribution = start or Proposal.standard(model.prior_map.dimensions)
        self.rounds: list[Round] = []
        if start is None:
            target.focus(model.draw_prior(PILOT_DRAWS, rng), rng)
        else:
            self.typical = start.draw(TYPICAL_DRAWS, rng)
            self.refresh()

    @property
    def calls(self) -> int:
        return sum(len(past.scores) for past in self.rounds)

    def _evaluated(self, proposal: Distribution, scores: np.ndarray) -> Round:
        evaluation = self.target.cheap(self.values(scores))
        return Round(proposal, scores, cut(evaluation, self.max_variance))

    def draw(self, count: int) -> Round:
        self.rounds.append(self._evaluated(self.proposal, self.proposal.draw(count, self.rng)))
        return self.rounds[-1]

    def refit(
        self, scores: np.ndarray, log_ratio: np.ndarray, log_likelihood: np.ndarray, levelled: int
    ) -> None:
        """Move the proposal to these draws, with their `levelled` largest weights made equal."""
        weights = capped(relative_weights(log_ratio + log_likelihood), levelled)
        # A share of a hotter posterior keeps faint arms and modes within the proposal's reach.
        hotter = capped(relative_weights(log_ratio + HOT_POWER * log_likelihood), levelled + 10)
        weights, hotter = weights / weights.sum(), hotter / hotter.sum()
        blend = (1 - HOT_SHARE) * weights + HOT_SHARE * hotter
        self.proposal = Proposal.fit(scores, blend, self.rng)
        self.typical = scores[self.rng.choice(len(scores), TYPICAL_DRAWS, p=weights)]

    def learn(self, rounds: int = POOLED_ROUNDS) -> None:
        """Move the proposal to the latest draws, whose large weights show what it has missed."""
        self.refit(*pooled(self.rounds[-rounds:]), levelled=1)

    def refresh(self) -> None:
        """Pick the cheap likelihood's points anew, around the latest typical draws."""
        self.target.focus(self.values(self.typical[:PILOT_DRAWS]), self.rng)

    def mend(self) -> None:
        """Mend the cheap likelihood, and follow the posterior into any tail that it had cut off."""
        for _ in range(MAX_MENDINGS):
            if not self.target.mend(self.values(self.typical[:TYPICAL_DRAWS]), self.rng):
                return
            if latest := self.rounds[-POOLED_ROUNDS:]:
                self.rounds[-POOLED_ROUNDS:] = [
                    self._evaluated(past.proposal, past.scores) for past in latest
                ]
                self.learn()

    def _bridge(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The latest draws, as `pooled` gives them but with `start` in the place of the prior."""
        scores, log_ratio, log_likelihood = pooled(self.rounds[-POOLED_ROUNDS:])
        if self.start is None:
            return scores, log_ratio, log_likelihood
        head_start = self.start.log_density(scores) - log_unit_normal(scores)
        return scores, log_ratio + head_start, log_likelihood - head_start

    def temper(self) -> Search:
        model, warm = self.target.model, self.start is not None
        batch = 128 * int(np.clip(model.prior_map.dimensions + 4, 8, 40) / (3.5 if warm else 1))
        self._find_support(batch)
        power, refreshed_at, settled = 0.0, 0.0, 0
        with progress_bar("Finding the posterior", None, "rounds") as bar:
            for _ in range(MAX_ROUNDS):
                scores, log_ratio, log_likelihood = self._bridge()
                if not np.isfinite(log_likelihood).any():
                    break
                power = _next_power(log_ratio, log_likelihood, power, batch / 5)
                effective = effective_size(relative_weights(log_ratio + power * log_likelihood))
                enough = effective > batch / 5
                self.refit(scores, log_ratio, power * log_likelihood, 2 if enough else batch // 8)
                if power > 6 * refreshed_at or refreshed_at < power == 1:
                    if power == 1:
                        self.target.resolve(self.values(self.typical))
                    self.refresh()
                    refreshed_at = power
                settled += power == 1 and enough
                if settled >= (1 if warm else 3 if effective > 0.2 * len(scores) else 6):
                    return self
                self.draw(batch)
                bar.update()
        raise FitError(
            f"the fit did not converge: no proposal followed the posterior of {model.name}; "
            "narrow the priors or fix some parameters"
        )

    def _find_support(self, batch: int) -> None:
        """Draw from the prior until enough draws have any likelihood to shape a proposal."""
        model, found = self.target.model, []
        for _ in range(12):
            found.append(self.draw(batch))
            scores, _, log_likelihood = pooled(found)
            if np.isfinite(log_likelihood).sum() > 2 * model.prior_map.dimensions + 2:
                self.rounds = [Round(self.proposal, scores, log_likelihood)]
                return
            self.target.focus(model.draw_prior(4 * PILOT_DRAWS, self.rng), self.rng)
        raise self.target.why_nothing_fits(model.draw_prior(512, self.rng), self.max_variance)


def _next_power(
    log_ratio: np.ndarray, log_likelihood: np.ndarray, power: float, wanted: float
) -> float:
    """The highest power of the likelihood that leaves `wanted` effective draws."""
    wanted = min(wanted, np.isfinite(log_likelihood).sum() / 3)
    for candidate in np.geomspace(1, max(power, 1e-6), 60):
        if effective_size(relative_weights(log_ratio + candidate * log_likelihood)) >= wanted:
            break
    return float(candidate)
