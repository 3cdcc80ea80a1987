"""The command line's options. Nothing heavy is imported here."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from bhpop.runtime.errors import InputError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE")
    return name.strip(), value.strip()


def _numeric_assignment(text: str) -> tuple[str, float]:
    name, value = _assignment(text)
    try:
        return name, float(value.replace("−", "-"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not a number, in {text!r}") from None


_MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def _model_options(parser: Parser, name_required: bool = True) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", required=name_required, help="a name from `bhpop models`, or your own FILE.py")
    add("--spin", help="none (default), gaussian-chi-eff or fiducial")
    add(
        "--prior", type=_assignment, metavar="NAME=PRIOR", help='such as "b=Uniform(0, 4)"', **_MANY
    )
    add("--fix", type=_numeric_assignment, metavar="NAME=VALUE", help="hold it constant", **_MANY)
    add("--cosmology", help="Planck15_LAL (default), an astropy name, or H0=70,Om0=0.3")
    add("--min-mass", type=float, help="cut the population off below this mass (default 2)")
    add("--max-mass", type=float, help="cut it off above this mass (default 100)")
    add("--max-redshift", type=float, help="where it ends (default: set by the data or detector)")
    add("--settings", type=Path, metavar="FILE.toml", help="any of these but --model, from a file")


def _event_options(parser: Parser, required: bool) -> None:
    add = parser.add_argument
    add("--events", type=Path, required=required, metavar="PATH", help="files or folders", **_MANY)
    add("--exclude", metavar="EVENT", help="events to leave out", **_MANY)
    add("--distance-prior", help="euclidean or source-frame, for files whose name does not tell")
    add("--injections", type=Path, required=required, metavar="FILE", help="found injections")


def _output_options(parser: Parser, default: Path | None = None, seeded: bool = True) -> None:
    add = parser.add_argument_group("output").add_argument
    add(
        "--out",
        type=Path,
        required=not default,
        default=default,
        metavar="DIR",
        help="a new folder",
    )
    add("--overwrite", action="store_true", help="replace an earlier result in that folder")
    add("--no-report", action="store_true", help="skip the figures and report.html")
    add("--pdf", action="store_true", help="also save each figure as PDF")
    if seeded:
        add("--seed", type=int, default=0, help="of the random numbers (default 0)")


def _fit(parser: Parser) -> None:
    _event_options(parser, required=True)
    add = parser.add_argument
    add("--sampler", default="importance", help="importance (default; gives the evidence) or nuts")
    add("--effective-draws", type=int, default=2000, metavar="N", help="at least (default 2000)")
    add("--max-variance", type=float, metavar="V", help="cut where the variance of ln L exceeds V")
    _model_options(parser)
    _output_options(parser)


def _simulate(parser: Parser) -> None:
    add = parser.add_argument
    add("--set", type=_numeric_assignment, metavar="NAME=VALUE", help="a true value", **_MANY)
    add(
        "--detector",
        metavar="NAME[:YEARS]",
        help="o3 (default), gwtc2, o4, o5 or a calibration's folder; several make a plan",
        **_MANY,
    )
    add("--n-events", type=int, metavar="N", help="draw exactly N detections")
    add("--rate", type=float, help="or a Poisson number, at this rate per Gpc³ and year at z = 0.2")
    add("--years", type=float, help="the observing time of a single run")
    add("--range-factor", type=float, default=1.0, help="scale how far the detectors see")
    add("--snr-floor", type=float, help="also list undetected sources, down to this SNR")
    add("--n-samples", type=int, metavar="N", help="for each event (default: as many as needed)")
    add("--n-injections", type=int, metavar="N", help="(default: as many as needed)")
    _model_options(parser)
    _output_options(parser)


def _calibrate(parser: Parser) -> None:
    _event_options(parser, required=False)
    add = parser.add_argument
    add("--snr-tables", type=Path, metavar="CSV", help="GWOSC tables of the events' SNRs", **_MANY)
    add("--noise", type=Path, metavar="FILE", help="columns of Hz and strain per √Hz", **_MANY)
    add("--like", default="o3", help="the detector that supplies what is not fitted (default o3)")
    add("--name", help="of the new detector (default: that of the output folder)")
    _output_options(parser, seeded=False)


def _compare(parser: Parser) -> None:
    parser.add_argument("fits", type=Path, nargs="+", metavar="FIT_DIR")
    _output_options(parser, seeded=False)


def _models(parser: Parser) -> None:
    parser.add_argument("--verify", action="store_true", help="run the model checks on --model")
    _model_options(parser, name_required=False)


def _demo(parser: Parser) -> None:
    parser.add_argument("--catalogs", type=int, default=80_000, metavar="N", help="to train on")
    _output_options(parser, Path("bhpop-demo"))


_COMMANDS: dict[str, tuple[Callable[[Parser], None], str, str]] = {
    "fit": (
        _fit,
        "fit a population to events with the exact likelihood",
        "--model progenitor --events gwtc3/o3 --injections injections_o3.h5 --out runs/o3",
    ),
    "simulate": (
        _simulate,
        "draw a mock catalog with matching injections",
        "--model evolving-progenitor --set m_tr_dot=5 --detector o4 --n-events 300 --out runs/mock",
    ),
    "calibrate": (
        _calibrate,
        "fit a mock detector to injections, or carry one over to other noise",
        "--injections injections_o3.h5 --out runs/detector",
    ),
    "compare": (_compare, "Bayes factors between fits", "runs/a runs/b --out runs/comparison"),
    "models": (_models, "list models, parameters, units and priors", "--model mine.py --verify"),
    "demo": (_demo, "infer one mock catalog by both routes", "--out runs/demo"),
}


def build_parser() -> Parser:
    description = "Simulation-based inference on the population of merging black holes."
    parser = Parser(prog="bhpop", description=description)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_options, purpose, example) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"example:\n  bhpop {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        add_options(command)
    return parser
