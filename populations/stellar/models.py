"""Physical models after Golomb, Isi & Farr 2024 (G), and the way to swap their physics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp

from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.components import Component, Density, Product, log_density
from bhpop.populations.core.formula import Formula
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.priors import POSITIVE, SOLAR_MASS, bounded_normal, uniform
from bhpop.populations.mass.pairing import total_mass_pairing
from bhpop.populations.model import Model
from bhpop.populations.redshift.rates import madau_dickinson_rate
from bhpop.populations.stellar.history import MergerHistory, merger_history
from bhpop.populations.stellar.metallicity import MetallicityPopulation
from bhpop.populations.stellar.population import TAPER_START, ProgenitorPopulation
from bhpop.populations.stellar.remnant_tracks import means_metallicity
from bhpop.runtime.errors import ModelError, unknown

BREAK_MASS = 20.0
# That of the standard stars of Farmer et al. 2019.
REFERENCE_METALLICITY = 0.001


@log_density
def broken_power_law_progenitors(progenitor_mass: Array, a: Array, b: Array) -> Array:
    """G eq. 2."""
    return -jnp.where(progenitor_mass < BREAK_MASS, a, b) * jnp.log(progenitor_mass / BREAK_MASS)


def pair_instability_remnant(progenitor_mass: Array, m_tr: Array, dm_max: Array) -> Array:
    """G eq. 3, with the parabola continued past its vertex down to zero."""
    excess = jnp.maximum(progenitor_mass - m_tr, 0)
    return jnp.maximum(progenitor_mass - excess**2 / (4 * dm_max), 0)


def pile_up(m_tr: Array, dm_max: Array) -> Array:
    """The largest remnant, in M☉."""
    return m_tr + dm_max


def transition_mass(redshift: Array, m_tr: Array, m_tr_dot: Array) -> Array:
    """G eq. 10."""
    return m_tr + m_tr_dot * redshift / (1 + redshift)


def evolving_pair_instability_remnant(
    progenitor_mass: Array, redshift: Array, m_tr: Array, dm_max: Array, m_tr_dot: Array
) -> Array:
    """G eqs. 10 and 11."""
    transition = transition_mass(redshift, m_tr, m_tr_dot)
    return pair_instability_remnant(progenitor_mass, transition, dm_max)


def metal_dependent_remnant(
    progenitor_mass: Array, metallicity: Array, m_tr: Array, dm_max: Array, m_tr_per_dex: Array
) -> Array:
    """G eq. 3, with a transition mass that is linear in log₁₀ Z, as in Farmer et al. 2019."""
    transition = m_tr + m_tr_per_dex * jnp.log10(metallicity / REFERENCE_METALLICITY)
    return pair_instability_remnant(progenitor_mass, jnp.maximum(transition, TAPER_START), dm_max)


def moving_pile_up(redshift: Array, m_tr: Array, dm_max: Array, m_tr_dot: Array) -> Array:
    """The largest remnant at that redshift, in M☉."""
    return pile_up(transition_mass(redshift, m_tr, m_tr_dot), dm_max)


def transition_mass_stays_positive(m_tr: Array, m_tr_dot: Array, limits: Limits) -> Array:
    """Whether G eq. 10 stays above 0 M☉ out to the redshift limit."""
    return transition_mass(limits.max_redshift, m_tr, m_tr_dot) > 0


PARAMETERS = {
    "a": bounded_normal(2.35, 2, -1.65, 6.35, 2.4, "a", "progenitor slope below 20 M☉"),
    "b": bounded_normal(1.9, 2, -2.1, 5.9, -0.5, "b", "progenitor slope above 20 M☉"),
    "c": bounded_normal(4, 2, 0, 8, 2.5, "c", "slope of the second-generation tail"),
    "m_tr": bounded_normal(
        35,
        5,
        20,
        50,
        34.0,
        r"M_\mathrm{tr}",
        "onset of mass loss",
        unit=SOLAR_MASS,
        domain=POSITIVE,
    ),
    "dm_max": bounded_normal(
        *(3, 2, 0.5, 7, 3.5, r"\Delta M_\mathrm{max}", "largest remnant minus m_tr"),
        unit=SOLAR_MASS,
        domain=(1e-3, math.inf),
    ),
    "sigma": bounded_normal(
        0.1,
        0.1,
        0.05,
        None,
        0.1,
        r"\sigma",
        "scatter in ln(remnant mass)",
        domain=(0.005, math.inf),
    ),
    **total_mass_pairing.parameters,
    "log_f_pl": uniform(
        math.log(0.01), math.log(0.5), -2.0, r"\ln f_\mathrm{pl}", "ln(relative height of the tail)"
    ),
    **madau_dickinson_rate.parameters,
    "m_tr_dot": uniform(
        -2,
        8,
        3.0,
        r"\dot{M}_\mathrm{tr}",
        "change of m_tr from z = 0 to infinite z",
        unit=SOLAR_MASS,
    ),
    "m_tr_per_dex": bounded_normal(
        *(0, 3, -8, 8, -2.07, r"M'_\mathrm{tr}", "change of m_tr for ten times the metallicity"),
        unit=SOLAR_MASS,
        domain=(-15.0, 15.0),
    ),
}
BUILT_IN_MAPS = (
    pair_instability_remnant,
    evolving_pair_instability_remnant,
    metal_dependent_remnant,
)
DERIVED: dict[str, Callable[..., Array]] = {
    "m_bh_max": pile_up,
    "kappa": lambda lambda_z, dkappa: lambda_z + dkappa,
}


def progenitor_model(
    name: str,
    progenitors: Density = broken_power_law_progenitors,
    remnant: Callable[..., Array] = pair_instability_remnant,
    pairing: Component = total_mass_pairing,
    rate: Component = madau_dickinson_rate,
    parameters: Mapping[str, Any] | None = None,
    second_generation: bool = True,
    progenitor_range: tuple[float, float] | None = None,
    **options: Any,
) -> Model:
    """The physical chain with any stage replaced. `options` go to `Model`.

    Built-in parameters keep their priors while a stage still takes them; `parameters` adds
    new ones or overrides these. Progenitors span 1 to 300 solar masses, or a table's range.
    With a `merger_history` as the `rate`, both stages may take `metallicity`.
    """
    if not isinstance(progenitors, Density):
        raise ModelError(
            f"{name}: decorate the progenitor function with @bhpop.density or @bhpop.log_density"
        )
    known = [field.name for field in fields(Model)]
    for option in options.keys() - known:
        raise unknown("option", option, known)
    if isinstance(remnant, str | Path):
        raise ModelError(
            f"{name}: for a file, write remnant=bhpop.RemnantTable({str(remnant)!r}); published "
            "maps are functions in bhpop.remnants"
        )
    if isinstance(remnant, Component):
        raise ModelError(f"{name}: a remnant map is a plain function; remove its decorator")
    chain = ProgenitorPopulation(progenitors, Formula(remnant), second_generation=second_generation)
    if isinstance(rate, MergerHistory) and "metallicity" in chain.inputs:
        chain = MetallicityPopulation(
            progenitors, chain.remnant, second_generation=second_generation, history=rate
        )
    span = progenitor_range or getattr(remnant, "progenitor_range", chain.progenitor_range)
    if not 0 < span[0] < span[1] < math.inf:
        raise ModelError(f"{name}: progenitor_range must be positive and rising, not {span}")
    chain = replace(
        chain,
        progenitor_range=(float(span[0]), float(span[1])),
        single_peaked=remnant in BUILT_IN_MAPS,
        parameters={
            n: p for n, p in getattr(remnant, "parameters", {}).items() if n in chain.inputs
        },
    )
    taken = Product.of([chain, *filter(None, (pairing, rate))])
    defaults = {n: taken.parameters.get(n, p) for n, p in PARAMETERS.items() if n in taken.inputs}
    chosen = defaults | dict(parameters or {})
    chosen = {**progenitors.parameters, **chain.parameters, **chosen}
    _check_stages(name, chain, chosen)
    _refuse_shared_names(name, chain, pairing, rate, {**chain.parameters, **(parameters or {})})
    derived = {"kappa": DERIVED["kappa"]} if rate == madau_dickinson_rate else {}
    if chain.single_peaked:
        derived = {"m_bh_max": DERIVED["m_bh_max"], **derived}
    derived = {n: function for n, function in derived.items() if n not in chosen}
    usual: dict[str, Any] = {
        "mass_range": (Limits.min_mass, Limits.max_mass),
        "derived": derived,
    }
    model = Model(name, chain, pairing, rate, parameters=chosen, **(usual | options))
    if chain.single_peaked:
        return model
    return replace(model, mass=chain.suited_to_map(model.draw_prior(8), model.limits))


def _check_stages(name: str, chain: ProgenitorPopulation, parameters: Mapping[str, Any]) -> None:
    origin = "metallicity" if chain.history else "redshift"
    for stage in (chain.progenitors.formula, chain.remnant):
        if "progenitor_mass" not in stage.inputs:
            raise ModelError(f"{name}: {stage.name} must take the argument progenitor_mass")
        for argument in set(stage.inputs) - {"progenitor_mass", origin, "limits", *parameters}:
            hint = "; give it a value in `parameters`, or let stars have many with "
            hint = f"{hint}rate=bhpop.merger_history()" * (argument == "metallicity")
            hint += "; call it metallicity" * means_metallicity(argument)
            raise ModelError(
                f"{name}: the argument {argument!r} of {stage.name} is not progenitor_mass, "
                f"{origin} or a parameter with a prior{hint}"
            )


def _refuse_shared_names(
    name: str,
    chain: ProgenitorPopulation,
    pairing: Component,
    rate: Component,
    declared: Mapping[str, Any],
) -> None:
    """A parameter that its author takes to be new must not also steer a built-in stage."""
    own, built_in = set[str](), set(chain.own_parameters)
    for stage, unchanged in (
        (chain.progenitors, chain.progenitors is broken_power_law_progenitors),
        (chain.remnant, chain.remnant.function in BUILT_IN_MAPS),
        (pairing, pairing == total_mass_pairing),
        (rate, rate == madau_dickinson_rate),
    ):
        (built_in if unchanged else own).update(getattr(stage, "inputs", ()))
    for shared in sorted(own & built_in & declared.keys() & PARAMETERS.keys()):
        raise ModelError(
            f"{name}: {shared} is already a parameter ({PARAMETERS[shared].description}); rename "
            "yours, or leave it out of `parameters` to share that one"
        )


MODELS = [
    progenitor_model(
        "progenitor",
        feature=pile_up,
        description="progenitors mapped to remnants with a pair-instability pile-up",
    ),
    progenitor_model(
        "evolving-progenitor",
        remnant=evolving_pair_instability_remnant,
        constraint=transition_mass_stays_positive,
        growth=lambda m_tr_dot: m_tr_dot,
        feature=moving_pile_up,
        description="progenitor, with the pile-up moving with redshift",
    ),
    progenitor_model(
        "metallicity-progenitor",
        remnant=metal_dependent_remnant,
        rate=merger_history(),
        mass_range=(Limits.min_mass, 300.0),
        follows_injections=True,
        growth=lambda m_tr_per_dex: -m_tr_per_dex,
        description="progenitor, with rate and evolution from metallicity and delay times",
    ),
]
