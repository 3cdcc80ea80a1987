"""Many detections of one truth, and what each says about a model: its ln L and its score.

The covariance of the scores is the information per event (Gair et al. 2022, arXiv:2205.07893).
Every event has two independent sets of samples. Products across the two are free of their noise,
which would otherwise pass for information.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.likelihood.evaluator import Evaluator
from bhpop.likelihood.weighted_samples import WeightedSamples
from bhpop.populations.core.formula import Draws
from bhpop.populations.model import Model
from bhpop.simulators.detector.plans import Run
from bhpop.simulators.mock.future import draw_future
from bhpop.studies.forecast.new_events import event_sums, samples_needed

# Samples in each set: at first, and the effective ones aimed at.
FIRST_SAMPLES, EFFECTIVE_SAMPLES = 128, 24
# A score is a central difference, over a step that changes the events' ln L by about this.
FIRST_STEP, LARGEST_STEP, CHANGE = 0.02, 0.1, 0.01
# An event that a model all but excludes counts as this ln(likelihood ratio).
EXCLUDED = -20.0
# A model is matched to the truth for the catalog size at which their ln L differ by about this.
TELLING, MATCHED_SIZES = 5.0, (200, 100_000)
MAX_ITERATIONS, PRIOR_STARTS = 15, 64
# In ln L at that size. The expansion itself covers a step that gains less.
CONVERGED = 0.1


class Expansion(NamedTuple):
    """A model's ln L less the truth's, and its scores, about one point.

    Attributes:
        terms: As (1 + latent axes, 2 sets of samples, events).
        mean: Their expected values for one event.
    """

    terms: np.ndarray
    mean: np.ndarray


def cross_covariance(terms: np.ndarray) -> np.ndarray:
    """Of the rows of `Expansion.terms`, without their samples' noise or negative variances."""
    first, second = (terms - terms.mean(axis=-1, keepdims=True)).swapaxes(0, 1)
    scales = np.outer(*[first.std(axis=1) + 1e-12] * 2)
    product = first @ second.T / terms.shape[-1] / scales
    sizes, axes = np.linalg.eigh((product + product.T) / 2)
    return np.asarray((axes * sizes.clip(0)) @ axes.T * scales)


class EventPool:
    """`count` detections in one run, from `model` at the values of `truth` and its `rate`."""

    def __init__(
        self,
        model: Model,
        truth: Mapping[str, float],
        run: Run,
        injections: Injections,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        future = draw_future(model, truth, [run], count, rng)
        self.yearly, self.injections = future.runs[0].yearly, injections
        counts = samples_needed(future, model, FIRST_SAMPLES, EFFECTIVE_SAMPLES)
        self._groups = [g for _ in range(2) for g in future.reshifted(rng).even_samples(counts)[0]]
        self._evaluators: dict[Model, Evaluator] = {}
        self._steps: dict[Model, np.ndarray] = {}
        self._truth = self._log_likelihood(model, future.truth)[0]
        self._supported = np.isfinite(self._truth).all(axis=0)

    def evaluator(self, model: Model) -> Evaluator:
        """Over the first set of samples of every event, and then the second."""
        if model not in self._evaluators:
            found = WeightedSamples.of_injections(model, self.injections, "single")
            sums = WeightedSamples.joined([event_sums(model, self._groups), found])
            self._evaluators[model] = Evaluator(model, model.population, sums)
        return self._evaluators[model]

    def _log_likelihood(self, model: Model, draws: Draws) -> np.ndarray:
        found = self.evaluator(model)(draws).event_log_likelihood
        return found.reshape(len(found), 2, -1).astype(float)

    def log_ratios(self, model: Model, latent: np.ndarray) -> np.ndarray:
        """ln of each event's likelihood over the truth's, as (rows of `latent`, 2, events)."""
        found = self._log_likelihood(model, model.prior_map.values(latent))[..., self._supported]
        return np.asarray(np.fmax(found - self._truth[:, self._supported], EXCLUDED))

    def expansion(self, model: Model, latent: np.ndarray) -> Expansion:
        """About one latent row."""
        axes, here = np.eye(len(latent)), self.log_ratios(model, latent[None])
        if (steps := self._steps.get(model)) is None:
            changes = (self.log_ratios(model, latent + FIRST_STEP * axes) - here).std(axis=(1, 2))
            steps = np.minimum(FIRST_STEP * CHANGE / (changes + 1e-12), LARGEST_STEP)
            self._steps[model] = steps
        ends = self.log_ratios(model, latent + np.vstack([steps * axes, -steps * axes]))
        upper, lower = np.split(ends, 2)
        gains = _expected(np.concatenate([here, ends]))
        slopes = np.subtract(*np.split(gains[1:], 2)) / (2 * steps)
        scores = (upper - lower) / (2 * steps[:, None, None])
        return Expansion(np.concatenate([here, scores]), np.append(gains[0], slopes))

    def closest(self, model: Model, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The latent row at which `model` fits best. What no data fix stays at the first start."""

        def loss(latent: np.ndarray, size: float) -> np.ndarray:
            misfit = -size * _expected(self.log_ratios(model, latent))
            cost = misfit + ((latent - start) ** 2).sum(axis=1) / 2
            return np.where(model.allowed(model.prior_map.values(latent)), cost, np.inf)

        if (misfits := -_expected(self.log_ratios(model, starts)))[0] < 1e-9:
            return np.asarray(starts[0])
        latent, start = starts[misfits.argmin()], starts[0]
        if misfits.min() > TELLING / MATCHED_SIZES[0]:
            starts = np.vstack([latent, model.draw_latent(PRIOR_STARTS, rng)])
            latent = starts[loss(starts, MATCHED_SIZES[0]).argmin()]
        for _ in range(MAX_ITERATIONS):
            terms, mean = self.expansion(model, latent)
            size = float(np.clip(TELLING / max(-mean[0], 1e-12), *MATCHED_SIZES))
            curvature = size * cross_covariance(terms[1:]) + np.eye(len(latent))
            step = np.linalg.solve(curvature, size * mean[1:] - (latent - start))
            tried = latent + np.outer([0, 0.05, 0.2, 0.5, 1], step)
            losses = loss(tried, size)
            latent = tried[losses.argmin()]
            if losses[0] - losses.min() < CONVERGED:
                break
        return latent


def _expected(log_ratios: np.ndarray) -> np.ndarray:
    """The expected ln(likelihood ratio) of one event, for each row: minus a KL divergence.

    The mean ratio is 1, and dividing by the pool's own removes most of its noise. A mean far
    from 1 is real: the model then expects events of a kind that the truth never makes.
    """
    average, noise = log_ratios.mean(axis=1), np.diff(log_ratios, axis=1).var(axis=(1, 2)) / 4
    ratios = np.exp(average.clip(max=-EXCLUDED))
    chance = 0.01 + 5 * np.hypot(ratios.std(axis=1), average.std(axis=1)) / ratios.shape[1] ** 0.5
    return np.asarray(
        average.mean(axis=1) - (np.log(ratios.mean(axis=1)) - noise / 2).clip(-chance, chance)
    )
