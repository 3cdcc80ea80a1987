"""Plain functions whose argument names say what they need."""

import inspect
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bhpop.populations.core.binaries import BINARY_COLUMNS
from bhpop.populations.core.numerics import Array
from bhpop.runtime.errors import BhpopError, ModelError

# Columns of binaries, parameter values and `limits`, by name.
type Scope = Mapping[str, Any]
# Parameter values by name, with one row for each draw.
type Draws = Mapping[str, np.ndarray]
# What the stages of a progenitor population take, where other components take a binary's columns.
STELLAR_COLUMNS = ("progenitor_mass", "metallicity", "delay_time")


def draw_count(draws: Draws) -> int:
    """The number of rows."""
    return len(next(iter(draws.values())))


def select_draws(draws: Draws, rows: Any) -> dict[str, np.ndarray]:
    """Those `rows` of every column."""
    return {name: column[rows] for name, column in draws.items()}


def describe_draw(draws: Draws, row: Any) -> str:
    """One row as text, for an error message."""
    style: Any = {"all": "{:.4g}".format}
    return ", ".join(
        f"{name} = {np.array2string(np.asarray(column[row]), formatter=style)}"
        for name, column in draws.items()
    )


def signature_of(names: Iterable[str]) -> inspect.Signature:
    """For a function whose arguments are known only when it is made."""
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature([inspect.Parameter(name, kind) for name in dict.fromkeys(names)])


@dataclass(frozen=True)
class Formula:
    """A function that is called with the entries of a scope that its arguments name."""

    function: Callable[..., Array]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ModelError(f"{self.function!r} must be a function, such as `lambda g: g`")

    @property
    def name(self) -> str:
        """The function's own name."""
        return getattr(self.function, "__name__", repr(self.function))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The arguments that have no default."""
        # A user's annotations may name what is imported only for type checking.
        signature = inspect.signature(self.function, annotation_format=Format.FORWARDREF)
        arguments = signature.parameters.values()
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        return tuple(a.name for a in arguments if a.default is a.empty and a.kind not in variadic)

    def renamed(self, names: Mapping[str, str]) -> Callable[..., Array]:
        """The function, with arguments that have other names, given as {old: new}."""
        outer = {own: names.get(own, own) for own in self.inputs}

        def function(**given: Any) -> Array:
            return self.function(**{own: given[name] for own, name in outer.items()})

        vars(function)["__signature__"], function.__name__ = signature_of(outer.values()), self.name
        return function

    def call(self, scope: Scope) -> Any:
        """Whatever the function returns. Its errors are given their file and line."""
        try:
            result = self.function(**{name: scope[name] for name in self.inputs})
        except BhpopError:
            raise
        except Exception as error:
            hint = ""
            if isinstance(error, jax.errors.JAXTypeError) or "truth value" in str(error):
                hint = "; write it with jax.numpy, using jnp.where in place of `if`"
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            frames = traceback.extract_tb(error.__traceback__)[1:2]
            place = "".join(f" ({Path(f.filename).name}, line {f.lineno})" for f in frames)
            cause = cause.partition(" Use a.any()")[0].rstrip(".")
            raise ModelError(f"{self.name}{place} failed with {cause}{hint}") from error
        if result is None:
            raise ModelError(f"{self.name} returns nothing")
        return result

    def __call__(self, scope: Scope) -> Array:
        result, columns = self.call(scope), {*BINARY_COLUMNS, *STELLAR_COLUMNS}
        expected = np.broadcast_shapes(*(np.shape(scope[n]) for n in columns & set(self.inputs)))
        if not isinstance(result, jax.Array | np.ndarray | np.number | float | int):
            raise ModelError(f"{self.name} returns a {type(result).__name__}, not an array")
        if np.shape(result) != expected:
            raise ModelError(
                f"{self.name} returns the wrong shape: {np.shape(result)} for inputs of shape "
                f"{expected}; it must return one value for each binary"
            )
        return result
