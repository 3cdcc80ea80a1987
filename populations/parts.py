"""The pieces of a model: plain functions whose argument names say what they need."""

import inspect
import traceback
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bhpop.populations.binaries import Limits
from bhpop.populations.numerics import Array, log_or_minus_infinity
from bhpop.runtime.errors import BhpopError, ModelError

# Columns of binaries, parameter values and `limits`, by name.
type Scope = Mapping[str, Any]
type Draws = Mapping[str, np.ndarray]


def draw_count(draws: Draws) -> int:
    return len(next(iter(draws.values())))


@dataclass(frozen=True)
class Formula:
    """A function that is called with the entries of a scope that its arguments name."""

    function: Callable[..., Array]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ModelError(f"{self.function!r} must be a function, such as `lambda g: g`")

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        # A user's annotations may name what is imported only for type checking.
        signature = inspect.signature(self.function, annotation_format=Format.FORWARDREF)
        arguments = signature.parameters.values()
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        return tuple(a.name for a in arguments if a.default is a.empty and a.kind not in variadic)

    def __call__(self, scope: Scope) -> Array:
        arguments = {name: scope[name] for name in self.inputs}
        try:
            result = self.function(**arguments)
            shape = jnp.shape(
                result if isinstance(result, jax.Array) else np.asarray(result, float)
            )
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
        expected = np.broadcast_shapes(*(getattr(v, "shape", ()) for v in arguments.values()))
        if shape != expected:
            raise ModelError(
                f"{self.name} returns the wrong shape: {shape} for inputs of shape {expected}; "
                "it must return one value for each binary"
            )
        return result


class Part:
    """One factor of the merger rate. Parts are hashable, so equal models share compiled code."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def inputs(self) -> tuple[str, ...]:
        raise NotImplementedError

    def log_density(self, scope: Scope) -> Array:
        raise NotImplementedError

    def densities(self) -> tuple[Density, ...]:
        """The plain functions inside, for error messages."""
        return ()

    def coarse(self) -> Self:
        """A cheaper approximation, good enough to steer a sampler."""
        return self

    def resolved(self, draws: Draws, limits: Limits) -> Self:
        """This part with any tables fine enough for the parameter values in `draws`."""
        return self


@dataclass(frozen=True)
class Density(Part):
    formula: Formula
    logarithmic: bool

    @property
    def name(self) -> str:
        return self.formula.name

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.formula.inputs

    def log_density(self, scope: Scope) -> Array:
        value = self.formula(scope)
        return value if self.logarithmic else log_or_minus_infinity(value)

    def densities(self) -> tuple[Density, ...]:
        return (self,)


def density(function: Callable[..., Array]) -> Density:
    """Make a model part of a function that returns a density: zero or positive, any scale."""
    return Density(Formula(function), logarithmic=False)


def log_density(function: Callable[..., Array]) -> Density:
    """Make a model part of a function that returns ln(density), which cannot underflow."""
    return Density(Formula(function), logarithmic=True)
