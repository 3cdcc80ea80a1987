"""Catalogs so large that ln L is quadratic: they follow from the information per event."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.likelihood.engine import PosteriorDraws
from bhpop.likelihood.hard_edges import find_hard_edge
from bhpop.populations.model import Model
from bhpop.runtime.runner import task_generator
from bhpop.simulators.detector.plans import Run
from bhpop.simulators.mock.injections import InjectionCampaign
from bhpop.studies.forecast.hypotheses import Hypothesis
from bhpop.studies.forecast.pools import EventPool, cross_covariance
from bhpop.studies.forecast.power import Outcomes
from bhpop.studies.posterior.curves import PosteriorCurves
from bhpop.studies.validation.mock_fits import one_of

# For each hypothesis: independent pools, the events in each, and the catalogs that each gives.
POOLS, POOL_EVENTS, POOL_CATALOGS = 16, 2048, 250
POOL_INJECTIONS, EDGE_EVENTS = 50_000, 128
WIDTH_CATALOGS, WIDTH_DRAWS = 4, 1000
# In its prior's standard deviations: a true value beyond this lies on that prior's edge.
EDGE_OF_PRIOR = 3.5
GROWTH_STEP = 0.05


@dataclass(frozen=True)
class PoolJob:
    """Pool `number` belongs to each hypothesis in turn. Each run has its own `injections`."""

    hypotheses: Sequence[Hypothesis]
    plan: Sequence[Run]
    injections: Sequence[Injections]
    seed: int

    @classmethod
    def of(
        cls,
        hypotheses: Sequence[Hypothesis],
        plan: Sequence[Run],
        campaigns: Sequence[InjectionCampaign],
        seed: int,
    ) -> PoolJob:
        """With injections drawn from each run's campaign."""
        rng = task_generator(seed, 2)
        return cls(hypotheses, plan, [c.draw(POOL_INJECTIONS, rng) for c in campaigns], seed)

    def _pool(
        self, side: int, truth: dict[str, float], run: int, count: int, rng: np.random.Generator
    ) -> EventPool:
        model = self.hypotheses[side].model
        return EventPool(model, truth, self.plan[run], self.injections[run], count, rng)

    def with_matched_rival(self) -> PoolJob:
        """With the second hypothesis at the values with which it fits the first one best."""
        (first, rival), rng = self.hypotheses, task_generator(self.seed, 3)
        pool = self._pool(0, truth := one_of(first.truths, rng), -1, 4 * POOL_EVENTS, rng)
        latent = pool.closest(rival.model, rival.starts(first, truth), rng)
        return replace(
            self, hypotheses=[first, rival.at(rival.model.prior_map.values(latent[None]))]
        )

    def obstacle(self) -> str | None:
        """Why no catalog's ln L would be quadratic, if so."""
        rng = task_generator(self.seed, 4)
        for side, hypothesis in enumerate(self.hypotheses):
            model, truth = hypothesis.model, hypothesis.typical
            latent = hypothesis.latent
            if np.abs(latent).max() > EDGE_OF_PRIOR:
                name = model.latent_names()[np.abs(latent).argmax()]
                return f"the true {name} of {model.name} lies on the edge of its prior"
            evaluator = self._pool(side, truth, -1, EDGE_EVENTS, rng).evaluator(model)
            nearby = latent + np.outer([0, -0.3, 0.3], np.ones_like(latent))
            if edge := find_hard_edge(evaluator, nearby):
                return f"{edge} moves a hard edge of {model.name}"
        return None

    def __call__(self, number: int) -> dict[str, Any]:
        repeat, side = divmod(number, len(self.hypotheses))
        rng, own = task_generator(self.seed, 5, side, repeat), self.hypotheses[side]
        truth = one_of(own.truths, rng)
        pools = [self._pool(side, truth, run, POOL_EVENTS, rng) for run in range(len(self.plan))]
        centres = [pools[-1].closest(h.model, h.starts(own, truth), rng) for h in self.hypotheses]
        pairs, runs = list(zip((h.model for h in self.hypotheses), centres, strict=True)), []
        for pool in pools:
            terms, means = zip(*(pool.expansion(*pair) for pair in pairs), strict=True)
            moments = {"mean": np.hstack(means), "covariance": cross_covariance(np.vstack(terms))}
            runs.append(moments | {"yearly": pool.yearly})
        record = {"pool": number, "hypothesis": side, "truth": truth, "latent": centres}
        return record | {"runs": runs, "growth": [_linear_growth(*pair) for pair in pairs]}


def _linear_growth(model: Model, latent: np.ndarray) -> np.ndarray | None:
    """The model's measure of growth at `latent`, and then its slope along each axis."""
    steps = GROWTH_STEP * np.eye(len(latent))
    rows = np.vstack([latent, latent + steps, latent - steps])
    growth = PosteriorCurves(
        model, Posterior(model.reported(model.prior_map.values(rows)))
    ).growth()
    if growth is None:
        return None
    return np.append(growth[0], np.subtract(*np.split(growth[1:], 2)) / (2 * GROWTH_STEP))


