"""Text tables of simulated mergers: one file, or a grid whose parameters are in the paths."""

import glob
import re
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path

import numpy as np

from bhpop.runtime.errors import InputError, require_count
from bhpop.runtime.storage.tables import cell_number, read_table, read_table_by_position
from bhpop.runtime.user_code import call_user

MAX_FILES = 20_000
_FIELD = re.compile(r"\{(\w+)\}")
# Z002 may mean 0.02 or 0.002, so no number has a leading zero.
_NUMBER = r"[-+]?(?!0\d)(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def _files(pattern: str) -> dict[Path, dict[str, float]]:
    """Each file that fits `pattern`, with the number that stands for each {name}."""
    parts = _FIELD.split(str(Path(pattern).expanduser()))
    texts, names = parts[::2], parts[1::2]
    rule, files = re.compile(f"({_NUMBER})".join(map(re.escape, texts))), {}
    wild = Path("*".join(map(glob.escape, texts)))
    for path in sorted(Path(wild.anchor).glob(str(wild.relative_to(wild.anchor)))):
        if not (match := rule.fullmatch(str(path))):
            raise InputError(f"{path}: has no plain number such as 0.02 for {' or '.join(names)}")
        files[path] = dict(zip(names, map(cell_number, match.groups()), strict=True))
    if not files:
        raise InputError(
            f"{pattern}: no such file" + "; write {name} in place of *" * ("*" in pattern)
        )
    require_count("the number of files in a grid", len(files), 1, MAX_FILES)
    return files


def read_popsynth(
    path: str | Path,
    columns: Mapping[str, str | int],
    *,
    simulated_mass: float | Callable[[Path], float] | None = None,
) -> dict[str, np.ndarray]:
    """Read mergers from a population-synthesis code, as the columns that `emulate` takes.

    Args:
        path: A text table, or a pattern such as "grid/A{alpha}/Z{metallicity}.txt". Each name in
            braces becomes a column, of the number that stands in its place.
        columns: For each of bhpop's names, the file's own name, or its position from 1. Those are
            mass_1 and mass_2 in M☉, and optionally delay_time in Myr, weight and spins. Any other
            name is a parameter of the grid.
        simulated_mass: The stellar mass that a file's mergers came from, or a function from its
            path to that. Weights are divided by it, so that the files' yields compare.
    """
    if not (isinstance(columns, Mapping) and columns):
        raise InputError('give the columns as a dict, such as {"mass_1": 9, "mass_2": 10}')
    wanted, parts = list(columns.values()), []
    positions = [place for place in wanted if not isinstance(place, str)]
    if min(positions, default=1) < 1:
        raise InputError("the positions of columns count from 1")
    if 0 < len(positions) < len(wanted):
        raise InputError("give all of the columns by their names, or all by their positions")
    for own in (own for own in wanted if wanted.count(own) > 1):
        raise InputError(f"the column {own} is given twice")
    for file, values in _files(str(path)).items():
        for name in values.keys() & columns.keys():
            raise InputError(f"{name} is both in the path and among the columns")
        if positions:
            table = read_table_by_position(file, dict(zip(columns, positions, strict=True)))
        else:
            table = read_table(file, list(map(str, wanted)))
        part = {n: table.numbers(n if positions else str(own)) for n, own in columns.items()}
        if simulated_mass is not None:
            mass = call_user(simulated_mass, file) if callable(simulated_mass) else simulated_mass
            if not (isinstance(mass, Real) and 0 < float(mass) < np.inf):
                raise InputError(
                    f"{file}: its simulated mass must be a positive number, not {mass}"
                )
            part["weight"] = part.get("weight", np.ones(len(table.lines))) / float(mass)
        parts.append(part | {name: np.full(len(table.lines), x) for name, x in values.items()})
    return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
