"""Between a population's true source frame, and the apparent one that its data are held in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from bhpop.populations.core.binaries import MAX_REDSHIFT, Limits
from bhpop.populations.core.formula import Draws
from bhpop.populations.core.prior_map import REACH, PriorMap
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.runtime.errors import InputError

type Columns = dict[str, np.ndarray]
# A flat universe stands for a cosmology if their distances agree this well. Radiation may go.
SAME_DISTANCE = 0.002


@dataclass(frozen=True, eq=False)
class Frames:
    """`reference` sets the apparent frame. With no parameters' `ranges`, it is the true one too."""

    reference: Cosmology
    ranges: Mapping[str, tuple[float, float]]

    @classmethod
    def of(cls, reference: Cosmology, names: tuple[str, ...], priors: PriorMap) -> Frames:
        """For those cosmological parameters."""
        if not names:
            return cls(reference, {})
        z = np.geomspace(0.1, MAX_REDSHIFT, 8)
        gaps = reference.at(reference.values).log_distance(z) - reference.log_distance(z)
        if np.abs(gaps).max() > SAME_DISTANCE:
            raise InputError(
                f"a prior on {names[0]} needs a flat cosmology with a constant w0, not "
                f"{reference.name}"
            )
        # A prior that depends on others may be widest at any of their ends.
        signs = np.random.default_rng(0).choice([-1, 1], (256, priors.dimensions))
        ends = priors.values(REACH * np.vstack([signs, -signs]))
        for name in (name for name in names if ends[name].ndim > 1):
            raise InputError(f'{name} is one number; for a range, write "Uniform(low, high)"')
        return cls(reference, {n: (float(ends[n].min()), float(ends[n].max())) for n in names})

    def require_within(self, draws: Draws) -> None:
        """Limits and injections cover the priors' cosmologies, and no others."""
        for name, (low, high) in self.ranges.items():
            for value in draws[name][abs(draws[name].clip(low, high) - draws[name]) > 1e-4]:
                raise InputError(
                    f"{name} = {value:g} lies outside its prior, {low:.4g} to {high:.4g}, which "
                    "sets how far the population reaches; widen that prior"
                )

    @cached_property
    def _corners(self) -> list[Cosmology]:
        """Distances only rise or only fall with each parameter, so the extremes are among these."""
        ends = product(*self.ranges.values())
        return [self.reference.at(dict(zip(self.ranges, end, strict=True))) for end in ends]

    def farthest(self, redshift: float) -> float:
        """The largest true redshift that can appear as `redshift`."""
        if not self.ranges:
            return redshift
        true = max(self.reference.seen_as(corner, np.array(redshift)) for corner in self._corners)
        return min(round(float(true), 3), MAX_REDSHIFT)

    def apparent(self, limits: Limits, covered: Limits | None = None) -> Limits:
        """Where a population with true `limits` can appear, within any `covered` ones."""
        wide = _widened(self, limits) if self.ranges else limits
        return wide if covered is None else wide & covered

    def apparent_redshifts(self, redshifts: np.ndarray, draws: Draws) -> np.ndarray:
        """From true ones, with one row for each draw."""
        return self._by_draw(lambda own, z: own.seen_as(self.reference, z), redshifts, draws)

    def apparent_columns(self, columns: Columns, draws: Draws) -> Columns:
        """From the true masses and redshifts of one draw."""
        return _moved(columns, self.apparent_redshifts(columns["redshift"][None], draws)[0])

    def true_columns(self, columns: Columns, draws: Draws) -> Columns:
        """From apparent masses and redshifts, with one row for each draw."""
        return _moved(columns, self._by_draw(self.reference.seen_as, columns["redshift"], draws))

    def _by_draw(
        self, convert: Callable[[Cosmology, np.ndarray], np.ndarray], rows: np.ndarray, draws: Draws
    ) -> np.ndarray:
        if not self.ranges:
            return rows
        own = (self.reference.at({n: draws[n][i] for n in self.ranges}) for i in range(len(rows)))
        return np.array(list(map(convert, own, rows, strict=True)))


@lru_cache(64)
def _widened(frames: Frames, limits: Limits) -> Limits:
    true = np.geomspace(1e-3, limits.max_redshift, 64)
    seen = np.array([true, *(own.seen_as(frames.reference, true) for own in frames._corners)])
    factors = (1 + true) / (1 + seen)
    ends = limits.min_mass * factors.min(), limits.max_mass * factors.max(), seen.max()
    return Limits(*map(float, ends))


def _moved(columns: Columns, redshift: np.ndarray) -> Columns:
    """Detector-frame masses are the same in every cosmology."""
    factor = (1 + columns["redshift"]) / (1 + redshift)
    masses = {name: columns[name] * factor for name in ("mass_1", "mass_2")}
    return columns | masses | {"redshift": redshift}
