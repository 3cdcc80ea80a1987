"""Each command's options and example. Nothing heavy is imported here."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from bhpop.options import (
    MANY,
    SIZES,
    Parser,
    assignment,
    event_options,
    long_job_options,
    model_options,
    network_options,
    output_options,
    plan_option,
    values_option,
)


def _fit(parser: Parser) -> None:
    event_options(parser, required=("--events", "--injections"))
    add = parser.add_argument
    add("--sampler", default="importance", help="importance (default; gives the evidence) or nuts")
    add("--effective-draws", type=int, default=2000, metavar="N", help="at least (default 2000)")
    add("--max-variance", type=float, metavar="V", help="cut where the variance of ln L exceeds V")
    model_options(parser)
    output_options(parser)


def _simulate(parser: Parser) -> None:
    add = parser.add_argument
    values_option(parser, "--set", "a true value")
    plan_option(parser)
    add("--n-events", type=int, metavar="N", help="draw exactly N detections")
    add("--rate", type=float, help="or a Poisson number, at this rate per Gpc³ and year at z = 0.2")
    add("--years", type=float, help="the observing time of a single run")
    add("--range-factor", type=float, default=1.0, help="scale how far the detectors see")
    add("--snr-floor", type=float, help="also list undetected sources, down to this SNR")
    add("--n-samples", type=int, metavar="N", help="for each event (default: as many as needed)")
    add("--n-injections", type=int, metavar="N", help="(default: as many as needed)")
    model_options(parser)
    output_options(parser)


def _calibrate(parser: Parser) -> None:
    event_options(parser)
    add = parser.add_argument
    add("--snr-tables", type=Path, metavar="CSV", help="GWOSC tables of the events' SNRs", **MANY)
    add("--noise", type=Path, metavar="FILE", help="columns of Hz and strain per √Hz", **MANY)
    add("--like", default="o3", help="the detector that supplies what is not fitted (default o3)")
    add("--name", help="of the new detector (default: that of the output folder)")
    output_options(parser, seeded=False)


def _train(parser: Parser) -> None:
    add = parser.add_argument
    add("--detector", help="o3 (default), gwtc2, o4, o5 or a calibration's folder")
    add("--min-events", type=int, metavar="N", help="the smallest catalog served (default 20)")
    add("--max-events", type=int, metavar="N", help="the largest (default 500)")
    add("--minutes", type=float, help="the time budget, simulation included (default 60)")
    add("--catalogs", type=int, metavar="N", help="simulate at most N (default: up to 4 GB)")
    model_options(parser)
    long_job_options(parser)


def _infer(parser: Parser) -> None:
    event_options(parser, required=("--events",))
    text = "effective draws with --injections (default 2000); else draws (default 10000)"
    parser.add_argument("--draws", type=int, metavar="N", help=text)
    network_options(parser)
    output_options(parser)


def _crosscheck(parser: Parser) -> None:
    add = parser.add_argument
    add("--catalogs", type=int, metavar="N", help="of each size (default 30)")
    add("--n-events", help="catalog sizes (default 100)", **SIZES)
    add("--likelihood", metavar="FILE.py[:NAME]", help="judge your own in the place of bhpop's")
    add("--coverage-catalogs", type=int, metavar="N", help="for the network alone (default 1000)")
    network_options(parser)
    long_job_options(parser)


def _recover(parser: Parser) -> None:
    add = parser.add_argument
    add("--catalogs", type=int, metavar="N", help="of each size (default 100)")
    add("--n-events", help="catalog sizes (default 100)", **SIZES)
    add("--truth", type=Path, metavar="FIT_DIR", help="draw truths from this fit, not the prior")
    values_option(parser, "--set", "or fix them; the rest take typical values")
    add("--simulated-model", metavar="MODEL", help="if it is not the fitted one")
    plan_option(parser)
    add("--route", help="exact (default) or neural")
    add("--estimator", type=Path, metavar="DIR", help="for the neural route, from `bhpop train`")
    model_options(parser)
    long_job_options(parser)


def _forecast(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--truth",
        type=Path,
        metavar="FIT_DIR",
        help="keep this fit's events, and draw truths from it",
    )
    values_option(parser, "--set", "or start with no events, from --model at these values")
    add("--rate", type=float, help="and this rate per Gpc³ and year at z = 0.2 (default 30)")
    add("--against", type=Path, metavar="FIT_DIR", help="a rival fit of the same data")
    add("--against-model", metavar="MODEL", help="a rival model, or the file of a rival fit's own")
    values_option(
        parser, "--against-fix", "fix this in the rival: --against-model, or a copy of the truth"
    )
    values_option(parser, "--against-set", "a true value under the rival, with no events")
    add("--sizes", help="observed events included (default 100,200,400)", **SIZES)
    plan_option(parser)
    add("--catalogs", type=int, metavar="N", help="under each hypothesis (default 200)")
    add("--false-alarm", type=float, metavar="P", help="of every test (default 0.05)")
    add("--verify", type=int, metavar="N", help="also fit N catalogs in full (default 0)")
    event_options(parser)
    model_options(parser, name_required=False)
    long_job_options(parser)


def _check(parser: Parser) -> None:
    add = parser.add_argument
    add("fit", type=Path, metavar="FIT_DIR")
    add("--model", metavar="FILE.py", help="your own model, if the fit was made with one")
    add("--draws", type=int, metavar="N", help="predicted catalogs (default 500)")
    add = parser.add_argument_group("robustness").add_argument
    add("--leave-out", metavar="EVENT", help="one at a time: some events, or `each`", **MANY)
    add("--thin", type=float, metavar="SHARE", help="refit with so many injections missed", **MANY)
    add(
        "--thin-above-total-mass", type=float, metavar="M", help="in the source frame (default 100)"
    )
    add("--thin-below-redshift", type=float, metavar="Z", help="(default 0.4)")
    add("--spin", help="refit with this spin model")
    add("--prior", type=assignment, metavar="NAME=PRIOR", help="refit with these priors", **MANY)
    event_options(parser)
    output_options(parser)


def _reproduce(parser: Parser) -> None:
    add = parser.add_argument
    add("paper", choices=("golomb-2024", "fishbach-2021"))
    add(
        "--spin-events",
        type=Path,
        metavar="PATH",
        help="samples with spins, for Golomb's figure 12",
        **MANY,
    )
    add(
        "--carbon-table",
        type=Path,
        metavar="FILE",
        help="sigma_c12 and edge_mass, for its figure 11",
    )
    add("--effective-draws", type=int, metavar="N", help="of each fit (default 2000)")
    event_options(parser)
    output_options(parser)


def _download(parser: Parser) -> None:
    add = parser.add_argument
    add("catalog", choices=("gwtc2", "o3", "gwtc3", "gwtc4"))
    add(
        "--cache",
        type=Path,
        metavar="DIR",
        help="for the released files (default: the user's cache)",
    )
    add("--mirror", metavar="URL", help="a server that has https://HOST/PATH at URL/HOST/PATH")
    output_options(parser, seeded=False, required=False)


def _export(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--gwpopulation",
        action="store_true",
        help="write its convention, not bhpop's compact files",
    )
    add("--spins", metavar="NAME", help="for gwpopulation: chi_eff, or the four components", **MANY)
    event_options(parser, required=("--events", "--injections"))
    output_options(parser, seeded=False)


def _compare(parser: Parser) -> None:
    parser.add_argument("fits", type=Path, nargs="+", metavar="FIT_DIR")
    output_options(parser, seeded=False)


def _models(parser: Parser) -> None:
    add = parser.add_argument
    add("model", nargs="?", default=argparse.SUPPRESS, help="as --model (default: all)")
    add("--verify", action="store_true", help="run the model checks on it")
    model_options(parser, name_required=False)


def _demo(parser: Parser) -> None:
    parser.add_argument("--catalogs", type=int, metavar="N", help="to train on (default 12,000)")
    output_options(parser, Path("bhpop-demo"))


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
    "train": (
        _train,
        "train a neural posterior on simulations",
        "--model evolving-truncated --detector o3 --minutes 20 --out runs/network",
    ),
    "infer": (
        _infer,
        "draw from a neural posterior, corrected by the exact likelihood or not",
        "--model evolving-progenitor --events gwtc3/o3 --injections injections_o3.h5 --out runs/o3",
    ),
    "crosscheck": (
        _crosscheck,
        "judge the likelihood and the network on many mock catalogs",
        "--model evolving-progenitor --catalogs 30 --n-events 100 --out runs/crosscheck",
    ),
    "recover": (
        _recover,
        "fit many mock catalogs, and compare with their truths",
        "--model evolving-truncated --catalogs 50 --n-events 50,200 --out runs/recovery",
    ),
    "forecast": (
        _forecast,
        "find the catalog size at which two hypotheses can be told apart",
        "--truth runs/a --against runs/b --sizes 44,100,400 --detector gwtc2 --out runs/forecast",
    ),
    "check": (
        _check,
        "test a fit's predictions, and its robustness",
        "runs/o3 --leave-out GW190521 --thin 0.5 0.9 --out runs/check",
    ),
    "reproduce": (
        _reproduce,
        "repeat a paper's analyses and figures",
        "fishbach-2021 --out runs/f",
    ),
    "download": (
        _download,
        "fetch an LVK catalog with its injections, and save it compactly",
        "gwtc3 --out gwtc3",
    ),
    "export": (
        _export,
        "save events and injections compactly, or for gwpopulation",
        "--events release/ --select gwtc3 --injections mixture.hdf5 --out gwtc3",
    ),
    "compare": (_compare, "Bayes factors between fits", "runs/a runs/b --out runs/comparison"),
    "models": (_models, "list models, parameters, units and priors", "mine.py --verify"),
    "demo": (_demo, "infer one mock catalog by both routes", "--out runs/demo"),
}


def build_parser() -> Parser:
    description = "Simulation-based inference on the population of merging black holes."
    parser = Parser(prog="bhpop", description=description)
    parser.add_argument("--version", action="version", version=f"bhpop {version('bhpop')}")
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
