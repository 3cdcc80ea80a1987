"""Splitting a staged function again, into what depends on one quantity and what joins several.

Most of a density's arithmetic is in one mass, or in redshift alone. If the data take few values of
each quantity, that part is a short table, and a row of the data only looks it up. With draws side
by side in the tables, one look-up serves a whole batch.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, jaxprs_in_params
from jax.extend.core.primitives import broadcast_in_dim_p, jit_p

from bhpop.runtime.compute import kernel, over_some_draws
from bhpop.runtime.staging import (
    BATCH_DRAWS,
    LANES,
    Named,
    Prepared,
    Staged,
    interpreted,
    part_of,
    variables,
)


class Binned:
    """`quantities` names the quantity that each column of `staged` is a function of.

    Attributes:
        columns: The quantities. The data give each as the number of its bin.
        elementwise: The joining steps look nothing up in a table, and so are quick.
    """

    def __init__(self, staged: Staged, quantities: Mapping[str, str]) -> None:
        self.staged, self.precision = staged, staged.precision
        whole, count = (second := staged.second).jaxpr, len(staged.columns)
        data, prepared = whole.invars[:count], whole.invars[count:]
        needs = {v: {quantities[name]} for v, name in zip(data, staged.columns, strict=True)}
        single, joint = list[Any](), list[Any]()
        for step in whole.eqns:
            found = set().union(*(needs.get(v, ()) for v in variables(step.invars)))
            needs |= dict.fromkeys(step.outvars, found)
            (single if len(found) == 1 else joint).append(step)
        used = variables([*(v for step in joint for v in step.invars), *whole.outvars])
        tabled = [v for v in dict.fromkeys(used) if len(needs.get(v, ())) == 1]
        self._keys = [min(needs[v]) for v in tabled]
        self.columns = sorted(set(self._keys))
        self._single = jaxpr_as_fun(part_of(second, whole.invars, single, tabled))
        self._joint = part_of(second, [*tabled, *prepared], joint, whole.outvars)
        self.elementwise = bool(tabled) and _is_elementwise(joint, prepared)

    @partial(kernel, static_argnums=0)
    def tables(self, nodes: Named, batch: Prepared) -> list[Any]:
        """Each as (bins, draws), from every column's value in each bin."""
        lanes = [nodes[name].reshape(-1, LANES) for name in self.staged.columns]

        def one(prepared: list[Any]) -> list[Any]:
            return jax.vmap(lambda lanes: self._single(*lanes, *prepared))(lanes)

        tables = over_some_draws(one, batch.rows, 0, batch.length, BATCH_DRAWS)
        return [table.reshape(BATCH_DRAWS, -1).T for table in tables]

    def finish(self, bins: Named, prepared: list[Any]) -> Any:
        """The function at `bins`, whose last axis of one becomes that of the draws."""
        (tables, rows), shape = prepared, bins[self.columns[0]].shape[:-1]
        found = [
            table.at[bins[key][..., 0].astype("int32")].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
            for table, key in zip(tables, self._keys, strict=True)
        ]
        return _widened((*shape, BATCH_DRAWS), self._joint, *found, *rows)[0]


def _inner(step: Any) -> ClosedJaxpr | None:
    """The function that a step merely calls."""
    return step.params["jaxpr"] if step.primitive is jit_p else step.params.get("call_jaxpr")


def _is_elementwise(steps: list[Any], prepared: Sequence[Any] = ()) -> bool:
    for step in steps:
        shapes = {v.aval.shape for v in [*step.invars, *step.outvars]}
        if shapes - {(), (LANES,)} or any(
            v.aval.shape for v in step.invars if any(v is p for p in prepared)
        ):
            return False
        inner = _inner(step)
        if inner and not _is_elementwise(inner.jaxpr.eqns):
            return False
        if not inner and any(jaxprs_in_params(step.params)):
            return False
    return True


def _widened(shape: tuple[int, ...], traced: ClosedJaxpr, *inputs: Any) -> list[Any]:
    """Elementwise steps on arrays of another shape. `vmap` would put the draws on the slow axis."""

    def apply(step: Any, values: list[Any]) -> list[Any] | None:
        if inner := _inner(step):
            return _widened(shape, inner, *values)
        values[:] = [
            jnp.broadcast_to(jnp.asarray(value, atom.aval.dtype), shape)
            for value, atom in zip(values, step.invars, strict=True)
        ]
        return values if step.primitive is broadcast_in_dim_p else None

    return interpreted(traced, inputs, apply)
