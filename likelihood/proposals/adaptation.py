"""Finding the posterior: a proposal tempered from the prior, on the surrogate likelihood."""

from dataclasses import dataclass, field

import numpy as np

from bhpop.catalogs.weights import (
    capped,
    effective_size,
    limited,
    log_unit_normal,
    relative_weights,
)
from bhpop.likelihood.engine import SPIKE_FACTOR, Request, variance_limit
from bhpop.likelihood.evaluator import variance_wall
from bhpop.likelihood.proposals.warped import Distribution, Proposal
from bhpop.runtime.errors import ConvergenceError, SpikeError
from bhpop.runtime.progress import progress_bar

MAX_ROUNDS, MAX_REFINEMENTS = 80, 3
POOLED_ROUNDS = 4
MOST_TERMS = 4_000_000
PILOT_DRAWS, TYPICAL_DRAWS, CHECKED_DRAWS = 16, 512, 8
# Draws for each free number in a round of `teach`.
LESSON_DRAWS, MAX_LESSONS, LESSON_LEVELLED = 1200, 8, 20
# One draw in a place that the proposal has missed gets this much of the next one, at most.
LARGEST_SHARE = 0.02
HOT_POWER, HOT_SHARE = 0.55, 0.35
# In ln(variance): how soon the surrogate falls beyond the variance cut.
WALL_WIDTH = 0.015


@dataclass(frozen=True)
class Round:
    """Independent latent rows, with their surrogate ln L."""

    proposal: Distribution
    latent: np.ndarray
    log_likelihood: np.ndarray
    _densities: dict[int, tuple[Distribution, np.ndarray]] = field(default_factory=dict)

    def log_density(self, proposal: Distribution) -> np.ndarray:
        """Of these rows under any proposal, worked out once."""
        if id(proposal) not in self._densities:
            self._densities[id(proposal)] = proposal, proposal.log_density(self.latent)
        return self._densities[id(proposal)][1]


