"""The few numbers by which the network knows an event: moments of its posterior."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri
from scipy.stats import qmc

from bhpop.catalogs.events import Catalog
from bhpop.populations.core.binaries import (
    EFFECTIVE_SPINS,
    chirp_mass,
    log_primary_over_chirp,
    with_effective_spins,
)
from bhpop.populations.core.numerics import midpoints
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.populations.spin.isotropic import log_isotropic_chi_eff
from bhpop.simulators.detector.sensitivity import Detector, table_coordinates
from bhpop.simulators.measurement.observations import (
    Observations,
    PosteriorPoints,
    log_sampling_prior,
    posterior_points,
    score_count,
)

# By the number of spin columns: enough to keep the errors in ln(width) and correlation below BLUR.
# Weights for spins waste most of the nodes.
NODES = {0: 16, 1: 128, 2: 128, 4: 512}
TYPICAL_SAMPLES = 1000
# Training blurs each ln(width) and correlation by this, so that none is trusted to the last digit.
BLUR = 0.05
# Populations favour equal masses, so that is the part of a posterior that matters.
RATIO_SLOPE = 2.5
# Rough centres and spreads of each quantity's mean and ln(width), to make features of order one.
SCALES = {
    "primary mass": ((3.2, 0.6), (-1.9, 0.4)),
    "secondary mass": ((2.8, 0.6), (-1.7, 0.4)),
    "redshift": ((-1.2, 0.7), (-2.6, 0.7)),
    "chi_eff": ((0.0, 0.2), (-2.1, 0.5)),
    "chi_p": ((0.5, 0.15), (-1.4, 0.3)),
}


@dataclass(frozen=True)
class Summaries:
    """Means, widths and correlations, under one prior for real and mock events of every run.

    That prior is `detector`'s sampling prior, times a power of q, with isotropic spins.
    The first six features are the means and the widths of three quantities.
    Earlier networks with spins took `all_correlations`.
    """

    detector: Detector
    spins: tuple[str, ...] = ()
    all_correlations: bool = False

    ratio_slope = RATIO_SLOPE

    @property
    def _quantities(self) -> list[str]:
        return list(SCALES)[: 3 + min(len(self.spins), 2)]

    @property
    def _correlated(self) -> int:
        """With spins, mock events have the real ones' correlation between the two masses only."""
        return 3 if not self.spins else 4 if self.all_correlations else 2

    @property
    def names(self) -> list[str]:
        """Of the features."""
        groups = self._quantities[:3], self._quantities[3:]
        names = [f"{kind}{name}" for g in groups for kind in ("", "width in ") for name in g]
        pairs = combinations(self._quantities[: self._correlated], 2)
        return names + [f"correlation of {a} with {b}" for a, b in pairs]

    def estimates(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """Each event's typical source-frame masses, in M☉, mass ratio, redshift and spins."""
        means = []
        for name in self._quantities:
            centre, spread = SCALES[name][0]
            means.append(centre + spread * features[..., self.names.index(name)].astype(float))
        mass_1, mass_2, stretch = np.exp(means[:3])
        return {
            "mass_1": mass_1,
            "chirp_mass": chirp_mass(mass_1, mass_2),
            "mass_ratio": mass_2 / mass_1,
            "redshift": np.expm1(stretch),
        } | dict(zip(EFFECTIVE_SPINS, means[3:], strict=False))

    def of_events(self, events: Catalog) -> np.ndarray:
        """(events, features)."""
        rows = []
        for event in events:
            # Evenly thinned: more samples than this add time and no information.
            samples = event.samples[:: max(len(event.samples) // (4 * TYPICAL_SAMPLES), 1)]
            log_chirp = table_coordinates(samples.mass_1_detector, samples.mass_2_detector)[0]
            place = log_chirp, samples.mass_ratio, np.log(samples.luminosity_distance)
            spins = samples.spin_columns(self.spins, event.place)
            log_prior = samples.log_prior.astype(float) + samples.log_isotropic_spins(spins)
            rows.append(self._of_points(PosteriorPoints(*place, spins, log_prior), None))
        return np.array(rows)

    def of_data(
        self, data: Observations, detector: Detector, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """The same straight from any detector's data, on a last axis; blurred with `rng`."""
        nodes = _nodes(NODES[len(self.spins)], score_count(self.spins))
        points = posterior_points(
            detector, data.rows(np.s_[..., None]), nodes, self.spins, self.ratio_slope
        )
        return self._of_points(points, rng)

    def _of_points(self, points: PosteriorPoints, rng: np.random.Generator | None) -> np.ndarray:
        log_weights = log_sampling_prior(self.detector, *points[:3]) - points.log_prior
        log_weights += self.ratio_slope * np.log(points.mass_ratio)
        if "chi_eff" in points.spins:
            log_weights += log_isotropic_chi_eff(points.spins["chi_eff"], points.mass_ratio, 1.0)
        weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
        weights /= weights.sum(axis=-1, keepdims=True)
        columns = np.stack(self._columns(points), axis=-2)
        means = np.vecdot(columns, weights[..., None, :])
        offsets = columns - means[..., None]
        covariance = (offsets * weights[..., None, :]) @ offsets.mT
        widths = np.sqrt(np.diagonal(covariance, 0, -2, -1) + 1e-12)
        first, second = np.triu_indices(self._correlated, 1)
        correlations = covariance[..., first, second] / (widths[..., first] * widths[..., second])
        log_widths = np.log(widths)
        if rng is not None:
            means += rng.normal(size=means.shape) * widths / np.sqrt(TYPICAL_SAMPLES)
            log_widths += rng.normal(0, BLUR, means.shape)
            correlations += rng.normal(0, BLUR, correlations.shape)
        return self._features(means, log_widths, correlations).astype(np.float32)

    def _columns(self, points: PosteriorPoints) -> list[np.ndarray]:
        """ln m1, ln m2 and ln(1 + z), then the effective spins."""
        ratio, spins = points.mass_ratio, points.spins
        stretch = np.log1p(choose_cosmology().redshift(np.exp(points.log_distance)))
        log_primary = points.log_chirp + log_primary_over_chirp(ratio) - stretch
        spins = with_effective_spins(ratio, spins)
        own = (spins[name] for name in EFFECTIVE_SPINS if name in spins)
        return [log_primary, log_primary + np.log(ratio), stretch, *own]

    def _features(
        self, means: np.ndarray, log_widths: np.ndarray, correlations: np.ndarray
    ) -> np.ndarray:
        means[..., 2] = np.log(means[..., 2].clip(1e-6))
        scales = np.array([SCALES[name] for name in self._quantities]).T
        means, log_widths = (
            (x - c) / s for x, c, s in zip((means, log_widths), *scales, strict=True)
        )
        parts = means[..., :3], log_widths[..., :3], means[..., 3:], log_widths[..., 3:]
        return np.concatenate([*parts, 2 * correlations], axis=-1)


@dataclass(frozen=True)
class FormatOneSummaries(Summaries):
    """What the networks of format 1 were trained on: ln(chirp mass), q and ln(distance)."""

    ratio_slope = 0.0

    @property
    def names(self) -> list[str]:
        measured = ["chirp mass", "mass ratio", "distance"]
        return [*measured, *(f"width in {name}" for name in measured), *self._quantities[:2]]

    def _columns(self, points: PosteriorPoints) -> list[np.ndarray]:
        return [points.log_chirp, points.mass_ratio, points.log_distance]

    def _features(
        self, means: np.ndarray, log_widths: np.ndarray, correlations: np.ndarray
    ) -> np.ndarray:
        log_chirp, ratio, log_distance = np.moveaxis(means, -1, 0)
        at_means = PosteriorPoints(log_chirp, ratio.clip(1e-3), log_distance, {}, ratio)
        masses = np.stack(super()._columns(at_means)[:2], axis=-1)
        centres = np.array([3.2, 0.7, 7.6, -3.0, -1.8, -1.3, 3.2, 2.8])
        spreads = np.array([0.8, 0.15, 0.8, 1.5, 1.0, 1.0, 0.6, 0.6])
        return (np.concatenate([means, log_widths, masses], axis=-1) - centres) / spreads


@cache
def _nodes(count: int, dimensions: int) -> np.ndarray:
    """Uncorrelated Sobol orders of points with nearly a unit normal's first five moments."""
    quantiles = ndtri(midpoints(count))

    def stretched(bend: float) -> np.ndarray:
        points = quantiles + bend * quantiles**3
        return np.asarray(points / points.std())

    points = stretched(brentq(lambda bend: np.mean(stretched(bend) ** 4) - 3, 0, 10))
    rows = points[(count * qmc.Sobol(dimensions, rng=0).random(count).T).astype(int)]
    return np.asarray(np.linalg.solve(np.linalg.cholesky(rows @ rows.T / count), rows))
