"""The sampler's proposal: a Student-t mixture, warped along each axis to follow skew and cliffs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from bhpop.catalogs.weights import effective_size, systematic_counts, weighted_quantiles
from bhpop.likelihood.proposals.student_mixture import Mixture
from bhpop.runtime.compute import shares_of, threaded

FAR, STEP, TAIL = 1000.0, 0.55, 1.3
MOST_FITTED, CACHED_ROWS = 16_384, 1024


class Distribution(Protocol):
    """Over the priors' latent unit normals."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` independent rows."""

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row, normalised."""


@dataclass(frozen=True)
class Proposal(Distribution):
    """Along each axis, the mixture's `knots` map linearly to that axis's row of `places`."""

    mixture: Mixture
    knots: np.ndarray
    places: np.ndarray

    @classmethod
    def standard(cls, dimensions: int) -> Proposal:
        """The prior, with heavier tails."""
        knots = np.array([-FAR, FAR])
        return cls(Mixture.standard(dimensions), knots, np.tile(knots, (dimensions, 1)))

    @classmethod
    def fit(cls, points: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Proposal:
        """To weighted rows."""
        if len(points) > MOST_FITTED:
            counts = systematic_counts(MOST_FITTED * weights / weights.sum(), rng)
            points, weights = points[counts > 0], counts[counts > 0].astype(float)
        reach = int(np.clip(np.log2(effective_size(weights) / 60), 1, 4))
        knots = STEP * np.arange(-reach, reach + 1)
        places = np.array([weighted_quantiles(axis, weights, ndtr(knots)) for axis in points.T])
        slopes = np.diff(places) / STEP
        slopes = np.maximum(slopes, 0.1 * slopes.mean(axis=1, keepdims=True) + 1e-9)
        # Beyond the last knots nothing is known, so the tails are made generous.
        ends = TAIL * slopes[:, [0, -1]]
        knots = np.concatenate([[-FAR], knots, [FAR]])
        steps = np.column_stack([ends[:, 0], slopes, ends[:, 1]]) * np.diff(knots)
        rising = np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)])
        places = rising - rising[:, [reach + 1]] + places[:, [reach]]
        unwarped = cls(Mixture.standard(len(places)), knots, places)._unwarp(points)[0]
        return cls(Mixture.fit(unwarped, weights, rng), knots, places)

    def _unwarp(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points in the mixture's own coordinates, and ln of the warp's Jacobian."""
        unwarped, log_jacobian = np.empty_like(points), np.zeros(len(points))
        for axis, places in enumerate(self.places):
            unwarped[:, axis] = np.interp(points[:, axis], places, self.knots)
            piece = np.searchsorted(places[1:-1], points[:, axis])
            log_jacobian += np.log(np.diff(places) / np.diff(self.knots))[piece]
        return unwarped, log_jacobian

    def _warp(self, unwarped: np.ndarray) -> np.ndarray:
        axes = zip(unwarped.T, self.places, strict=True)
        return np.column_stack([np.interp(axis, self.knots, places) for axis, places in axes])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._warp(self.mixture.draw(count, rng))

    def step_from(
        self, points: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """As `Mixture.step_from`."""
        return self._warp(self.mixture.step_from(self._unwarp(points)[0], lengths, rng))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        def some(rows: slice) -> np.ndarray:
            unwarped, log_jacobian = self._unwarp(points[rows])
            return np.asarray(self.mixture.log_density(unwarped) - log_jacobian)

        return np.hstack(threaded(some, shares_of(len(points), CACHED_ROWS)))


@dataclass(frozen=True)
class Blend(Distribution):
    """Mostly the last of `parts`. The others catch a posterior that has jumped away from it."""

    parts: Sequence[Distribution]

    @property
    def shares(self) -> np.ndarray:
        """Of each part."""
        shares = np.append(np.ones(len(self.parts) - 1), 3.0 * len(self.parts))
        return np.asarray(shares / shares.sum())

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        counts = zip(self.parts, rng.multinomial(count, self.shares), strict=True)
        return rng.permutation(np.vstack([part.draw(n, rng) for part, n in counts]))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        terms = [part.log_density(points) for part in self.parts] + np.log(self.shares)[:, None]
        return np.asarray(np.logaddexp.reduce(terms))
