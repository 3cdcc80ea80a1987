"""The LVK's injection files, read a block of rows at a time so that only found rows are held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from bhpop.catalogs.event_lists import MAX_FAR, RUNS
from bhpop.catalogs.injections import MAX_INJECTIONS, Injections
from bhpop.catalogs.samples import COLUMNS, Samples, SourceFrame, require_rows
from bhpop.populations.cosmology import choose_cosmology
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.formats import provenance

type Rows = Mapping[str, np.ndarray]
BLOCK_ROWS = 100_000
YEAR = 31_557_600.0
ALIGNED_MAX_SPIN = 0.998
SEMIANALYTIC_SNR, LOWEST_SEMIANALYTIC_SNR = "semianalytic_observed_phase_maximized_snr_net", 8.5
# A GPS time between each run and the next.
_RUN_NAMES = np.array(["O1", "O2", "O3a", "O3b", "O4a", "O4b", "O4c"])
_BETWEEN_RUNS = (1.15e9, 1.2e9, 1.255e9, 1.3e9, 1.393e9, 1.42212e9)
_CARTESIAN = [f"spin{body}{axis}" for body in (1, 2) for axis in "xyz"]
_POLAR = [
    f"spin{b}_{part}" for b in (1, 2) for part in ("magnitude", "polar_angle", "azimuthal_angle")
]
_JOINT = "lnpdraw_mass1_source_mass2_source_redshift_"
_FACTORS = ["lnpdraw_mass1_source", "lnpdraw_mass2_source_GIVEN_mass1_source", "lnpdraw_z"]
# The columns whose sum is ln(draw density), and the spins that it is over; in order of preference.
_DENSITIES = (
    ([_JOINT + "_".join(_CARTESIAN)], _CARTESIAN),
    ([_JOINT + "_".join(_POLAR)], _POLAR),
    (_FACTORS + [f"lnpdraw_{name}" for name in _POLAR], _POLAR),
    (["sampling_pdf"], _CARTESIAN),
    (["sampling_pdf"], ["spin1z", "spin2z"]),
)
_OTHERS = (
    "mass1_source",
    "mass2_source",
    "redshift",
    "z",
    "mixture_weight",
    "weights",
    "name",
    "optimal_snr_net",
    SEMIANALYTIC_SNR,
    "gps_time",
    "time_geocenter",
)


@dataclass(frozen=True)
class Thresholds:
    """`max_far` is per year. `min_snr` serves O1 and O2, which have no searches' results."""

    max_far: float = 1.0
    min_snr: float = 10.0
    searches: Sequence[str] = ()


def _lacks(path: Path, what: str) -> InputError:
    return InputError(f"{path}: lacks {what}, without which the injections cannot be normalised")


def total(holders: Sequence[Mapping[str, object]], names: Sequence[str], path: Path) -> float:
    for name in names:
        for holder in (holder for holder in holders if name in holder):
            return float(np.ravel(holder[name])[0])  # type: ignore[call-overload]
    raise _lacks(path, names[0])


def _search_columns(names: Sequence[str], wanted: Sequence[str], path: Path) -> dict[str, str]:
    """By search, its column of false-alarm rates or of their inverses."""
    columns = {
        n.removeprefix("far_").removesuffix("_far"): n
        for n in names
        if n.startswith("far_") or n.endswith("_far")
    }
    columns = {n[5:]: n for n in names if n.startswith("ifar_")} or columns
    for search in wanted:
        if not any(search in known for known in columns):
            raise InputError(f"{path}: {unknown('search', search, columns)}")
    return {s: column for s, column in columns.items() if not wanted or any(w in s for w in wanted)}


def _found(rows: Rows, searches: Mapping[str, str], limits: Thresholds, path: Path) -> np.ndarray:
    found = np.full(len(rows["mass1_source"]), not searches)
    for column in searches.values():
        inverse = column.startswith("ifar_")
        found |= rows[column] > 1 / limits.max_far if inverse else rows[column] < limits.max_far
    if "name" in rows:
        return np.where(
            rows["name"].astype("S") == b"o3", found, rows["optimal_snr_net"] > limits.min_snr
        )
    if SEMIANALYTIC_SNR in rows and "z" not in rows:
        if limits.min_snr < LOWEST_SEMIANALYTIC_SNR:
            raise InputError(
                f"{path}: keeps no O1 or O2 row below an SNR of {LOWEST_SEMIANALYTIC_SNR}"
            )
        found |= rows[SEMIANALYTIC_SNR] > limits.min_snr
    return found


def _runs(rows: Rows, searches: Mapping[str, str]) -> set[str]:
    """The runs that these rows are known to come from."""
    both = {"o3": {"O3a", "O3b"}}
    if "name" in rows:
        labels = np.unique(rows["name"]).astype(str).tolist()
    elif prefixes := [
        search.partition("_")[0] for search in searches if search[:2] in ("o3", "o4")
    ]:
        labels = prefixes + ["o1", "o2"] * bool(np.any(rows.get(SEMIANALYTIC_SNR, 0) > 0))
    elif (times := rows.get("gps_time", rows.get("time_geocenter"))) is not None:
        labels = _RUN_NAMES[np.unique(np.searchsorted(_BETWEEN_RUNS, times[times > 1e9]))].tolist()
    else:
        labels = (["o3a"] if searches else ["o1", "o2"]) * (
            "spin1z" in rows and "spin1x" not in rows
        )
    return {run for label in labels for run in both.get(label, {label.capitalize()})}


