"""From a command's options to a call of the public function of its name."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bhpop
from bhpop.runtime.errors import InputError

if TYPE_CHECKING:
    from bhpop.catalogs.events import Catalog
    from bhpop.catalogs.injections import Injections
    from bhpop.result import Result
    from bhpop.sbi_runs.estimator import Estimator

_MODEL_SETTINGS = ("spin", "cosmology", "min_mass", "max_mass", "max_redshift", "settings")
_DATA_CHOICES = {
    "events": (
        "select",
        "gwosc_tables",
        "min_secondary_mass",
        "exclude",
        "label",
        "distance_prior",
        "mass_frame",
        "mass_prior",
        "spin_prior",
        "max_spin",
        "columns",
        "exact",
    ),
    "injections": ("min_snr", "searches", "runs", "injection_columns"),
}


def _named(options: Namespace, *names: str) -> dict[str, Any]:
    """Those that were given; the function's own defaults serve for the rest."""
    values = {name: getattr(options, name) for name in names}
    return {name: value for name, value in values.items() if value is not None and value != []}


def _once_each(assignments: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in assignments]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{name} is given twice")
    return dict(assignments)


def work_folder(options: Namespace) -> Path:
    folder: Path = options.out.resolve()
    return folder.with_name(f"{folder.name}.unfinished")


def _resumable(options: Namespace) -> dict[str, Any]:
    return _named(options, "seed", "scheduler") | {"work_folder": work_folder(options)}


def _model(options: Namespace) -> bhpop.Model:
    priors = _once_each(options.prior + options.fix)
    return bhpop.model(options.model, priors=priors, **_named(options, *_MODEL_SETTINGS))


def _model_if_given(options: Namespace) -> bhpop.Model | None:
    if options.model:
        return _model(options)
    for name in _named(options, "prior", "fix", *_MODEL_SETTINGS):
        raise InputError(f"--{name.replace('_', '-')} changes a model, so it needs --model")
    return None


def _events(options: Namespace, paths: list[Path]) -> Catalog:
    threshold = ["max_far"] if options.select or options.gwosc_tables else []
    given = _named(options, *threshold, *_DATA_CHOICES["events"])
    given["columns"] = _once_each(options.columns)
    return bhpop.read_events(paths, **given)


def _injections(options: Namespace) -> Injections:
    given = _named(options, "max_far", "min_snr", "searches", "runs")
    given["columns"] = _once_each(options.injection_columns)
    return bhpop.read_injections(*options.injections, **given)


def _data(options: Namespace) -> dict[str, Any]:
    for data, names in _DATA_CHOICES.items():
        for name in () if getattr(options, data) else _named(options, *names):
            raise InputError(f"--{name.replace('_', '-')} chooses among data, so it needs --{data}")
    return {
        "events": _events(options, options.events) if options.events else None,
        "injections": _injections(options) if options.injections else None,
    }


def _estimator(options: Namespace) -> Estimator:
    model = _model_if_given(options)
    if not (choice := options.estimator or model):
        raise InputError("give --model for a shipped network, or --estimator for your own")
    return bhpop.estimator(choice, model=model, detector=options.detector)


def _fit(options: Namespace) -> Result:
    names = ("sampler", "effective_draws", "max_variance", "seed")
    return bhpop.fit(_model(options), **_data(options), **_named(options, *names))


def _simulate(options: Namespace) -> Result:
    names = ("n_events", "rate", "years", "range_factor", "snr_floor", "n_samples", "n_injections")
    given = _named(options, "detector", "seed", *names)
    return bhpop.simulate(_model(options), _once_each(options.set), **given)


def _calibrate(options: Namespace) -> Result:
    name = options.name or options.out.resolve().name
    return bhpop.calibrate(
        **_data(options), name=name, **_named(options, "snr_tables", "noise", "like")
    )


def _train(options: Namespace) -> Result:
    names = ("detector", "min_events", "max_events", "minutes", "catalogs")
    return bhpop.train(_model(options), **_named(options, *names), **_resumable(options))


def _infer(options: Namespace) -> Result:
    return bhpop.infer(_estimator(options), **_data(options), **_named(options, "draws", "seed"))


