"""From mergers to noisy data: for one catalog, or for a batch that each have their own values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bhpop.populations.model import Model
from bhpop.runtime.compute import random_generator, threaded
from bhpop.simulators.detector.sensitivity import THRESHOLD, Detector, table_coordinates
from bhpop.simulators.measurement.observations import Observations
from bhpop.simulators.measurement.spins import measure_spins
from bhpop.simulators.sources.mergers import Mergers
from bhpop.simulators.sources.spins import draw_detected
from bhpop.simulators.stages import STAGES, Stages

EVENTS_PER_BATCH = 32768
EVENTS_PER_TASK = 4096


class Batch(NamedTuple):
    """Arrays are (catalogs, events)."""

    values: dict[str, np.ndarray]
    mergers: Mergers
    data: Observations


def inside_horizon(model: Model, detectors: Iterable[Detector]) -> Model:
    """`model`, ending where the farthest-seeing detector does unless it states its own limit."""
    if model.max_redshift is not None:
        return model
    return model.with_default_redshift(horizon(model, detectors))


def horizon(model: Model, detectors: Iterable[Detector]) -> float:
    """The redshift that any of them sees to, in any cosmology that `model` allows."""
    return model.frames.farthest(max(d.default_redshift(model.cosmology) for d in detectors))


def observe(
    model: Model,
    values: Mapping[str, Any] | None,
    count: int,
    detector: Detector,
    seed: int | np.random.Generator = 0,
    stages: Stages = STAGES,
    threshold: float = THRESHOLD,
    factors: Mapping[str, np.ndarray] | None = None,
) -> Batch:
    """`count` sources with an observed SNR above `threshold`, for each set of `values`.

    `factors` are those of `Observations`, as (sets of values, events).
    """
    rng, draws = random_generator(seed), model.complete(values)
    model = inside_horizon(model, [detector])
    mergers = draw_detected(model, draws, count, detector, rng, stages, threshold)
    detector = detector.for_spins(mergers.spins)
    apparent = model.frames.apparent_redshifts(mergers.redshift, draws).ravel()
    starts = range(0, mergers.mass_1.size, EVENTS_PER_TASK)

    def piece(task: tuple[int, np.random.Generator]) -> dict[str, np.ndarray]:
        rows, own_rng = np.s_[task[0] : task[0] + EVENTS_PER_TASK], task[1]
        mass_1, mass_2, z = (column.ravel()[rows] for column in mergers[:3])
        spins, own = (
            {n: c.ravel()[rows] for n, c in d.items()} for d in (mergers.spins, factors or {})
        )
        log_chirp, asymmetry = table_coordinates(mass_1 * (1 + z), mass_2 * (1 + z))
        log_distance = model.cosmology.log_distance(apparent[rows])
        log_snr = detector.log_optimal_snr(log_chirp, asymmetry, log_distance, spins.get("chi_eff"))
        signals = stages.detection(detector, log_snr, own_rng, threshold)
        data = stages.measurement(detector, log_chirp, mass_2 / mass_1, signals, own_rng, **own)
        return data.columns | (
            spins and measure_spins(detector, data, mass_2 / mass_1, spins, own_rng)
        )

    pieces = threaded(piece, zip(starts, rng.spawn(len(starts)), strict=True))
    data = {name: np.hstack([p[name] for p in pieces]).reshape(-1, count) for name in pieces[0]}
    return Batch(draws, mergers, Observations(**data))


def simulate_batches(
    model: Model,
    detector: Detector,
    catalogs: int,
    n_events: int,
    seed: int | np.random.Generator = 0,
) -> Iterator[Batch]:
    """Catalogs that each have their own prior draw, a batch at a time so that memory stays flat."""
    rng, size = random_generator(seed), max(EVENTS_PER_BATCH // n_events // 16 * 16, 1)
    model = inside_horizon(model, [detector])
    for start in range(0, catalogs, size):
        values = model.draw_prior(min(size, catalogs - start), rng)
        yield observe(model, values, n_events, detector, rng)
