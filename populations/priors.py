"""Parameters and their priors, and priors as text."""

import ast
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.truncated import (
    LeftTruncatedDistribution,
    RightTruncatedDistribution,
    TwoSidedTruncatedDistribution,
)

from bhpop.runtime.errors import InputError, unknown

type Prior = Any  # a scalar numpyro distribution, or a number that fixes the parameter
SOLAR_MASS = "M☉"
POSITIVE = (0.0, math.inf)

_FAMILIES = {
    name.lower(): getattr(dist, name)
    for name in (
        *("Uniform", "LogUniform", "Normal", "TruncatedNormal", "HalfNormal", "LogNormal"),
        *("Beta", "Gamma", "Exponential", "Laplace", "Cauchy", "StudentT"),
    )
}
_TRUNCATED = (LeftTruncatedDistribution, RightTruncatedDistribution, TwoSidedTruncatedDistribution)


@dataclass(frozen=True)
class Parameter:
    """`typical` is what `simulate` uses when the value is not set; by default, the prior's median.

    Outside `domain` the model has no meaning, so neither priors nor set values may leave it.
    """

    prior: Prior
    typical: float | None = None
    unit: str = ""
    description: str = ""
    domain: tuple[float, float] = (-math.inf, math.inf)

    @property
    def fixed(self) -> bool:
        return not isinstance(self.prior, dist.Distribution)


def as_prior(name: str, choice: Any) -> Prior:
    """A prior from a numpyro distribution, a number, or text such as "Uniform(0, 1)"."""
    if isinstance(choice, str):
        choice = _parse(name, choice)
    if isinstance(choice, dist.Distribution):
        if choice.shape() != () or choice.is_discrete:
            raise InputError(f"the prior of {name} must be a continuous distribution of one number")
        return choice
    if isinstance(choice, bool) or not isinstance(choice, int | float | np.number):
        raise InputError(
            f'the prior of {name} must be a number or a distribution, such as "Uniform(0, 4)"'
        )
    if not np.isfinite(choice):
        raise InputError(f"{name} must be finite, not {choice}")
    return float(choice)


def _parse(name: str, text: str) -> Any:
    """Only numbers are evaluated, so a settings file cannot run code."""
    try:
        node = ast.parse(text.strip().replace("−", "-"), mode="eval").body
        if not isinstance(node, ast.Call):
            return float(ast.literal_eval(node))
        family = ast.unparse(node.func).rpartition(".")[2]
        if family.lower() not in _FAMILIES:
            raise unknown("distribution", family, (f.__name__ for f in _FAMILIES.values()))
        arguments = [float(ast.literal_eval(argument)) for argument in node.args]
        keywords = {str(k.arg): float(ast.literal_eval(k.value)) for k in node.keywords}
        return _FAMILIES[family.lower()](*arguments, **keywords, validate_args=False)
    except (SyntaxError, ValueError, TypeError, OverflowError, MemoryError) as error:
        raise InputError(
            f"cannot read {text!r} as the prior of {name}; write a number, or a distribution such "
            "as Uniform(0, 1) or TruncatedNormal(35, 5, low=20, high=50)"
        ) from error


def describe_prior(prior: Prior) -> str:
    """Text that `as_prior` reads back, for every family that it knows."""
    if not isinstance(prior, dist.Distribution):
        return _number(prior)
    base = prior.base_dist if isinstance(prior, _TRUNCATED) else prior
    arguments = [_number(getattr(base, name)) for name in _argument_names(base)]
    if base is prior:
        return f"{type(prior).__name__}({', '.join(arguments)})"
    arguments += [f"{edge}={_number(getattr(prior, edge))}" for edge in prior.arg_constraints]
    return f"Truncated{type(base).__name__}({', '.join(arguments)})"


def _argument_names(prior: Prior) -> list[str]:
    signature = type(prior).__init__.__code__.co_varnames
    return [name for name in signature if name in prior.arg_constraints]


def _number(value: Any) -> str:
    return f"{float(value):.10g}"
