"""The `bhpop` command: each subcommand is a thin call of the public function of its name."""

import gc
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bhpop
from bhpop.arguments import build_parser
from bhpop.runtime.errors import BhpopError, InputError
from bhpop.runtime.output import check_destination

if TYPE_CHECKING:
    from bhpop.catalogs.events import Catalog
    from bhpop.result import Result


def _named(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _once_each(assignments: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in assignments]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{name} is given twice")
    return dict(assignments)


def _model(options: Namespace) -> "bhpop.Model":
    names = ("spin", "cosmology", "min_mass", "max_mass", "max_redshift", "settings")
    priors = _once_each(options.prior + options.fix)
    return bhpop.model(options.model, priors=priors, **_named(options, *names))


def _events(options: Namespace) -> "Catalog":
    return bhpop.read_events(options.events, **_named(options, "exclude", "distance_prior"))


def _fit(options: Namespace) -> "Result":
    names = ("sampler", "effective_draws", "max_variance", "seed")
    model, events = _model(options), _events(options)
    injections = bhpop.read_injections(options.injections)
    return bhpop.fit(model, events, injections, **_named(options, *names))


def _simulate(options: Namespace) -> "Result":
    names = ("n_events", "rate", "years", "range_factor", "snr_floor", "n_samples", "n_injections")
    return bhpop.simulate(
        _model(options),
        _once_each(options.set),
        detector=options.detector or "o3",
        **_named(options, "seed", *names),
    )


def _calibrate(options: Namespace) -> "Result":
    return bhpop.calibrate(
        bhpop.read_injections(options.injections) if options.injections else None,
        events=_events(options) if options.events else None,
        name=options.name or options.out.resolve().name,
        **_named(options, "snr_tables", "noise", "like"),
    )


def _compare(options: Namespace) -> "Result":
    return bhpop.compare(*options.fits)


def _demo(options: Namespace) -> "Result":
    return bhpop.demo(**_named(options, "catalogs", "seed"))


_COMMANDS = {
    "fit": ("fit", _fit),
    "simulate": ("simulation", _simulate),
    "calibrate": ("calibration", _calibrate),
    "compare": ("comparison", _compare),
    "demo": ("demo", _demo),
}


def _list_models(options: Namespace) -> None:
    if options.verify and not options.model:
        raise InputError("--verify needs --model")
    chosen = [_model(options)] if options.model else []
    print(*bhpop.models(*chosen), sep="\n\n")
    if options.verify:
        for check, finding in bhpop.verify_model(chosen[0]).items():
            print(f"{check.replace('_', ' ')}: {finding}")


def _input_paths(options: Namespace) -> list[Path]:
    """Every file or folder that the command may read."""
    names = ("events", "injections", "snr_tables", "noise", "settings", "fits", "detector", "like")
    given = [getattr(options, name, None) for name in names]
    flat = [entry for value in given for entry in (value if isinstance(value, list) else [value])]
    return [Path(entry) for entry in flat if entry and Path(entry).exists()]


def _run(options: Namespace) -> None:
    if options.command == "models":
        return _list_models(options)
    kind, command = _COMMANDS[options.command]
    check_destination(options.out, kind, options.overwrite, _input_paths(options))
    result = command(options)
    result.save(options.out, report=not options.no_report, **_named(options, "overwrite", "pdf"))
    print(result.summary())
    print(f"Wrote {options.out if options.no_report else options.out / 'report.html'}")


def main(arguments: Sequence[str] | None = None) -> int:
    # A batch system's request to stop then cleans up like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing and tracing make millions of lasting objects, which the collector would rescan.
    gc.set_threshold(200_000)
    try:
        _run(build_parser().parse_args(arguments))
    except (BhpopError, OSError, MemoryError) as error:
        print("bhpop: error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("bhpop: interrupted", file=sys.stderr)
        return 130
    return 0
