"""Fitting an emulator to a grid, by maximum likelihood, until held-out mergers gain no more."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.optim import Adam

from bhpop.populations.core.formula import select_draws
from bhpop.populations.core.numerics import Array
from bhpop.populations.synthesis.cells import Grid
from bhpop.populations.synthesis.emulator import Emulator, Weights
from bhpop.runtime.compute import using
from bhpop.runtime.errors import FitError
from bhpop.runtime.progress import progress_bar

# One step takes so many simulations, and so many mergers of each.
SIMULATIONS, MERGERS = 16, 256
STEPS_PER_CHECK, MOST_CHECKS, PATIENCE = 100, 100, 6
LEARNING_RATE, AVERAGE_DECAY = 1e-2, 0.98
# One in so many simulations is held out or, if they are few, one in so many mergers.
HELD_OUT, FEW_SIMULATIONS, JUDGED_BATCHES = 8, 16, 16
# What a unit of a sharp shape costs in ln(likelihood). Only a spike earns that back.
SHARP_COST = 10.0
# And what a squared weight behind the heights costs, which keeps them smooth.
HEIGHT_COST = 4.0
# Yields scatter by about this, in their logarithm, beyond their Poisson noise.
YIELD_SCATTER = 0.1


class Batch(NamedTuple):
    """For each of some simulations: its inputs, effective mergers, and a sample of their cells."""

    inputs: Array
    log_total: Array
    size: Array
    cells: dict[str, Array]


@dataclass(frozen=True)
class _Sampler:
    """Draws batches of the mergers that are `chosen`."""

    grid: Grid
    inputs: np.ndarray
    chosen: np.ndarray

    @cached_property
    def _emphasised(self) -> np.ndarray:
        grid = self.grid
        return np.asarray(grid.weights * grid.axes["masses"].emphasis()[grid.cells["masses"]])

    @cached_property
    def log_totals(self) -> np.ndarray:
        return np.log(self.grid.sums(self._emphasised))

    @cached_property
    def _shares(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Running sums that rise by 1 over each simulation; those present; and their sizes."""
        grid, weights = self.grid, self._emphasised * self.chosen
        present = np.flatnonzero(totals := grid.sums(weights))
        shares = weights / np.where(totals, totals, 1)[grid.simulation]
        return shares.cumsum(), present, 1 / grid.sums(shares**2)[present]

    @property
    def size(self) -> float:
        return float(self._shares[2].sum())

    def batches(self, count: int, rng: np.random.Generator) -> Batch:
        below, present, sizes = self._shares
        picks = rng.choice(len(present), (count, SIMULATIONS), p=sizes / sizes.sum())
        levels = (np.arange(MERGERS) + rng.uniform(0.01, 0.99, (*picks.shape, 1))) / MERGERS
        cells = select_draws(self.grid.cells, np.searchsorted(below, picks[..., None] + levels))
        own = present[picks]
        return Batch(self.inputs[own], self.log_totals[own], sizes[picks], cells)


def _loss(emulator: Emulator, weights: Weights, batch: Batch) -> Array:
    """−ln(likelihood) for each merger."""
    shapes = emulator.shapes(weights)

    def one(own: Batch) -> Array:
        tables = emulator.tables(weights, shapes, own.inputs)
        terms = sum(tables.log_cells[name][:, cells] for name, cells in own.cells.items())
        log_density = jax.nn.logsumexp(tables.log_classes[:, None] + terms, axis=0)
        error = (tables.log_total - own.log_total) ** 2 / (1 + own.size * YIELD_SCATTER**2)
        return error / 2 - log_density.mean()

    return jax.vmap(one)(batch).mean()


