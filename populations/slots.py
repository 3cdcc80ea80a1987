"""The built-in spin and rate laws by name, and putting one into any model."""

from dataclasses import replace
from typing import Any

from bhpop.populations.core.binaries import REDSHIFT_COLUMNS, SPIN_RANGES
from bhpop.populations.core.components import Component, Product
from bhpop.populations.core.formula import Formula
from bhpop.populations.core.priors import with_parents
from bhpop.populations.model import ROLES, Model
from bhpop.populations.redshift.rates import madau_dickinson_rate, power_law_rate
from bhpop.populations.spin.component_spins import beta_components, fiducial, gaussian_components
from bhpop.populations.spin.effective_spins import (
    gaussian_chi_eff,
    gaussian_chi_eff_chi_p,
    q_chi_eff,
    skew_chi_eff,
)
from bhpop.runtime.errors import InputError, unknown

_EFFECTIVE_LAWS = (gaussian_chi_eff, gaussian_chi_eff_chi_p, skew_chi_eff, q_chi_eff)
_COMPONENT_LAWS = (fiducial, gaussian_components, beta_components)
SPINS = {"none": None} | {f.name.replace("_", "-"): f for f in _EFFECTIVE_LAWS + _COMPONENT_LAWS}
RATE_LAWS = {"power-law": power_law_rate, "madau-dickinson": madau_dickinson_rate}


def with_spin(model: Model, name: str) -> Model:
    """A copy of `model` with one of `SPINS`."""
    if (choice := name.replace("_", "-")) not in SPINS:
        raise unknown("spin model", name, SPINS)
    if _others(model, "spin").takes(SPIN_RANGES):
        raise InputError(f"{model.name} has spins among its own components, so it takes no others")
    return _with_law(model, "spin", SPINS[choice])


def with_rate_law(model: Model, name: str) -> Model:
    """A copy of `model` with one of `RATE_LAWS`."""
    if (choice := name.replace("_", "-")) not in RATE_LAWS:
        raise unknown("rate law", name, RATE_LAWS)
    if model.rate is None and _others(model, "rate").takes(REDSHIFT_COLUMNS):
        raise InputError(
            f"{model.name} may have a rate law among its own components; give that as rate=, "
            "and it can be replaced"
        )
    return model if model.rate == RATE_LAWS[choice] else _with_law(model, "rate", RATE_LAWS[choice])


def _others(model: Model, role: str) -> Product:
    return Product.of(filter(None, (getattr(model, other) for other in ROLES if other != role)))


def _with_law(model: Model, role: str, law: Component | None) -> Model:
    names = _others(model, role).inputs + model.population.cosmological
    kept = with_parents(names, model.parameters)
    added = dict(law.parameters if law else {})
    for name in kept.keys() & added.keys() if law != getattr(model, role) else ():
        raise InputError(f"{model.name} and its new {role} law both have a parameter {name}")
    gone = model.parameters.keys() - kept.keys() - added.keys()
    derived = {n: f for n, f in model.derived.items() if gone.isdisjoint(Formula(f).inputs)}
    changes: dict[str, Any] = {role: law}
    return replace(model, parameters=kept | added, derived=derived, **changes)
