"""Detections still to come: in order of arrival, through the runs of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from bhpop.catalogs.samples import CACHED_ROWS, Samples
from bhpop.populations.core.formula import Draws
from bhpop.populations.core.marginals import log_total_rate
from bhpop.populations.model import Model
from bhpop.simulators.detector.plans import Run
from bhpop.simulators.detector.sensitivity import Detector
from bhpop.simulators.measurement.observations import Observations, posterior_samples, score_count
from bhpop.simulators.mock.observing import observe

BITS = 30


@cache
def _net(count: int, dimensions: int) -> np.ndarray:
    """Sobol points along a space-filling curve in mass ratio, amplitude and chirp mass.

    An exclusive-or with any number keeps them even, and keeps neighbours together.
    """
    points = qmc.Sobol(dimensions, bits=BITS, rng=np.random.default_rng(0)).random(count).T
    net = (points * 2**BITS).astype(np.int32)
    digits = [net[axis] >> (BITS - level) & 1 for level in range(1, 6) for axis in (1, 2, 0)]
    return np.asarray(net[:, np.lexsort(digits[::-1])])


@dataclass(frozen=True)
class RunDetections:
    """One run's noisy data, with the random `shifts` of each event's quasi-random samples.

    `yearly` is the expected number of detections in a year.
    """

    detector: Detector
    data: Observations
    shifts: np.ndarray
    spins: tuple[str, ...]
    yearly: float

    def samples(self, events: np.ndarray, count: int) -> Samples:
        """Posterior samples of those events, as (events, count)."""
        parts, step = [], max(CACHED_ROWS // count, 1)
        for start in range(0, len(events), step):
            rows = events[start : start + step]
            net = _net(count, len(self.shifts))
            uniform = ((net[:, None, :] ^ self.shifts[:, rows, None]) + 0.5) / 2**BITS
            parts.append(
                posterior_samples(
                    self.detector, self.data.rows((rows, None)), ndtri(uniform), self.spins
                )
            )
        return Samples.joined(parts)


@dataclass(frozen=True)
class Future:
    """Detections in order of arrival, each with its `run` and the `years` since the plan began."""

    truth: Draws
    runs: Sequence[RunDetections]
    run: np.ndarray
    years: np.ndarray

    def reshifted(self, rng: np.random.Generator) -> Future:
        """The same detections, with independent samples."""
        runs = [replace(run, shifts=_shifts(run.shifts.shape, rng)) for run in self.runs]
        return replace(self, runs=runs)

    def even_samples(self, counts: np.ndarray) -> dict[int, list[Samples]]:
        """So many samples of each of the first events: by run, in groups of one count each."""
        own = {run: counts[self.run[: len(counts)] == run] for run in range(len(self.runs))}
        return {
            run: [
                self.runs[run].samples(np.flatnonzero(some == n), int(n)) for n in np.unique(some)
            ]
            for run, some in own.items()
            if len(some)
        }

    def places(self, counts: np.ndarray) -> np.ndarray:
        """Where each event stands among those of `even_samples`."""
        return np.argsort(np.lexsort([counts, self.run[: len(counts)]]))


def _shifts(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**BITS, size=shape, dtype=np.int32)


def draw_future(
    model: Model,
    truth: Mapping[str, float],
    plan: Sequence[Run],
    count: int,
    rng: np.random.Generator,
) -> Future:
    """The first `count` detections, at `truth`'s `rate` at z = 0.2. The last run goes on."""
    runs, arrivals = [], list[np.ndarray]()
    draws, start = model.complete({n: x for n, x in truth.items() if n != "rate"}), 0.0
    log_total = log_total_rate(model.population, draws)[0]
    for place, (detector, years) in enumerate(plan):
        batch = observe(model, draws, count, detector, rng)
        yearly = truth["rate"] * np.exp(batch.mergers.log_yearly[0] - log_total)
        times = np.cumsum(rng.exponential(1 / yearly, count))
        room = count - sum(map(len, arrivals))
        kept = min(room, count if place == len(plan) - 1 else int(np.sum(times < years)))
        shifts = _shifts((score_count(spins := model.population.spin_columns), kept), rng)
        runs.append(
            RunDetections(detector, batch.data.rows(np.s_[0, :kept]), shifts, spins, float(yearly))
        )
        arrivals.append(start + times[:kept])
        start += years
    owners = np.repeat(np.arange(len(runs)), list(map(len, arrivals)))
    return Future(draws, runs, owners, np.concatenate(arrivals))
