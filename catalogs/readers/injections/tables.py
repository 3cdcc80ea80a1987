"""The columns and totals of an injection file, under bhpop's names for them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bhpop.catalogs.injections import MAX_INJECTIONS
from bhpop.runtime.errors import InputError, require_positive, unknown
from bhpop.runtime.storage.tables import HeaderError, column_key, read_table

# By bhpop's name, the file's name; or "" where the user says that the file has no such column.
type ColumnMap = Mapping[str, str]
YEAR = 31_557_600.0
MAX_YEARS = 100.0
# A time under a name that gives no unit is in years up to this; beyond, it may as well be days.
MAX_UNSTATED_YEARS = 10.0
# The LVK's `analysis_time` is in seconds, and gwpopulation's in years.
MIN_SECONDS = 1000.0
CARTESIAN = [f"spin{body}{axis}" for body in (1, 2) for axis in "xyz"]
# The other names that files use, in order of preference. A density's name says what it is over,
# and `m1` leaves the frame open, so such names are never guessed.
ALIASES: dict[str, tuple[str, ...]] = {
    **{f"mass_{b}": (f"mass_{b}_source", f"mass{b}_source", f"m{b}_source") for b in (1, 2)},
    "mass_ratio": ("q",),
    "redshift": ("z",),
    **{f"a_{b}": (f"a{b}",) for b in (1, 2)},
    **{f"cos_tilt_{b}": (f"cos_tilt{b}", f"costilt{b}") for b in (1, 2)},
    "chi_eff": ("chieff",),
    "chi_p": ("chip",),
    **{name: (name.replace("spin", "spin_"),) for name in CARTESIAN},
    **dict.fromkeys(("prior", "ln_prior", "sampling_pdf"), ()),
    "weights": ("mixture_weight", "weight"),
    "found": ("detected",),
    "total_generated": ("ndraw", "n_draw", "n_generated", "n_gen", "ngen", "n_total", "total"),
    "analysis_time_s": ("total_analysis_time",),
    "analysis_time": ("tobs", "t_obs", "observing_time", "live_time", "livetime", "time"),
}
SPIN_LIKE = re.compile(r".*spin.*|.*tilt.*|chi_?([12p]z?|eff).*|[as]_?[12][xyz]?", re.I)
FAR_LIKE = re.compile(r"i?far(_.+)?|.+_i?far", re.I)
_HEAD_CHARACTERS = 50_000


def column_map(columns: Mapping[str, str | None]) -> dict[str, str]:
    """A user's map, checked. Its keys are any names in `ALIASES`; "none" stands for None."""
    meanings = {alias: name for name, aliases in ALIASES.items() for alias in (name, *aliases)}
    stated: dict[str, str] = {}
    for key, own in columns.items():
        if column_key(key) not in meanings:
            error = unknown("injection column", key, ALIASES)
            raise InputError(f"{error} (a column map gives bhpop's name first, then the file's)")
        if not isinstance(own, str | None):
            raise InputError(f"the column map must give {key} the name of a column, not {own!r}")
        own = None if str(own).lower() == "none" else own
        if meanings[column_key(key)] in stated or (own and own in stated.values()):
            raise InputError(f"the column map gives {key} or {own} twice")
        stated[meanings[column_key(key)]] = own or ""
    return stated


def map_advice(name: str, own: str | None = "NAME") -> str:
    """How a user says that `name` is the file's `own`, or with None that there is no such."""
    mapping = {name: own}
    return f"--injection-columns {name}={own or 'none'} (in Python, columns={mapping})"