def pooled(rounds: list[Round]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Latent rows, ln(prior/proposal) and ln L, as one sample from the average of the proposals."""
    latent = np.vstack([past.latent for past in rounds])
    counts: dict[int, tuple[Distribution, int]] = {}
    for past in rounds:
        earlier = counts.get(id(past.proposal), (past.proposal, 0))[1]
        counts[id(past.proposal)] = (past.proposal, earlier + len(past.latent))
    terms = [
        np.hstack([past.log_density(proposal) for past in rounds]) + np.log(count / len(latent))
        for proposal, count in counts.values()
    ]
    log_ratio = log_unit_normal(latent) - np.logaddexp.reduce(terms)
    return latent, log_ratio, np.concatenate([past.log_likelihood for past in rounds])


class AdaptiveSampler:
    """A proposal and a surrogate likelihood that follow the posterior together.

    With a `start` that already covers the posterior, tempering begins there and not at the prior.
    """

    def __init__(self, request: Request) -> None:
        self.target, self.max_variance = request.target, request.max_variance
        self.rng, self.start, model = request.rng, request.start, request.target.model
        self.values = model.prior_map.values
        self.proposal: Distribution = self.start or Proposal.standard(model.prior_map.dimensions)
        self.rounds: list[Round] = []
        self.calls = 0
        # The highest ln L of the present surrogate, and its row.
        self._peak: tuple[float, np.ndarray]
        self.typical = (
            self.start.draw(PILOT_DRAWS, self.rng)
            if self.start
            else model.draw_latent(PILOT_DRAWS, self.rng)
        )
        self.refresh()

    def log_surrogate(self, latent: np.ndarray, wall_width: float = WALL_WIDTH) -> np.ndarray:
        """The surrogate's ln L, which falls steeply beyond the variance cut."""
        self.calls += len(latent)
        # An evaluation has numbers for each event at each draw, which must not pile up.
        parts = np.array_split(latent, len(latent) * len(self.target.places) // MOST_TERMS + 1)
        found = (self.target.surrogate(self.values(part))[:2] for part in parts)
        value, variance = map(np.concatenate, zip(*found, strict=True))
        if value.max() > self._peak[0]:
            self._peak = value.max(), latent[[value.argmax()]]
        return np.asarray(value - variance_wall(variance, self.max_variance, wall_width))

    def log_start(self, latent: np.ndarray) -> np.ndarray:
        """ln of the density that tempering begins at."""
        return self.start.log_density(latent) if self.start else log_unit_normal(latent)

    def head_start(self, latent: np.ndarray) -> np.ndarray | float:
        """ln of that density over the prior."""
        return self.log_start(latent) - log_unit_normal(latent) if self.start else 0.0

    def _evaluated(self, proposal: Distribution, latent: np.ndarray) -> Round:
        return Round(proposal, latent, self.log_surrogate(latent))

    def draw(self, count: int) -> Round:
        """One more round from the present proposal."""
        self.rounds.append(self._evaluated(self.proposal, self.proposal.draw(count, self.rng)))
        return self.rounds[-1]

    def draw_checked(self, count: int) -> Round:
        """`draw`, with the full ln L for the heaviest few, which may be spikes of the picks."""
        latest = self.draw(count)
        weights = relative_weights(np.add(*pooled([latest])[1:]))
        heaviest = np.argsort(-weights)[:CHECKED_DRAWS]
        if effective_size(weights) < effective_size(capped(weights, CHECKED_DRAWS)) / 3:
            full = self.target.full(self.values(latest.latent[heaviest])).cut(self.max_variance)
            latest.log_likelihood[heaviest] = full.clip(max=latest.log_likelihood[heaviest])
        return latest

    def refit(
        self, latent: np.ndarray, log_ratio: np.ndarray, log_likelihood: np.ndarray, levelled: int
    ) -> None:
        """Move the proposal to these draws, with their `levelled` largest weights made equal."""
        weights = capped(relative_weights(log_ratio + log_likelihood), levelled)
        # A share of a hotter posterior keeps faint arms and modes within the proposal's reach.
        hotter = capped(relative_weights(log_ratio + HOT_POWER * log_likelihood), levelled + 10)
        weights, hotter = (limited(w, LARGEST_SHARE) for w in (weights, hotter))
        blend = (1 - HOT_SHARE) * weights + HOT_SHARE * hotter
        self.proposal = Proposal.fit(latent, blend, self.rng)
        self.typical = latent[self.rng.choice(len(latent), TYPICAL_DRAWS, p=weights)]

    def learn(self, rounds: int = POOLED_ROUNDS) -> None:
        """Move the proposal to the latest draws, whose large weights show what it has missed."""
        self.refit(*pooled(self.rounds[-rounds:]), levelled=1)

    def refresh(self, resolve: bool = False) -> None:
        """Pick the surrogate's points at the typical draws. `resolve` there first, if asked."""
        if resolve:
            self.target.resolve(self.values(self.typical[:TYPICAL_DRAWS]))
        self.target.focus(self.values(self.typical[:PILOT_DRAWS]), self.rng)
        self._peak = -np.inf, self.typical[:1]

    def refuse_spike(self) -> None:
        """For a sampler in trouble: raise if noise made the highest ln L that it has seen."""
        if self.max_variance == np.inf:
            variance = self.target.full(self.values(self._peak[1])).variance[0]
            if variance > SPIKE_FACTOR * variance_limit(len(self.target.places)):
                raise SpikeError(
                    "the fit is dominated by Monte Carlo error: the likelihood peaks where the "
                    f"variance of ln L is {variance:.0f}; use more posterior samples or injections"
                )

    def refine(self, count: int) -> None:
        """Refine the surrogate at `count` draws, and follow any tail that it had cut off."""
        for _ in range(MAX_REFINEMENTS):
            if not self.target.refine(
                self.values(self.typical[: min(count, TYPICAL_DRAWS)]), self.rng
            ):
                return
            if latest := self.rounds[-POOLED_ROUNDS:]:
                self.rounds[-POOLED_ROUNDS:] = [
                    self._evaluated(past.proposal, past.latent) for past in latest
                ]
                self.learn()

    def bridge(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The latest draws, as `pooled` gives them but with `start` in the place of the prior."""
        latent, log_ratio, log_likelihood = pooled(self.rounds[-POOLED_ROUNDS:])
        head_start = self.head_start(latent)
        return latent, log_ratio + head_start, log_likelihood - head_start

    def temper(self) -> AdaptiveSampler:
        """Raise the likelihood's power to 1, and refit until the proposal settles."""
        model, warm = self.target.model, self.start is not None
        batch = 128 * int(np.clip(model.prior_map.dimensions + 4, 8, 40) / (3.5 if warm else 1))
        self.find_support(batch)
        power, refreshed_at, settled = 0.0, 0.0, 0
        with progress_bar("Finding the posterior", None, "rounds") as bar:
            for _ in range(MAX_ROUNDS):
                latent, log_ratio, log_likelihood = self.bridge()
                if not np.isfinite(log_likelihood).any():
                    break
                power = next_power(log_ratio, log_likelihood, power, batch / 5)
                effective = effective_size(relative_weights(log_ratio + power * log_likelihood))
                enough = effective > batch / 5
                self.refit(latent, log_ratio, power * log_likelihood, 2 if enough else batch // 8)
                if (power > 6 * refreshed_at and not warm) or refreshed_at < power == 1:
                    self.refresh(resolve=power == 1)
                    refreshed_at = power
                settled += power == 1 and enough
                if settled >= (1 if warm else 3 if effective > 0.2 * len(latent) else 6):
                    self.require_precision()
                    return self
                self.draw(batch)
                bar.update()
        raise self.lost()

    def teach(self, wanted: int) -> AdaptiveSampler:
        """From `typical` draws to a proposal that is efficient enough for `wanted` draws."""
        self.refine(TYPICAL_DRAWS)
        self.proposal = Proposal.fit(self.typical, np.ones(len(self.typical)), self.rng)
        batch = LESSON_DRAWS * self.typical.shape[1]
        for lesson in range(1, MAX_LESSONS + 1):
            self.draw_checked(batch)
            latent, log_ratio, log_likelihood = pooled(self.rounds)
            weights = capped(relative_weights(log_ratio + log_likelihood), LESSON_LEVELLED)
            effective = effective_size(weights)
            if lesson > 1 and effective < lesson * batch / 100:
                raise self.lost()
            self.refit(latent, log_ratio, log_likelihood, LESSON_LEVELLED)
            if effective > 4 * wanted:
                break
        return self

    def lost(self) -> ConvergenceError:
        """The error for tempering that does not arrive."""
        self.refuse_spike()
        return ConvergenceError(
            f"the fit did not converge: no proposal followed the posterior of "
            f"{self.target.model.name}; narrow the priors or fix some parameters"
        )

    def require_precision(self) -> None:
        """Refuse typical draws that the wall could not bring within the variance cut."""
        if self.max_variance < np.inf:
            values = self.values(self.typical[:TYPICAL_DRAWS])
            if np.mean(self.target.surrogate(values).variance <= self.max_variance) < 0.02:
                raise self.target.why_nothing_fits(values, self.max_variance)

    def find_support(self, batch: int, least: int = 0) -> None:
        """Draw from the prior until enough draws have any likelihood to shape a proposal."""
        model, found = self.target.model, []
        fewest = 2 * model.prior_map.dimensions + 2
        for attempt in range(40):
            found.append(self.draw(batch))
            count = sum(np.isfinite(past.log_likelihood).sum() for past in found)
            if count > max(fewest, least) or (attempt >= 11 and count <= fewest):
                break
            self.target.focus(model.draw_prior(4 * PILOT_DRAWS, self.rng), self.rng)
        if count <= fewest:
            raise self.target.why_nothing_fits(model.draw_prior(512, self.rng), self.max_variance)
        latent, _, log_likelihood = pooled(found)
        self.rounds = [Round(self.proposal, latent, log_likelihood)]


def next_power(
    log_ratio: np.ndarray, log_likelihood: np.ndarray, power: float, wanted: float
) -> float:
    """The highest power of the likelihood that leaves `wanted` effective draws."""
    wanted = min(wanted, np.isfinite(log_likelihood).sum() / 3)
    for candidate in np.geomspace(1, max(power, 1e-6), 60):
        if effective_size(relative_weights(log_ratio + candidate * log_likelihood)) >= wanted:
            break
    return float(candidate)
