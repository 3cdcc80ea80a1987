"""Text tables as people save them: any common separator, title lines, comments, empty rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.formats import reading

MAX_BYTES = 100_000_000
SEPARATORS = (";", "\t", ",", "|", " ")
HEAD_ROWS, HEAD_BYTES = 500, 100_000
type Row = tuple[int, list[str]]


class HeaderError(InputError):
    """No line of a table names the wanted columns."""


@dataclass(frozen=True)
class Table:
    """The wanted columns as text, with the line that each row came from."""

    path: Path
    lines: list[int]
    columns: dict[str, list[str]]
    named: bool = True  # false if there was no header, and the columns were taken in order

    def numbers(self, name: str, blank_allowed: bool = False) -> np.ndarray:
        """A column as finite numbers; blank cells are NaN where allowed."""
        values = np.array([cell_number(cell) for cell in self.columns[name]])
        for line, cell, value in zip(self.lines, self.columns[name], values, strict=True):
            if not np.isfinite(value) and (cell or not blank_allowed):
                hint = (
                    "use a decimal point and no thousands separator"
                    if "," in cell
                    else "write it as digits"
                )
                raise InputError(
                    f"{self.path}, line {line}: {name} is {cell!r}, not a number ({hint})"
                )
        return values


def read_table(
    path: Path, names: Sequence[str], header_optional: bool = False, at_least: int | None = None
) -> Table:
    """Read the columns `names`: all, or those present if they are `at_least` so many.

    Without a header, where allowed, they must be the only ones.
    """
    lines = _lines(path)
    wanted = {column_key(name): name for name in names}
    heads = {separator: head_rows(lines, separator) for separator in SEPARATORS}
    headers = [
        (separator, row)
        for separator, rows in heads.items()
        for row in rows
        if len(row[1]) >= (at_least or len(names))
        and len(wanted.keys() & set(map(column_key, row[1]))) >= (at_least or len(names))
    ]
    if headers:
        # A comment may name the columns too, but is seldom as wide as the rows below.
        separator, (line, cells) = max(headers, key=lambda h: _fits(h[1], heads[h[0]]))
        keys = [column_key(cell) for cell in cells]
        places = {name: keys.index(key) for key, name in wanted.items() if key in keys}
        for name in (name for name in places if keys.count(column_key(name)) > 1):
            raise InputError(f"{path}: the column {name} appears twice")
        body = (row for row in split_rows(lines, separator) if row[0] > line)
        return table_of(path, body, places, cells)
    for separator, rows in heads.items() if header_optional else ():
        data = [cells for line, cells in rows if not is_comment((line, cells))]
        if data and len(data[0]) == len(names) and np.isfinite(cell_number(data[0][0])):
            places = {name: place for place, name in enumerate(names)}
            return replace(table_of(path, split_rows(lines, separator), places, names), named=False)
    bare = f", or just those {len(names)} columns with no header" if header_optional else ""
    listed = ", ".join(names[:at_least]) + " or the like" * bool(at_least)
    own = _likeliest_header(heads)
    found = f"; it has {', '.join(own)[:200]}" if _filled(own) > 1 else ""
    raise HeaderError(f"{path}: expected a header with the columns {listed}{bare}{found}")


def read_table_by_position(path: Path, positions: Mapping[str, int]) -> Table:
    """Read the columns at those positions, from 1. Lines above their first number are skipped."""
    lines, places = _lines(path), {name: place - 1 for name, place in positions.items()}

    def numbers(cells: Iterable[str]) -> int:
        return int(np.isfinite([cell_number(cell) for cell in cells]).sum())

    heads = {separator: head_rows(lines, separator) for separator in SEPARATORS}
    separator = max(heads, key=lambda s: sum(numbers(cells) for _, cells in heads[s]))
    for line, cells in (row for row in heads[separator] if not is_comment(row)):
        if len(cells) > max(places.values()) and numbers(cells[p] for p in places.values()):
            body = (row for row in split_rows(lines, separator) if row[0] >= line)
            return table_of(path, body, places, cells)
    raise InputError(f"{path}: has no rows of {max(positions.values())} columns or more")


def _lines(path: Path) -> list[str]:
    with reading(path, "a text table"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a table may have at most {MAX_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig").splitlines()


def _fits(header: Row, rows: list[Row]) -> bool:
    below = (row[1] for row in rows if row[0] > header[0] and not is_comment(row))
    return not is_comment(header) or len(next(below, [])) == len(header[1])


def _likeliest_header(heads: Mapping[str, list[Row]]) -> list[str]:
    """The widest row. Prose splits at spaces too, so there it must stand above as many numbers."""
    rows = [cells for separator in SEPARATORS[:-1] for _, cells in heads[separator]]
    rows += [
        [cell.lstrip("#") for cell in cells]
        for (_, cells), (_, below) in pairwise(heads[" "])
        if len(cells) == len(below) and np.isfinite([cell_number(cell) for cell in below]).all()
    ]
    return max(rows, key=_filled, default=[])


def holds_numbers(path: Path, count: int) -> bool:
    """Whether a text file starts like a table of `count` numbers a row or more, and not prose."""
    with reading(path, "a text table"), path.open("rb") as file:
        # A table in UTF-16 must count, so that it is refused and not skipped.
        lines = file.read(HEAD_BYTES).replace(b"\0", b"").decode("latin-1").splitlines()
    rows = (re.findall(f'[^"{"".join(SEPARATORS)}]+', line) for line in lines)
    numeric = (np.isfinite([cell_number(cell) for cell in cells]) for cells in rows)
    return any(row.sum() >= count and row.mean() > 0.5 for row in numeric)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def write_table(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    lists = [c.tolist() if isinstance(c, np.ndarray) else c for c in columns.values()]
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = chain([columns], zip(*lists, strict=True))
        csv.writer(file).writerows(map(cell, row) for row in rows)


def table_of(
    path: Path, rows: Iterable[Row], places: dict[str, int], header: Sequence[str]
) -> Table:
    """The columns at `places`, from rows that must be as wide as `header`."""
    table = Table(path, [], {name: [] for name in places})
    # A row with a cell missing would shift the columns after it.
    width = max(place for place, name in enumerate(header) if name) + 1
    with reading(path, "a text table"):
        for line, cells in (row for row in rows if not is_comment(row)):
            if len(cells) < width or any(cells[width:]):
                raise InputError(
                    f"{path}, line {line}: has {len(cells)} cells, not {width}; every column needs "
                    "a name in the header, and every line the same separator"
                )
            if re.fullmatch(r"(grand )?(totals?|sum|mean|average|median):?", cells[0], re.I):
                raise InputError(f"{path}, line {line}: {cells[0]!r} sums up other rows; delete it")
            table.lines.append(line)
            for name, place in places.items():
                table.columns[name].append(cells[place])
    if not table.lines:
        raise InputError(f"{path}: the table has no rows")
    return table


def is_comment(row: Row) -> bool:
    """A spreadsheet's error, such as #N/A or #DIV/0!, is a bad cell and not a comment."""
    return row[1][0].startswith(("#", "```")) and not re.fullmatch(
        r"#(N/A|[A-Z/0]+[!?])", row[1][0]
    )


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank, with their line numbers from 1."""
    if separator == " ":
        lines = (" ".join(line.replace("# ", "#").split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def head_rows(lines: list[str], separator: str) -> list[Row]:
    """The first rows; none if the text cannot be split that way."""
    try:
        return list(islice(split_rows(lines, separator), HEAD_ROWS))
    except csv.Error:
        return []


def column_key(name: str) -> str:
    """Equal for the spellings of one column name."""
    return name.lstrip("# ").lower().replace(" ", "_").replace("-", "_")


def cell_number(cell: str) -> float:
    """The number in a cell, or NaN."""
    try:
        # Python would read an identifier such as 0_4132 as a number.
        return float(cell.replace("−", "-").replace("_", " "))
    except ValueError:
        return float("nan")
