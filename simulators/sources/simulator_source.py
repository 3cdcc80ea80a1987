"""Detections from a simulator: its binaries, picked by their weight and chance of detection."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from bhpop.catalogs.weights import systematic_counts
from bhpop.populations.core.binaries import with_effective_spins
from bhpop.populations.core.black_box import MASSES, Columns, spins_among
from bhpop.populations.core.formula import Draws, describe_draw, select_draws
from bhpop.populations.model import Model
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.populations.validation import NEGLIGIBLE_SHARE
from bhpop.runtime.errors import ModelError
from bhpop.simulators.detector.sensitivity import (
    Detector,
    log_detection_probability,
    table_coordinates,
)
from bhpop.simulators.sources.selection import Selection

NODES = np.linspace(0, 1, 512)
# Binaries for each detection: in the first call, and at most. And the most in any one call.
FIRST_BINARIES, MOST_BINARIES, LARGEST_CALL = 16, 20_000, 2**19
FEWEST_DETECTIONS = 128
# Redshifts are first drawn where the loudest binaries would be detected, and this share stays so.
FIRST_SHARE, SMOOTHING = 0.3, 16
# Binaries are drawn until no more than this share of the picks would repeat one.
REPEATS = 0.01
# A slow simulator's first call should be its only one. Its picks are cut into many catalogs.
SLOW_BINARIES, SLOW_CALL, SLOW_REPEATS = 64, 2**16, 0.5


class SimulatorSource:
    """Without a `detector`, every merger is kept. If `aligned`, all spins count as fully so."""

    def __init__(
        self, model: Model, detector: Detector | None, threshold: float, aligned: bool
    ) -> None:
        box = model.population.black_box
        assert box is not None
        self.model, self.box, self.chi_eff = model, box, 1.0 if aligned else None
        self.detector = detector and detector.for_spins(box.spins)
        self.selection = Selection.of(self.detector, threshold)
        self.redshifts, self.log_jacobian = self.selection.redshift(
            NODES, model.limits.max_redshift
        )
        self._look_into(model.cosmology)

    def _look_into(self, cosmology: Cosmology) -> None:
        self.cosmology, limits = cosmology, self.model.limits
        self.log_volume = cosmology.log_spacetime_volume(self.redshifts) + self.log_jacobian
        masses = np.geomspace(limits.min_mass, limits.max_mass, 16)[:, None]
        self.best_chance = self._chance(masses, masses, self.redshifts, None).max(axis=0) + 1e-9

    def _chance(
        self, mass_1: np.ndarray, mass_2: np.ndarray, z: np.ndarray, chi_eff: np.ndarray | None
    ) -> np.ndarray:
        place = table_coordinates(mass_1 * (1 + z), mass_2 * (1 + z))
        if self.detector is None:
            return np.ones_like(place[0])
        log_distance = self.cosmology.log_distance(z)
        spin = self.chi_eff if chi_eff is None else chi_eff
        log_snr = self.detector.log_optimal_snr(*place, log_distance, spin)
        return np.exp(log_detection_probability(self.selection.log_probabilities, log_snr))

    def draw(
        self, draws: Draws, count: int, rng: np.random.Generator
    ) -> tuple[Columns, np.ndarray]:
        """Columns as (draws, `count`), and ln of each draw's number of such mergers in a year."""
        rows, yearly = [], []
        population = self.model.population
        for row, log_law in enumerate(population.log_rate_law(self.redshifts, draws)):
            values = select_draws(draws, [row])
            if population.cosmological:
                self._look_into(population.cosmology_at(values))
            log_rate = log_law + self.log_volume
            if not np.isfinite(peak := log_rate.max()):
                at = describe_draw(values, 0)
                raise ModelError(f"{self.model.name} has a rate of 0, NaN or infinity, at {at}")
            picked, mean = self._picked(values, np.exp(log_rate - peak), count, rng)
            rows.append(picked)
            yearly.append(peak + np.log(mean))
        return {name: np.array([r[name] for r in rows]) for name in rows[0]}, np.array(yearly)

    def _picked(
        self, values: Draws, rate: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[Columns, float]:
        """`count` detections, and the mean weight of all binaries drawn."""
        parts, total, drawn, wanted = [], 0.0, 0, max(count, FEWEST_DETECTIONS)
        odds = rate * self.best_chance
        first = chances = (odds[1:] + odds[:-1]) / (odds[1:] + odds[:-1]).sum()
        squares = np.zeros(len(chances))
        least, repeats = FIRST_BINARIES * wanted, REPEATS
        if self.box.slow:
            least, repeats = max(SLOW_BINARIES * wanted, SLOW_CALL), SLOW_REPEATS
        while drawn < MOST_BINARIES * wanted:
            size = min(max(least, drawn), LARGEST_CALL)
            cells = rng.permutation(np.arange(len(first)).repeat(rng.multinomial(size, chances)))
            columns, weights = self._binaries(values, rate, chances, cells, rng)
            squares += np.bincount(cells, weights**2, len(first)) * chances
            total, drawn = total + weights.sum(), drawn + size
            if not total:
                continue
            # The next call looks at the redshifts where the weights have been largest.
            spread = np.sqrt(gaussian_filter1d(squares, SMOOTHING)) * (first > 0)
            chances = (1 - FIRST_SHARE) * spread / spread.sum() + FIRST_SHARE * first
            # Those too faint to be picked twice are thinned now, which keeps the memory flat.
            floor = total / wanted / 2
            kept = weights > floor * rng.random(size)
            parts.append(select_draws(columns | {"weight": weights.clip(floor)}, kept))
            weights = np.hstack([part["weight"] for part in parts])
            shares = weights / weights.sum()
            if (wanted * shares - 1).clip(0).sum() < repeats * wanted:
                rows = np.arange(len(shares)).repeat(systematic_counts(count * shares, rng))
                rows = np.resize(rng.permutation(rows), count)
                return {n: np.hstack([p[n] for p in parts])[rows] for n in columns}, total / drawn
        raise ModelError(
            f"{self.model.name} has almost no detectable binaries, or a few hold all the weight, "
            f"at {describe_draw(values, 0)}"
        )

    def _binaries(
        self,
        values: Draws,
        rate: np.ndarray,
        chances: np.ndarray,
        cells: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Columns, np.ndarray]:
        """One call, with a binary in each of those `cells` of redshift, drawn by `chances`."""
        model, offsets = self.model, rng.random(len(cells))
        z = self.selection.redshift((cells + offsets) * NODES[1], model.limits.max_redshift)[0]
        columns = self.box.draw(rng, z, values)
        if spins_among(columns) != self.box.spins:
            at = describe_draw(values, 0)
            raise ModelError(f"{self.box.name} returns its spins in some calls only, at {at}")
        mass_1, mass_2 = (columns[name].clip(1e-3) for name in MASSES)
        spins = with_effective_spins(mass_2 / mass_1, {n: columns[n] for n in self.box.spins})
        weights = columns["weight"] * self._chance(mass_1, mass_2, z, spins.get("chi_eff"))
        weights *= (rate[cells] + offsets * np.diff(rate)[cells]) / (chances[cells] * len(chances))
        inside = model.limits.contain(mass_1, mass_2, z)
        if not model.mass_range and weights[~inside].sum() > NEGLIGIBLE_SHARE * weights.sum():
            raise ModelError(
                f"{model.name} has mergers outside {model.limits.min_mass:g} to "
                f"{model.limits.max_mass:g} M☉, at {describe_draw(values, 0)}; state where it is "
                "cut off with mass_range (--min-mass, --max-mass)"
            )
        return {"mass_1": mass_1, "mass_2": mass_2, "redshift": z, **spins}, weights * inside
