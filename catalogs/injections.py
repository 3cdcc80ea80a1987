"""Found injections: a detector's selection function as weighted samples."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.samples import Samples
from bhpop.populations.binaries import Limits
from bhpop.populations.cosmology import Cosmology
from bhpop.runtime.errors import InputError

MAX_INJECTIONS = 100_000_000
# The entry of `origin` that names the observing plan of mock events and injections.
PLAN = "observing_plan"


@dataclass(frozen=True)
class Injections:
    """`analysis_time` is in years. `max_distance` (Mpc) is how far they were drawn, if known."""

    samples: Samples
    total_generated: float
    analysis_time: float
    max_distance: float | None = None
    origin: Mapping[str, str] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return self.origin.get("path", "the injections")

    def __post_init__(self) -> None:
        self.samples.check(self.place)
        if not len(self) <= self.total_generated < np.inf:
            raise InputError(
                f"{self.place}: total_generated is {self.total_generated:g}, "
                f"but {len(self):,} injections were found"
            )
        if not 0 < self.analysis_time <= 1000:
            raise InputError(
                f"{self.place}: analysis_time is {self.analysis_time:g}; it must be in years"
            )

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"Injections({len(self):,} found in {self.analysis_time:.3g} yr)"

    @property
    def log_exposure(self) -> float:
        """ln of T/N_gen, which turns a sum of weights into expected detections."""
        return float(np.log(self.analysis_time / self.total_generated))

    def require_same_plan(self, events: Catalog) -> None:
        own = self.origin.get(PLAN)
        for event in events:
            if own and event.origin.get(PLAN, own) != own:
                raise InputError(
                    f"{event.place}: was simulated with {event.origin[PLAN]}, but {self.place} "
                    f"with {own}; use the injections of the same simulation"
                )

    def coverage(self, cosmology: Cosmology) -> Limits:
        """The range of source-frame masses and redshifts that these injections probe."""
        source = self.samples.source_frame(cosmology)
        farthest = self.max_distance or self.samples.luminosity_distance.max()
        reach = float(cosmology.redshift(np.asarray(farthest)))
        return Limits(float(source.mass_2.min()), float(source.mass_1.max()), reach)

    def default_redshift(self, cosmology: Cosmology) -> float:
        """Where a population ends unless told: 1.9, as for O3, if that suits these injections.

        Mixtures with O1 and O2 hold a few rows beyond the 1.9 at which their O3 part stops.
        """
        reach, usual = self.coverage(cosmology).max_redshift, Limits.max_redshift
        beyond = self.samples.luminosity_distance > np.exp(cosmology.log_distance(np.array(usual)))
        if self.max_distance is None and reach > 0.98 * usual and beyond.mean() < 0.001:
            return usual
        return round(reach, 3)

    def digest(self) -> str:
        totals = f"{self.log_exposure:.6f} {self.samples.log_prior.mean():.3f}"
        return hashlib.sha256(f"{self.samples.digest()} {totals}".encode()).hexdigest()
