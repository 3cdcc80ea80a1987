"""From a file's named columns to detector-frame samples with their prior."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bhpop.catalogs.readers.events.choices import Choices
from bhpop.catalogs.readers.events.column_names import LOG_WEIGHTS, MAP_HINT, PRIOR_COLUMNS, WEIGHTS
from bhpop.catalogs.readers.events.layouts import Layout
from bhpop.catalogs.readers.events.sampling_priors import (
    DISTANCE_PRIORS,
    MASS_PRIORS,
    DistancePrior,
    MassPrior,
)
from bhpop.catalogs.readers.events.spin_priors import RELEASED_MAX_SPIN
from bhpop.catalogs.readers.events.spins import read_spins
from bhpop.catalogs.samples import Samples, SourceFrame, require_rows
from bhpop.populations.core.binaries import SPIN_RANGES, SPIN_SETS, log_primary_over_chirp
from bhpop.populations.redshift.cosmology import LVK_NAME, Cosmology, choose_cosmology
from bhpop.runtime.errors import InputError

type Columns = Mapping[str, np.ndarray]
# Below this median, in Mpc, distances are taken to be in Gpc. No such black holes have been seen.
NEAREST = 40.0
# Above these, they are taken to be in parsecs, and masses in kilograms.
FARTHEST, HEAVIEST = 1e6, 1e5
# Rows this far below the heaviest weight add nothing, and would cost single precision its digits.
NEGLIGIBLE_LOG_WEIGHT = -50.0


def _require_positive(columns: Columns, place: str) -> None:
    for name, column in columns.items():
        if not len(column):
            raise InputError(f"{place}: has no samples")
        if "mass" in name or name in ("luminosity_distance", "redshift", "prior"):
            require_rows(np.isfinite(column), place, f"{name} is not a finite number")
            require_rows(column > 0, place, f"{name} is not a positive number")
        if name.startswith(("mass_1", "mass_2", "chirp")) and np.median(column) > HEAVIEST:
            raise InputError(f"{place}: {name} is above {HEAVIEST:g}; it must be in solar masses")


def gwpopulation_samples(
    columns: Columns, place: str, max_spin: float | None = RELEASED_MAX_SPIN
) -> Samples:
    """Source-frame columns, with `prior` or `ln_prior` as the density over exactly those."""
    _require_positive(columns, place)
    spins = {name: columns[name] for name in SPIN_RANGES if name in columns}
    if set(spins) not in map(set, SPIN_SETS) or ("mass_2" in columns) == ("mass_ratio" in columns):
        raise InputError(
            f"{place}: cannot tell what `prior` is a density over; keep only those columns: one of "
            "mass_ratio and mass_2, and either no spin, chi_eff, chi_eff with chi_p, or all four "
            "components"
        )
    mass_1 = columns["mass_1"]
    log_prior = columns["ln_prior"] if "ln_prior" in columns else np.log(columns["prior"])
    if "mass_ratio" in columns:
        log_prior = log_prior - np.log(mass_1)
    mass_2 = columns["mass_2"] if "mass_2" in columns else columns["mass_ratio"] * mass_1
    if max_spin is None:
        max_spin = float(max(spins["a_1"].max(), spins["a_2"].max())) if "a_1" in spins else 1.0
    source = SourceFrame(mass_1, mass_2, columns["redshift"], log_prior)
    samples = Samples.from_source_frame(source, choose_cosmology(), spins, max_spin)
    samples.check(place)
    return samples.over_isotropic()


def _masses(columns: Columns, suffix: str) -> tuple[np.ndarray, np.ndarray] | None:
    mass_1, mass_2, chirp = (
        columns.get(name + suffix) for name in ("mass_1", "mass_2", "chirp_mass")
    )
    ratio = columns.get("mass_ratio")
    if mass_1 is not None and mass_2 is not None:
        return mass_1, mass_2
    if mass_1 is None and chirp is not None and ratio is not None:
        mass_1 = chirp * np.exp(log_primary_over_chirp(ratio))
    return None if mass_1 is None or ratio is None else (mass_1, ratio * mass_1)


def _detector_masses(
    columns: Columns, frame: str | None, stretch: np.ndarray, place: str
) -> tuple[np.ndarray, np.ndarray]:
    bare, source, detector = (_masses(columns, suffix) for suffix in ("", "_source", "_detector"))
    if bare and frame is None and not (source or detector):
        raise InputError(
            f"{place}: cannot tell the frame of its masses; state it with "
            "--mass-frame detector or source"
        )
    detector = detector or (bare if frame == "detector" or (source and frame is None) else None)
    if detector:
        return detector
    if not (source := source or bare):
        raise InputError(
            f"{place}: needs mass_1 with mass_2 or mass_ratio, or chirp_mass with mass_ratio; "
            + MAP_HINT
        )
    return source[0] * stretch, source[1] * stretch


def _distances(columns: Columns, cosmology: Cosmology, place: str) -> tuple[np.ndarray, np.ndarray]:
    """Luminosity distance and 1 + z. A file's own redshift undoes its own source-frame masses."""
    distance, z = columns.get("luminosity_distance"), columns.get("redshift")
    if distance is None:
        if z is None:
            raise InputError(f"{place}: has neither luminosity_distance nor redshift; {MAP_HINT}")
        distance = np.exp(cosmology.log_distance(z))
    elif np.median(distance) < NEAREST:
        raise InputError(f"{place}: distances are below {NEAREST:g}; they must be in Mpc, not Gpc")
    elif np.median(distance) > FARTHEST:
        raise InputError(f"{place}: distances are above {FARTHEST:g}; they must be in Mpc")
    return distance, 1 + (cosmology.redshift(distance) if z is None else z)


