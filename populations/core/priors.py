"""Parameters and their priors, and priors as text."""

import ast
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.truncated import (
    LeftTruncatedDistribution,
    RightTruncatedDistribution,
    TwoSidedTruncatedDistribution,
)

from bhpop.populations.core.formula import Formula
from bhpop.runtime.errors import InputError, unknown

# A numpyro distribution, a `DependentPrior`, or the numbers that fix a parameter.
type Prior = Any
SOLAR_MASS = "M☉"
POSITIVE = (0.0, math.inf)

_FAMILIES = {
    name.lower(): getattr(dist, name)
    for name in (
        *("Uniform", "LogUniform", "Normal", "TruncatedNormal", "HalfNormal", "LogNormal"),
        *("Beta", "Gamma", "Exponential", "Laplace", "Cauchy", "StudentT", "Dirichlet"),
    )
}
_TRUNCATED = (LeftTruncatedDistribution, RightTruncatedDistribution, TwoSidedTruncatedDistribution)


@dataclass(frozen=True)
class DependentPrior:
    """`function` makes a distribution of the values of `parents`. `text` has a {} for each use."""

    function: Callable[..., Any]
    parents: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Parameter:
    """A prior, with all else that is known of a parameter.

    Attributes:
        prior: A numpyro distribution of a number or a vector, or its text; a function from other
            parameters to a distribution; or the value that fixes it.
        typical: What `simulate` uses if the value is not set; by default, the prior's median.
        domain: Where the model has meaning. Neither priors nor set values may leave it.
        label: In LaTeX, without dollar signs; by default, the name.
        elements: The names of a vector's elements; by default, their numbers from 0.
        constraint: As for `Model`. It goes wherever this parameter does.
    """

    prior: Prior
    typical: Any = None
    unit: str = ""
    description: str = ""
    domain: tuple[float, float] = (-math.inf, math.inf)
    label: str = ""
    elements: tuple[str, ...] = ()
    constraint: Callable[..., Any] | None = None

    @property
    def fixed(self) -> bool:
        """Whether it has one value, and so no prior to sample."""
        return not isinstance(self.prior, dist.Distribution | DependentPrior)

    @property
    def parents(self) -> tuple[str, ...]:
        """The parameters that its prior depends on."""
        return getattr(self.prior, "parents", ())

    def renamed(self, names: Mapping[str, str], tag: str) -> Parameter:
        """A copy that follows its parents' new names, and whose label and description say `tag`."""
        parents = tuple(names.get(name, name) for name in self.parents)
        copy = replace(self, prior=replace(self.prior, parents=parents)) if parents else self
        if self.constraint:
            copy = replace(copy, constraint=Formula(self.constraint).renamed(names))
        if not (tag and self.label):
            return copy
        label = f"{{{self.label}}}^{{{upright(tag)}}}"
        return replace(copy, label=label, description=f"{tag}: {self.description}")


def uniform(
    low: float, high: float, typical: float, label: str, description: str, **more: Any
) -> Parameter:
    """A parameter with a flat prior. `more` goes to `Parameter`."""
    return Parameter(dist.Uniform(low, high), typical, description=description, label=label, **more)


def uniform_mass(low: float, high: float, typical: float, label: str, text: str) -> Parameter:
    """A mass with a flat prior, in M☉."""
    return uniform(low, high, typical, label, text, unit=SOLAR_MASS, domain=POSITIVE)


def bounded_normal(
    mean: float,
    width: float,
    low: float,
    high: float | None,
    typical: float,
    label: str,
    description: str,
    **more: Any,
) -> Parameter:
    """A parameter whose prior is a truncated normal. `more` goes to `Parameter`."""
    prior = dist.TruncatedNormal(mean, width, low=low, high=high)
    return Parameter(prior, typical, description=description, label=label, **more)


def upright(name: str) -> str:
    """A name as LaTeX."""
    return rf"\mathrm{{{name.replace('_', r'\_')}}}"


def as_parameters(
    given: Mapping[str, Any], defaults: Mapping[str, Parameter] | None = None
) -> dict[str, Parameter]:
    """From parameters or bare priors. A bare prior keeps the unit and labels of its default."""
    known, parameters = defaults or {}, {}
    for name, choice in given.items():
        if not isinstance(choice, Parameter):
            choice = replace(known.get(name, Parameter(None)), prior=choice, typical=None)
        parameters[name] = replace(choice, prior=as_prior(name, choice.prior))
    return parameters


