"""One hypothesis of a forecast, and its model's quick fits of a growing catalog."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.samples import Samples
from bhpop.catalogs.weights import effective_size, relative_weights
from bhpop.likelihood.adaptation import Search
from bhpop.likelihood.exact import Evaluator, Likelihood
from bhpop.likelihood.importance import Sampled, importance_sample, quick_sample
from bhpop.likelihood.proposal import Blend, Distribution, Proposal
from bhpop.likelihood.sparse import Rows, SelectionPoints, SparseTarget, thinned_target
from bhpop.likelihood.target import CatalogTarget, ProductTarget, Target
from bhpop.likelihood.tuning import TUNING_DRAWS
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws, draw_count
from bhpop.populations.population import CHUNK_DRAWS
from bhpop.studies.derived import Derived

type Data = tuple[Catalog, Injections]
PILOT_DRAWS, OBSERVED_DRAWS = 64, 2000
CLOSE_PICKS, CLOSE_ERROR = 320, 0.07
# Draws at a time, until the correction to ln(evidence) has this standard error.
CORRECTING_DRAWS, CORRECTION_ERROR = 32, 0.045
NOISE_DRAWS, EFFECTIVE_SAMPLES, MEAN_FACTOR, MAX_FACTOR = 16, 400, 4, 128


@dataclass(frozen=True)
class Hypothesis:
    """`truths` has a column for each parameter and for the rate: a posterior, or one row."""

    label: str
    model: Model
    truths: Draws

    def some_values(self, count: int) -> Draws:
        rows = np.linspace(0, draw_count(self.truths) - 1, count).astype(int)
        return {name: self.truths[name][rows] for name in self.model.parameters}


@dataclass(frozen=True)
class Analysis:
    """One model's fit of one catalog."""

    log_evidence: float
    posterior: Posterior
    growth: np.ndarray | None

    @classmethod
    def of(cls, model: Model, sampled: Sampled) -> Analysis:
        posterior = Posterior(model.reported(model.prior_map.values(sampled.scores[sampled.rows])))
        assert sampled.log_evidence is not None
        return cls(sampled.log_evidence, posterior, Derived(model, posterior).growth())

    def widths(self) -> dict[str, float]:
        return {name: q["q95"] - q["q05"] for name, q in self.posterior.quantiles().items()}

    def surroundings(self, model: Model, rng: np.random.Generator) -> Distribution:
        """Mostly this posterior's bulk, and partly the prior."""
        scores = model.prior_map.scores(self.posterior.draws)
        bulk = Proposal.fit(scores, np.ones(len(scores)), rng)
        return Blend([Proposal.standard(model.prior_map.dimensions), bulk])


def _new_parts(search: Search) -> list[SparseTarget]:
    assert isinstance(search.target, ProductTarget)
    return [part for part in search.target.parts if isinstance(part, SparseTarget)]


def refocused(search: Search) -> Search:
    """On points picked near the posterior found. Those of an earlier one clip its tails."""
    near = search.target.model.prior_map.values(search.proposal.draw(2 * CHUNK_DRAWS, search.rng))
    for part in _new_parts(search):
        part.pick_near(near)
    return Search(search.target, np.inf, search.rng, search.proposal).temper()


def sample_factors(searches: Sequence[Search], analyses: Sequence[Analysis]) -> list[np.ndarray]:
    """For the new events of each run: how many times as many samples a precise evidence needs.

    Nearly all of the noise comes from the few events that an edge of the population cuts through.
    """
    noises = []
    for search, analysis in zip(searches, analyses, strict=True):
        draws = search.target.model.values_of(analysis.posterior.draws)
        some = {name: column[:NOISE_DRAWS] for name, column in draws.items()}
        noises.append([part.noise(some) for part in _new_parts(search)])
    wanted = [EFFECTIVE_SAMPLES * np.max(run, axis=0) for run in zip(*noises, strict=True)]
    capped = [(some * min(MEAN_FACTOR / some.mean(), 1)).clip(1, MAX_FACTOR) for some in wanted]
    return [2 ** np.log2(some).round().astype(int) for some in capped]


