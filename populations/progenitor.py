"""The physical models of Golomb, Isi & Farr 2024 (G), and the way to swap their physics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from bhpop.populations.binaries import Limits
from bhpop.populations.chain import RemnantChain
from bhpop.populations.model import Model
from bhpop.populations.numerics import Array
from bhpop.populations.pairing import total_mass_pairing
from bhpop.populations.parts import Density, Formula, Part, log_density
from bhpop.populations.priors import POSITIVE, SOLAR_MASS, Parameter
from bhpop.populations.rates import MADAU_DICKINSON_PARAMETERS, madau_dickinson_rate
from bhpop.runtime.errors import ModelError, unknown

BREAK_MASS = 20.0


@log_density
def broken_power_law_progenitors(progenitor_mass: Array, a: Array, b: Array) -> Array:
    """G eq. 2."""
    return -jnp.where(progenitor_mass < BREAK_MASS, a, b) * jnp.log(progenitor_mass / BREAK_MASS)


def pair_instability_remnant(progenitor_mass: Array, m_tr: Array, dm_max: Array) -> Array:
    """G eq. 3, with the parabola continued past its vertex down to zero."""
    excess = jnp.maximum(progenitor_mass - m_tr, 0)
    return jnp.maximum(progenitor_mass - excess**2 / (4 * dm_max), 0)


def transition_mass(redshift: Array, m_tr: Array, m_tr_dot: Array) -> Array:
    """G eq. 10."""
    return m_tr + m_tr_dot * redshift / (1 + redshift)


def evolving_pair_instability_remnant(
    progenitor_mass: Array, redshift: Array, m_tr: Array, dm_max: Array, m_tr_dot: Array
) -> Array:
    """G eqs. 10 and 11."""
    transition = transition_mass(redshift, m_tr, m_tr_dot)
    return pair_instability_remnant(progenitor_mass, transition, dm_max)


def transition_mass_stays_positive(m_tr: Array, m_tr_dot: Array, limits: Limits) -> Array:
    """Whether G eq. 10 stays above 0 M☉ out to the redshift limit."""
    return transition_mass(limits.max_redshift, m_tr, m_tr_dot) > 0


def _normal(mean: float, width: float, low: float, high: float | None) -> Any:
    return dist.TruncatedNormal(mean, width, low=low, high=high)


PARAMETERS = {
    "a": Parameter(_normal(2.35, 2, -1.65, 6.35), 2.4, "", "progenitor slope below 20 M☉"),
    "b": Parameter(_normal(1.9, 2, -2.1, 5.9), -0.5, "", "progenitor slope above 20 M☉"),
    "c": Parameter(_normal(4, 2, 0, 8), 2.5, "", "slope of the second-generation tail"),
    "m_tr": Parameter(_normal(35, 5, 20, 50), 34.0, SOLAR_MASS, "onset of mass loss", POSITIVE),
    "dm_max": Parameter(
        _normal(3, 2, 0.5, 7), 3.5, SOLAR_MASS, "largest remnant minus m_tr", (1e-3, math.inf)
    ),
    "sigma": Parameter(
        _normal(0.1, 0.1, 0.05, None), 0.1, "", "scatter in ln(remnant mass)", (0.005, math.inf)
    ),
    "beta": Parameter(dist.Normal(0, 2), -2.0, "", "pairing goes as (m1 + m2)^beta"),
    "log_f_pl": Parameter(
        dist.Uniform(math.log(0.01), math.log(0.5)), -2.0, "", "ln(relative height of the tail)"
    ),
    **MADAU_DICKINSON_PARAMETERS,
    "m_tr_dot": Parameter(
        dist.Uniform(-2, 8), 3.0, SOLAR_MASS, "change of m_tr from z = 0 to infinite z"
    ),
}
BUILT_IN_MAPS = (pair_instability_remnant, evolving_pair_instability_remnant)
DERIVED: dict[str, Callable[..., Array]] = {
    "m_bh_max": lambda m_tr, dm_max: m_tr + dm_max,
    "kappa": lambda lambda_z, dkappa: lambda_z + dkappa,
}


def progenitor_model(
    name: str,
    progenitors: Density = broken_power_law_progenitors,
    remnant: Callable[..., Array] = pair_instability_remnant,
    pairing: Part = total_mass_pairing,
    rate: Part = madau_dickinson_rate,
    parameters: Mapping[str, Any] | None = None,
    second_generation: bool = True,
    progenitor_range: tuple[float, float] | None = None,
    **options: Any,
) -> Model:
    """The physical chain with any stage replaced. `options` go to `Model`.

    Built-in parameters keep their priors while a stage still takes them; `parameters` adds
    new ones or overrides these. Progenitors span 1 to 300 solar masses, or a table's range.
    """
    if not isinstance(progenitors, Density):
        raise ModelError(
            f"{name}: decorate the progenitor function with @bhpop.density or @bhpop.log_density"
        )
    known = [field.name for field in fields(Model)]
    for option in options.keys() - known:
        raise unknown("option", option, known)
    if isinstance(remnant, str | Path):
        raise ModelError(f"{name}: for a file, write remnant=bhpop.RemnantTable({str(remnant)!r})")
    if isinstance(remnant, Part):
        raise ModelError(f"{name}: a remnant map is a plain function; remove its decorator")
    chain = RemnantChain(progenitors, Formula(remnant), second_generation=second_generation)
    span = progenitor_range or getattr(remnant, "progenitor_range", chain.progenitor_range)
    if not 0 < span[0] < span[1] < math.inf:
        raise ModelError(f"{name}: progenitor_range must be positive and rising, not {span}")
    chain = replace(
        chain,
        progenitor_range=(float(span[0]), float(span[1])),
        single_peaked=remnant in BUILT_IN_MAPS,
    )
    taken = {n for part in (chain, pairing, rate) for n in getattr(part, "inputs", ())}
    chosen = {n: p for n, p in PARAMETERS.items() if n in taken} | dict(parameters or {})
    _check_stages(name, chain, chosen)
    _refuse_shared_names(name, chain, pairing, rate, parameters or {})
    derived = {"kappa": DERIVED["kappa"]} if rate is madau_dickinson_rate else {}
    if chain.single_peaked:
        derived = {"m_bh_max": DERIVED["m_bh_max"], **derived}
    derived = {n: function for n, function in derived.items() if n not in chosen}
    defaults: dict[str, Any] = {
        "mass_range": (Limits.min_mass, Limits.max_mass),
        "derived": derived,
    }
    model = Model(name, chain, pairing, rate, parameters=chosen, **(defaults | options))
    if chain.single_peaked:
        return model
    return replace(model, mass=chain.suited_to_map(model.draw_prior(8), model.limits))


def _check_stages(name: str, chain: RemnantChain, parameters: Mapping[str, Any]) -> None:
    for stage in (chain.progenitors.formula, chain.remnant):
        if "progenitor_mass" not in stage.inputs:
            raise ModelError(f"{name}: {stage.name} must take the argument progenitor_mass")
        for argument in set(stage.inputs) - {"progenitor_mass", "redshift", "limits", *parameters}:
            raise ModelError(
                f"{name}: the argument {argument!r} of {stage.name} is not progenitor_mass, "
                "redshift or a parameter with a prior"
            )


def _refuse_shared_names(
    name: str, chain: RemnantChain, pairing: Part, rate: Part, declared: Mapping[str, Any]
) -> None:
    """A parameter that its author takes to be new must not also steer a built-in stage."""
    own, built_in = set[str](), set(chain.own_parameters)
    for stage, unchanged in (
        (chain.progenitors, chain.progenitors is broken_power_law_progenitors),
        (chain.remnant, chain.remnant.function in BUILT_IN_MAPS),
        (pairing, pairing is total_mass_pairing),
        (rate, rate is madau_dickinson_rate),
    ):
        (built_in if unchanged else own).update(getattr(stage, "inputs", ()))
    for shared in sorted(own & built_in & declared.keys() & PARAMETERS.keys()):
        raise ModelError(
            f"{name}: {shared} is already a parameter ({PARAMETERS[shared].description}); rename "
            "yours, or leave it out of `parameters` to share that one"
        )


MODELS = [
    progenitor_model(
        "progenitor", description="progenitors mapped to remnants with a pair-instability pile-up"
    ),
    progenitor_model(
        "evolving-progenitor",
        remnant=evolving_pair_instability_remnant,
        constraint=transition_mass_stays_positive,
        growth=lambda m_tr_dot: m_tr_dot,
        description="progenitor, with the pile-up moving with redshift",
    ),
]