def _crosscheck(options: Namespace) -> Result:
    names = ("catalogs", "n_events", "likelihood", "coverage_catalogs")
    return bhpop.crosscheck(_estimator(options), **_named(options, *names), **_resumable(options))


def _recover(options: Namespace) -> Result:
    if options.truth and options.set:
        raise InputError("take the truths from --truth or from --set, not both")
    return bhpop.recover(
        _model(options),
        truth=options.truth or _once_each(options.set) or None,
        network=options.estimator,
        **_named(options, "catalogs", "n_events", "simulated_model", "detector", "route"),
        **_resumable(options),
    )


def _forecast(options: Namespace) -> Result:
    model, fixed = _model_if_given(options), _once_each(options.against_fix)
    if not (model or options.truth):
        raise InputError("give --truth FIT_DIR, or --model with its values in --set")
    if options.truth and (changed := _named(options, "prior", "fix", *_MODEL_SETTINGS)):
        raise InputError(
            f"a fit keeps its own model, so --truth takes no --{min(changed).replace('_', '-')}"
        )
    if options.against and not options.against.exists():
        raise InputError(
            f"{options.against}: no such fit; to fix a value, use --against-fix, and to name a "
            "model, --against-model"
        )
    if options.against and fixed:
        raise InputError("give the rival as --against FIT_DIR or with --against-fix, not both")
    truth: Any = bhpop.load_fit(options.truth, model) if options.truth else model
    rival: Any = fixed or None
    if options.against:
        rival = bhpop.load_fit(options.against, options.against_model)
    elif options.against_model:
        rival = bhpop.model(options.against_model, priors=fixed)
    return bhpop.forecast(
        truth,
        rival,
        values=_once_each(options.set),
        against_values=_once_each(options.against_set),
        **_data(options),
        **_named(options, "sizes", "detector", "catalogs", "rate", "false_alarm", "verify"),
        **_resumable(options),
    )


def _check(options: Namespace) -> Result:
    names = (
        "draws",
        "leave_out",
        "thin",
        "thin_above_total_mass",
        "thin_below_redshift",
        "spin",
        "seed",
    )
    fit = bhpop.load_fit(options.fit, options.model)
    return bhpop.check(
        fit, priors=_once_each(options.prior), **_data(options), **_named(options, *names)
    )


def _reproduce(options: Namespace) -> Result:
    spinning = _events(options, options.spin_events) if options.spin_events else None
    names = ("paper", "carbon_table", "effective_draws", "seed")
    return bhpop.reproduce(**_data(options), spin_events=spinning, **_named(options, *names))


def _download(options: Namespace) -> Result:
    return bhpop.download(options.catalog, **_named(options, "cache", "mirror"))


def _export(options: Namespace) -> Result:
    return bhpop.export(**_data(options), **_named(options, "gwpopulation", "spins"))


def _compare(options: Namespace) -> Result:
    return bhpop.compare(*options.fits)


def _demo(options: Namespace) -> Result:
    return bhpop.demo(**_named(options, "catalogs", "seed"))


def list_models(options: Namespace) -> None:
    chosen = [model] if (model := _model_if_given(options)) else []
    if options.verify and not chosen:
        raise InputError("--verify needs a model")
    print(*bhpop.models(*chosen), sep="\n\n")
    if options.verify:
        for check, finding in bhpop.verify_model(chosen[0]).items():
            print(f"{check.replace('_', ' ')}: {finding}")


# Each command that saves a result: the result's kind, and the call that makes it.
SAVING: dict[str, tuple[str, Callable[[Namespace], Result]]] = {
    "fit": ("fit", _fit),
    "simulate": ("simulation", _simulate),
    "calibrate": ("calibration", _calibrate),
    "train": ("training", _train),
    "infer": ("fit", _infer),
    "crosscheck": ("crosscheck", _crosscheck),
    "recover": ("recovery", _recover),
    "forecast": ("forecast", _forecast),
    "check": ("check", _check),
    "reproduce": ("reproduction", _reproduce),
    "download": ("catalog", _download),
    "export": ("catalog", _export),
    "compare": ("comparison", _compare),
    "demo": ("demo", _demo),
}