class Knowledge(NamedTuple):
    """A normal over a model's latent axes, and the evidence, before any new event."""

    model: Model
    mean: np.ndarray
    precision: np.ndarray
    log_evidence: float

    @classmethod
    def of(cls, model: Model, today: PosteriorDraws | None) -> Knowledge:
        """The prior, or `today`'s posterior."""
        if today is None:
            size = model.prior_map.dimensions
            return cls(model, np.zeros(size), np.eye(size), -model.log_allowed_share)
        latent = today.latent[today.rows]
        precision = np.linalg.inv(np.atleast_2d(np.cov(latent.T)))
        return cls(model, latent.mean(axis=0), precision, today.log_evidence or 0.0)

    def updated(self, centre: np.ndarray, sums: np.ndarray, information: np.ndarray) -> _Normal:
        """Each row of `sums` is one catalog's ln L at `centre`, and then its score."""
        offset, covariance = centre - self.mean, np.linalg.inv(information + self.precision)
        pulls = sums[:, 1:] - self.precision @ offset
        fit = np.vecdot(pulls @ covariance, pulls) - offset @ self.precision @ offset
        narrowing = np.linalg.slogdet(self.precision @ covariance)[1]
        log_evidence = self.log_evidence + sums[:, 0] + (fit + narrowing) / 2
        return _Normal(centre, pulls @ covariance, covariance, log_evidence)


class _Normal(NamedTuple):
    """Posteriors of many catalogs. `shifts` are their means less `centre`."""

    centre: np.ndarray
    shifts: np.ndarray
    covariance: np.ndarray
    log_evidence: np.ndarray


@dataclass(frozen=True)
class NormalCatalogs:
    """Catalogs of any size, from the records of `PoolJob`. Sizes count new events."""

    pools: Sequence[dict[str, Any]]
    knowledge: Sequence[Knowledge]
    plan: Sequence[Run]
    seed: int

    def outcomes(self, count: int, measured: bool) -> list[Outcomes]:
        """Under each hypothesis; with the posteriors' widths if `measured`."""
        sides = len(self.knowledge)
        return [
            Outcomes.joined([self._of(pool, count, measured) for pool in self.pools[side::sides]])
            for side in range(sides)
        ]

    def _of(self, pool: dict[str, Any], count: int, measured: bool) -> Outcomes:
        # The same random numbers at every size make each curve smooth.
        rng, runs = task_generator(self.seed, 6, pool["pool"]), pool["runs"]
        yearly, lengths = np.array([r["yearly"] for r in runs]), [run.years for run in self.plan]
        lengths[-1] = 2 * (count + 100) / yearly[-1]
        passed, times = np.cumsum([0, *(yearly * lengths)]), np.cumsum([0, *lengths])
        mean, covariance = (
            np.tensordot(np.diff(passed.clip(max=count)), [run[key] for run in runs], 1)
            for key in ("mean", "covariance")
        )
        noise = rng.standard_normal((POOL_CATALOGS, len(mean)))
        sums, start, fits = mean + noise @ _root(covariance), 0, []
        for known, centre in zip(self.knowledge, pool["latent"], strict=True):
            own, start = np.s_[start : start + len(centre) + 1], start + len(centre) + 1
            fits.append(known.updated(np.array(centre), sums[:, own], covariance[own, own][1:, 1:]))
        statistics = {}
        if len(fits) == 2:
            statistics["log_bayes_factor"] = fits[0].log_evidence - fits[1].log_evidence
        for fit, (growth, *slope) in [
            (f, g) for f, g in zip(fits, pool["growth"], strict=True) if g
        ][:1]:
            score = (growth + fit.shifts @ slope) / np.sqrt(slope @ fit.covariance @ slope)
            statistics["growth_credibility"] = credibility(ndtr(score), score)
        side = pool["hypothesis"]
        widths = _widths(self.knowledge[side].model, fits[side], rng) if measured else {}
        years = np.interp(rng.gamma(count, size=POOL_CATALOGS), passed, times)
        return Outcomes({name: column[None] for name, column in statistics.items()}, years, widths)


def credibility(share: Any, score: Any) -> Any:
    """The `share` of a posterior above zero. Its `score`, mean over width, breaks any tie."""
    return (1 - 1e-6) * share + 1e-6 * (0.5 + np.arctan(score) / np.pi)


def _root(covariance: np.ndarray) -> np.ndarray:
    sizes, axes = np.linalg.eigh(covariance)
    return np.asarray((axes * np.sqrt(sizes.clip(0))) @ axes.T)


def _widths(model: Model, fit: _Normal, rng: np.random.Generator) -> dict[str, np.ndarray]:
    scatter = rng.standard_normal((WIDTH_DRAWS, len(fit.centre))) @ _root(fit.covariance)
    latent = fit.centre + fit.shifts[:WIDTH_CATALOGS, None] + scatter
    columns = model.reported(model.prior_map.values(latent.reshape(-1, len(fit.centre))))
    return {
        name: np.ptp(np.quantile(column.reshape(latent.shape[:2]), [0.05, 0.95], axis=1), axis=0)
        for name, column in columns.items()
    }
