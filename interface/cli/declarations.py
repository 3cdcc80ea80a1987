"""Each command's options, read from the signature and docstring of its public function.

They are read from the source, since importing it would make `--help` wait for JAX.
"""

import ast
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import docstring_parser


class Option(NamedTuple):
    """One argument of a function. `annotation` and `default` are source text."""

    name: str
    annotation: str
    default: str | None
    help: str
    positional: bool
    variadic: bool


@cache
def _functions(module: str) -> dict[str, ast.FunctionDef]:
    spec = find_spec(module)
    assert spec is not None and spec.origin is not None
    tree = ast.parse(Path(spec.origin).read_bytes())
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


@cache
def _public(name: str) -> ast.FunctionDef:
    imports = ast.walk(ast.parse((files("bhpop") / "__init__.pyi").read_bytes()))
    homes = {a.name: n.module for n in imports if isinstance(n, ast.ImportFrom) for a in n.names}
    return _functions(f"bhpop.{homes[name]}")[name]


def _own_options(function: ast.FunctionDef) -> list[Option]:
    described = docstring_parser.google.parse(ast.get_docstring(function)).params
    helps, given = {p.arg_name: p.description or "" for p in described}, function.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    arguments = [
        *zip(given.args, defaults, strict=True),
        *([(given.vararg, None)] if given.vararg else []),
    ]
    return [
        Option(
            argument.arg,
            ast.unparse(argument.annotation or ast.Constant("")),
            ast.unparse(default) if default else None,
            " ".join(helps.get(argument.arg, "").split()),
            positional=default is None and argument not in given.kwonlyargs,
            variadic=argument is given.vararg,
        )
        for argument, default in [
            *arguments,
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
    ]


def declared(name: str) -> tuple[str, list[Option]]:
    """The purpose and options of a public function, or of its adapter if it has one.

    An adapter that hands `**options` to a public function gains the arguments that it leaves open.
    """
    function = _functions("bhpop.cli.adapters").get(name) or _public(name)
    options, documented = _own_options(function), function
    for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
        if function.args.kwarg and any(keyword.arg is None for keyword in call.keywords):
            documented = _public(ast.unparse(call.func).removeprefix("bhpop."))
            taken = {*(keyword.arg for keyword in call.keywords), *(o.name for o in options)}
            options += [
                o for o in _own_options(documented)[len(call.args) :] if o.name not in taken
            ]
    return (ast.get_docstring(documented) or "").partition("\n")[0], options
