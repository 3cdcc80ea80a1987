"""Splitting a function into what depends on the parameters alone and what touches the data.

XLA's CPU compiler fuses normalisations and tables into the loop over samples and works them out
again for every sample, up to a hundred times slower. Run as two stages, any model's are computed
once for each draw, without its author having to think about it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from bhpop.runtime.compute import over_draws

CHUNK_ROWS = 32


def split(
    function: Callable[[Any, Any], Any], data: Any, values: Any
) -> tuple[Callable[[Any], list[Any]], Callable[..., Any]]:
    """`prepare` and `finish` such that finish(data, prepare(values)) is function(data, values)."""
    traced, shape = jax.make_jaxpr(function, return_shape=True)(data, values)
    whole, leaves = traced.jaxpr, jax.tree.leaves(data)
    data_size = max(leaf.size for leaf in leaves)
    data_variables, value_variables = whole.invars[: len(leaves)], whole.invars[len(leaves) :]
    late, early_steps, late_steps = set(data_variables), [], []
    for step in whole.eqns:
        # A broadcast up to the data's size costs nothing when fused, and much when stored.
        spreads = (
            step.primitive.name == "broadcast_in_dim" and step.outvars[0].aval.size >= data_size
        )
        if spreads or late.intersection(_variables(step.invars)):
            late.update(step.outvars)
            late_steps.append(step)
        else:
            early_steps.append(step)
    used = _variables([*(v for step in late_steps for v in step.invars), *whole.outvars])
    handed = [v for v in dict.fromkeys(used) if v not in late and v not in whole.constvars]

    def stage(inputs: list[Any], steps: list[Any], outputs: list[Any]) -> Callable[..., list[Any]]:
        names = whole.debug_info.with_unknown_names()
        part = whole.replace(invars=inputs, eqns=steps, outvars=outputs, debug_info=names)
        return jaxpr_as_fun(ClosedJaxpr(part, traced.consts))

    first = stage(value_variables, early_steps, handed)
    second = stage(data_variables + handed, late_steps, whole.outvars)

    def prepare(values: Any) -> list[Any]:
        return first(*jax.tree.leaves(values))

    def finish(data: Any, prepared: list[Any]) -> Any:
        results = second(*jax.tree.leaves(data), *prepared)
        return jax.tree.unflatten(jax.tree.structure(shape), results)

    return prepare, finish


def staged_over_draws(function: Callable[[Any, Any], Any], data: Any, draws: Any) -> Any:
    """function(data, values) for each draw. XLA cannot fuse across the two loops."""
    prepare, finish = split(function, data, jax.tree.map(lambda column: column[0], draws))
    # The draws ride along to give the second loop a length when nothing is handed over.
    return over_draws(lambda row: finish(data, row[0]), (over_draws(prepare, draws), draws))


def staged_over_rows(function: Callable[[Any, Any], Any], data: Any, values: Any) -> Any:
    """function(data, values) for one draw, made to be differentiated.

    On a CPU it takes a few rows of the data at a time, to stay in the cache, and the gradient
    recomputes whatever was not passed through `keep`.
    """
    rows = len(jax.tree.leaves(data)[0])
    if jax.default_backend() != "cpu":
        return function(data, values)
    chunk = math.gcd(rows, CHUNK_ROWS)
    chunks = jax.tree.map(lambda leaf: leaf.reshape(-1, chunk, *leaf.shape[1:]), data)
    prepare, finish = split(function, jax.tree.map(lambda leaf: leaf[0], chunks), values)
    policy = jax.checkpoint_policies.save_only_these_names(keep.__name__)
    step = jax.checkpoint(
        partial(finish, prepared=prepare(values)), prevent_cse=False, policy=policy
    )
    return jax.tree.map(lambda leaf: leaf.reshape(rows, *leaf.shape[2:]), jax.lax.map(step, chunks))


def keep(value: Any) -> Any:
    """Mark a value that is costlier to recompute than to store."""
    return checkpoint_name(value, keep.__name__)


def _variables(atoms: list[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]
