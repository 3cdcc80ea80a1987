"""From a file's named columns to detector-frame samples with their prior."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bhpop.catalogs.event_layouts import PRIOR_COLUMNS, Layout
from bhpop.catalogs.samples import Samples, SourceFrame, require_rows
from bhpop.catalogs.sampling_priors import (
    DISTANCE_PRIORS,
    RELEASED_MAX_SPIN,
    DistancePrior,
    log_mass_prior,
    usable_spins,
)
from bhpop.populations.binaries import COMPONENT_SPINS, SPIN_RANGES, log_primary_over_chirp
from bhpop.populations.cosmology import choose_cosmology
from bhpop.runtime.errors import InputError

type Columns = Mapping[str, np.ndarray]
MASS_FRAMES = ("detector", "source")
# Below this median, in Mpc, distances are taken to be in Gpc. No such black holes have been seen.
NEAREST = 40.0
# Above these, they are taken to be in parsecs, and masses in kilograms.
FARTHEST, HEAVIEST = 1e6, 1e5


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
    if set(spins) not in (set(), {"chi_eff"}, set(COMPONENT_SPINS)) or ("mass_2" in columns) == (
        "mass_ratio" in columns
    ):
        raise InputError(
            f"{place}: cannot tell what `prior` is a density over; keep only those columns: one of "
            "mass_ratio and mass_2, and either no spin, chi_eff, or all four components"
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
    return replace(samples, log_prior=samples.log_prior - samples.log_isotropic_spins(spins))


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
            f"{place}: needs mass_1 with mass_2 or mass_ratio, or chirp_mass with mass_ratio"
        )
    return source[0] * stretch, source[1] * stretch


def _distances(columns: Columns, place: str) -> tuple[np.ndarray, np.ndarray]:
    """Luminosity distance and 1 + z. A file's own redshift undoes its own source-frame masses."""
    lvk, distance, z = (
        choose_cosmology(),
        columns.get("luminosity_distance"),
        columns.get("redshift"),
    )
    if distance is None:
        if z is None:
            raise InputError(f"{place}: has neither luminosity_distance nor redshift")
        distance = np.exp(lvk.log_distance(z))
    elif np.median(distance) < NEAREST:
        raise InputError(f"{place}: distances are below {NEAREST:g}; they must be in Mpc, not Gpc")
    elif np.median(distance) > FARTHEST:
        raise InputError(f"{place}: distances are above {FARTHEST:g}; they must be in Mpc")
    return distance, 1 + (lvk.redshift(distance) if z is None else z)


def _spins(columns: Columns, usable: str, ratio: np.ndarray) -> dict[str, np.ndarray]:
    derived = {
        f"cos_{name}": np.cos(columns[name]) for name in ("tilt_1", "tilt_2") if name in columns
    }
    if "chi_1" in columns and "chi_2" in columns:
        derived["chi_eff"] = (columns["chi_1"] + ratio * columns["chi_2"]) / (1 + ratio)
    names = {"all": SPIN_RANGES, "chi_eff": ["chi_eff"], "none": []}[usable]
    known = derived | dict(columns)
    return {name: known[name] for name in names if name in known}


def event_samples(
    layout: Layout, distance_prior: str | None, mass_frame: str | None, place: str
) -> tuple[Samples, dict[str, str]]:
    """The samples, and the choices behind them. Stated ones serve where a file is silent."""
    columns = layout.columns
    if set(PRIOR_COLUMNS) & set(columns):
        if (
            {"mass_1", "redshift"} - set(columns)
            or "luminosity_distance" in columns
            or mass_frame == "detector"
        ):
            raise InputError(
                f"{place}: a prior column is read only in gwpopulation's convention: beside "
                "source-frame mass_1 and redshift, with no luminosity_distance; convert the table, "
                "or delete that column and state --distance-prior"
            )
        return gwpopulation_samples(columns, place), {"distance_prior": "its prior column"}
    _require_positive(columns, place)
    frame = layout.mass_frame or mass_frame
    distance, stretch = _distances(columns, place)
    masses = _detector_masses(columns, frame, stretch, place)
    prior = layout.distance_prior or (DistancePrior(distance_prior) if distance_prior else None)
    if prior is None:
        raise InputError(
            f"{place}: cannot tell its distance prior; state it with --distance-prior, as one of "
            + ", ".join(DISTANCE_PRIORS)
        )
    log_prior = prior.log_density(distance) + log_mass_prior(layout.stored, *masses, place)
    usable, max_spin = usable_spins(layout.stored)
    samples = Samples(
        *masses, distance, log_prior, _spins(columns, usable, masses[1] / masses[0]), max_spin
    )
    choices = {"label": layout.label, "distance_prior": str(prior), "mass_frame": frame or ""}
    return samples, {name: choice for name, choice in choices.items() if choice}
