"""Reading every column of a stellar code's table, and finding the two that make a remnant map."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from numbers import Integral
from pathlib import Path
from statistics import mode
from zipfile import ZipFile

import numpy as np

from bhpop.runtime.errors import InputError
from bhpop.runtime.storage import tables
from bhpop.runtime.storage.formats import reading
from bhpop.runtime.storage.tables import MAX_BYTES, SEPARATORS, Row, Table

type Column = str | int
ROLES = ("progenitor_mass", "remnant_mass")
# What stellar codes call the two masses, as `plain_name` spells them.
_PROGENITOR = re.compile(
    r"m[i0]|(m|mass)?(prog|progenitor|zams|birth|ini?t?|initial|presn|(he|co)?core|c?(he|co)(c|pre)?)"
    r"(mass)?"
)
_REMNANT = re.compile(r"(m|mass)?(bh|blackhole|rem|remn|remnant)(mass)?\d*")
_UNIT = re.compile(r"\s*[\[(][^\])]*[\])]")
# Decimal commas count, so that such a cell is refused as the number that it was meant to be.
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d\.?([eEdD][-+]?\d+)?")


@dataclass(frozen=True)
class Grid:
    """A whole table as text. Without a header, the columns are called "column 0" and so on."""

    table: Table
    preamble: str = ""  # the lines above a table that has no header

    @property
    def names(self) -> list[str]:
        """The columns, in the file's order."""
        return list(self.table.columns)

    def find(self, column: Column) -> str:
        """The name of a column, given by name in any case or by number from 0."""
        names, path = self.names, self.table.path
        if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
            return names[int(column)]
        found = [name for name in names if plain_name(name) == plain_name(str(column))]
        if len(found) == 1:
            return found[0]
        if column in found and not any(name.endswith(" (again)") for name in found):
            return str(column)
        fault = f"the column {column} appears twice" if found else f"has no column {column!r}"
        raise InputError(f"{path}: {fault}; {self._contents()}. Columns are numbered from 0")

    def _contents(self) -> str:
        if self.table.named:
            return f"it has {', '.join(self.names)[:300]}"
        return f"it has {len(self.names)} columns and no header"

    def mass_columns(self, columns: Sequence[Column] | None) -> tuple[str, str]:
        """The names of the progenitor's and the remnant's column."""
        path = self.table.path
        numbered = columns is not None and not all(isinstance(c, str) for c in columns)
        if not self.table.named and len(self.names) == 2 and not numbered:
            self._require_usual_order()
            return self.names[0], self.names[1]
        if columns is None:
            return self._recognised()
        first, second = map(self.find, columns)
        if first == second or (_is(_REMNANT, first) and _is(_PROGENITOR, second)):
            raise InputError(
                f"{path}: columns gives {first}, then {second}; it takes the progenitor's mass, "
                "then the remnant's"
            )
        return first, second

    def _recognised(self) -> tuple[str, str]:
        progenitors, remnants = (
            [name for name in self.names if plain_name(name) == plain_name(role)]
            or [name for name in self.names if _is(pattern, name)]
            for role, pattern in zip(ROLES, (_PROGENITOR, _REMNANT), strict=True)
        )
        if len(progenitors) == len(remnants) == 1:
            return progenitors[0], remnants[0]
        cause = f"expected a header with the columns {', '.join(ROLES)}; {self._contents()}"
        example: tuple[Column, Column] = (0, 1)
        if progenitors and remnants:
            rivals = progenitors if len(progenitors) > 1 else remnants
            role = "progenitor" if len(progenitors) > 1 else "remnant"
            cause = f"any of {', '.join(rivals)} could be the {role}'s mass"
            example = (progenitors[0], remnants[0])
        raise InputError(
            f"{self.table.path}: {cause}. Choose the progenitor's mass and the remnant's by name, "
            f"or by number from 0, as in columns={example}"
        )

    def _require_usual_order(self) -> None:
        """Two bare columns are the progenitor and the remnant, unless something says otherwise."""
        words = re.findall(r"[\w-]+", self.preamble)
        named = [word for word in words if names_a_mass(word)]
        first, second = map(self.table.numbers, self.names)
        if named and _is(_REMNANT, named[0]) and _is(_PROGENITOR, named[-1]):
            cause = f"the text above it has {named[0]} before {named[-1]}"
        elif np.mean(second > first) > 0.5:
            cause = "its second column is the heavier"
        else:
            return
        raise InputError(
            f"{self.table.path}: {cause}, so the order is unclear; give columns=(0, 1) if the "
            "progenitor's mass comes first, or columns=(1, 0)"
        )