@dataclass(frozen=True)
class InjectionTable:
    """Named columns, wherever they are kept.

    `read` gives a block of rows of the columns `own_names`. `totals` are the further places,
    such as attributes, where a single number may be. The columns are `nested` if they lie below
    the root of an HDF5 file.
    """

    place: str
    own_names: Sequence[str]
    read: Callable[[Sequence[str], slice], Mapping[str, np.ndarray]]
    length: Callable[[str], int]
    totals: Sequence[Mapping[str, Any]]
    stated: ColumnMap
    nested: bool = False

    @cached_property
    def used_map(self) -> dict[str, str]:
        """The entries of the user's map that concern this file."""
        known = {
            "",
            *map(column_key, self.own_names),
            *(column_key(n) for held in self.totals for n in held),
        }
        return {name: own for name, own in self.stated.items() if column_key(own) in known}

    def _spellings(self, name: str, among: Iterable[str]) -> list[str]:
        used = self.used_map
        if name in used:
            wanted, among = [used[name]] if used[name] else [], list(among)
        else:
            wanted = [name, *ALIASES.get(name, ())]
            among = [own for own in among if own not in used.values()]
        found = [own for one in wanted for own in among if column_key(own) == column_key(one)]
        return sorted(found, key=lambda own: own != wanted[0])

    def own_name(self, name: str) -> str | None:
        """What the file calls a column, if it has it."""
        return next(iter(self._spellings(name, self.own_names)), None)

    def __contains__(self, name: str) -> bool:
        return self.own_name(name) is not None

    def rows(self, names: Iterable[str], block: slice = slice(None)) -> dict[str, np.ndarray]:
        """Those of the columns `names` that the file has."""
        chosen = {name: own for name in names if (own := self.own_name(name))}
        columns = self.read(list(dict.fromkeys(chosen.values())), block)
        return {name: columns[own] for name, own in chosen.items()}

    def count(self, names: Iterable[str]) -> int:
        """The number of rows, which those of `names` that the file has must share."""
        lengths = {own: self.length(own) for name in names if (own := self.own_name(name))}
        most, fewest = (choose(lengths, key=lengths.__getitem__) for choose in (max, min))
        if lengths[most] > MAX_INJECTIONS:
            raise InputError(
                f"{self.place}: has {lengths[most]:,} rows; the limit is {MAX_INJECTIONS:,}"
            )
        if lengths[most] != lengths[fewest]:
            raise InputError(
                f"{self.place}: {most} has {lengths[most]:,} rows, but {fewest} has "
                f"{lengths[fewest]:,}; every column needs one row for each injection"
            )
        return lengths[most]

    def lacks(self, what: str, name: str | None = None) -> InputError:
        """The error for a missing column or total; `name` is its key in a column map."""
        return InputError(
            f"{self.place}: lacks {what}. If it has that under another name, give "
            f"{map_advice(name or what)}. Its names include {', '.join(self.own_names)[:400]}"
        )

    def require_one_frame(self) -> None:
        """Beside `mass_1_source`, a different `mass_1` is in the detector frame."""
        for name in ("mass_1", "mass_2"):
            names = self._spellings(name, self.own_names)[:2]
            rows = list(self.read(names, slice(1000)).values()) if len(names) == 2 else []
            if rows and not np.allclose(rows[0], rows[1]):
                raise InputError(
                    f"{self.place}: has both {names[0]} and {names[1]}, so the frame of its "
                    f"density is unclear; if it is over source-frame masses, give "
                    + map_advice(name, names[1])
                )

    def total(self, name: str) -> tuple[float, str] | None:
        """A single number, or a column that repeats it; and what the file calls it."""
        held = {own: place for place in reversed(self.totals) for own in place}
        for own in self._spellings(name, dict.fromkeys([*self.own_names, *held])):
            values = self.read([own], slice(None))[own] if own in self.own_names else held[own][own]
            distinct = np.unique(np.asarray(values, float))
            if len(distinct) == 1:
                require_positive(f"{self.place}: {own}", distinct[0])
                return float(distinct[0]), own
            # Under a loose name such as `time` or `total`, a column that varies is something else.
            if own == name or name in self.used_map:
                raise InputError(
                    f"{self.place}: {own} has {len(distinct):,} values, not one; give each set of "
                    "injections a file of its own"
                )
        return None

    def generated(self) -> float:
        """The number of injections that were drawn, found or not."""
        if not (found := self.total("total_generated")):
            raise self.lacks("total_generated, the number of injections drawn", "total_generated")
        return found[0]

    def years(self, lvk: bool) -> float:
        """The analysis time. In an `lvk` file, a bare `analysis_time` is in seconds."""
        stated = self.used_map.get("analysis_time")
        seconds = None if stated else self.total("analysis_time_s")
        settled = seconds and (lvk or "analysis_time_s" in self.used_map)
        bare = None if settled else self.total("analysis_time")
        named = bare is not None and column_key(bare[1]) == "analysis_time"
        if bare and (stated or (named and not lvk)):
            found, years, clear = bare, bare[0], bare[0] <= MAX_YEARS
        elif timed := seconds or (bare if named else None):
            found, years, clear = timed, timed[0] / YEAR, timed[0] >= MIN_SECONDS
        elif bare:
            found, years, clear = bare, bare[0], bare[0] <= MAX_UNSTATED_YEARS
        else:
            raise self.lacks("analysis_time, in years", "analysis_time")
        if not clear:
            raise InputError(
                f"{self.place}: {found[1]} is {found[0]:g}, so its unit is unclear; it must be in "
                f"years as analysis_time, or in seconds as analysis_time_s. State which, as in "
                + map_advice("analysis_time" + "_s" * (found[0] >= MIN_SECONDS), found[1])
            )
        return years


