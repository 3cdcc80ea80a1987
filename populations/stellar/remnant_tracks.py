"""Telling one stellar track from several, such as one for each metallicity, and choosing one."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from bhpop.populations.stellar.remnant_files import Column, Grid, names_a_mass, plain_name
from bhpop.runtime.errors import InputError
from bhpop.runtime.storage import tables
from bhpop.runtime.storage.tables import Table

# In solar masses. Neutron stars and black holes alternate within one track, so only the black
# holes' rows are evidence of several.
HEAVIEST_NEUTRON_STAR = 3.0
# Names of columns that always tell tracks apart, and of those that never do.
_INPUT = re.compile(r"z|zini|zinit|met|metallicity|feh|logz|track")
_OUTCOME = re.compile(r"(stellar|remnant|rem|final|sn)?(fate|state|type|outcome)|kstar")
SHOWN_VALUES = 12


def means_metallicity(name: str) -> bool:
    """Whether this is another name for it, which bhpop would take for a parameter's."""
    plain = plain_name(name)
    alike = _INPUT.fullmatch(plain) or get_close_matches(plain, ["metallicity"], cutoff=0.85)
    return bool(alike) and name != "metallicity" and plain != "track"


def chosen_rows(grid: Grid, where: Mapping[Column, Any]) -> Table:
    """The rows that have the given value, or one of the given values, in each column of `where`."""
    table = grid.table
    for column, wanted in where.items():
        name = grid.find(column)
        labels = list(map(_label, table.columns[name]))
        _refuse_damaged_labels(table, name, labels)
        accepted = [_label(str(value)) for value in np.ravel(np.array(wanted, object))]
        if not accepted or not set(accepted) <= set(labels):
            raise InputError(
                f"{table.path}: no row has {name} = {wanted!r}; choose from "
                f"{_listed(table.columns[name])}"
            )
        rows = [row for row, label in enumerate(labels) if label in accepted]
        columns = {n: [cells[row] for row in rows] for n, cells in table.columns.items()}
        table = replace(table, lines=[table.lines[row] for row in rows], columns=columns)
    return table


def _refuse_damaged_labels(table: Table, name: str, labels: list[float | str]) -> None:
    """Among numbers, a blank or a lone word would drop its row from its track unnoticed."""
    words = Counter(label for label in labels if isinstance(label, str))
    if 2 * words.total() < len(labels):
        for line, cell, label in zip(table.lines, table.columns[name], labels, strict=True):
            if not cell or words.get(str(label)) == 1:
                raise InputError(
                    f"{table.path}, line {line}: {name} is {cell!r}; give the row its track's value"
                )


def refuse_labelled_tracks(
    table: Table, progenitors: np.ndarray, remnants: np.ndarray, settled: Collection[str]
) -> None:
    """Refuse a table in which any column, besides those `settled`, tells tracks apart."""
    found = {
        name if table.named else place: cells
        for place, (name, cells) in enumerate(table.columns.items())
        if name not in settled and _tells_tracks_apart(name, cells, progenitors, remnants)
    }
    if found:
        listed = " and by ".join(
            f"{column if table.named else f'column {column}'} ({_listed(cells)})"
            for column, cells in found.items()
        )
        example = {column: cells[0] for column, cells in found.items()}
        raise InputError(
            f"{table.path}: holds several tracks, told apart by {listed}; choose one by adding to "
            f"`where`, as in where={example}"
        )


def _tells_tracks_apart(
    name: str, cells: list[str], progenitors: np.ndarray, remnants: np.ndarray
) -> bool:
    codes: dict[float | str, int] = {}
    labels = np.array([codes.setdefault(_label(cell), len(codes)) for cell in cells])
    if len(codes) < 2 or np.mean(np.bincount(labels) >= 2) < 0.75:
        return False
    if _INPUT.fullmatch(plain_name(name)):
        return True
    if _OUTCOME.fullmatch(plain_name(name)) or names_a_mass(name):
        return False
    rows = remnants > HEAVIEST_NEUTRON_STAR
    return _interleaved(*np.unique([progenitors[rows], labels[rows]], axis=1))


def refuse_unlabelled_tracks(place: str, progenitors: np.ndarray, remnants: np.ndarray) -> None:
    """Refuse rows, in their file's order, that zigzag between tracks."""
    black_holes = remnants > HEAVIEST_NEUTRON_STAR
    masses, logs = progenitors[black_holes], np.log(remnants[black_holes])
    if len(masses) < 4:
        return
    order = np.argsort(masses, kind="stable")
    steps = np.diff(logs[order])
    turns = (steps[1:] * steps[:-1] < 0) & (np.minimum(abs(steps[1:]), abs(steps[:-1])) > 0.05)
    # Tracks that were written one after another each start again from their first mass.
    rises = np.diff(masses, prepend=masses[0])
    blocks = np.cumsum(rises * np.median(rises) < 0)
    apart = sum(
        abs(np.diff(block)).sum() for block in np.split(logs, np.flatnonzero(np.diff(blocks)) + 1)
    )
    stacked = np.bincount(blocks).min() >= 4 and _interleaved(masses, blocks)
    if turns.sum() >= max(5, 0.2 * len(masses)) or (stacked and abs(steps).sum() > apart):
        raise InputError(
            f"{place}: the remnant mass zigzags from one progenitor to the next, as if it held "
            "several tracks; keep one, such as one metallicity, or take a progenitor mass that "
            "decides the remnant"
        )


def _interleaved(progenitors: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the labels keep alternating as the mass rises, and do not just follow in turn."""
    order = np.argsort(progenitors, kind="stable")
    masses, labels = np.log(progenitors[order]), labels[order]
    switches = np.flatnonzero(np.diff(labels))
    if len(switches) < 2:
        return False
    counts = np.unique(labels, return_counts=True)[1]
    returns = len(switches) - (len(counts) - 1)
    reach = masses[switches[-1] + 1] - masses[switches[0]]
    return bool(returns > 0.5 * (len(labels) - counts.max()) and reach > 0.2 * np.ptp(masses))


def _label(cell: str) -> float | str:
    """1e-3 and 0.001 are one value."""
    number = tables.cell_number(cell)
    return number if np.isfinite(number) else cell.strip().casefold()


def _listed(cells: list[str]) -> str:
    values = list({_label(cell): cell for cell in cells}.values())
    more = f" and {len(values) - SHOWN_VALUES} more" if len(values) > SHOWN_VALUES else ""
    return ", ".join(values[:SHOWN_VALUES]) + more
