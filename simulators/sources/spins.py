"""Spins of mock sources, and the mergers that a detector finds given those spins."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bhpop.populations.core.binaries import (
    BINARY_COLUMNS,
    SPIN_RANGES,
    Spins,
    binary_columns,
    with_effective_spins,
)
from bhpop.populations.core.formula import Draws, describe_draw, draw_count, select_draws
from bhpop.populations.model import Model
from bhpop.runtime.errors import ModelError
from bhpop.simulators.detector.sensitivity import (
    THRESHOLD,
    Detector,
    log_detection_probability,
    table_coordinates,
)
from bhpop.simulators.sources.mergers import BLOCK, Mergers, draw_mergers
from bhpop.simulators.stages import STAGES, Stages

CANDIDATES, MAX_ROUNDS = 32768, 2000
# The search for where one spin's density lies: its nodes, its zooms, and how far down it looks.
NODES, ZOOMS, LOG_DEPTH = 64, 4, 25.0
MARGIN = 0.3
MAX_TOP_UPS = 200


def draw_spins(
    model: Model, values: Draws, binaries: tuple[np.ndarray, ...], rng: np.random.Generator
) -> Spins:
    """Spins for (m1, m2, z) at one set of values, by rejection; and any that they imply."""
    names, count = model.population.spin_columns, len(binaries[0])
    columns = binary_columns(
        {"mass_1", *BINARY_COLUMNS} & {"mass_1", *model.population.inputs}, *binaries
    )
    columns = {name: column.astype(np.float32) for name, column in columns.items()}

    def log_density(rows: np.ndarray, spins: np.ndarray) -> np.ndarray:
        at = select_draws(columns, rows) | dict(zip(names, spins, strict=True))
        found = model.population.log_spin_density(at, values)[0]
        return np.asarray(np.where(np.isnan(found), -np.inf, found))

    low, high = (
        np.tile(end, (count, 1)).T for end in zip(*map(SPIN_RANGES.get, names), strict=True)
    )
    log_bound = _zoom(log_density, low[0], high[0]) if len(names) == 1 else np.full(count, -50.0)
    spins, waiting = np.empty_like(low), np.arange(count)
    for _ in range(MAX_ROUNDS + count // 100):
        rows = np.resize(waiting, max(len(waiting), CANDIDATES))
        candidates = rng.uniform(low[:, rows], high[:, rows])
        excess = log_density(rows, candidates) - log_bound[rows]
        if excess.max() > 0:
            waiting, log_bound = np.arange(count), log_bound + excess.max() + MARGIN
            continue
        accepted = rng.exponential(size=len(rows)) > -excess
        spins[:, rows[accepted]] = candidates[:, accepted]
        if not len(waiting := np.setdiff1d(waiting, rows[accepted])):
            drawn = dict(zip(names, spins, strict=True))
            return with_effective_spins(binaries[1] / binaries[0], drawn)
    raise ModelError(f"{model.name}: the spin distribution is too narrow to draw from")


def _zoom(
    log_density: Callable[[np.ndarray, np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Move each source's `low` and `high` in to where its density lies. Returns ln of a bound."""
    log_bound, rows = np.empty(len(low)), np.arange(len(low))
    for _ in range(ZOOMS):
        grid = np.linspace(low[rows], high[rows], NODES, axis=1)
        table = log_density(rows.repeat(NODES), grid.reshape(1, -1)).reshape(grid.shape)
        peak, step = table.max(axis=1), grid[:, 1] - grid[:, 0]
        inside = table >= peak[:, None] - LOG_DEPTH
        log_bound[rows] = peak.clip(-50) + MARGIN
        low[rows] = np.maximum(np.where(inside, grid, 1).min(axis=1) - step, low[rows])
        high[rows] = np.minimum(np.where(inside, grid, -1).max(axis=1) + step, high[rows])
        if not len(rows := rows[inside.sum(axis=1) < NODES / 4]):
            break
    return log_bound


def draw_detected(
    model: Model,
    draws: Draws,
    count: int,
    detector: Detector,
    rng: np.random.Generator,
    stages: Stages = STAGES,
    threshold: float = THRESHOLD,
) -> Mergers:
    """`draw_mergers`, with spins if the model has any.

    Mergers are drawn as if their spins were fully aligned. Each then gets its spins, and is kept
    by how much of its chance of detection they leave.
    """
    box = model.population.black_box
    if not model.population.spin_columns or (box and box.spins):
        return draw_mergers(model, draws, count, detector, rng, stages, threshold)
    detector = detector.for_spins()
    sets, size = draw_count(draws), int(np.clip(3 * count, 1024, 8 * BLOCK))
    thin = partial(_thinned, model, detector, detector.log_probabilities(threshold), rng)
    kept: list[list[Draws]] = [[] for _ in range(sets)]
    found, yearly, waiting = np.zeros(sets, int), np.full(sets, -np.inf), np.arange(sets)
    for _ in range(MAX_TOP_UPS * -(-count // size)):
        some = select_draws(draws, waiting)
        aligned = draw_mergers(model, some, size, detector, rng, stages, threshold, aligned=True)
        for row, place in enumerate(waiting):
            part, share = thin(select_draws(some, [row]), aligned.columns(row))
            kept[place].append(part)
            found[place] += len(part["mass_1"])
            yearly[place] = np.logaddexp(yearly[place], aligned.log_yearly[row] + np.log(share))
        if not len(waiting := np.flatnonzero(found < count)):
            columns = {
                name: np.array([np.hstack([p[name] for p in parts])[:count] for parts in kept])
                for name in part
            }
            mass_1, mass_2, z = (columns.pop(name) for name in Mergers._fields[:3])
            return Mergers(mass_1, mass_2, z, yearly - np.log(list(map(len, kept))), columns)
    at = describe_draw(draws, waiting[0])
    raise ModelError(f"{model.name} has spins that {detector.name} almost never detects, at {at}")


def _thinned(
    model: Model,
    detector: Detector,
    log_probabilities: np.ndarray,
    rng: np.random.Generator,
    values: Draws,
    columns: dict[str, np.ndarray],
) -> tuple[Draws, float]:
    """The columns of those that are kept, and the share expected."""
    mass_1, mass_2, z = columns.values()
    spins = draw_spins(model, values, (mass_1, mass_2, z), rng)
    log_distance = model.population.cosmology_at(values).log_distance(z)
    place = *table_coordinates(mass_1 * (1 + z), mass_2 * (1 + z)), log_distance
    own, best = (
        log_detection_probability(log_probabilities, detector.log_optimal_snr(*place, chi_eff))
        for chi_eff in (spins["chi_eff"], 1.0)
    )
    chance = np.exp(own - best.clip(-1e30))
    return select_draws(columns | spins, rng.random(len(z)) < chance), chance.mean() + 1e-300