class Contender:
    """What every catalog shares of one model's likelihood: the observed events, and the selection
    term of each run in `runs` at each number of new events."""

    def __init__(
        self,
        hypothesis: Hypothesis,
        data: Data | None,
        runs: Sequence[Data],
        new_events: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        self.hypothesis, self.model = hypothesis, hypothesis.model
        self.near = hypothesis.some_values(PILOT_DRAWS)
        self.precise: list[Evaluator] = []
        self.observed: list[Target] = []
        self.today: Analysis | None = None
        self.proposals: list[Distribution] = []
        posterior = None
        if data:
            likelihood = Likelihood(self.model, *data)
            search = Search(CatalogTarget(likelihood), np.inf, rng).temper()
            self.today = Analysis.of(self.model, importance_sample(search, OBSERVED_DRAWS))
            draws = self.model.values_of(self.today.posterior.draws)
            posterior = {name: column[:TUNING_DRAWS] for name, column in draws.items()}
            target, precise = thinned_target(likelihood, posterior, rng)
            self.observed, self.precise = [target], [precise]
            self.proposals = [search.proposal]
        else:
            # With no data yet, the posterior of a small catalog spans much of the prior.
            broad = self.model.draw_prior(PILOT_DRAWS // 4, rng)
            self.near = {
                name: np.append(c[: PILOT_DRAWS // 4], broad[name]) for name, c in self.near.items()
            }
        self.selections = [
            SelectionPoints.of(Likelihood(self.model, *run), self.near, posterior, new_events, rng)
            for run in runs
        ]

    def search(
        self,
        rows: Mapping[int, Rows],
        step: int,
        earlier: Sequence[Distribution],
        rng: np.random.Generator,
    ) -> Search:
        """For the observed events and the `rows` of the new ones by run, from `earlier` proposals.

        One light event can move a lowest mass far below where any earlier posterior put it.
        """
        prior_map, near, start = self.model.prior_map, self.near, None
        if earlier:
            start = Blend([Proposal.standard(prior_map.dimensions), *earlier])
            near = prior_map.values(
                np.vstack([earlier[-1].draw(CHUNK_DRAWS - 2, rng), earlier[0].draw(2, rng)])
            )
        new = [
            SparseTarget(self.model, some, self.selections[run][step], near, rng)
            for run, some in rows.items()
        ]
        return Search(ProductTarget(new + self.observed), np.inf, rng, start).temper()

    def refined(self, search: Search, samples: Sequence[Sequence[Samples]]) -> Analysis:
        """With an evidence corrected by more of the data, and by further `samples` of each run."""
        new = _new_parts(search)
        factors = self.precise + [part.enlarge(s) for part, s in zip(new, samples, strict=True)]
        # Points picked for a posterior may leave an event no support just beyond it, where the
        # further samples let it spread.
        for _ in range(2 if any(part.has_noisy_events for part in new) else 1):
            search = refocused(search)
        search.draw(2 * CLOSE_PICKS)
        search.learn()
        for _ in range(2):
            sampled = quick_sample(search, CLOSE_PICKS, CLOSE_ERROR)
            correction, error = self._correction(sampled, factors)
            if error < 3 * CORRECTION_ERROR:
                break
            search.target.grow()
        analysis = Analysis.of(self.model, sampled)
        return replace(analysis, log_evidence=analysis.log_evidence + correction)

    def _correction(self, sampled: Sampled, factors: Sequence[Evaluator]) -> tuple[float, float]:
        """The sparse likelihood's error varies little over a posterior, so a few draws find it."""
        errors = np.empty(0)
        for start in range(0, min(len(sampled.rows), 8 * CORRECTING_DRAWS), CORRECTING_DRAWS):
            rows = sampled.rows[start : start + CORRECTING_DRAWS]
            values = self.model.prior_map.values(sampled.scores[rows])
            precise = sum(factor(values).log_likelihood for factor in factors)
            errors = np.append(errors, precise - sampled.evaluation.log_likelihood[rows])
            effective = effective_size(relative_weights(errors))
            error = np.sqrt(max(1 / effective - 1 / len(errors), 0)) if effective else np.inf
            if error < CORRECTION_ERROR:
                break
        return float(logsumexp(errors) - np.log(len(errors))), float(error)
