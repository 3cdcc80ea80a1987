"""Splitting a function into what depends on the parameters alone and what touches the data.

XLA's CPU compiler fuses normalisations and tables into the loop over samples and works them out
again for every sample, up to a hundred times slower. Run as two stages, any model's are computed
once for each draw, without its author having to think about it. The first stage takes most of the
time to compile, and one compilation of it serves data of every size.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun
from jax.extend.core.primitives import jit_p

from bhpop.runtime.compute import (
    Precision,
    float_type,
    kernel,
    over_some_draws,
    padded_slice,
    shares_of,
    threaded,
)

type Named = Mapping[str, Any]
# The size of the data must be a multiple of this.
LANES = 32
BATCH_DRAWS = 64


class Prepared(NamedTuple):
    """The first stage's results for BATCH_DRAWS draws, of which the first `length` are real."""

    rows: list[Any]
    length: int


class Staged:
    """finish(columns, prepare(values)) is function(columns, values), which treats rows alike."""

    def __init__(
        self,
        function: Callable[[Named, Named], Any],
        columns: Iterable[str],
        shapes: Mapping[str, tuple[int, ...]],
        precision: Precision,
    ) -> None:
        self.columns, self.shapes = sorted(columns), dict(sorted(shapes.items()))
        self.precision, dtype = precision, float_type(precision)
        traced = jax.make_jaxpr(lambda *given: jnp.broadcast_to(function(*given), (LANES,)))(
            dict.fromkeys(self.columns, jax.ShapeDtypeStruct((LANES,), dtype)),
            {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()},
        )
        self._first, self.second = _split(traced, len(self.columns))
        self._second = jaxpr_as_fun(self.second)
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())])

        def from_row(row: Any) -> list[Any]:
            places = zip(pairwise(ends), self.shapes.values(), strict=True)
            return self._first(*(row[slice(*span)].reshape(shape) for span, shape in places))

        self._prepare_batch = kernel(partial(over_some_draws, from_row, start=0, room=BATCH_DRAWS))

    def prepare(self, values: Named) -> list[Any]:
        """The first stage, for one draw."""
        dtype = float_type(self.precision)
        return self._first(*(jnp.asarray(values[name], dtype) for name in self.shapes))

    def finish(self, columns: Named, prepared: list[Any]) -> Any:
        """The second stage, on columns of one shape."""
        shape = next(iter(columns.values())).shape
        lanes = [columns[name].reshape(-1, LANES) for name in self.columns]
        second = jax.vmap(
            lambda lanes: self._second(*lanes, *prepared)[0], axis_size=np.prod(shape) // LANES
        )
        return second(lanes).reshape(shape)

    def in_batches[Result](
        self, function: Callable[[slice, Prepared], Result], draws: Named
    ) -> list[Result]:
        """function(rows of `draws`, their first stage) for each batch, spread over the cores."""
        count = len(next(iter(draws.values())))
        columns = [np.broadcast_to(draws[n], (count, *shape)) for n, shape in self.shapes.items()]
        table = np.column_stack([np.empty((count, 0)), *columns]).astype(float_type(self.precision))

        def batch(rows: slice) -> Result:
            length = rows.stop - rows.start
            first = self._prepare_batch(padded_slice(table, rows.start, BATCH_DRAWS), count=length)
            return function(rows, Prepared(first, length))

        return threaded(batch, shares_of(count, BATCH_DRAWS), self.precision)


def _split(traced: ClosedJaxpr, data_inputs: int) -> tuple[Callable[..., list[Any]], ClosedJaxpr]:
    if any(map(_is_own_jit, traced.jaxpr.eqns)):
        traced = jax.make_jaxpr(partial(_inlined, traced))(*traced.in_avals)
    whole = traced.jaxpr
    data_variables, value_variables = whole.invars[:data_inputs], whole.invars[data_inputs:]
    late, early_steps, late_steps = set(data_variables), [], []
    for step in whole.eqns:
        if late.intersection(variables(step.invars)):
            late.update(step.outvars)
            late_steps.append(step)
        else:
            early_steps.append(step)
    used = variables([*(v for step in late_steps for v in step.invars), *whole.outvars])
    handed = [v for v in dict.fromkeys(used) if v not in late and v not in whole.constvars]

    return (
        jaxpr_as_fun(part_of(traced, value_variables, early_steps, handed)),
        part_of(traced, data_variables + handed, late_steps, whole.outvars),
    )


def part_of(traced: ClosedJaxpr, inputs: list[Any], steps: list[Any], outputs: Any) -> ClosedJaxpr:
    """Some `steps` of a traced function, as a function from `inputs` to `outputs`."""
    names = traced.jaxpr.debug_info.with_unknown_names()
    part = traced.jaxpr.replace(invars=inputs, eqns=steps, outvars=outputs, debug_info=names)
    return ClosedJaxpr(part, traced.consts)


def _is_own_jit(step: Any) -> bool:
    """jax.numpy's functions are jitted too, but opening them would hand over broadcast arrays."""
    return (
        step.primitive is jit_p
        and jax.__path__[0] not in step.params["jaxpr"].jaxpr.debug_info.func_src_info
    )


def _inlined(traced: ClosedJaxpr, *inputs: Any) -> list[Any]:
    """Evaluate with the user's `jax.jit` opened, which could only go to one stage whole."""

    def opened(step: Any, values: list[Any]) -> list[Any] | None:
        return _inlined(step.params["jaxpr"], *values) if _is_own_jit(step) else None

    return interpreted(traced, inputs, opened)


def interpreted(
    traced: ClosedJaxpr, inputs: Iterable[Any], apply: Callable[[Any, list[Any]], list[Any] | None]
) -> list[Any]:
    """Evaluate step by step. `apply` may change a step's inputs, or give its results itself."""
    whole = traced.jaxpr
    known = dict(zip([*whole.constvars, *whole.invars], [*traced.consts, *inputs], strict=True))

    def read(atoms: list[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for step in whole.eqns:
        if (results := apply(step, values := read(step.invars))) is None:
            options = step.primitive.get_bind_params(step.params)
            results = jax.tree.leaves(step.primitive.bind(*values, **options))
        known.update(zip(step.outvars, results, strict=True))
    return read(whole.outvars)


def variables(atoms: list[Any]) -> list[Any]:
    """Without the literals."""
    return [atom for atom in atoms if not isinstance(atom, Literal)]
