"""One hypothesis of a forecast, and its model's quick fits of a growing catalog."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.catalogs.samples import Samples
from bhpop.likelihood.adaptation import Search
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.importance import Sampled, importance_sample
from bhpop.likelihood.proposal import Blend, Distribution, Proposal
from bhpop.likelihood.sparse import SelectionPoints, SparseTarget, event_rows, thinned_target
from bhpop.likelihood.target import CatalogTarget, ProductTarget, Target
from bhpop.populations.model import Model
from bhpop.populations.parts import Draws, draw_count
from bhpop.populations.population import CHUNK_DRAWS
from bhpop.studies.derived import Derived

Data = tuple[Catalog, Injections]
PILOT_DRAWS, OBSERVED_DRAWS, CORRECTING_DRAWS = 64, 2000, 32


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
    def of(cls, model: Model, sampled: Sampled) -> "Analysis":
        posterior = Posterior(model.reported(model.prior_map.values(sampled.scores[sampled.rows])))
        assert sampled.log_evidence is not None
        return cls(sampled.log_evidence, posterior, Derived(model, posterior).growth())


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
        self.likelihood = None if data is None else Likelihood(self.model, *data)
        self.observed: list[Target] = []
        self.today: Analysis | None = None
        self.proposals: list[Distribution] = []
        if self.likelihood:
            search = Search(CatalogTarget(self.likelihood), np.inf, rng).temper()
            self.today = Analysis.of(self.model, importance_sample(search, OBSERVED_DRAWS))
            self.observed = [thinned_target(self.likelihood, self.near, rng)]
            self.proposals = [search.proposal]
        else:
            # With no data yet, the posterior of a small catalog spans much of the prior.
            broad = self.model.draw_prior(PILOT_DRAWS // 4, rng)
            self.near = {
                name: np.append(c[: PILOT_DRAWS // 4], broad[name]) for name, c in self.near.items()
            }
        self.selections = [
            SelectionPoints.of(Likelihood(self.model, *run), self.near, new_events, rng)
            for run in runs
        ]

    def search(
        self,
        rows: Mapping[int, dict[str, np.ndarray]],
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

    def correction(self, search: Search, sampled: Sampled, samples: Sequence[Samples]) -> float:
        """What all the data, and these further `samples` of each run, add to ln(evidence).

        The sparse likelihood's error varies little over a posterior, so a few draws find it.
        """
        assert isinstance(search.target, ProductTarget)
        new = [part for part in search.target.parts if isinstance(part, SparseTarget)]
        factors = [
            part.precise(event_rows(self.model, s)) for part, s in zip(new, samples, strict=True)
        ]
        rows = np.sort(sampled.rows)[
            np.linspace(0, len(sampled.rows) - 1, CORRECTING_DRAWS).astype(int)
        ]
        values = self.model.prior_map.values(sampled.scores[rows])
        factors += [self.likelihood.full] if self.likelihood else []
        errors = (
            sum(f(values).log_likelihood for f in factors) - sampled.evaluation.log_likelihood[rows]
        )
        return float(logsumexp(errors) - np.log(len(rows)))
