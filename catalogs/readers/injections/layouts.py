"""The LVK's injection files, read a block of rows at a time so that only found rows are held."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bhpop.catalogs.event_lists import MAX_FAR, RUN_NAMES, RUNS
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.readers.injections.stated_runs import run_names
from bhpop.catalogs.readers.injections.tables import CARTESIAN, FAR_LIKE, InjectionTable, map_advice
from bhpop.catalogs.samples import COLUMNS, Samples, SourceFrame, require_rows
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.runtime.errors import InputError, unknown

type Rows = Mapping[str, np.ndarray]
BLOCK_ROWS = 100_000
ALIGNED_MAX_SPIN = 0.998
SEMIANALYTIC_SNR, LOWEST_SEMIANALYTIC_SNR = "semianalytic_observed_phase_maximized_snr_net", 8.5
# GWTC-2's injections for O1 and O2 are found rows alone, with no totals. Its draws are the number
# that published analyses use. Its SNRs allow for no downtime, so its time in years is that for
# which two detectors were on in O1 and O2.
COMPANION, COMPANION_ROWS = "injections_O1O2an_spin.h5", 8472
COMPANION_GENERATED, COMPANION_YEARS = 7.1e7, 0.456
# A GPS time between each run and the next.
_BETWEEN_RUNS = (1.15e9, 1.2e9, 1.255e9, 1.3e9, 1.393e9, 1.42212e9)
_POLAR = [
    f"spin{b}_{part}" for b in (1, 2) for part in ("magnitude", "polar_angle", "azimuthal_angle")
]
_JOINT = "lnpdraw_mass1_source_mass2_source_redshift_"
_FACTORS = ["lnpdraw_mass1_source", "lnpdraw_mass2_source_GIVEN_mass1_source", "lnpdraw_z"]
# The columns whose sum is ln(draw density), and the spins that it is over; in order of preference.
_DENSITIES = (
    ([_JOINT + "_".join(CARTESIAN)], CARTESIAN),
    ([_JOINT + "_".join(_POLAR)], _POLAR),
    (_FACTORS + [f"lnpdraw_{name}" for name in _POLAR], _POLAR),
    (["sampling_pdf"], CARTESIAN),
    (["sampling_pdf"], ["spin1z", "spin2z"]),
)
_POSITIVE = ("mass_1", "mass_2", "redshift", "sampling_pdf", "weights")
_OTHERS = ("found", "name", "optimal_snr_net", SEMIANALYTIC_SNR, "gps_time", "time_geocenter")


@dataclass(frozen=True)
class Thresholds:
    """`max_far` is per year. `min_snr` serves O1 and O2, which have no searches' results."""

    max_far: float = 1.0
    min_snr: float = 10.0
    searches: Sequence[str] = ()


def is_lvk(table: InjectionTable) -> bool:
    """Whether a file has a draw density under one of the LVK's names."""
    return "sampling_pdf" in table or any(n.startswith("lnpdraw_") for n in table.own_names)


def is_companion(table: InjectionTable) -> bool:
    """Whether this is GWTC-2's file for O1 and O2: by its layout, and its name or length."""
    aligned = "spin1z" in table and "spin1x" not in table and "sampling_pdf" in table
    return (
        aligned
        and not any(map(FAR_LIKE.fullmatch, table.own_names))
        and (Path(table.place).name == COMPANION or table.count(["spin1z"]) == COMPANION_ROWS)
    )


def _is_inverse(column: str) -> bool:
    return "ifar" in column.lower()


def _search_columns(names: Sequence[str], wanted: Sequence[str], place: str) -> dict[str, str]:
    """By search, its column of false-alarm rates or of their inverses."""
    columns = {
        re.sub(r"^i?far_|_i?far$", "", name): name
        # Where a search has both, its inverse rates come last, and prevail.
        for name in sorted(filter(FAR_LIKE.fullmatch, names), key=_is_inverse)
    }
    for search in wanted:
        if not any(search in known for known in columns):
            raise InputError(f"{place}: {unknown('search', search, columns)}")
    return {s: column for s, column in columns.items() if not wanted or any(w in s for w in wanted)}


