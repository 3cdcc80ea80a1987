"""The argparse parser, made from the declared options. Nothing heavy is imported here."""

import argparse
import re
from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

from bhpop.cli.declarations import Option, declared
from bhpop.runtime.errors import InputError, unknown

# The kind of result that each command saves, and an example.
COMMANDS = {
    "fit": ("fit", "--model progenitor --events o3 --injections o3/injections.h5 --out runs/o3"),
    "simulate": ("simulation", "--model progenitor --set m_tr=40 --n-events 300 --out runs/mock"),
    "calibrate": ("calibration", "--injections o3/injections.h5 --out runs/detector"),
    "train": ("training", "--model evolving-truncated --minutes 20 --out runs/network"),
    "infer": ("fit", "--model evolving-progenitor --events o3 --out runs/o3"),
    "crosscheck": ("crosscheck", "--model evolving-progenitor --catalogs 30 --out runs/routes"),
    "recover": ("recovery", "--model truncated --catalogs 50 --n-events 50,200 --out runs/ranks"),
    "forecast": ("forecast", "--model evolving-progenitor --shift 5 --detector o5 --out runs/when"),
    "check": ("check", "runs/o3 --leave-out GW190521 --thin 0.5 0.9 --out runs/check"),
    "reproduce": ("reproduction", "fishbach-2021 --out runs/fishbach"),
    "download": ("catalog", "gwtc3 --out gwtc3"),
    "export": ("catalog", "--events release --select gwtc3 --injections all.hdf5 --out gwtc3"),
    "compare": ("comparison", "runs/a runs/b --out runs/comparison"),
    "evidence": ("comparison", "runs/a runs/b --models a.py b.py --events o3 --out runs/bayes"),
    "models": ("", "mine.py --verify"),
    "demo": ("demo", "--out runs/demo"),
}
_FLAGS = {
    "values": "set",
    "against_values": "against-set",
    "priors": "prior",
    "network": "estimator",
}
_NOT_TYPED = ("stages", "work_folder")


def flag(name: str) -> str:
    """The option that sets the argument `name`."""
    return "--" + _FLAGS.get(name, name.replace("_", "-"))


def is_built(option: Option) -> bool:
    """Whether the argument is an object, which the adapter of its name builds from more options."""
    objects = re.search("Model|Catalog|Injections|Estimator", option.annotation)
    return bool(objects) and option.name in ("model", "events", "injections", "network")


class Parser(argparse.ArgumentParser):
    """Raises `InputError`, and suggests the nearest name."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Unknown options are refused before missing ones, since they are the likelier slip."""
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
        """Raise, and do not exit."""
        raise InputError(f"{message}; see `{self.prog} --help`")


def _assignment(numeric: bool, text: str) -> tuple[str, Any]:
    name, _, value = map(str.strip, text.partition("="))
    if not (name and value):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE")
    try:
        return name, float(value.replace("−", "-")) if numeric else value
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not a number, in {text!r}") from None


def _sizes(text: str) -> list[int]:
    """Sizes of 1,000 and more are written without their comma."""
    parts = [part.strip() for part in text.removesuffix(",").split(",")]
    if not all(part.isdecimal() and part[0] != "0" for part in parts):
        raise argparse.ArgumentTypeError(f"write {text!r} as whole numbers, such as 100,300,1000")
    return list(map(int, parts))


def _reading(option: Option) -> dict[str, Any]:
    """How argparse reads an option, by the words in its annotation."""
    words, many = set(re.findall(r"\w+", option.annotation)), {"nargs": "+", "action": "extend"}
    if "bool" in words:
        return {"action": "store_true"}
    if words & {"Mapping", "Values"}:
        numeric = bool(words & {"float", "Values"})
        return many | {"type": partial(_assignment, numeric), "metavar": "NAME=VALUE"}
    if {"Sequence", "int"} <= words:
        return many | {"type": _sizes, "metavar": "N,N"}
    kind = str if "str" in words else int if "int" in words else float if "float" in words else str
    plural = option.variadic or words & {
        "Sequence",
        "Iterable",
        "Names",
        "Paths",
        "PlanChoice",
        "Catalog",
    }
    shown = (
        "PATH" if words & {"Path", "Paths", "Catalog"} else {int: "N", float: "X"}.get(kind, "NAME")
    )
    return (many if plural else {}) | {
        "type": kind,
        "metavar": option.name.upper() if option.positional else shown,
    }


def _add(parser: Parser, group: Any, name: str, required: bool = True) -> None:
    for option in declared(name)[1]:
        if is_built(option):
            _add(
                parser, parser.add_argument_group(option.name), option.name, option.default is None
            )
        elif (
            option.name not in _NOT_TYPED and flag(option.name) not in parser._option_string_actions
        ):
            text = option.help.replace("%", "%%")
            if option.default not in (None, "None", "False", "()"):
                text += f" Default: {option.default.strip("'()")}."
            if option.positional:
                group.add_argument(option.name, help=text, **_reading(option))
            else:
                needed = required and option.default is None
                options = {"dest": option.name, "required": needed, **_reading(option)}
                group.add_argument(flag(option.name), help=text, **options)


def build_parser(chosen: str | None = None) -> Parser:
    """Only the `chosen` command gets its options, if one is named."""
    description = "Simulation-based inference on the population of merging black holes."
    parser = Parser(prog="bhpop", description=description)
    parser.add_argument("--version", action="version", version=f"bhpop {version('bhpop')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in [chosen] if chosen in COMMANDS else COMMANDS:
        (kind, example), purpose = COMMANDS[name], declared(name)[0]
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            epilog=f"example:\n  bhpop {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        _add(command, command, name)
        if kind:
            _add(
                command,
                command.add_argument_group("output"),
                "save",
                name not in ("demo", "download"),
            )
        else:
            command.add_argument("model", nargs="?", help="As --model. Default: all.")
    return parser
