"""A mixture of Student-t distributions, fitted to weighted draws."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bhpop.catalogs.weights import effective_size

DEGREES = 14.0
DEFENSIVE_SHARE, DEFENSIVE_WIDTH = 0.1, 1.15


@dataclass(frozen=True)
class Mixture:
    """One row of each array for each component."""

    shares: np.ndarray
    means: np.ndarray
    roots: np.ndarray  # Cholesky factors of the scale matrices

    @classmethod
    def standard(cls, dimensions: int) -> Mixture:
        """One component at the origin, of unit scale."""
        return cls(np.ones(1), np.zeros((1, dimensions)), np.eye(dimensions)[None])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` independent rows."""
        component = rng.choice(len(self.shares), count, p=self.shares)
        normal = rng.standard_normal((count, self.means.shape[1]))
        normal /= np.sqrt(rng.chisquare(DEGREES, count) / DEGREES)[:, None]
        return self.means[component] + self._shaped(component, normal)

    def step_from(
        self, points: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A reversible step that keeps this distribution. A length of 1 is a fresh draw.

        A Student-t is a normal of random scale. Given a point's component and scale, this is a
        Crank-Nicolson step of that normal (Cotter et al. 2013).
        """
        (terms, distances), size = self._terms(points), points.shape[1]
        component = (terms + rng.gumbel(size=terms.shape)).argmax(axis=0)
        scale = DEGREES + distances[component, np.arange(len(points))]
        scale /= rng.chisquare(DEGREES + size, len(points))
        noise = rng.standard_normal(points.shape) * (lengths * scale**0.5)[:, None]
        centres = self.means[component]
        moved = centres + np.sqrt(1 - lengths**2)[:, None] * (points - centres)
        moved += self._shaped(component, noise)
        moved[lengths == 1] = self.draw(int(np.sum(lengths == 1)), rng)
        return moved

    def _shaped(self, component: np.ndarray, noise: np.ndarray) -> np.ndarray:
        for place, root in enumerate(self.roots):
            noise[component == place] @= root.T
        return noise

    def _terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ln(share × density) and the squared distance, as (components, points)."""
        size = self.means.shape[1]
        whitened = np.linalg.inv(self.roots) @ (points.T - self.means[:, :, None])
        distances = np.einsum("kin,kin->kn", whitened, whitened)
        log_scale = np.log(self.shares) - np.log(np.diagonal(self.roots, 0, 1, 2)).sum(axis=1)
        log_scale += gammaln((DEGREES + size) / 2) - gammaln(DEGREES / 2)
        log_scale -= size / 2 * np.log(DEGREES * np.pi)
        return log_scale[:, None] - (DEGREES + size) / 2 * np.log1p(distances / DEGREES), distances

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row, normalised."""
        terms = self._terms(points)[0]
        peak = terms.max(axis=0)
        return np.asarray(peak + np.log(np.exp(terms - peak).sum(axis=0)))

    @classmethod
    def fit(cls, points: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Mixture:
        """Expectation-maximisation, with as many components as the effective draws support."""
        kept = weights > 1e-3 * weights.mean()
        points, weights = points[kept], weights[kept] / weights[kept].sum()
        effective, size = effective_size(weights), points.shape[1]
        count = int(np.clip(effective / (25 * size + 50), 1, 16))
        centre = weights @ points
        overall = (weights * (points - centre).T) @ (points - centre)
        overall += np.diag(np.diag(overall) * size / effective + 1e-12)
        root = np.linalg.cholesky(overall)
        starts = points[_spread_out((points - centre) @ np.linalg.inv(root).T, weights, count, rng)]
        mixture = cls(
            np.full(count, 1 / count), 0.7 * starts + 0.3 * centre, np.stack([root] * count)
        )
        for _ in range(12 if count > 1 else 3):
            terms, distances = mixture._terms(points)
            belonging = np.exp(terms - terms.max(axis=0))
            belonging *= weights / belonging.sum(axis=0)
            shares = belonging.sum(axis=1) + 1e-9
            pull = belonging * (DEGREES + size) / (DEGREES + distances)
            means = pull @ points / (pull.sum(axis=1)[:, None] + 1e-12)
            offsets = points.T - means[:, :, None]
            scatter = (offsets * pull[:, None]) @ offsets.transpose(0, 2, 1)
            # Shrinking towards the overall shape keeps a thin component from collapsing.
            prior = size / effective
            scales = (scatter + prior * overall) / (shares + prior)[:, None, None]
            mixture = cls(shares / shares.sum(), means, np.linalg.cholesky(scales))
        # One wide component with weaker correlations covers what the others miss.
        root = np.linalg.cholesky((overall + np.diag(np.diag(overall))) / 2)
        return cls(
            np.append(mixture.shares * (1 - DEFENSIVE_SHARE), DEFENSIVE_SHARE),
            np.vstack([mixture.means, centre]),
            np.vstack([mixture.roots, DEFENSIVE_WIDTH * root[None]]),
        )


def _spread_out(
    whitened: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> list[int]:
    """Rows that favour distance from each other, so that a small far mode gets a component."""
    rows, nearest = [], (whitened**2).sum(axis=1)
    for _ in range(count):
        odds = weights * nearest**3 + 1e-300
        rows.append(int(rng.choice(len(odds), p=odds / odds.sum())))
        nearest = np.minimum(nearest, ((whitened - whitened[rows[-1]]) ** 2).sum(axis=1))
    return rows
