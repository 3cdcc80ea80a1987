"""Detections still to come: in order of arrival, through the runs of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from bhpop.catalogs.samples import CACHED_ROWS, Samples
from bhpop.populations.marginals import log_total_rate
from bhpop.populations.model import Model
from bhpop.simulators.detector import Detector
from bhpop.simulators.measurement import Observations, posterior_samples
from bhpop.simulators.observing import observe
from bhpop.simulators.plans import Run

BITS = 30


@cache
def _net(count: int) -> np.ndarray:
    """Sobol points along a space-filling curve in mass ratio, amplitude and chirp mass.

    An exclusive-or with any number keeps them even, and keeps neighbours together.
    """
    points = qmc.Sobol(4, bits=BITS, rng=np.random.default_rng(0)).random(count).T
    net = (points * 2**BITS).astype(np.int32)
    digits = [net[axis] >> (BITS - level) & 1 for level in range(1, 6) for axis in (1, 2, 0)]
    return np.asarray(net[:, np.lexsort(digits[::-1])])


@dataclass(frozen=True)
class Arrivals:
    """One run's detections, with the `years` since the plan began."""

    detector: Detector
    data: Observations
    years: np.ndarray
    shifts: np.ndarray

    def reshifted(self, rng: np.random.Generator) -> Arrivals:
        """The same detections, with independent samples."""
        return replace(self, shifts=rng.integers(2**BITS, size=self.shifts.shape, dtype=np.int32))

    def even_samples(self, counts: np.ndarray) -> list[Samples]:
        """Quasi-random posterior samples of the first events, as (events, count) for each count."""
        return [self._samples(np.flatnonzero(counts == n), int(n)) for n in np.unique(counts)]

    def _samples(self, events: np.ndarray, count: int) -> Samples:
        parts, step = [], max(CACHED_ROWS // count, 1)
        for start in range(0, len(events), step):
            rows = events[start : start + step]
            uniform = ((_net(count)[:, None, :] ^ self.shifts[:, rows, None]) + 0.5) / 2**BITS
            parts.append(
                posterior_samples(self.detector, self.data.rows((rows, None)), ndtri(uniform))
            )
        return Samples.joined(parts)


def draw_arrivals(
    model: Model,
    values: Mapping[str, float],
    rate: float,
    plan: Sequence[Run],
    count: int,
    rng: np.random.Generator,
) -> list[Arrivals]:
    """The first `count` detections, at `rate` at z = 0.2. The last run goes on until then."""
    runs: list[Arrivals] = []
    draws, start = model.complete(values), 0.0
    log_total = log_total_rate(model.population, draws)[0]
    for place, (detector, years) in enumerate(plan):
        batch = observe(model, draws, count, detector, rng)
        yearly = rate * np.exp(batch.mergers.log_yearly[0] - log_total)
        times = np.cumsum(rng.exponential(1 / yearly, count))
        room = count - sum(len(run.years) for run in runs)
        kept = min(room, count if place == len(plan) - 1 else int(np.sum(times < years)))
        shifts = rng.integers(2**BITS, size=(4, kept), dtype=np.int32)
        runs.append(
            Arrivals(detector, batch.data.rows(np.s_[0, :kept]), start + times[:kept], shifts)
        )
        start += years
    return runs
