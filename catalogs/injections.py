"""Found injections: a detector's selection function as weighted samples."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bhpop.catalogs.event_lists import MAX_FAR, RUNS
from bhpop.catalogs.events import Catalog
from bhpop.catalogs.runs import Runs, mismatch, mismatch_with_time, released_runs
from bhpop.catalogs.samples import Samples
from bhpop.populations.core.binaries import COMPONENT_SPINS, EFFECTIVE_SPINS, MAX_REDSHIFT, Limits
from bhpop.populations.model import Model
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.runtime.errors import InputError

MAX_INJECTIONS = 100_000_000
# The entry of `origin` that names the observing plan of mock events and injections.
PLAN = "observing_plan"
# The entry for where a mock population ends, if its injections also cover other cosmologies.
POPULATION_END = "max_redshift"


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
        """What error messages call them."""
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

    @property
    def runs(self) -> Runs:
        """The observing runs that the file or the user states, or that a release's time tells."""
        return self.origin.get(RUNS, "").split() or released_runs(self.analysis_time) or ()

    def require_cover(self, events: Catalog) -> None:
        """Refuse events from another simulation, other runs or another threshold than these."""
        plan, max_far = self.origin.get(PLAN), self.origin.get(MAX_FAR)
        for event in events:
            if plan and event.origin.get(PLAN, plan) != plan:
                raise InputError(
                    f"{event.place}: was simulated with {event.origin[PLAN]}, but {self.place} "
                    f"with {plan}; use the injections of the same simulation"
                )
            if max_far and event.origin.get(MAX_FAR, max_far) != max_far:
                raise InputError(
                    f"{event.place}: was selected below {event.origin[MAX_FAR]} false alarms a "
                    f"year, but {self.place} below {max_far}; use one threshold for both"
                )
        released = released_runs(self.analysis_time)
        if released and not set(self.runs) <= set(released):
            raise InputError(
                f"{self.place}: is said to cover {' '.join(self.runs)}, but has the analysis time "
                f"of the LVK's injections for {' '.join(released)}"
            )
        remedy = "use all events of the injections' runs, or the injections of the events' own runs"
        if self.runs and (fault := mismatch(self.runs, events)):
            raise InputError(f"{self.place}: covers {' '.join(self.runs)}, but {fault}; {remedy}")
        if not self.runs and (fault := mismatch_with_time(self.analysis_time, events)):
            raise InputError(
                f"{self.place}: its analysis time of {fault}; {remedy} or, if these are, state "
                "their runs with --runs"
            )

    def _reach(self, cosmology: Cosmology) -> float:
        farthest = self.max_distance or self.samples.luminosity_distance.max()
        return float(cosmology.redshift(np.asarray(farthest)))

    def coverage(self, cosmology: Cosmology) -> Limits:
        """The range of source-frame masses and redshifts that these injections probe."""
        sources = (chunk.source_frame(cosmology) for chunk in self.samples.chunks())
        lightest, heaviest = zip(*((s.mass_2.min(), s.mass_1.max()) for s in sources), strict=True)
        return Limits(float(min(lightest)), float(max(heaviest)), self._reach(cosmology))

    def default_redshift(self, cosmology: Cosmology) -> float:
        """Where a population ends unless told: 1.9, as for O3, if that suits these injections.

        Mixtures with O1 and O2 hold a few rows beyond the 1.9 at which their O3 part stops.
        """
        reach, usual = self._reach(cosmology), Limits.max_redshift
        beyond = self.samples.luminosity_distance > np.exp(cosmology.log_distance(np.array(usual)))
        if self.max_distance is None and reach > 0.98 * usual and beyond.mean() < 0.001:
            return usual
        return min(round(reach, 3), MAX_REDSHIFT)

    def redshift_limit(self, model: Model) -> float:
        """`default_redshift`, in the cosmology of `model` that puts it farthest."""
        reach = model.frames.farthest(self.default_redshift(model.cosmology))
        return min(reach, float(self.origin.get(POPULATION_END, reach)))

    def digest(self) -> str:
        """Equal for the same rows and totals, whatever their file."""
        totals = f"{self.log_exposure:.6f} {self.samples.log_prior.mean(dtype=float):.3f}"
        return hashlib.sha256(f"{self.samples.digest()} {totals}".encode()).hexdigest()


def combined(sets: Sequence[Injections]) -> Injections:
    """Separate runs as one set, whose expected detections are the sum of theirs."""
    if len(sets) == 1:
        return sets[0]
    seen: dict[str, Injections] = {}
    for part in sets:
        for key in (part.digest(), *part.origin.get(RUNS, "").split()):
            if key in seen:
                raise InputError(
                    f"{part.place}: covers the same observing time as {seen[key].place}"
                )
            seen[key] = part
    generated, years = (
        sum(getattr(part, n) for part in sets) for n in ("total_generated", "analysis_time")
    )
    full = all(part.samples.spins.keys() >= set(COMPONENT_SPINS) for part in sets)
    shared = [name for name in EFFECTIVE_SPINS if all(p.samples.has_spin(name) for p in sets)]
    names = COMPONENT_SPINS if full else shared
    parts = [
        replace(
            part.samples,
            log_prior=part.samples.log_prior + float(np.log(years / generated) - part.log_exposure),
            spins=part.samples.spin_columns(names, part.place),
        )
        for part in sets
    ]
    origin = {
        "path": " + ".join(part.place for part in sets),
        "parts": json.dumps([dict(part.origin) for part in sets]),
    }
    if all(RUNS in part.origin for part in sets):
        origin[RUNS] = " ".join(part.origin[RUNS] for part in sets)
    thresholds = {part.origin[MAX_FAR] for part in sets if MAX_FAR in part.origin}
    if len(thresholds) > 1:
        raise InputError(f"{origin['path']}: were found at different false-alarm rates")
    origin |= {MAX_FAR: thresholds.pop()} if thresholds else {}
    reaches = [part.max_distance for part in sets if part.max_distance]
    farthest = min(reaches) if len(reaches) == len(sets) else None
    return Injections(Samples.joined(parts), generated, years, farthest, origin)
