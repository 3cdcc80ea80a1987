"""`bhpop.emulate`, and the result that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bhpop.populations import registry
from bhpop.populations.core.components import Component
from bhpop.populations.model import Model
from bhpop.populations.redshift.rates import madau_dickinson_rate
from bhpop.populations.synthesis.cells import Axis
from bhpop.populations.synthesis.component import emulated_component
from bhpop.populations.synthesis.emulator import Emulator
from bhpop.populations.synthesis.sources import grid_of_simulator, grid_of_table
from bhpop.populations.synthesis.training import train_emulator
from bhpop.reports.tables.study import emulation_table
from bhpop.reports.tables.text import TextTable
from bhpop.result import Result, late_report
from bhpop.runtime.compute import random_generator
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.runner import Scheduler
from bhpop.runtime.storage.formats import read_json, reading
from bhpop.runtime.storage.output import SUMMARY
from bhpop.runtime.user_code import split_reference

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bhpop.reports.pages.page import Page

WEIGHTS = "weights.npz"


@dataclass(repr=False)
class Emulation(Result):
    """A density of mergers that was learned over a grid's parameters."""

    emulator: Emulator
    info: dict[str, Any]

    kind = "emulation"

    def component(self, formation: Component | None = None) -> Component:
        """Its mergers, to fit or to mix. With delay times, they follow a `formation` rate."""
        if "delay_time" in self.emulator.axes:
            formation = formation or madau_dickinson_rate
        elif formation is not None:
            raise InputError("this emulator has no delay times; multiply it by a rate law instead")
        return emulated_component(self.emulator, formation)

    def predict(self, **values: Any) -> dict[str, np.ndarray]:
        """A simulation's `log_yield`, and its mean `mass_1` and `mass_2` in M☉, at those values."""
        for name in values.keys() - (ranges := self.emulator.ranges).keys():
            raise unknown("parameter", name, ranges)
        for name, (low, high) in ranges.items():
            if not np.all((low <= (x := np.asarray(values.get(name, np.nan)))) & (x <= high)):
                raise InputError(f"give {name} within the grid, from {low:g} to {high:g}")
        columns = np.broadcast_arrays([0.0], *values.values())
        draws = {name: column * 1.0 for name, column in zip(["", *values], columns, strict=True)}
        found = jax.jit(jax.vmap(self.emulator.expected))(draws)
        return {name: np.asarray(column, float) for name, column in found.items()}

    def summary(self) -> TextTable:
        return emulation_table(self.info)

    def plot_held_out(self) -> Figure:
        """The held-out simulations, against what was predicted for them."""
        if not self.info["held_out"]:
            raise InputError("the grid had too few simulations to hold any out")
        return late_report("study").held_out_figure(self.info["held_out"])

    def _write(self, folder: Path) -> None:
        np.savez(folder / WEIGHTS, allow_pickle=False, **self.emulator.weights)

    def _page(self) -> Page:
        return late_report("study").emulation_page(self.info)


def emulate(
    source: Mapping[str, Any] | Model | str | Path,
    *,
    mass_range: tuple[float, float] = (2.0, 300.0),
    tilts: str | None = None,
    simulations: int = 512,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> Emulation:
    """Learn the density of a table's mergers over its grid, or that of a simulator's.

    Args:
        source: Columns by name, as from `read_popsynth` or pandas; or a `Simulator`, or its file.
        mass_range: For a table: drop the mergers with a mass outside it, in M☉.
        tilts: For a table with spin magnitudes alone: isotropic or aligned.
        simulations: For a simulator: how often to call it.
        seed: Of the random numbers.
        scheduler: For a simulator: the address of a Dask scheduler, or in Python a cluster.
    """
    rng = random_generator(seed)
    if isinstance(source, str | Path) and not split_reference(str(source)):
        raise InputError(f"{source}: is no FILE.py; read a table with bhpop.read_popsynth first")
    if isinstance(source, Model | str | Path):
        grid = grid_of_simulator(registry.model(source), simulations, seed, scheduler)
    else:
        grid = grid_of_table(source, mass_range, tilts, rng)
    emulator, training = train_emulator(grid, rng)
    info = {"simulations": grid.count, "mergers": len(grid.weights), "seed": seed}
    info |= {name: getattr(emulator, name) for name in ("ranges", "axes", "log_scale")}
    return Emulation(emulator, info | training)


def load_emulator(folder: str | Path) -> Emulation:
    """Open a saved emulator."""
    info = read_json(Path(folder) / SUMMARY, Emulation.kind)
    with reading(Path(folder) / SUMMARY, "an emulator"):
        axes = {name: Axis(*axis) for name, axis in info["axes"].items()}
        ranges = {name: (low, high) for name, (low, high) in info["ranges"].items()}
        emulator = Emulator(ranges, axes, info["log_scale"], {})
    with reading(path := Path(folder) / WEIGHTS, "an emulator's weights"), np.load(path) as stored:
        first = Emulator.first_weights(len(ranges), axes, random_generator(0))
        weights = {name: stored[name].reshape(array.shape) for name, array in first.items()}
    return Emulation(replace(emulator, weights=weights), info)


def with_density(model: Model, max_redshift: float, seed: int, scheduler: Scheduler) -> Model:
    """`model`, with an emulator that reaches `max_redshift` in the place of any simulator."""
    if not model.population.black_box:
        return model
    found = emulate(model.with_default_redshift(max_redshift), seed=seed, scheduler=scheduler)
    return replace(model, name=f"{model.name}, emulated", mass=found.component())
