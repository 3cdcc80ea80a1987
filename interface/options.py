"""The parser, and the options that several commands share. Nothing heavy is imported here."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from bhpop.runtime.errors import InputError, unknown


class Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        known = self._option_string_actions
        for word in (args or ()) if self.prog != "bhpop" else ():
            if word.startswith("--") and (option := word.partition("=")[0]) not in {*known, "--"}:
                self.error(str(unknown("option", option, known)))
        options, others = super().parse_known_args(args, namespace)
        if others:
            self.error(f"unrecognized arguments: {' '.join(others)}")
        return options, others

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest, value, action.choices)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE")
    return name.strip(), value.strip()


def numeric_assignment(text: str) -> tuple[str, float]:
    name, value = assignment(text)
    try:
        return name, float(value.replace("−", "-"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not a number, in {text!r}") from None


def size_list(text: str) -> list[int]:
    """Sizes of 1,000 and more are written without their comma."""
    parts = [part.strip() for part in text.removesuffix(",").split(",")]
    if not all(part.isdecimal() and part[0] != "0" for part in parts):
        raise argparse.ArgumentTypeError(f"write {text!r} as whole numbers, such as 100,300,1000")
    return list(map(int, parts))


class _JoinSizes(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, [size for sizes in values for size in sizes])


SIZES: dict[str, Any] = {"type": size_list, "nargs": "+", "action": _JoinSizes, "metavar": "N,N"}
MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def model_options(parser: Parser, name_required: bool = True) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", required=name_required, help="a name from `bhpop models`, or your own FILE.py")
    add("--spin", help="none (default), gaussian-chi-eff or fiducial")
    add("--prior", type=assignment, metavar="NAME=PRIOR", help='such as "b=Uniform(0, 4)"', **MANY)
    add("--fix", type=numeric_assignment, metavar="NAME=VALUE", help="hold it constant", **MANY)
    add("--cosmology", help="Planck15_LAL (default), an astropy name, or H0=70,Om0=0.3")
    add("--min-mass", type=float, help="cut the population off below this mass (default 2)")
    add("--max-mass", type=float, help="cut it off above this mass (default 100)")
    add("--max-redshift", type=float, help="where it ends (default: set by the data or detector)")
    add("--settings", type=Path, metavar="FILE.toml", help="any of these but --model, from a file")


def event_options(parser: Parser, required: tuple[str, ...] = ()) -> None:
    add = parser.add_argument_group("data").add_argument
    add(
        "--events",
        type=Path,
        required="--events" in required,
        metavar="PATH",
        help="files or folders",
        **MANY,
    )
    add("--exclude", metavar="EVENT", help="events to leave out", **MANY)
    add("--select", metavar="LIST", help="keep the events of gwtc2 (44), o3 (59) or gwtc3 (69)")
    add("--gwosc-tables", type=Path, metavar="CSV", help="or those that pass the next two", **MANY)
    add("--max-far", type=float, help="false alarms a year, for events and injections (default 1)")
    add("--min-secondary-mass", type=float, metavar="M", help="in the GWOSC tables (default 3)")
    add("--label", help="the analysis in PESummary files (default: the LVK's choice)")
    add(
        "--distance-prior",
        help="euclidean, source-frame or comoving-volume, if a file does not tell",
    )
    add("--mass-frame", help="detector or source, if a table does not tell")
    add("--mass-prior", help="detector-frame (default), source-frame or chirp-mass, likewise")
    add("--spin-prior", help="isotropic (default) or aligned-uniform, likewise")
    add("--max-spin", type=float, help="where that spin prior ends (default 0.99)")
    add("--columns", type=assignment, metavar="NAME=COLUMN", help="event files' own names", **MANY)
    add("--exact", action="store_true", default=None, help="the events have no measurement error")
    add(
        "--injections",
        type=Path,
        required="--injections" in required,
        metavar="FILE",
        help="one file, or one for each run",
        **MANY,
    )
    text = "injection files' own names"
    add("--injection-columns", type=assignment, metavar="NAME=COLUMN", help=text, **MANY)
    add("--runs", metavar="RUN", help="of the injections, such as O3a, if they do not tell", **MANY)
    add("--min-snr", type=float, help="for injections in O1 and O2 to be found (default 10)")
    add("--searches", metavar="NAME", help="that may find an injection (default: all)", **MANY)


def output_options(
    parser: Parser, default: Path | None = None, seeded: bool = True, required: bool = True
) -> None:
    add = parser.add_argument_group("output").add_argument
    add(
        "--out",
        type=Path,
        required=required and not default,
        default=default,
        metavar="DIR",
        help="a new folder",
    )
    add("--overwrite", action="store_true", help="replace an earlier result in that folder")
    add("--no-report", action="store_true", help="skip the figures and report.html")
    add("--pdf", action="store_true", default=None, help="also save each figure as PDF")
    add("--quiet", action="store_true", help="print nothing but errors")
    if seeded:
        add("--seed", type=int, default=0, help="of the random numbers (default 0)")


def plan_option(parser: Parser) -> None:
    text = "o3 (default), gwtc2, o4, o5 or a calibration's folder; several make a plan"
    parser.add_argument("--detector", metavar="NAME[:YEARS]", help=text, **MANY)


def values_option(parser: Parser, name: str, text: str) -> None:
    parser.add_argument(name, type=numeric_assignment, metavar="NAME=VALUE", help=text, **MANY)


def network_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--estimator", type=Path, metavar="DIR", help="from `bhpop train` (default: a shipped one)")
    add("--detector", help="refuse a network that was trained for another")
    model_options(parser, name_required=False)


def long_job_options(parser: Parser) -> None:
    text = "run on this Dask scheduler's workers (default: on this machine)"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=text)
    output_options(parser)