def _spins(rows: Rows, names: Sequence[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The spin columns, and ln of the factor that takes the draw density to one over magnitudes
    and tilt cosines. For aligned spins: the factor that makes it relative to isotropic ones."""
    spins: dict[str, np.ndarray] = {}
    log_factor = np.zeros(len(rows["mass1_source"]))
    for body in (1, 2):
        if names is _CARTESIAN:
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
        ratio = rows["mass2_source"] / rows["mass1_source"]
        spins["chi_eff"] = (rows["spin1z"] + ratio * rows["spin2z"]) / (1 + ratio)
    return spins, log_factor


def _columns(
    rows: Rows, density: Sequence[str], spin_names: Sequence[str], path: Path
) -> dict[str, np.ndarray]:
    rows = {name: column.astype(float) for name, column in rows.items() if name != "name"}
    z, weight = (
        rows.get("redshift", rows.get("z")),
        rows.get("weights", rows.get("mixture_weight", 1.0)),
    )
    assert z is not None
    for name in {
        "mass1_source",
        "mass2_source",
        "redshift",
        "z",
        "sampling_pdf",
        "weights",
        "mixture_weight",
    } & set(rows):
        require_rows(
            rows[name] > 0, f"{path} (a block of found rows)", f"{name} is not a positive number"
        )
    log_density = (
        np.log(rows["sampling_pdf"]) if "sampling_pdf" in density else sum(rows[n] for n in density)
    )
    spins, log_factor = _spins(rows, spin_names)
    source = SourceFrame(
        rows["mass1_source"], rows["mass2_source"], z, log_density + log_factor - np.log(weight)
    )
    columns = Samples.from_source_frame(source, choose_cosmology(), spins).columns
    return {name: column.astype(np.float32) for name, column in columns.items()}


def read_lvk_injections(file: h5py.File, path: Path, limits: Thresholds) -> Injections:
    table = file["events"] if "events" in file else file.get("injections", file)
    compound, holders = isinstance(table, h5py.Dataset), (file.attrs, table.attrs)
    generated = total(holders, ["total_generated"], path)
    seconds = total(holders, ["analysis_time_s", "total_analysis_time", "analysis_time"], path)
    if seconds < 1000:
        raise InputError(
            f"{path}: its analysis time is {seconds:g}; this layout gives it in seconds"
        )
    names = list(table.dtype.names if compound else table)
    known = [option for option in _DENSITIES if set(names) >= {*option[0], *option[1]}]
    if not known or not {"redshift", "z"} & set(names):
        raise _lacks(path, "a redshift, or a draw density with the spins that it is over")
    (density, spin_names), searches = (
        known[0],
        _search_columns(names, limits.searches if table != file else (), path),
    )
    if not searches and table != file:
        raise InputError(
            f"{path}: has no false-alarm rates, so its found injections cannot be told"
        )
    wanted = [
        n
        for n in dict.fromkeys([*_OTHERS, *density, *spin_names, *searches.values()])
        if n in names
    ]
    count = len(table if compound else table["mass1_source"])
    if count > MAX_INJECTIONS:
        raise InputError(f"{path}: has {count:,} rows; the limit is {MAX_INJECTIONS:,}")
    parts: dict[str, list[np.ndarray]] = {name: [] for name in COLUMNS}
    runs: set[str] = set()
    for start in range(0, count, BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        fields = table.fields(wanted)[block] if compound else None
        rows = {name: table[name][block] if fields is None else fields[name] for name in wanted}
        runs |= _runs(rows, _search_columns(names, (), path))
        found = _found(rows, searches, limits, path)
        found &= rows.get("weights", rows.get("mixture_weight", 1)) != 0
        for name, column in _columns(
            {n: c[found] for n, c in rows.items()}, density, spin_names, path
        ).items():
            parts.setdefault(name, []).append(column)
    if not sum(map(len, parts["log_prior"])):
        raise InputError(
            f"{path}: no injection is found at a false-alarm rate below {limits.max_far:g}"
        )
    columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    max_spin = ALIGNED_MAX_SPIN
    if "a_1" in columns:
        max_spin = float(max(columns["a_1"].max(), columns["a_2"].max()))
        columns["log_prior"] += 2 * np.log(2 * max_spin)
    mass_1, mass_2, distance, log_prior = (columns.pop(name) for name in COLUMNS)
    choices = {
        RUNS: " ".join(sorted(runs)),
        "min_snr": f"{limits.min_snr:g}",
        "searches": " ".join(searches),
    }
    choices[MAX_FAR] = f"{limits.max_far:g}" if searches else ""
    origin = provenance(path) | {name: text for name, text in choices.items() if text}
    samples = Samples(mass_1, mass_2, distance, log_prior, columns, max_spin)
    return Injections(samples, generated, seconds / YEAR, origin=origin)
