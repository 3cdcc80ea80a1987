"""Mock injections, drawn where a population's detections are and weighted by detectability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from bhpop.catalogs.injections import MAX_INJECTIONS, Injections
from bhpop.catalogs.samples import Samples, SourceFrame
from bhpop.populations.core.binaries import SPIN_RANGES
from bhpop.populations.core.numerics import Array, even_points, midpoints
from bhpop.populations.model import Model
from bhpop.runtime.compute import threaded
from bhpop.runtime.errors import require_count
from bhpop.simulators.detector.plans import Run, plan_origin
from bhpop.simulators.sources.selection import Selection

SHAPE = (48, 24, 32)
SPIN_BINS = 40
# The rest of the draws serve other models and parameter values, out to the limits.
NEAR_SHARE, EVEN_SHARE = 0.8, 0.01
CHUNK = 2**17


@dataclass
class InjectionCampaign:
    """Draws from a table over ln(m1), the place of ln(m2) below it, and redshift.

    `detections` are typical detected (m1, m2, z), and `spins` typical spins.
    """

    model: Model
    plan: Sequence[Run]
    detections: tuple[np.ndarray, ...]
    spins: Mapping[str, np.ndarray]

    def __post_init__(self) -> None:
        limits = self.model.limits
        self.years = sum(run.years for run in self.plan)
        self.selection = Selection.of(self.plan[-1].detector)
        mass_1, mass_2, z = self.detections
        heights = np.log(np.array([mass_1, mass_2]) / limits.min_mass)
        grid = np.linspace(0, 1, 512)
        places = (
            heights[0] / np.log(limits.max_mass / limits.min_mass),
            heights[1] / heights[0].clip(1e-9),
            np.interp(z, self.selection.redshift(grid, limits.max_redshift)[0], grid),
        )
        near = gaussian_filter(np.histogramdd(places, SHAPE, [(0, 1)] * 3)[0], 0.8).ravel()
        centres = [axis.ravel() for axis in np.meshgrid(*map(midpoints, SHAPE), indexing="ij")]
        source = self._source(*centres)
        log_broad = self.model.cosmology.log_spacetime_volume(source.redshift) - source.log_prior
        seen = self._probability(Samples.from_source_frame(source, self.model.cosmology))
        broad = np.exp(log_broad) * seen**0.8 / (source.mass_1 * source.mass_2) ** 1.75
        self.chances = NEAR_SHARE * near / near.sum() + EVEN_SHARE / len(near)
        self.chances += (1 - NEAR_SHARE - EVEN_SHARE) * broad / broad.sum()

    def _source(self, for_mass: Array, for_ratio: Array, for_redshift: Array) -> SourceFrame:
        """The binaries at places in the unit cube, with the density of even draws from it."""
        limits = self.model.limits
        span = np.log(limits.max_mass / limits.min_mass)
        height = span * for_mass
        mass_1, mass_2 = limits.min_mass * np.exp([height, height * for_ratio])
        z, log_jacobian = self.selection.redshift(for_redshift, limits.max_redshift)
        return SourceFrame(
            mass_1, mass_2, z, -log_jacobian - np.log(span * height * mass_1 * mass_2)
        )

    def _probability(self, samples: Samples) -> np.ndarray:
        binaries = samples.mass_1_detector, samples.mass_2_detector, samples.luminosity_distance
        by_run = [run.years * run.detector.detection_probability(*binaries) for run in self.plan]
        return np.asarray(np.sum(by_run, axis=0) / self.years)

    def _chunk(self, uniform: np.ndarray, rng: np.random.Generator) -> Samples:
        count, cells = len(uniform), np.searchsorted(np.cumsum(self.chances)[:-1], uniform[:, 0])
        places = (np.transpose(np.unravel_index(cells, SHAPE)) + uniform[:, 1:]) / SHAPE
        samples = Samples.from_source_frame(self._source(*places.T), self.model.cosmology)
        log_prior = samples.log_prior + np.log(self.chances[cells] * len(self.chances))
        spins = {}
        for name in self.model.population.spin_columns:
            counts, edges = np.histogram(self.spins[name], SPIN_BINS, SPIN_RANGES[name])
            near = gaussian_filter(counts / counts.sum(), 1.0)
            chances = NEAR_SHARE * near + (1 - NEAR_SHARE) / SPIN_BINS
            bins = rng.choice(SPIN_BINS, count, p=chances)
            spins[name] = edges[bins] + rng.random(count) * (edges[1] - edges[0])
            log_prior += np.log(chances[bins] / (edges[1] - edges[0]))
        # Weighting each draw by its chance of detection has less noise than tossing a coin.
        probability = self._probability(samples)
        log_prior -= samples.log_isotropic_spins(spins) + np.log(probability.clip(1e-300))
        return replace(samples, log_prior=log_prior, spins=spins)[probability > 0]

    def draw(self, count: int, rng: np.random.Generator) -> Injections:
        """`count` draws, of which all that can be detected are kept."""
        require_count("the number of injections", count, 1000, MAX_INJECTIONS)
        chunks, shift = -(-count // CHUNK), rng.random(4)

        def chunk(task: tuple[int, np.random.Generator]) -> Samples:
            # Randomly shifted even points are unbiased, and far less noisy than independent ones.
            uniform = (even_points(count, 4, np.s_[task[0] :: chunks]) + shift) % 1
            # Shuffled, so that any run of rows is a fair sample.
            return self._chunk(uniform[task[1].permutation(len(uniform))], task[1])

        found = Samples.joined(threaded(chunk, enumerate(rng.spawn(chunks)), progress="Injections"))
        farthest = np.exp(
            self.model.cosmology.log_distance(np.array(self.model.limits.max_redshift))
        )
        return Injections(found, count, self.years, float(farthest), plan_origin(self.plan))
