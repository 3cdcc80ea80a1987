"""Exact draws of mergers, by rejection under an envelope that each proposal puts to the test."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.core.formula import describe_draw, draw_count
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.population import Population, Values
from bhpop.populations.model import Model
from bhpop.runtime.compilations import keep_compilations
from bhpop.runtime.compute import in_batches, kernel, random_generator
from bhpop.runtime.errors import ModelError, require_count
from bhpop.simulators.detector.sensitivity import THRESHOLD, Detector
from bhpop.simulators.sources.cells import unit_interval
from bhpop.simulators.sources.density_proposal import DensityProposal
from bhpop.simulators.sources.metallicity_proposal import MetallicityProposal
from bhpop.simulators.sources.progenitor_proposal import ProgenitorProposal
from bhpop.simulators.sources.selection import Selection
from bhpop.simulators.sources.simulator_source import SimulatorSource
from bhpop.simulators.stages import STAGES, Stages

PROPOSALS = 512
BLOCK = 4096
BLOCKS_PER_CALL = 8
MAX_PROPOSALS_PER_MERGER = 5000
MAX_MERGERS = 100_000_000


class Mergers(NamedTuple):
    """Source-frame masses and redshifts, with one row for each set of parameter values."""

    mass_1: np.ndarray
    mass_2: np.ndarray
    redshift: np.ndarray
    log_yearly: np.ndarray  # ln(such mergers per year), in the model's own normalisation
    spins: Mapping[str, np.ndarray] = {}

    def columns(self, row: int) -> dict[str, np.ndarray]:
        """Both masses, the redshift and any spins, for one set of values."""
        binaries = {"mass_1": self.mass_1, "mass_2": self.mass_2, "redshift": self.redshift}
        return {name: column[row] for name, column in {**binaries, **self.spins}.items()}


def draw_mergers(
    model: Model,
    values: Mapping[str, Any] | None,
    count: int,
    detector: Detector | None = None,
    seed: int | np.random.Generator = 0,
    stages: Stages = STAGES,
    threshold: float = THRESHOLD,
    aligned: bool = False,
) -> Mergers:
    """`count` mergers for each set of `values`: detected ones, or all if there is no detector.

    They have spins only if a simulator draws those. Otherwise detection takes the spins as
    isotropic, or else as fully `aligned`.
    """
    keep_compilations()
    draws = model.complete(values)
    sets = draw_count(draws)
    require_count("the number of mergers", count, 1, MAX_MERGERS // sets)
    if model.population.black_box:
        source = SimulatorSource(model, detector, threshold, aligned)
        columns, log_yearly = source.draw(draws, count, random_generator(seed))
        mass_1, mass_2, redshift = map(columns.pop, Mergers._fields[:3])
        return Mergers(mass_1, mass_2, redshift, log_yearly, columns)
    blocks = -(-count // BLOCK)
    needed = -(-count // blocks)
    rows = {name: np.repeat(column, blocks, axis=0) for name, column in draws.items()}
    keys = random_generator(seed).integers(2**32, size=(sets * blocks, 2), dtype=np.uint32)
    fixed = (model.population, stages, 512 if needed <= 512 else BLOCK)
    function = partial(_draw_blocks, *fixed, Selection.of(detector, threshold, aligned), needed)
    binaries, found, log_yearly = in_batches(
        function, {"key": keys, "values": rows}, BLOCKS_PER_CALL
    )
    if (found < needed).any():
        block = int(np.argmax(found < needed))
        at = describe_draw(draws, block // blocks)
        raise ModelError(f"{model.name} {_diagnosis(log_yearly[block], detector)}, at {at}")
    table = binaries[:, :, :needed].swapaxes(0, 1).reshape(3, sets, -1)[:, :, :count].astype(float)
    log_yearly = np.logaddexp.reduce(log_yearly.reshape(sets, blocks), axis=1) - math.log(blocks)
    return Mergers(table[0], table[1], table[2], log_yearly.astype(float))


def _diagnosis(log_yearly: float, detector: Detector | None) -> str:
    if not log_yearly < np.inf:
        return "returns NaN, infinity or a negative density"
    if log_yearly > -np.inf:
        return "has a feature too narrow to draw from, or almost no detectable sources"
    return f"has no sources that {detector.name} can detect" if detector else "has no mergers"


@partial(kernel, static_argnums=(0, 1, 2))
def _draw_blocks(
    population: Population,
    stages: Stages,
    capacity: int,
    selection: Selection,
    needed: Array,
    rows: Values,
) -> tuple[Array, Array, Array]:
    kind = _proposal_of(population)

    def block(row: Values) -> tuple[Array, Array, Array]:
        cosmology = population.cosmology_at(row["values"])
        proposal = kind(population, cosmology, stages, selection, row["values"])
        return _reject(proposal, jax.random.wrap_key_data(row["key"]), capacity, needed)

    result: tuple[Array, Array, Array] = jax.lax.map(block, rows)
    return result


def _proposal_of(population: Population) -> type[ProgenitorProposal | DensityProposal]:
    """The physical process, if the population is all of one."""
    if not (stars := population.stars):
        return DensityProposal
    if not stars.history:
        return ProgenitorProposal
    return MetallicityProposal if stars.history in population.rate.factors else DensityProposal


class _Progress(NamedTuple):
    rounds: Array
    found: Array
    log_bound: Array
    log_sum: Array
    binaries: Array


def _reject(
    proposal: ProgenitorProposal | DensityProposal, key: Array, capacity: int, needed: Array
) -> tuple[Array, Array, Array]:
    def unfinished(state: _Progress) -> Array:
        hopeless = (state.log_sum == -jnp.inf) & (state.rounds >= 200) | jnp.isnan(state.log_sum)
        allowed = MAX_PROPOSALS_PER_MERGER * jnp.maximum(needed, 512) // PROPOSALS
        return (state.found < needed) & (state.rounds < allowed) & ~hopeless

    def propose(state: _Progress) -> _Progress:
        shape = (proposal.RANDOM_NUMBERS + 1, PROPOSALS)
        bits = jax.random.bits(jax.random.fold_in(key, state.rounds), shape, jnp.uint32)
        binaries, log_weight = proposal.draw(bits[1:])
        accepted = jnp.log(unit_interval(bits[0])) < log_weight - state.log_bound
        slots = jnp.where(accepted, state.found + jnp.cumsum(accepted) - 1, capacity)
        # A proposal above the envelope voids what was accepted under it; start again, higher.
        peak = log_weight.max()
        broken = peak > state.log_bound
        return _Progress(
            state.rounds + 1,
            jnp.where(broken, 0, state.found + accepted.sum()),
            jnp.where(broken, peak + 0.3, state.log_bound),
            jnp.logaddexp(state.log_sum, jax.nn.logsumexp(log_weight)),
            state.binaries.at[slots].set(binaries.T, mode="drop"),
        )

    zero = jnp.zeros((), jnp.int32)
    start = _Progress(zero, zero, proposal.log_bound, -jnp.inf, jnp.zeros((capacity, 3)))
    end = jax.lax.while_loop(unfinished, propose, start)
    found = jnp.where(jnp.isnan(end.log_sum), 0, end.found)
    return end.binaries.T, found, end.log_sum - jnp.log(end.rounds * float(PROPOSALS))
