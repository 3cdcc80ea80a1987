"""One hypothesis's likelihood of a growing catalog, from parts that every catalog shares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples
from bhpop.likelihood.compression.bins import on_grid
from bhpop.likelihood.compression.picks import compressed, importance_at
from bhpop.likelihood.compression.surrogate import CatalogTarget
from bhpop.likelihood.engine import sample_posterior
from bhpop.likelihood.evaluator import Evaluation, Evaluator, variance_wall
from bhpop.likelihood.exact import Likelihood
from bhpop.likelihood.proposals.adaptation import WALL_WIDTH
from bhpop.likelihood.target import ProductTarget, Target
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.formula import Draws, select_draws
from bhpop.populations.validation import check_model
from bhpop.studies.cures import cured
from bhpop.studies.forecast.hypotheses import Hypothesis
from bhpop.studies.forecast.new_events import event_sums

type Data = tuple[Catalog, Injections]
OBSERVED_DRAWS, PILOT_DRAWS, CORNER_DRAWS = 2000, 64, 512
# Samples of each event in a surrogate, and of each observed event in the full likelihood.
PICKS, OBSERVED_PICKS = 32, 512
# Injections for each new event, in a rough fit and in a close one.
INJECTIONS = (96, 768)
FEWEST_EVENTS = 80


class Observed:
    """The events observed so far under one hypothesis, compressed once for a whole study.

    Attributes:
        today: Their posterior.
    """

    def __init__(self, hypothesis: Hypothesis, data: Data, rng: np.random.Generator) -> None:
        self.model, self.max_variance = (
            hypothesis.fitted or hypothesis.model,
            hypothesis.max_variance,
        )
        target = CatalogTarget(cured(Likelihood(self.model, *data), **hypothesis.cures).full)
        self.today = sample_posterior(
            target, OBSERVED_DRAWS, rng, max_variance=self.max_variance, noise_allowed=True
        )
        self._whole = full = target.full
        # A later posterior may lie in any corner of today's, so all events keep support there.
        largest = np.zeros_like(full.samples.log_weight)
        for weights in full.normalised_weights(
            select_draws(self.today.values, slice(CORNER_DRAWS))
        ):
            np.maximum(largest, weights.max(axis=0), out=largest)
        reach = np.ceil(np.add.reduceat(largest, full.samples.starts) / 3)
        reach[-1] = max(len(target.places), 64)
        few, many = (
            compressed(full.samples, largest, n * reach, rng) for n in (PICKS, OBSERVED_PICKS)
        )
        self._surrogate = on_grid(Evaluator(self.model, full.population.coarse(), few, width=PICKS))
        self._full = replace(full, samples=many)

    def target(self, whole: bool) -> Target:
        """Their likelihood: on all samples and injections if `whole`."""
        full = partial(self._within_cut, self._whole if whole else self._full, False)
        surrogate = partial(self._within_cut, self._surrogate, True)
        return Target(self.model, full, surrogate, self._whole.samples.places[:-1])

    def _within_cut(self, evaluator: Evaluator, smooth: bool, draws: Draws) -> Evaluation:
        """A fit's cut has dealt with these events' Monte Carlo error, so it counts no further."""
        found, limit = evaluator(draws), self.max_variance
        if limit == np.inf:
            return found
        wall = variance_wall(found.variance, limit, WALL_WIDTH)
        value = found.log_likelihood - wall if smooth else found.cut(limit)
        return found._replace(log_likelihood=value, variance=0 * found.variance)


class Targets:
    """The `observed` events, and each run's selection term compressed once for a whole study.

    Attributes:
        near: Draws around which later posteriors are expected.
    """

    def __init__(
        self,
        hypothesis: Hypothesis,
        observed: Observed | None,
        runs: Sequence[Injections],
        new_events: set[int],
        rng: np.random.Generator,
    ) -> None:
        self.model = model = hypothesis.model
        self.near, self.observed = hypothesis.some_values(PILOT_DRAWS), observed
        if not observed:
            # With no data yet, the posterior of a small catalog spans much of the prior.
            broad = model.draw_prior(PILOT_DRAWS // 4, rng)
            self.near = {n: np.concatenate([self.near[n][: len(c)], c]) for n, c in broad.items()}
        self._selections = {}
        for run, injections in enumerate(runs):
            check_model(model, model.draw_prior(32), injections.coverage(model.cosmology))
            found = self._selection(injections)
            importance = importance_at(Evaluator(model, model.population, found), self.near)
            for count in sorted(new_events):
                quotas = max(count, FEWEST_EVENTS) * np.array(INJECTIONS)[:, None]
                self._selections[run, count] = [
                    compressed(found, importance, q, rng) for q in quotas
                ]

    def _selection(self, injections: Injections) -> WeightedSamples:
        return replace(
            WeightedSamples.of_injections(self.model, injections, "single"), stratified=True
        )

    def of(
        self,
        events: Mapping[int, Sequence[Samples]],
        close: bool,
        injections: Sequence[Injections] = (),
    ) -> Target:
        """For each run's new events, given as groups of (events, samples), and the observed ones.

        With `injections` of their own, nothing that the study shares is used.
        """
        total = sum(len(group) for groups in events.values() for group in groups)
        parts: list[Target] = []
        for run, groups in events.items():
            found = (
                self._selection(injections[run])
                if injections
                else self._selections[run, total][close]
            )
            sums = [replace(event_sums(self.model, groups), stratified=True), found]
            full = Evaluator(self.model, self.model.population, WeightedSamples.joined(sums))
            parts.append(CatalogTarget(full, PICKS))
        if self.observed:
            parts.append(self.observed.target(bool(injections)))
        return ProductTarget(parts)
