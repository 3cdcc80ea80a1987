"""Binaries in the detector's frame, with the density that they were drawn under."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bhpop.populations.core.binaries import (
    COMPONENT_SPINS,
    SPIN_RANGES,
    Limits,
    binary_columns,
    with_effective_spins,
)
from bhpop.populations.core.numerics import midpoints
from bhpop.populations.model import Model
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.populations.spin.isotropic import log_isotropic_chi_eff, log_isotropic_chi_eff_chi_p
from bhpop.runtime.errors import InputError

COLUMNS = ("mass_1_detector", "mass_2_detector", "luminosity_distance", "log_prior")
# NumPy runs twice as fast on arrays that fit in the cache, and needs no large temporaries.
CACHED_ROWS = 16_384


class SourceFrame(NamedTuple):
    """Binaries with their source-frame masses, in M☉."""

    mass_1: np.ndarray
    mass_2: np.ndarray
    redshift: np.ndarray
    log_prior: np.ndarray  # over the three above


@dataclass(frozen=True)
class Samples:
    """Posterior samples or found injections. Masses are in M☉ and distances in Mpc.

    The density they were drawn under is exp(`log_prior`), over both detector-frame masses and
    the distance, times that of isotropic spins with magnitudes uniform up to `max_spin`.
    Any other spin distribution is folded into `log_prior`, and so are `weights`: only a picture
    of the posterior itself needs those.
    """

    mass_1_detector: np.ndarray
    mass_2_detector: np.ndarray
    luminosity_distance: np.ndarray
    log_prior: np.ndarray
    spins: Mapping[str, np.ndarray] = field(default_factory=dict)
    max_spin: float = 1.0
    weights: np.ndarray | None = None  # of each row in its posterior, unless all are equal

    @classmethod
    def from_source_frame(
        cls,
        source: SourceFrame,
        cosmology: Cosmology,
        spins: Mapping[str, np.ndarray] | None = None,
        max_spin: float = 1.0,
    ) -> Samples:
        """The same binaries and density, in the detector's frame."""
        z = source.redshift
        return cls(
            source.mass_1 * (1 + z),
            source.mass_2 * (1 + z),
            np.exp(cosmology.log_distance(z)),
            source.log_prior - cosmology.log_frame_jacobian(z),
            spins or {},
            max_spin,
        )

    @classmethod
    def joined(cls, parts: Sequence[Samples]) -> Samples:
        """Parts that have the same columns and `max_spin`, end to end."""
        columns = {
            name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns
        }
        mass_1, mass_2, distance, log_prior = (columns.pop(name) for name in COLUMNS)
        return cls(mass_1, mass_2, distance, log_prior, columns, parts[0].max_spin)

    def __len__(self) -> int:
        return len(self.log_prior)

    def __getitem__(self, rows: np.ndarray | slice | int) -> Samples:
        spins = {name: column[rows] for name, column in self.spins.items()}
        columns = {name: getattr(self, name)[rows] for name in COLUMNS}
        weights = None if self.weights is None else np.asarray(self.weights[rows])
        return replace(self, **columns, spins=spins, weights=weights)

    def weighted(self, weights: np.ndarray) -> Samples:
        """With these positive weights in place of equal ones."""
        weights = weights / weights.mean()
        return replace(self, log_prior=self.log_prior - np.log(weights), weights=weights)

    def merged(self) -> Samples:
        """Each repeated row once, weighted by its copies. Averages over the rows do not change."""
        places = [self.mass_1_detector, self.mass_2_detector, self.luminosity_distance]
        # Sorting one column is far quicker than sorting rows, and nearly always settles it.
        if np.diff(np.sort(places[0].astype(float) * places[1] + places[2])).all():
            return self
        rows = np.column_stack([*places, *self.spins.values()])
        _, first, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        if len(first) == len(self):
            return self
        order, scale = np.argsort(first), len(first) / len(self)
        kept = self[first[order]]
        copies = np.bincount(groups, np.exp(self.log_prior[first][groups] - self.log_prior))
        return replace(
            kept,
            log_prior=kept.log_prior - np.log(scale * copies[order]),
            weights=scale * np.bincount(groups, self.weights)[order],
        )

    def equally_weighted(self) -> Samples:
        """As many rows, repeated or dropped by their weights, to plot or measure a posterior."""
        if self.weights is None:
            return self
        edges = np.cumsum(self.weights) / self.weights.sum()
        rows = np.searchsorted(edges, midpoints(len(self)))
        log_prior = (self.log_prior + np.log(self.weights))[rows]
        return replace(self[rows], log_prior=log_prior, weights=None)

    def flat(self) -> Samples:
        """Columns of (events, samples), event after event."""
        return self._mapped(np.ravel)

    def single(self) -> Samples:
        """In single precision, as files hold them."""
        return self._mapped(lambda column: column.astype(np.float32))

    def _mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> Samples:
        spins = {name: change(column) for name, column in self.spins.items()}
        columns: dict[str, Any] = {name: change(getattr(self, name)) for name in COLUMNS}
        return replace(self, **columns, spins=spins)

    def over_isotropic(self) -> Samples:
        """From a `log_prior` that is over the spins too, to one as this class defines it."""
        return replace(self, log_prior=self.log_prior - self.log_isotropic_spins(self.spins))

    def chunks(self) -> list[Samples]:
        """Runs of rows that fit in the processor's cache."""
        return [self[start : start + CACHED_ROWS] for start in range(0, len(self), CACHED_ROWS)]

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Every column but the weights, by name."""
        return {name: getattr(self, name) for name in COLUMNS} | dict(self.spins)

    @property
    def mass_ratio(self) -> np.ndarray:
        """m2/m1."""
        return np.asarray(self.mass_2_detector / self.mass_1_detector)

    def source_frame(self, cosmology: Cosmology) -> SourceFrame:
        """The same binaries and density, in the source's frame."""
        z = cosmology.redshift(np.asarray(self.luminosity_distance, float))
        log_prior = self.log_prior + cosmology.log_frame_jacobian(z)
        return SourceFrame(
            self.mass_1_detector / (1 + z), self.mass_2_detector / (1 + z), z, log_prior
        )

    def under(
        self, model: Model, place: str, covered: Limits | None = None
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """The columns of `model`'s apparent population, ln(weight), and which rows it can reach.

        Its density times the weight is mergers per detector year, over the density of the draws.
        Rows beyond any `covered` limits are left out too.
        """
        source, population = self.source_frame(model.cosmology), model.population.apparent
        spins = self.spin_columns(population.spin_columns, place)
        log_weight = model.cosmology.log_spacetime_volume(source.redshift) - source.log_prior
        names = dict.fromkeys((*SourceFrame._fields[:3], *population.inputs))
        columns = binary_columns(names, *source[:3]) | spins
        return (
            columns,
            log_weight - self.log_isotropic_spins(spins),
            model.frames.apparent(model.limits, covered).contain(*source[:3]),
        )

    def has_spin(self, name: str) -> bool:
        """Whether that column is here, or follows from those that are."""
        return name in self.spins or self.spins.keys() >= set(COMPONENT_SPINS)

    def spin_columns(self, names: Sequence[str], owner: str) -> dict[str, np.ndarray]:
        """Those spins, as given or derived. Errors name `owner`."""
        spins = with_effective_spins(self.mass_ratio, dict(self.spins), names)
        for name in names:
            if name not in spins:
                raise InputError(f"{owner}: has no {name} column, which the spin model needs")
        return {name: spins[name] for name in names}

    def log_isotropic_spins(self, spins: Mapping[str, np.ndarray]) -> np.ndarray | float:
        """The spin factor of the draw density, over the coordinates in `spins`."""
        if "chi_p" in spins:
            effective = spins["chi_eff"], spins["chi_p"]
            return log_isotropic_chi_eff_chi_p(*effective, self.mass_ratio, self.max_spin)
        if "chi_eff" in spins:
            return log_isotropic_chi_eff(spins["chi_eff"], self.mass_ratio, self.max_spin)
        return -2 * float(np.log(2 * self.max_spin)) if spins else 0.0

    def check(self, owner: str) -> None:
        """Refuse values that would otherwise turn into a silently wrong answer."""
        if not len(self):
            raise InputError(f"{owner}: has no samples")
        for name, column in self.columns.items():
            if np.shape(column) != (len(self),):
                raise InputError(f"{owner}: {name} is not one column of {len(self)} rows")
            require_rows(np.isfinite(column), owner, f"{name} is not a finite number")
            if name in SPIN_RANGES:
                low, high = SPIN_RANGES[name]
                inside = (column >= low - 1e-6) & (column <= high + 1e-6)
                require_rows(inside, owner, f"{name} is outside {low:g} to {high:g}")
            elif name != "log_prior":
                require_rows(column > 0, owner, f"{name} is not positive")
        if self.weights is not None:
            require_rows(self.weights > 0, owner, "the weight is not positive")
        require_rows(
            self.mass_2_detector <= self.mass_1_detector, owner, "the second mass is the heavier"
        )

    def digest(self) -> str:
        """Equal for the same samples, whatever their file.

        Distances may come from redshifts, with last digits that differ between machines.
        """
        hashed = hashlib.sha256()
        for masses in (self.mass_1_detector, self.mass_2_detector):
            hashed.update(np.ascontiguousarray(masses, "<f4").data)
        total = sum(np.log(chunk.luminosity_distance, dtype=float).sum() for chunk in self.chunks())
        hashed.update(f"{total / len(self):.3f}".encode())
        return hashed.hexdigest()


def require_rows(good: np.ndarray, owner: str, fault: str) -> None:
    """Refuse unless every row is `good`, and name the first that is not."""
    if not good.all():
        raise InputError(
            f"{owner}: {fault} in {np.sum(~good):,} of {len(good):,} rows, "
            f"first in row {np.argmin(good) + 1}"
        )
