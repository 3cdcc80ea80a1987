"""Finding a model by its name or its file, and applying a user's settings to it."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpyro.distributions as dist

from bhpop.populations import mass
from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.priors import POSITIVE, is_text
from bhpop.populations.fingerprints import physics, same_physics
from bhpop.populations.model import Model
from bhpop.populations.redshift.cosmology import COSMOLOGICAL, flat_name
from bhpop.populations.slots import RATE_LAWS, SPINS, with_rate_law, with_spin
from bhpop.populations.stellar import models as stellar_models
from bhpop.runtime.errors import InputError, ModelError, unknown
from bhpop.runtime.storage.formats import reading
from bhpop.runtime.user_code import module_names, run_file, split_reference

_MODULES = [stellar_models, *(import_module(f"{mass.__name__}.{n}") for n in module_names(mass))]
BUILT_IN = {m.name: m for module in _MODULES for m in getattr(module, "MODELS", ())}
_SETTING_TYPES: dict[str, Any] = {
    "spin": str,
    "rate_law": str,
    "cosmology": str,
    "min_mass": int | float,
    "max_mass": int | float,
    "max_redshift": int | float,
    "priors": dict,
}


def model(
    name: str | Path | Model,
    *,
    spin: str | None = None,
    rate_law: str | None = None,
    priors: Mapping[str, Any] | None = None,
    cosmology: Any = None,
    min_mass: float | None = None,
    max_mass: float | None = None,
    max_redshift: float | None = None,
    settings: str | Path | None = None,
) -> Model:
    """A built-in model by name, or the user's own from "file.py" or "file.py:variable".

    Args:
        spin: none, or a spin law from `bhpop models`, such as gaussian-components.
        rate_law: power-law or madau-dickinson, in the place of the model's own.
        priors: By parameter: anything that `Parameter` takes as a prior. Every model also takes
            the cosmology's H0, Om0 and w0.
        cosmology: Planck15_LAL (the default), an astropy cosmology or its name, or H0=70,Om0=0.3.
        min_mass: Cut the population off below this source-frame mass, in M☉. Default: 2.
        max_mass: Cut it off above this one. Default: 100. Built-in priors that end at 100 follow
            a higher limit.
        max_redshift: Cut it off beyond this. Default: set by the injections or the detector.
        settings: A TOML file with any of the above. Those given directly take precedence.
    """
    chosen = name if isinstance(name, Model) else _find(str(name))
    given = {"spin": spin, "cosmology": cosmology, "max_redshift": max_redshift}
    given |= {"min_mass": min_mass, "max_mass": max_mass, "rate_law": rate_law}
    stored = {} if settings is None else _read_settings(Path(settings))
    options = stored | {key: value for key, value in given.items() if value is not None}
    if "spin" in options:
        chosen = with_spin(chosen, options["spin"])
    if "rate_law" in options:
        chosen = with_rate_law(chosen, options["rate_law"])
    changes: dict[str, Any] = {
        key: options[key] for key in ("cosmology", "max_redshift") if key in options
    }
    if "min_mass" in options or "max_mass" in options:
        limits = vars(chosen.limits) | options
        changes["mass_range"] = (limits["min_mass"], limits["max_mass"])
        changes["follows_injections"] = chosen.follows_injections and "max_mass" not in options
        chosen = _stretched(chosen, limits["max_mass"])
    try:
        chosen = chosen.with_priors(**stored.get("priors", {}))
    except InputError as error:
        raise InputError(f"{settings}: {error}") from error
    return _with_fixed_cosmology(replace(chosen, **changes).with_priors(**(priors or {})))


def _with_fixed_cosmology(chosen: Model) -> Model:
    """If no cosmological parameter is free, they are a cosmology, which costs a fit nothing."""
    if not chosen.parameters.keys() & COSMOLOGICAL.keys():
        return chosen
    names = chosen.population.cosmological
    if not names or set(names) & set(chosen.free_parameters):
        return chosen
    values = chosen.cosmology.values | {name: chosen.typical(name) for name in names}
    others = {name: p for name, p in chosen.parameters.items() if name not in names}
    return replace(chosen, parameters=others, cosmology=flat_name(values))


def _stretched(chosen: Model, max_mass: float) -> Model:
    """A built-in model whose own priors reach a raised mass limit."""
    original = BUILT_IN.get(chosen.name)
    if original is None or not Limits.max_mass < max_mass < math.inf:
        return chosen
    return chosen.with_priors(
        **{
            name: dist.Uniform(parameter.prior.low, max_mass)
            for name, parameter in chosen.parameters.items()
            if parameter == original.parameters.get(name)
            and parameter.domain == POSITIVE
            and getattr(parameter.prior, "high", None) == Limits.max_mass
        }
    )


def describe(chosen: Model) -> dict[str, Any]:
    """A model's settings, and whether its name alone brings back its physics."""
    original = BUILT_IN.get(chosen.name)
    law = next((name for name, law in RATE_LAWS.items() if law == chosen.rate), None)
    roles = ("mass", "pairing", "constraint") + ("rate",) * (law is None)
    built_in = original is not None and (
        all(getattr(chosen, role) == getattr(original, role) for role in roles)
        and all(
            is_text(p.prior) or p.prior is getattr(original.parameters.get(name), "prior", None)
            for name, p in chosen.parameters.items()
        )
    )
    slot = chosen.spin or bool(chosen.population.spin_columns) or None
    own_spin = slot not in SPINS.values()
    marks = {"built_in": built_in and not own_spin, "own_spin": own_spin, "rate_law": law}
    return chosen.settings() | marks