def _found(
    rows: Rows, searches: Mapping[str, str], limits: Thresholds, table: InjectionTable
) -> np.ndarray:
    found = np.full(len(rows["mass_1"]), not searches)
    for column in searches.values():
        far = limits.max_far
        found |= rows[column] > 1 / far if _is_inverse(column) else rows[column] < far
    if not searches:
        return np.asarray(rows["found"] == 1) if "found" in rows else found
    if "name" in rows:
        early = np.isin(np.strings.lower(rows["name"].astype("S")), (b"o1", b"o2"))
        return np.where(early, rows["optimal_snr_net"] > limits.min_snr, found)
    # The files of O4 alone, which call the redshift z, have real searches for every row.
    if SEMIANALYTIC_SNR in rows and "z" not in table.own_names:
        if limits.min_snr < LOWEST_SEMIANALYTIC_SNR:
            raise InputError(
                f"{table.place}: keeps no O1 or O2 row below an SNR of {LOWEST_SEMIANALYTIC_SNR}"
            )
        found |= rows[SEMIANALYTIC_SNR] > limits.min_snr
    return found


def _runs(rows: Rows, searches: Mapping[str, str]) -> list[str]:
    """The runs that these rows are known to come from."""
    if "name" in rows:
        labels = np.unique(rows["name"]).astype(str).tolist()
    elif prefixes := [
        search.partition("_")[0] for search in searches if search[:2] in ("o3", "o4")
    ]:
        labels = prefixes + ["o1", "o2"] * bool(np.any(rows.get(SEMIANALYTIC_SNR, 0) > 0))
    elif (times := rows.get("gps_time", rows.get("time_geocenter"))) is not None:
        places = np.unique(np.searchsorted(_BETWEEN_RUNS, times[times > 1e9]))
        labels = [RUN_NAMES[place] for place in places]
    else:
        labels = ["o3a"] if searches and "spin1z" in rows and "spin1x" not in rows else []
    known = all(re.fullmatch("o[12]|o3[ab]?|o4[abc]?", label, re.I) for label in labels)
    return run_names(labels) if known else []


