"""What an emulator learns from: a table of mergers, or the draws of a simulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bhpop.populations.core.binaries import COMPONENT_SPINS, SPIN_RANGES, with_effective_spins
from bhpop.populations.core.black_box import MASSES, Columns
from bhpop.populations.core.formula import draw_count, select_draws
from bhpop.populations.model import RESERVED, Model
from bhpop.populations.synthesis.cells import Grid
from bhpop.runtime.errors import InputError, ModelError, require_count, unknown
from bhpop.runtime.runner import Scheduler, run_all, task_generator

AGE_OF_THE_UNIVERSE = 13_800.0  # Myr
RANGES = dict.fromkeys((*MASSES, "weight", "delay_time"), (0.0, np.inf)) | SPIN_RANGES
TILTS = ("isotropic", "aligned")
FEWEST_MERGERS, MOST_SIMULATIONS, MOST_PARAMETERS = 100, 20_000, 20
# Of each simulation: the binaries drawn, and those kept.
DRAWN, KEPT = 2**15, 2**12


def _checked_columns(table: Mapping[str, Any]) -> Columns:
    columns = {}
    for name in table:
        try:
            columns[str(name)] = np.asarray(table[name], float)
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"a table is columns of numbers, and {name!r} is not one") from error
    if not columns.keys() >= set(MASSES):
        raise InputError("the table needs the columns mass_1 and mass_2")
    for name, column in columns.items():
        if column.ndim != 1 or column.shape != columns["mass_1"].shape:
            raise InputError(f"the column {name} must have one number for each merger")
        if name not in RANGES and (name in RESERVED or not name.isidentifier()):
            raise InputError(f"the column {name!r} can be neither learned nor a parameter; drop it")
        low, high = RANGES.get(name, (-np.inf, np.inf))
        for row in np.flatnonzero(~(np.isfinite(column) & (column >= low) & (column <= high))):
            raise InputError(f"row {row + 1} of the table has {name} = {column[row]:g}")
    if 0 < columns.get("delay_time", np.zeros(1)).max(initial=0) < AGE_OF_THE_UNIVERSE / 500:
        raise InputError("the delay times seem to be in Gyr; give them in Myr")
    if columns.get("delay_time", np.zeros(1)).min(initial=np.inf) > AGE_OF_THE_UNIVERSE:
        raise InputError("every delay time exceeds the age of the universe; give them in Myr")
    return {"weight": np.ones_like(columns["mass_1"])} | columns


def _with_chi_eff(columns: Columns, tilts: str | None, rng: np.random.Generator) -> Columns:
    if tilts is not None:
        if tilts not in TILTS:
            raise unknown("tilts", tilts, TILTS)
        if columns.keys() & SPIN_RANGES.keys() != {"a_1", "a_2"}:
            raise InputError("tilts are for a table whose only spins are a_1 and a_2")
        cosines = rng.uniform(1 if tilts == "aligned" else -1, 1, (2, draw_count(columns)))
        columns = columns | dict(zip(COMPONENT_SPINS[2:], cosines, strict=True))
    columns = with_effective_spins(columns["mass_2"] / columns["mass_1"], columns, ["chi_eff"])
    if columns.keys() & SPIN_RANGES.keys() and "chi_eff" not in columns:
        raise InputError(
            "the table's spins do not give chi_eff; add their tilts' cosines, or state "
            'tilts="isotropic" or "aligned"'
        )
    return columns


def grid_of_table(
    table: Mapping[str, Any],
    mass_range: tuple[float, float],
    tilts: str | None,
    rng: np.random.Generator,
) -> Grid:
    """Every column of another name is a parameter, and rows that share those are a simulation."""
    columns = _checked_columns(table)
    kept = (columns["weight"] > 0) & (columns.get("delay_time", 0) < AGE_OF_THE_UNIVERSE)
    for name in MASSES:
        kept &= (columns[name] >= mass_range[0]) & (columns[name] <= mass_range[1])
    if kept.sum() < FEWEST_MERGERS:
        raise InputError(
            f"only {kept.sum()} rows have masses in {mass_range} M☉ and merge within "
            f"{AGE_OF_THE_UNIVERSE:,.0f} Myr; an emulator needs {FEWEST_MERGERS}"
        )
    columns = _with_chi_eff(select_draws(columns, kept), tilts, rng)
    names = [name for name, column in columns.items() if name not in RANGES and np.ptp(column)]
    require_count("the number of the grid's parameters", len(names), 0, MOST_PARAMETERS)
    places = np.column_stack([np.zeros(kept.sum()), *(columns[name] for name in names)])
    points, simulation = np.unique(places, axis=0, return_inverse=True)
    if len(points) > min(kept.sum() / 4, MOST_SIMULATIONS):
        name = max(names, key=lambda name: len(np.unique(columns[name])))
        raise InputError(
            f"{name} takes too many values to be a parameter of the grid; drop it, or give it one "
            f"of the names {', '.join(RANGES)}"
        )
    values = dict(zip(names, points.T[1:], strict=True))
    ranges = {name: (float(column.min()), float(column.max())) for name, column in values.items()}
    return Grid.of(ranges, values, simulation, columns)


def grid_of_simulator(model: Model, simulations: int, seed: int, scheduler: Scheduler) -> Grid:
    """One call at each of so many values, which fill the prior evenly."""
    if not (box := model.population.black_box):
        raise InputError(f"{model.name} has a density already, and needs no emulator")
    require_count("the number of simulations", simulations, 16, MOST_SIMULATIONS)
    names = [name for name in model.free_parameters if name in box.inputs]
    if model.column_names(names) != names:
        raise InputError(f"{model.name}: an emulator takes no parameter that is a vector")
    limits, draws = model.limits, model.prior_map.values(model.even_latent(simulations, seed))
    redshift = np.expm1(np.linspace(0, np.log1p(limits.max_redshift), DRAWN))

    def drawn(number: int, z: np.ndarray) -> Columns:
        return box.draw(task_generator(seed, number), z, select_draws(draws, [number]))

    def job(number: int) -> Columns:
        columns = drawn(number, redshift)
        columns = with_effective_spins(columns["mass_2"] / columns["mass_1"], columns, ["chi_eff"])
        masses = columns["mass_1"], columns["mass_2"]
        weights = columns["weight"] * limits.contain(*masses, 0.0)
        odds = weights * np.sqrt(masses[0] * masses[1])
        if not odds.any():
            return {}
        rows = np.searchsorted(odds.cumsum(), odds.sum() * (np.arange(KEPT) + 0.5) / KEPT)
        kept = select_draws(columns | {"redshift": redshift}, rows)
        return kept | {"weight": weights[rows] / odds[rows] * odds.mean() / KEPT}

    parts = run_all("Simulating", job, range(draw_count(draws)), scheduler)
    if not all(parts):
        raise ModelError(f"{model.name} has no mergers at some values; narrow its priors")
    columns = {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
    # Binaries that ignore their redshifts are the same for the same seed.
    pairs = ((drawn(number, redshift), drawn(number, redshift / 2)) for number in range(4))
    if all(np.array_equal(a[name], b[name]) for a, b in pairs for name in a):
        del columns["redshift"]
    values = {name: draws[name] for name in names}
    ends = model.prior_map.values(np.outer([-6, 6], np.ones(model.prior_map.dimensions)))
    ranges = {name: _covered(values[name], ends[name]) for name in names}
    return Grid.of(ranges, values, np.arange(len(parts)).repeat(KEPT), columns)


def _covered(column: np.ndarray, ends: np.ndarray) -> tuple[float, float]:
    """The prior's own `ends`, if they lie near the outermost values."""
    room = 0.1 * np.ptp(column)
    low, high = np.sort([*ends, *column])[[0, -1]].clip(column.min() - room, column.max() + room)
    return float(np.float32(low)), float(np.float32(high))