def frame_table(frame: Any, place: str, stated: ColumnMap) -> InjectionTable:
    """A dict, a pandas frame or an HDF5 group: anything that has its columns by name."""
    names = [
        name
        for name in frame
        if isinstance(name, str) and not isinstance(frame[name], h5py.Group | Mapping)
    ]

    def read(chosen: Sequence[str], block: slice) -> dict[str, np.ndarray]:
        def rows(column: Any) -> Any:
            stored = isinstance(column, h5py.Dataset) and column.ndim
            return (column if stored else np.atleast_1d(column))[block]

        return {name: rows(frame[name]) for name in chosen}

    def length(name: str) -> int:
        return (*np.shape(frame[name]), 1)[0]

    return InjectionTable(place, names, read, length, [getattr(frame, "attrs", {})], stated)


def hdf5_table(file: h5py.File, path: Path, stated: ColumnMap) -> InjectionTable:
    """The rows are in `events`, in `injections` or at the root, as records or as columns."""
    holder = file["events"] if isinstance(file.get("events"), h5py.Dataset) else None
    holder = file.get("injections", file) if holder is None else holder
    if isinstance(holder, h5py.Dataset):

        def read(chosen: Sequence[str], block: slice) -> dict[str, np.ndarray]:
            records = holder.fields(list(chosen))[block] if chosen else {}
            return {name: records[name] for name in chosen}

        names = holder.dtype.names or ()
        table = InjectionTable(str(path), names, read, lambda _: len(holder), [], stated)
    else:
        table = frame_table(holder, str(path), stated)
    single = {n: d for n, d in file.items() if isinstance(d, h5py.Dataset) and d.size == 1}
    columns = [holder[name] for name in table.own_names] if isinstance(holder, h5py.Group) else []
    totals = [file.attrs, holder.attrs, single, *(column.attrs for column in columns)]
    return replace(table, totals=totals, nested=holder != file)


def text_table(path: Path, stated: ColumnMap) -> InjectionTable:
    """A table whose totals are columns with one value."""
    with path.open(encoding="utf-8", errors="replace") as file:
        words = re.findall(r"[A-Za-z][\w-]*", file.read(_HEAD_CHARACTERS))
    needed = ["mass_1", "mass_ratio", "redshift", "prior"]
    # Spins and false-alarm rates under any name bear on what the rows mean.
    others = [word for word in words if SPIN_LIKE.fullmatch(word) or FAR_LIKE.fullmatch(word)]
    known = [*needed, *ALIASES, *(alias for aliases in ALIASES.values() for alias in aliases)]
    # The user's spelling of a name prevails.
    wanted = {column_key(name): column_key(name) for name in (*known, *others)}
    wanted |= {column_key(own): own for own in stated.values() if own}
    try:
        table = read_table(path, list(wanted.values()), at_least=len(needed))
    except HeaderError as error:
        raise InputError(f"{error}. For other names, give {map_advice('mass_1')}") from error
    truths = {"true": "1", "false": "0"}

    def read(chosen: Sequence[str], block: slice) -> dict[str, np.ndarray]:
        cells = {n: [truths.get(cell.lower(), cell) for cell in table.columns[n]] for n in chosen}
        return {name: replace(table, columns=cells).numbers(name)[block] for name in chosen}

    return InjectionTable(
        str(path), list(table.columns), read, lambda _: len(table.lines), [], stated
    )