def _spins(rows: Rows, names: Sequence[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The spin columns, and ln of the factor that takes the draw density to one over magnitudes
    and tilt cosines. For aligned spins: the factor that makes it relative to isotropic ones."""
    spins: dict[str, np.ndarray] = {}
    log_factor = np.zeros(len(rows["mass_1"]))
    for body in (1, 2):
        if names is CARTESIAN:
            size = np.linalg.norm([rows[f"spin{body}{axis}"] for axis in "xyz"], axis=0)
            spins |= {f"a_{body}": size, f"cos_tilt_{body}": rows[f"spin{body}z"] / size}
            log_factor += np.log(2 * np.pi * size**2)
        elif names is _POLAR:
            angle = rows[f"spin{body}_polar_angle"]
            spins |= {f"a_{body}": rows[f"spin{body}_magnitude"], f"cos_tilt_{body}": np.cos(angle)}
            log_factor += np.log(2 * np.pi / np.sin(angle).clip(1e-12))
        else:
            # An isotropic spin's aligned part s has the density ln(A/|s|)/2A (Callister 2021).
            share = (np.abs(rows[f"spin{body}z"]) / ALIGNED_MAX_SPIN).clip(1e-12, 1 - 1e-12)
            log_factor -= np.log(-np.log(share) / (2 * ALIGNED_MAX_SPIN))
    if not spins:
        ratio = rows["mass_2"] / rows["mass_1"]
        spins["chi_eff"] = (rows["spin1z"] + ratio * rows["spin2z"]) / (1 + ratio)
    return spins, log_factor


def _columns(
    rows: Rows, density: Sequence[str], spin_names: Sequence[str], place: str
) -> dict[str, np.ndarray]:
    rows = {name: column.astype(float) for name, column in rows.items() if name != "name"}
    for name in (name for name in _POSITIVE if name in rows):
        require_rows(
            rows[name] > 0, f"{place} (a block of found rows)", f"{name} is not a positive number"
        )
    log_density = (
        np.log(rows["sampling_pdf"]) if "sampling_pdf" in density else sum(rows[n] for n in density)
    )
    spins, log_factor = _spins(rows, spin_names)
    log_prior = log_density + log_factor - np.log(rows.get("weights", 1.0))
    source = SourceFrame(rows["mass_1"], rows["mass_2"], rows["redshift"], log_prior)
    columns = Samples.from_source_frame(source, choose_cosmology(), spins).columns
    return {name: column.astype(np.float32) for name, column in columns.items()}


def _density(table: InjectionTable) -> tuple[list[str], list[str]]:
    """The columns of the draw density, and the spins that it is over."""
    for name in ("mass_1", "mass_2", "redshift"):
        if name not in table:
            raise table.lacks(f"the column {name}", name)
        if name != "redshift" and table.own_name(name) == name and name not in table.used_map:
            raise InputError(
                f"{table.place}: cannot tell the frame of {name}; if it and the draw density are "
                f"in the source frame, give {map_advice(name, name)}"
            )
    for density, spins in _DENSITIES:
        unread = {name for name in CARTESIAN if name in table} - set(spins)
        # Some of the components in the plane are no sign of aligned spins.
        if all(name in table for name in (*density, *spins)) and (spins is _POLAR or not unread):
            return density, spins
    raise InputError(
        f"{table.place}: lacks the spins that the LVK's draw densities are over, such as spin1x "
        f"to spin2z; if its density is over exactly its columns, give {map_advice('prior')}"
    )


def _totals(table: InjectionTable) -> tuple[float, float]:
    """The number of draws, and the analysis time in years."""
    if is_companion(table):
        timed = table.total("analysis_time_s") or table.total("analysis_time")
        return (
            table.generated() if table.total("total_generated") else COMPANION_GENERATED,
            table.years(lvk=True) if timed else COMPANION_YEARS,
        )
    return table.generated(), table.years(lvk=True)


def read_lvk_injections(
    table: InjectionTable, limits: Thresholds, origin: Mapping[str, str]
) -> Injections:
    """Columns at a file's root with no false-alarm rates are all found, as for O1 and O2."""
    place, (generated, years) = table.place, _totals(table)
    (density, spin_names), every_search = _density(table), _search_columns(table.own_names, (), "")
    searches = _search_columns(table.own_names, limits.searches, place) if every_search else {}
    if table.used_map.get("found"):
        searches = {}
    if not searches and table.nested and not ("found" in table or "found" in table.used_map):
        raise InputError(
            f"{place}: has no false-alarm rates, so its found injections cannot be told; if every "
            f"row is found, give {map_advice('found', None)}"
        )
    wanted = [*_POSITIVE, *_OTHERS, *density, *spin_names, *searches.values()]
    count = table.count(wanted)
    parts: dict[str, list[np.ndarray]] = {name: [] for name in COLUMNS}
    runs = {"O1", "O2"} if is_companion(table) else set()
    for start in range(0, count, BLOCK_ROWS):
        rows = table.rows(wanted, slice(start, start + BLOCK_ROWS))
        runs.update(_runs(rows, every_search))
        found = _found(rows, searches, limits, table) & (rows.get("weights", 1) != 0)
        for name, column in _columns(
            {n: c[found] for n, c in rows.items()}, density, spin_names, place
        ).items():
            parts.setdefault(name, []).append(column)
    if not sum(map(len, parts["log_prior"])):
        raise InputError(
            f"{place}: no injection is found at a false-alarm rate below {limits.max_far:g}"
        )
    columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    max_spin = ALIGNED_MAX_SPIN
    if "a_1" in columns:
        max_spin = float(max(columns["a_1"].max(), columns["a_2"].max()))
        columns["log_prior"] += 2 * np.log(2 * max_spin)
    mass_1, mass_2, distance, log_prior = (columns.pop(name) for name in COLUMNS)
    choices = {RUNS: " ".join(sorted(runs))} if runs else {}
    if searches:
        choices |= {"min_snr": f"{limits.min_snr:g}", "searches": " ".join(searches)}
        choices[MAX_FAR] = f"{limits.max_far:g}"
    samples = Samples(mass_1, mass_2, distance, log_prior, columns, max_spin)
    return Injections(samples, generated, years, origin={**origin, **choices})