def plain_name(name: str) -> str:
    """A column's name without its unit, case and punctuation."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", name)).lower()


def names_a_mass(name: str) -> bool:
    """Whether this is a usual name of a progenitor's or a remnant's mass."""
    return _is(_PROGENITOR, name) or _is(_REMNANT, name)


def _is(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(plain_name(name)))


def read_grid(path: Path) -> Grid:
    """A text table, a journal's machine-readable table, or a NumPy archive of columns."""
    with reading(path, "a remnant table"):
        _require_small(path, path.stat().st_size)
        if path.suffix.lower() == ".npz":
            return _read_archive(path)
        text = path.read_text(encoding="utf-8-sig")
        if "Byte-by-byte Description" in text:
            return _read_machine_readable(path, text.splitlines())
        return _read_text(path, text.splitlines())


def _require_small(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: a table may have at most {MAX_BYTES:,} bytes")


def _read_archive(path: Path) -> Grid:
    with ZipFile(path) as members:
        _require_small(path, sum(member.file_size for member in members.infolist()))
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: np.squeeze(archive[name]) for name in archive.files}
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    if (
        len({array.shape for array in arrays.values()}) != 1
        or max(map(np.ndim, arrays.values())) > 1
    ):
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "none"
        raise InputError(
            f"{path}: its arrays are not columns of one length: {shapes}; pass one track of them "
            "to RemnantTable.from_arrays"
        )
    columns = {name: array.astype(str).tolist() for name, array in arrays.items()}
    return Grid(Table(path, list(range(1, len(next(iter(columns.values()))) + 1)), columns))


def _read_machine_readable(path: Path, lines: list[str]) -> Grid:
    from astropy.io import ascii  # Slow to import, and seldom needed.

    lines = [line for line in lines if line.strip()]
    # Journals write units in ways that astropy warns of.
    with warnings.catch_warnings(action="ignore"):
        found = ascii.read(lines, format="mrt")
    columns = {n: ["" if x is None else str(x) for x in found[n].tolist()] for n in found.colnames}
    return Grid(Table(path, list(range(len(lines) - len(found) + 1, len(lines) + 1)), columns))


def _read_text(path: Path, lines: list[str]) -> Grid:
    data = {s: list(filter(_is_data, tables.head_rows(lines, s))) for s in SEPARATORS}
    most = max(map(len, data.values()))
    if not most:
        raise InputError(
            f"{path}: expected a header with the columns {', '.join(ROLES)}, then rows of numbers"
        )
    separator = next(s for s in SEPARATORS if 3 * len(data[s]) > 2 * most)
    width = mode(_width(cells) for _, cells in data[separator])
    start = next(line for line, cells in data[separator] if _width(cells) == width)
    rows = list(tables.split_rows(lines, separator))
    if header := _header(lines[: start - 1], separator, width):
        # Rows of units or dashes may follow the header.
        body = dropwhile(lambda row: row[0] <= header[0] or not _numbers(row[1]), rows)
        names = _distinct(header[1])
    else:
        body = dropwhile(lambda row: not _starts_table(row, width), rows)
        names = list(ROLES) if width == 2 else _distinct([""] * width)
    table = tables.table_of(path, body, {name: place for place, name in enumerate(names)}, names)
    named = Table(path, table.lines, table.columns, named=bool(header))
    return Grid(named, "\n".join(lines[: start - 1]))


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _width(cells: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def _is_data(row: Row) -> bool:
    # Two numbers in one cell mean that the line was cut at a decimal comma.
    whole = not any(re.fullmatch(r"\d+\s+\d+", cell) for cell in row[1])
    return whole and _numbers(row[1]) >= 2 and not tables.is_comment(row)


def _is_note(cells: list[str]) -> bool:
    """Such as "Source:, SEVN"."""
    return cells[0].endswith(":")


def _starts_table(row: Row, width: int) -> bool:
    """A damaged first row must not pass for a title."""
    cells = row[1]
    if _is_note(cells):
        return False
    return bool(_numbers(cells[:1]) or (_width(cells) == width and _numbers(cells)))


def _header(above: list[str], separator: str, width: int) -> Row | None:
    """The line that names the most masses; failing that, the last with a name for each column."""
    candidates = []
    # A header in a comment need not share the rows' separator.
    for cut_at in SEPARATORS:
        bare = [(_UNIT.sub("", text) if cut_at == " " else text).lstrip("# ") for text in above]
        for line, cells in tables.head_rows(bare, cut_at):
            names, comment = cells[: _width(cells)], above[line - 1].lstrip().startswith("#")
            known = sum(map(names_a_mass, names))
            fits = len(names) == width and (comment or cut_at == separator)
            # Blank cells may end every row, so a header can be the wider; it is never prose.
            differs = known >= 2 and not comment and cut_at == separator != " "
            if (fits or differs) and not _numbers(names) and not _is_note(names):
                # A row of units repeats itself.
                rank = (known > 0 and not comment, known, len(set(names)), not comment, line)
                candidates.append((rank, line, names))
    if not candidates:
        return None
    _, line, names = max(candidates)
    return line, names


def _distinct(names: list[str]) -> list[str]:
    distinct: list[str] = []
    for place, given in enumerate(names):
        name = given or f"column {place}"
        while name in distinct:
            name += " (again)"
        distinct.append(name)
    return distinct