def _steps(emulator: Emulator, state: Any, batches: Batch, size: Array, rate: Array) -> Any:
    """`state` is the optimiser's, and a running average of the weights."""
    optimiser = Adam(rate, b2=0.99)

    def objective(weights: Weights, batch: Batch) -> Array:
        sharp = sum(jnp.abs(w).sum() for name, w in weights.items() if name.endswith("sharp"))
        squares = sum((w[1:] ** 2).sum() for name, w in weights.items() if "heights" in name)
        return _loss(emulator, weights, batch) + (SHARP_COST * sharp + HEIGHT_COST * squares) / size

    def step(state: Any, batch: Batch) -> Any:
        moved = optimiser.update(
            jax.grad(objective)(optimiser.get_params(state[0]), batch), state[0]
        )
        weights = optimiser.get_params(moved)
        mean = {
            n: AVERAGE_DECAY * state[1][n] + (1 - AVERAGE_DECAY) * w for n, w in weights.items()
        }
        return (moved, mean), None

    return jax.lax.scan(step, state, batches)[0]


def train_emulator(grid: Grid, rng: np.random.Generator) -> tuple[Emulator, dict[str, Any]]:
    """Also returns how it predicted the held-out simulations, before it saw them too."""
    whole = grid.count >= FEW_SIMULATIONS
    held = rng.permutation(grid.count if whole else len(grid.weights)) % HELD_OUT == 0
    rows = held[grid.simulation] if whole else held
    with using("single"):
        weights = Emulator.first_weights(len(grid.ranges), grid.axes, rng)
        emulator = Emulator(grid.ranges, grid.axes, 0.0, weights)
        inputs = np.reshape(emulator.inputs(grid.values), (-1, grid.count)).T
        used, judged, every = (_Sampler(grid, inputs, r) for r in (~rows, rows, rows | True))
        emulator = replace(emulator, log_scale=float(every.log_totals.mean()))
        steps, same = jax.jit(partial(_steps, emulator)), judged.batches(JUDGED_BATCHES, rng)
        judge = jax.jit(lambda w, all: jax.lax.map(partial(_loss, emulator, w), all).mean())
        best = state = Adam(LEARNING_RATE).init(weights), weights
        losses = list[float]()
        for check in progress_bar("Training", MOST_CHECKS, "checks", range(MOST_CHECKS)):
            rate = LEARNING_RATE * (1 - check / MOST_CHECKS)
            state = steps(state, used.batches(STEPS_PER_CHECK, rng), used.size, rate)
            losses.append(float(judge(state[1], same)))
            if not np.isfinite(losses[-1]):
                raise FitError("the emulator's training diverged")
            best = state if losses[-1] == min(losses) else best
            if check - np.argmin(losses) >= PATIENCE + check // 4:
                break
        checks = int(np.argmin(losses)) + 1
        predicted = _held_out(replace(emulator, weights=best[1]), grid, held) if whole else None
        for _ in range(checks // 4 + 1):
            rate = LEARNING_RATE * (1.1 - checks / MOST_CHECKS) / 2
            best = steps(best, every.batches(STEPS_PER_CHECK, rng), every.size, rate)
    trained = replace(emulator, weights={name: np.asarray(w) for name, w in best[1].items()})
    return trained, {"validation_losses": losses, "held_out": predicted}


def _held_out(emulator: Emulator, grid: Grid, held: np.ndarray) -> dict[str, Any]:
    """Each held-out simulation's ln(yield) and mean masses, with their noise, and as predicted."""
    predicted = jax.jit(jax.vmap(emulator.expected))(select_draws(grid.values, held))
    totals = grid.sums(grid.weights)
    shares = grid.weights / totals[grid.simulation]
    found = {"log_yield": (np.log(totals), grid.sums(shares**2))}
    masses = grid.axes["masses"].pair_masses()[:, grid.cells["masses"]]
    for name, column in zip(("mass_1", "mass_2"), masses, strict=True):
        mean = grid.sums(shares * column)
        found[name] = mean, grid.sums((shares * (column - mean[grid.simulation])) ** 2)
    return {
        name: {
            "simulated": x[held],
            "noise": np.sqrt(v[held]),
            "predicted": np.asarray(predicted[name]),
        }
        for name, (x, v) in found.items()
    }
