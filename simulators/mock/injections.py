"""Mock injections, drawn where a population's detections are and weighted by detectability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from bhpop.catalogs.injections import MAX_INJECTIONS, POPULATION_END, Injections
from bhpop.catalogs.samples import Samples, SourceFrame
from bhpop.populations.core.binaries import SPIN_RANGES
from bhpop.populations.core.numerics import Array, even_points, midpoints
from bhpop.populations.model import Model
from bhpop.runtime.compute import threaded
from bhpop.runtime.errors import require_count
from bhpop.simulators.detector.plans import Run, plan_origin
from bhpop.simulators.sources.selection import Selection

SHAPE = (48, 24, 32)
# Spins are drawn from a histogram for each range of mass ratios.
SPIN_SHAPE = (12, 100)
# The rest of the draws serve other models and parameter values, out to the limits.
NEAR_SHARE, EVEN_SHARE = 0.8, 0.01
CHUNK = 2**17


@dataclass
class InjectionCampaign:
    """Draws from a table over ln(m1), the place of ln(m2) below it, and redshift.

    `detections` are typical ones: masses, redshifts and the model's spins. They and the table are
    in the source frame of `model.cosmology`.
    """

    model: Model
    plan: Sequence[Run]
    detections: Mapping[str, np.ndarray]
    near_share: float = NEAR_SHARE

    def __post_init__(self) -> None:
        self.limits = limits = self.model.frames.apparent(self.model.limits)
        self.years = sum(run.years for run in self.plan)
        self.selection = Selection.of(self.plan[-1].detector)
        mass_1, mass_2, z = (self.detections[name] for name in SourceFrame._fields[:3])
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
        self.chances = self.near_share * near / near.sum() + EVEN_SHARE / len(near)
        self.chances += (1 - self.near_share - EVEN_SHARE) * broad / broad.sum()
        self.spin_chances = {}
        for name in self.model.population.spin_columns:
            pairs = mass_2 / mass_1, self.detections[name]
            counts = np.histogramdd(pairs, SPIN_SHAPE, [(0, 1), SPIN_RANGES[name]])[0]
            # A posterior also reaches laws that are wider than the truth's.
            near = gaussian_filter(counts, 1.0) + gaussian_filter(counts, (1.0, 4.0)) + 0.01
            near *= NEAR_SHARE / near.sum(axis=1, keepdims=True)
            self.spin_chances[name] = near + (1 - NEAR_SHARE) / SPIN_SHAPE[1]

    def _source(self, for_mass: Array, for_ratio: Array, for_redshift: Array) -> SourceFrame:
        """The binaries at places in the unit cube, with the density of even draws from it."""
        limits = self.limits
        span = np.log(limits.max_mass / limits.min_mass)
        height = span * for_mass
        mass_1, mass_2 = limits.min_mass * np.exp([height, height * for_ratio])
        z, log_jacobian = self.selection.redshift(for_redshift, limits.max_redshift)
        return SourceFrame(
            mass_1, mass_2, z, -log_jacobian - np.log(span * height * mass_1 * mass_2)
        )

    def _probability(self, samples: Samples) -> np.ndarray:
        binaries = samples.mass_1_detector, samples.mass_2_detector, samples.luminosity_distance
        chi_eff = samples.spin_columns(["chi_eff"], "")["chi_eff"] if samples.spins else None
        by_run = [r.years * r.detector.detection_probability(*binaries, chi_eff) for r in self.plan]
        return np.asarray(np.sum(by_run, axis=0) / self.years)

    def _chunk(self, uniform: np.ndarray) -> Samples:
        cells = np.searchsorted(np.cumsum(self.chances)[:-1], uniform[:, 0])
        places = (np.transpose(np.unravel_index(cells, SHAPE)) + uniform[:, 1:4]) / SHAPE
        samples = Samples.from_source_frame(self._source(*places.T), self.model.cosmology)
        log_prior = samples.log_prior + np.log(self.chances[cells] * len(self.chances))
        row = (samples.mass_ratio * SPIN_SHAPE[0]).astype(int).clip(max=SPIN_SHAPE[0] - 1)
        spins, width = {}, SPIN_SHAPE[1]
        for (name, chances), own in zip(self.spin_chances.items(), uniform.T[4:], strict=True):
            # Each row's chances add up to 1, so all rows make one rising curve.
            edges = np.append(0, np.cumsum(chances))
            place = np.interp(row + own, edges, np.arange(len(edges))) - row * width
            low, high = SPIN_RANGES[name]
            spins[name] = low + (high - low) * place.clip(0, width) / width
            log_prior += np.log(
                chances[row, place.astype(int).clip(0, width - 1)] * width / (high - low)
            )
        # Weighting each draw by its chance of detection has less noise than tossing a coin.
        probability = self._probability(samples := replace(samples, spins=spins))
        samples = replace(samples, log_prior=log_prior - np.log(probability.clip(1e-300)))
        return samples[probability > 0].over_isotropic().single()

    def draw(self, count: int, rng: np.random.Generator) -> Injections:
        """`count` draws, of which all that can be detected are kept."""
        require_count("the number of injections", count, 1000, MAX_INJECTIONS)
        chunks, shift = -(-count // CHUNK), rng.random(4 + len(self.spin_chances))

        def chunk(task: tuple[int, np.random.Generator]) -> Samples:
            # Randomly shifted even points are unbiased, and far less noisy than independent ones.
            uniform = (even_points(count, len(shift), np.s_[task[0] :: chunks]) + shift) % 1
            # Shuffled, so that any run of rows is a fair sample.
            return self._chunk(uniform[task[1].permutation(len(uniform))])

        found = Samples.joined(threaded(chunk, enumerate(rng.spawn(chunks)), progress="Injections"))
        model, origin = self.model, plan_origin(self.plan)
        if model.population.cosmological:
            origin = {**origin, POPULATION_END: str(model.limits.max_redshift)}
        farthest = np.exp(model.cosmology.log_distance(np.array(self.limits.max_redshift)))
        return Injections(found, count, self.years, float(farthest), origin)
