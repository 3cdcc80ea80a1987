"""Text tables as people save them: any common separator, title lines, comments, empty rows."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bhpop.runtime.errors import InputError
from bhpop.runtime.formats import reading

MAX_BYTES = 100_000_000
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """The wanted columns as text, with the line that each row came from."""

    path: Path
    lines: list[int]
    columns: dict[str, list[str]]
    named: bool = True  # false if there was no header, and the columns were taken in order

    def numbers(self, name: str, blank_allowed: bool = False) -> np.ndarray:
        """A column as finite numbers; blank cells are NaN where allowed."""
        values = np.array([_number(cell) for cell in self.columns[name]])
        for line, cell, value in zip(self.lines, self.columns[name], values, strict=True):
            if not np.isfinite(value) and (cell or not blank_allowed):
                hint = (
                    "use a decimal point and no thousands separator"
                    if "," in cell
                    else "write 0 for none"
                )
                raise InputError(
                    f"{self.path}, line {line}: {name} is {cell!r}, not a number ({hint})"
                )
        return values


def read_table(path: Path, names: Sequence[str], header_optional: bool = False) -> Table:
    """Read the columns `names`. Without a header, where allowed, they must be the only ones."""
    with reading(path, "a text table"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a table may have at most {MAX_BYTES:,} bytes")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    wanted = [_key(name) for name in names]
    splits = [_split(lines, separator) for separator in (";", "\t", ",", "|", " ")]
    for rows in splits:
        for position, (_, cells) in enumerate(rows):
            keys = [_key(cell) for cell in cells]
            if set(wanted) <= set(keys):
                if any(keys.count(key) > 1 for key in wanted):
                    raise InputError(f"{path}: a column among {', '.join(names)} appears twice")
                places = {name: keys.index(key) for name, key in zip(names, wanted, strict=True)}
                return _table(path, rows[position + 1 :], places, len(cells))
    for rows in splits if header_optional else []:
        data = [row for row in rows if not _is_comment(row)]
        if data and len(data[0][1]) == len(names) and np.isfinite(_number(data[0][1][0])):
            places = {name: place for place, name in enumerate(names)}
            return replace(_table(path, data, places, len(names)), named=False)
    bare = f", or just those {len(names)} columns with no header" if header_optional else ""
    raise InputError(f"{path}: expected a header with the columns {', '.join(names)}{bare}")


def _table(path: Path, rows: list[Row], places: dict[str, int], width: int) -> Table:
    rows = [row for row in rows if not _is_comment(row)]
    if not rows:
        raise InputError(f"{path}: the table has no rows")
    for line, cells in rows:
        if len(cells) <= max(places.values()) or any(cells[width:]):
            raise InputError(f"{path}, line {line}: has {len(cells)} cells, not {width}")
    columns = {name: [cells[place] for _, cells in rows] for name, place in places.items()}
    return Table(path, [line for line, _ in rows], columns)


def _is_comment(row: Row) -> bool:
    """A spreadsheet's error, such as #N/A or #DIV/0!, is a bad cell and not a comment."""
    return row[1][0].startswith("#") and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", row[1][0])


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [" ".join(line.replace("# ", "#").split()) for line in lines]
    cells = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(cells.line_num, [cell.strip() for cell in row]) for row in cells]
    except csv.Error:
        return []
    return [row for row in rows if any(row[1])]


def _key(name: str) -> str:
    return name.lstrip("# ").lower().replace(" ", "_").replace("-", "_")


def _number(cell: str) -> float:
    try:
        return float(cell.replace("−", "-"))
    except ValueError:
        return float("nan")