def _log_weights(columns: Columns, place: str) -> np.ndarray | None:
    """Relative to the largest, from every column of weights; None if they are all equal."""
    found = {}
    for name in (name for name in columns if name in WEIGHTS + LOG_WEIGHTS):
        column, logarithmic = columns[name], name in LOG_WEIGHTS
        require_rows(column < np.inf, place, f"{name} is not a finite number")
        require_rows(logarithmic | (column >= 0), place, f"{name} is negative")
        with np.errstate(divide="ignore"):
            logs = column if logarithmic else np.log(column)
        if logs.max() == -np.inf:
            raise InputError(f"{place}: every sample has a weight of zero in {name}")
        if logs.min() < logs.max():
            found[name] = logs - logs.max()
    first = next(iter(found.values()), None)
    if first is not None and not np.allclose(np.exp(list(found.values())), np.exp(first), 0, 1e-3):
        raise InputError(
            f"{place}: its weights in {' and '.join(found)} differ; choose one with --columns "
            "weights=COLUMN or log_weights=COLUMN"
        )
    return first


def _require_shapes(columns: Columns, place: str) -> None:
    shapes = {column.shape for column in columns.values()}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        raise InputError(f"{place}: {', '.join(columns)} are not columns of one length")
    if shapes == {(0,)}:
        raise InputError(f"{place}: has no samples")


def event_samples(layout: Layout, choices: Choices, place: str) -> tuple[Samples, dict[str, str]]:
    """The samples, and the choices behind them. Stated ones serve where a file is silent."""
    columns = layout.columns
    _require_shapes(columns, place)
    if (log_weights := _log_weights(columns, place)) is not None:
        kept = log_weights > NEGLIGIBLE_LOG_WEIGHT
        layout = replace(layout, columns={name: column[kept] for name, column in columns.items()})
    read = _with_prior_column if set(PRIOR_COLUMNS) & set(columns) else _with_named_priors
    samples, record = read(layout, choices, place)
    if log_weights is not None:
        samples = samples.weighted(np.exp(log_weights[kept]))
        record["weights"] = "applied"
    return samples, {name: choice for name, choice in record.items() if choice}


def _with_prior_column(
    layout: Layout, choices: Choices, place: str
) -> tuple[Samples, dict[str, str]]:
    columns = layout.columns
    if (
        {"mass_1", "redshift"} - set(columns)
        or "luminosity_distance" in columns
        or choices.mass_frame == "detector"
    ):
        raise InputError(
            f"{place}: a prior column is read only in gwpopulation's convention: beside "
            "source-frame mass_1 and redshift, with no luminosity_distance; convert the table, "
            "or delete that column and state --distance-prior"
        )
    record = dict.fromkeys(("distance_prior", "mass_prior", "spin_prior"), "its prior column")
    return gwpopulation_samples(columns, place), record


def _with_named_priors(
    layout: Layout, choices: Choices, place: str
) -> tuple[Samples, dict[str, str]]:
    columns, frame = layout.columns, layout.mass_frame or choices.mass_frame
    _require_positive(columns, place)
    if choices.exact and all(len(column) == 1 for column in columns.values()):
        # One exact value has the same likelihood under any prior, but for a constant.
        choices = choices.with_any_priors()
    stated = DistancePrior(choices.distance_prior) if choices.distance_prior else None
    distance_prior = layout.distance_prior or stated
    cosmology = choose_cosmology(distance_prior.cosmology if distance_prior else LVK_NAME)
    distance, stretch = _distances(columns, cosmology, place)
    mass_1, mass_2 = _detector_masses(columns, frame, stretch, place)
    if distance_prior is None:
        raise InputError(
            f"{place}: cannot tell its distance prior; state it with --distance-prior, as one of "
            + ", ".join(DISTANCE_PRIORS)
        )
    mass_prior = _mass_prior(layout, choices, place)
    spins, spin_prior, log_spin_prior = read_spins(
        columns, mass_2 / mass_1, layout.stored, choices, place
    )
    log_prior = distance_prior.log_density(distance) + log_spin_prior
    log_prior += mass_prior.log_density(mass_1, mass_2, stretch)
    return Samples(mass_1, mass_2, distance, log_prior, spins, spin_prior.max_spin), {
        "label": layout.label,
        "distance_prior": str(distance_prior),
        "mass_frame": frame or "",
        "mass_prior": str(mass_prior),
        "spin_prior": spin_prior.kind,
        "max_spin": repr(spin_prior.max_spin),
    }


def _mass_prior(layout: Layout, choices: Choices, place: str) -> MassPrior:
    if prior := MassPrior.stored(layout.stored, place):
        return prior
    if layout.doubt and not choices.mass_prior:
        raise InputError(
            f"{place}: cannot tell its mass prior, since {layout.doubt}; state it with "
            f"--mass-prior, as one of {', '.join(MASS_PRIORS)}"
        )
    return MASS_PRIORS[choices.mass_prior or "detector-frame"]