def fingerprint(chosen: Model) -> dict[str, Any]:
    """`describe`, with a few densities in place of a user's file: they follow only its physics."""
    settings = {k: v for k, v in describe(chosen).items() if k not in chosen.origin}
    return settings if settings["built_in"] else settings | physics(chosen)


def difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """What the first fingerprint has in place of the second's, in words; None if they match."""
    for key in ("name", "spin", "cosmology"):
        if first[key] != second[key]:
            return f"the {key.replace('name', 'model')} {first[key]}, not {second[key]}"
    for group in ("priors", "limits"):
        for name in first[group] | second[group]:
            if first[group].get(name) != second[group].get(name):
                return f"{name} = {first[group].get(name)}, not {second[group].get(name)}"
    return None if same_physics(first, second) else f"other physics than this {second['name']} has"


def restore(stored: Mapping[str, Any], given: str | Path | Model | None, place: str) -> Model:
    """The model that a stored file describes. A user's own must be `given`, and is checked."""
    settings = stored["model"]
    # In format 1 the truncated models ended at 100 M☉, whatever their limit.
    if stored["format_version"] == 1 and settings["built_in"] and "truncated" in settings["name"]:
        settings["limits"]["max_mass"] = min(settings["limits"]["max_mass"], Limits.max_mass)
    if given is None and not settings["built_in"]:
        raise InputError(
            f"{place}: was made with your own model, {settings['name']}; pass "
            f"{settings.get('path', 'it')} too, with --model (for a rival, --against-model; for "
            "evidence, --models; in Python, as the second argument of load_fit)"
        )
    chosen = model(settings["name"] if given is None else given)
    if not settings["own_spin"]:
        chosen = with_spin(chosen, settings["spin"] or "none")
    if settings.get("rate_law"):
        chosen = with_rate_law(chosen, settings["rate_law"])
    added = (COSMOLOGICAL.keys() & settings["priors"].keys()) - chosen.parameters.keys()
    chosen = chosen.with_priors(**{n: p for n, p in settings["priors"].items() if n in added})
    if chosen.name != settings["name"] or set(chosen.parameters) != set(settings["priors"]):
        raise InputError(f"{place}: was made with {settings['name']}, not with this {chosen.name}")
    chosen = model(chosen, **settings["limits"])
    current = chosen.settings()
    priors = {n: text for n, text in settings["priors"].items() if text != current["priors"][n]}
    cosmology = None if settings["cosmology"] == current["cosmology"] else settings["cosmology"]
    return model(chosen, priors=priors, cosmology=cosmology)


def _find(name: str) -> Model:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if reference := split_reference(name):
        return _from_file(*reference)
    raise unknown("model", name, [*BUILT_IN, "FILE.py"])


def _from_file(path: Path, variable: str) -> Model:
    names, origin = run_file(path)
    models = {key: value for key, value in names.items() if isinstance(value, Model)}
    variable = variable or (next(iter(models)) if len(models) == 1 else "model")
    if variable not in models:
        found = f"; choose with {path}:NAME from {', '.join(models)}" if models else ""
        raise ModelError(f"{path}: defines no bhpop.Model called {variable!r}{found}")
    return replace(models[variable], origin=origin | {"variable": variable})


def _read_settings(path: Path) -> dict[str, Any]:
    with reading(path, "a TOML settings file"):
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if not entries:
        raise InputError(f"{path}: holds no settings")
    settings = {key.lower().replace("-", "_"): value for key, value in entries.items()}
    for key, value in settings.items():
        if key not in _SETTING_TYPES:
            raise InputError(f"{path}: {unknown('setting', key, _SETTING_TYPES)}")
        if not isinstance(value, _SETTING_TYPES[key]) or isinstance(value, bool):
            wanted = {str: "text in quotes", dict: "a table"}.get(
                _SETTING_TYPES[key], "a bare number"
            )
            raise InputError(f"{path}: {key} must be {wanted}, not {value!r}")
    return settings
