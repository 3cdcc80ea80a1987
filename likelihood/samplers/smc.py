"""Sequential Monte Carlo, for many parameters. It needs no gradient, so hard edges are no obstacle.

Particles are tempered on the surrogate. They take Metropolis steps that leave a fitted proposal
unchanged, and so are long wherever that proposal is good (Karamanis & Seljak 2022).
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bhpop.catalogs.weights import effective_size, relative_weights, systematic_counts
from bhpop.likelihood.chains import weighted_by_full
from bhpop.likelihood.engine import PosteriorDraws, Request
from bhpop.likelihood.proposals.adaptation import MAX_ROUNDS, AdaptiveSampler, next_power
from bhpop.likelihood.proposals.warped import Proposal
from bhpop.likelihood.samplers import importance
from bhpop.runtime.errors import ConvergenceError
from bhpop.runtime.progress import progress_bar

# The most that any axis may be correlated with itself a move earlier: in tempering, and after it.
# With many axes, loose moves leave the particles behind the tempered posterior for good.
LOOSE_MEMORY, FIRM_MEMORY, FINAL_MEMORY = 0.85, 0.6, 0.3
# In standard errors, the most that any axis's mean may shift in the last move.
MAX_DRIFT = 3.5
# With a third as many, a mode that is faint at first is often lost.
ISLAND_SIZE = 1600
TEMPERING_STEPS, MAX_STEPS, REFIT_STEPS, SNAPSHOTS = 6, 1500, 12, 4
# In all. Particles that need more are stuck, and would otherwise go on for an hour.
STEPS_PER_AXIS = 150
ACCEPTANCE = 0.25
MAX_ATTEMPTS, MAX_MOVES = 4, 12
MAX_IMPORTANCE_DIMENSIONS = 30


def sample(request: Request) -> PosteriorDraws:
    """Draws, with the evidence.

    Particles cross between modes too slowly to weigh them well. So wherever it is affordable,
    they only teach a proposal, and independent draws from that give the answer.
    """
    particles = Particles(AdaptiveSampler(request), ISLAND_SIZE).temper()
    wanted = request.effective_draws
    if request.target.model.prior_map.dimensions <= MAX_IMPORTANCE_DIMENSIONS:
        with suppress(ConvergenceError):
            draws = importance.finish(particles.search.teach(wanted), wanted, 0)
            if draws.ess >= wanted:
                return draws
    return _finish(request, particles)


def _finish(request: Request, particles: Particles) -> PosteriorDraws:
    """The particles themselves as the draws."""
    search, wanted = particles.search, request.effective_draws
    search.refine(wanted)
    for _ in range(MAX_ATTEMPTS):
        particles.follow_surrogate()
        particles.resample(max(particles.size, int(0.8 * wanted)))
        particles.settle()
        draws = _harvest(request, particles)
        if draws.ess >= wanted:
            break
        search.target.grow()
        search.refresh()
    diagnostics = {"sampler": "smc", "cheap_calls": search.calls, "full_calls": len(draws.latent)}
    return replace(draws, rows=request.rng.permutation(draws.rows), diagnostics=diagnostics)


def _harvest(request: Request, particles: Particles) -> PosteriorDraws:
    """Take particles whenever they have forgotten their past, unless few would be effective."""
    chains, ess, known = np.empty((0, 2, particles.latent.shape[1])), 0.0, None
    count = particles.size
    while True:
        islands = particles.latent.reshape(2, particles.size, -1).swapaxes(0, 1)
        chains = np.vstack([chains, request.rng.permutation(islands)[:count]])
        ess += 2 * count / particles.inflation
        draws = weighted_by_full(request, chains, ess, particles.search.log_surrogate, known)
        shortfall, known = request.effective_draws / (draws.ess + 1e-9), draws.evaluation
        if shortfall <= 1 or len(chains) * shortfall > 3 * particles.size:
            return draws
        count = min(int(len(chains) * (1.08 * shortfall - 1)), particles.size)
        # The next ones are these same particles, moved on.
        particles.inflation += 2
        particles.move(FINAL_MEMORY, MAX_STEPS)


class Particles:
    """Two islands of `size` rows. Each moves by a proposal fitted to the other, to stay unbiased.

    Attributes:
        gain: ln(posterior / starting distribution), of which they follow the `power`.
        inflation: The variance of their means, over that of as many independent draws.
    """

    def __init__(self, search: AdaptiveSampler, size: int) -> None:
        self.search, self.rng, self.size = search, search.rng, size
        search.find_support(2 * size, least=size // 4)
        self.latent, self.log_weight, self.gain = search.bridge()
        search.rounds.clear()
        self.power, self.inflation, self.length, self.jump_share = 0.0, 1.0, 0.5, 0.3
        self.steps = 0

    def temper(self) -> Particles:
        """Raise the power to 1, and pick the surrogate's samples anew on the way."""
        search, refreshed_at, axes = self.search, 0.0, self.latent.shape[1]
        memory = LOOSE_MEMORY if axes <= MAX_IMPORTANCE_DIMENSIONS else FIRM_MEMORY
        with progress_bar("Finding the posterior", None, "rounds") as bar:
            for _ in range(MAX_ROUNDS):
                self.log_weight -= self.power * self.gain.clip(-1e30)
                self.power = next_power(self.log_weight, self.gain, self.power, 0.8 * self.size)
                self.log_weight += self.power * self.gain
                self.resample(self.size)
                self.move(memory, TEMPERING_STEPS + axes // 2)
                bar.update()
                if self.power > 6 * refreshed_at or self.power == 1:
                    search.refresh(resolve=self.power == 1)
                    if self.power == 1:
                        search.require_precision()
                        return self
                    self.follow_surrogate()
                    refreshed_at = self.power
        raise search.lost()

    def settle(self) -> None:
        """Move until no mean drifts. A narrow mode that appeared late takes long to fill."""
        for _ in range(MAX_MOVES):
            before = self._table()
            self.move(FINAL_MEMORY, MAX_STEPS, least=2 * REFIT_STEPS)
            drift = (self._table() - before).mean(axis=0) / (before.std(axis=0) + 1e-12)
            if np.abs(drift).max() * self.size**0.5 < MAX_DRIFT:
                return
            self.search.refuse_spike()
        raise self.search.lost()

    def follow_surrogate(self) -> None:
        """Weight the particles for a surrogate that has changed."""
        earlier, self.gain = self.gain, self._gain(self.latent)
        self.log_weight += self.power * (self.gain - earlier)

    def _gain(self, latent: np.ndarray) -> np.ndarray:
        return self.search.log_surrogate(latent) - self.search.head_start(latent)

    def resample(self, size: int) -> None:
        """To islands of equal weights."""
        weights = relative_weights(self.log_weight).reshape(2, -1)
        if not weights.any(axis=1).all():
            raise self.search.lost()
        counts = np.hstack([systematic_counts(size * w / w.sum(), self.rng) for w in weights])
        rows, old = np.repeat(np.arange(len(counts)), counts), len(counts)
        self.inflation = 2 * size * ((self.inflation - 1) / old + 1 / effective_size(counts))
        self.latent, self.gain, self.size = self.latent[rows], self.gain[rows], size
        self.log_weight = np.zeros(2 * size)

    def move(self, memory: float, most: int, least: int = 0) -> None:
        """Step until no axis is correlated with its start by more than `memory`."""
        rng, count, snapshots = self.rng, 2 * self.size, list[np.ndarray]()
        start = now = self._standardised()
        for step in range(most):
            self.steps += 1
            if self.steps > STEPS_PER_AXIS * max(self.latent.shape[1], 10):
                raise self.search.lost()
            if step % (REFIT_STEPS // 2) == 0:
                snapshots = [*snapshots[1 - SNAPSHOTS :], self.latent.reshape(2, self.size, -1)]
            if step % REFIT_STEPS == 0:
                others = np.concatenate(snapshots, axis=1)[::-1]
                proposals = [Proposal.fit(rows, np.ones(len(rows)), rng) for rows in others]
                surplus = self._surplus(proposals, self.latent, self.gain)
            jumps = rng.random(count) < self.jump_share
            lengths = np.where(
                jumps, 1, (self.length * rng.lognormal(0, 0.6, count)).clip(max=0.99)
            )
            islands = zip(proposals, np.split(self.latent, 2), np.split(lengths, 2), strict=True)
            trial = np.vstack([p.step_from(rows, own, rng) for p, rows, own in islands])
            gain = self._gain(trial)
            trial_surplus = self._surplus(proposals, trial, gain)
            taken = rng.exponential(size=count) > surplus - trial_surplus
            self.latent = np.where(taken[:, None], trial, self.latent)
            self.gain[taken], surplus[taken] = gain[taken], trial_surplus[taken]
            before, now = now, self._standardised()
            memories = np.einsum("pa,pa->a", start, now) / count
            self._adapt(jumps, taken, (now - before)[:, memories.argmax()] ** 2)
            if (left := memories.max()) < memory and step >= least:
                break
        self.inflation = 1 + left**2 * (self.inflation - 1)
        self.search.typical = rng.permutation(self.latent)

    def _adapt(self, jumps: np.ndarray, taken: np.ndarray, travel: np.ndarray) -> None:
        """Only jumps cross between modes. They get their share of the slowest axis's `travel`."""
        self.length = min(self.length * np.exp(2 * (taken[~jumps].mean() - ACCEPTANCE)), 2)
        far, near = travel[jumps].mean(), travel[~jumps].mean()
        self.jump_share += 0.3 * (np.clip(far / (far + near + 1e-12), 0.05, 0.8) - self.jump_share)

    def _table(self) -> np.ndarray:
        return np.column_stack([self.latent, self.gain])

    def _standardised(self) -> np.ndarray:
        """Clipped, since a few far particles would otherwise decide every correlation."""
        table = self._table()
        table = table.clip(*np.quantile(table[::3], [0.04, 0.96], axis=0))
        return (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-12)

    def _surplus(
        self, proposals: list[Proposal], latent: np.ndarray, gain: np.ndarray
    ) -> np.ndarray:
        """ln of the tempered posterior over each island's proposal."""
        islands = zip(proposals, np.split(latent, 2), strict=True)
        log_proposal = np.hstack([proposal.log_density(rows) for proposal, rows in islands])
        return self.search.log_start(latent) + self.power * gain - log_proposal