def with_parents(names: Iterable[str], parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """The parameters among `names`, and all that their priors depend on."""
    needed = set(names)
    for _ in parameters:
        needed |= {n for name in needed & parameters.keys() for n in parameters[name].parents}
    return {name: parameter for name, parameter in parameters.items() if name in needed}


def as_prior(name: str, choice: Any) -> Prior:
    """A prior from anything that `Parameter` takes, such as the text "Uniform(0, m_max)"."""
    if isinstance(choice, str):
        choice = _parse(name, choice)
    if isinstance(choice, dist.Distribution | DependentPrior):
        return choice
    if callable(choice):
        parents = (formula := Formula(choice)).inputs
        return DependentPrior(
            lambda *values: formula.call(dict(zip(parents, values, strict=True))),
            parents,
            "a function of " + ", ".join(["{}"] * len(parents)),
        )
    values = np.asarray(without_unit(name, choice))
    if values.dtype.kind not in "iuf" or values.ndim > 1:
        raise InputError(
            f'the prior of {name} must be a number or a distribution, such as "Uniform(0, 4)"'
        )
    if not np.isfinite(values).all():
        raise InputError(f"{name} must be finite, not {choice}")
    return tuple(values.astype(float).tolist()) if values.ndim else float(values)


def without_unit(name: str, value: Any) -> Any:
    """`value`, unless it has an astropy unit, which NumPy would drop."""
    if str(getattr(value, "unit", "")):
        raise InputError(f"give {name} as a bare number, in the unit that `bhpop models` lists")
    return value


def _parse(name: str, text: str) -> Any:
    """Only numbers are evaluated, so a settings file cannot run code."""

    def read(node: ast.expr) -> Any:
        return node.id if isinstance(node, ast.Name) else np.float64(ast.literal_eval(node))

    def build(*values: Any) -> Any:
        given = iter(values)
        filled = [next(given) if isinstance(entry, str) else entry for entry in entries]
        keywords = dict(zip(keys, filled[len(call.args) :], strict=True))
        return family(*filled[: len(call.args)], **keywords, validate_args=False)

    try:
        node = ast.parse(text.strip().replace("−", "-"), mode="eval").body
        if not isinstance(node, ast.Call):
            return np.float64(ast.literal_eval(node))
        call, title = node, ast.unparse(node.func).rpartition(".")[2]
        if title.lower() not in _FAMILIES:
            raise unknown("distribution", title, (f.__name__ for f in _FAMILIES.values()))
        family = _FAMILIES[title.lower()]
        keys = [str(keyword.arg) for keyword in call.keywords]
        entries = [read(entry) for entry in (*call.args, *(k.value for k in call.keywords))]
        parents = tuple(entry for entry in entries if isinstance(entry, str))
        prior = build(*[1.0] * len(parents))
    except (SyntaxError, ValueError, TypeError, OverflowError, MemoryError) as error:
        raise InputError(
            f"cannot read {text!r} as the prior of {name}; write a number, or a distribution such "
            "as Uniform(0, 1) or TruncatedNormal(35, 5, low=20, high=50)"
        ) from error
    labels = [""] * len(call.args) + [f"{key}=" for key in keys]
    shown = ["{}" if isinstance(entry, str) else _numbers(entry) for entry in entries]
    text = f"{family.__name__}({', '.join(map(str.__add__, labels, shown, strict=True))})"
    return DependentPrior(build, parents, text) if parents else prior


def describe_prior(prior: Prior) -> str:
    """Text that `as_prior` reads back, for every family that it knows."""
    if isinstance(prior, DependentPrior):
        return prior.text.format(*prior.parents)
    if not isinstance(prior, dist.Distribution):
        return _numbers(prior)
    base, shape = unwrapped(prior), prior.shape()
    edges = list(base.arg_constraints) if isinstance(base, _TRUNCATED) else []
    family = base.base_dist if edges else base
    arguments = [getattr(family, name) for name in _argument_names(family)]
    if base is not prior:
        arguments[0] = np.broadcast_to(arguments[0], shape)
    texts = [*map(_numbers, arguments), *(f"{e}={_numbers(getattr(base, e))}" for e in edges)]
    return f"{'Truncated' * bool(edges)}{type(family).__name__}({', '.join(texts)})"


def is_text(prior: Prior) -> bool:
    """Whether `describe_prior` loses nothing of it."""
    title, bracket, _ = describe_prior(prior).partition("(")
    return title.lower() in _FAMILIES if bracket else not isinstance(prior, DependentPrior)


def unwrapped(prior: Prior) -> Prior:
    """The distribution inside any `expand` and `to_event`."""
    while isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        prior = prior.base_dist
    return prior


def _argument_names(prior: Prior) -> list[str]:
    signature = type(prior).__init__.__code__.co_varnames
    return [name for name in signature if name in prior.arg_constraints]


def _numbers(values: Any) -> str:
    return f"[{', '.join(map(_numbers, values))}]" if np.ndim(values) else f"{float(values):.10g}"
