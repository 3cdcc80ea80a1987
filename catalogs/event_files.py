"""Reading events from released posterior files and from bhpop's own."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from bhpop.catalogs.events import MAX_EVENTS, MAX_SAMPLES, Catalog, Event, full_name
from bhpop.catalogs.samples import Samples, require_rows
from bhpop.catalogs.stored import read_stored_events, require_size
from bhpop.populations.binaries import SPIN_RANGES
from bhpop.populations.cosmology import choose_cosmology
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.formats import has_stamp, provenance, reading

SUFFIXES = (".h5", ".hdf5", ".hdf")
DISTANCE_PRIORS = ("euclidean", "source-frame")
RELEASED_MAX_SPIN = 0.99
# The analyses that the LVK's population papers use, in order of preference.
LABELS = (
    *("C01:Mixed", "PublicationSamples", "PrecessingSpinIMRHM", "C00:NRSur7dq4", "C00:Mixed"),
    *("C01:IMRPhenomXPHM", "C00:IMRPhenomXPHM-SpinTaylor"),
)
_PESUMMARY_FIELDS = {n: n for n in ("mass_1", "mass_2", "luminosity_distance", *SPIN_RANGES)}
_GWTC1_FIELDS = {
    "mass_1": "m1_detector_frame_Msun",
    "mass_2": "m2_detector_frame_Msun",
    "luminosity_distance": "luminosity_distance_Mpc",
    "a_1": "spin1",
    "a_2": "spin2",
    "cos_tilt_1": "costilt1",
    "cos_tilt_2": "costilt2",
}


def read_events(
    *paths: str | Path | Iterable[str | Path],
    exclude: Iterable[str] = (),
    distance_prior: str | None = None,
) -> Catalog:
    """Read event files, and the HDF5 files directly inside any folders.

    Args:
        exclude: Names of events to leave out.
        distance_prior: "euclidean" or "source-frame", for files whose name does not tell.
    """
    if distance_prior not in (None, *DISTANCE_PRIORS):
        raise unknown("distance prior", str(distance_prior), DISTANCE_PRIORS)
    given = [
        Path(p) for entry in paths for p in ([entry] if isinstance(entry, str | Path) else entry)
    ]
    files = [file for path in given for file in _expand(path)]
    if len(files) > MAX_EVENTS:
        raise InputError(f"{given[0]}: {len(files):,} event files; the limit is {MAX_EVENTS:,}")
    excluded = [exclude] if isinstance(exclude, str) else list(exclude)
    events: list[Event] = []
    for path in files:
        room = MAX_SAMPLES - sum(len(event.samples) for event in events)
        events += _read_file(path, distance_prior, room)
    catalog = Catalog(events)
    return catalog.without(*excluded) if excluded else catalog


def _expand(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "events.h5").is_file() and (path / "summary.json").is_file():
        return [path / "events.h5"]
    files = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() in SUFFIXES
        and not file.name.startswith(".")
        and "priorChoices" not in file.name
    ]
    if not files:
        raise InputError(f"{path}: holds no event files ({', '.join(SUFFIXES)})")
    return files


def _read_file(path: Path, stated_prior: str | None, room: int) -> list[Event]:
    with reading(path, "an HDF5 event file"), h5py.File(path) as file:
        if has_stamp(file.attrs, "events"):
            return read_stored_events(file, path)
        if "Overall_posterior" in file:
            label, prior = "Overall_posterior", "euclidean"
            dataset, fields = file[label], _GWTC1_FIELDS
        else:
            label, prior = _label(file, path), _distance_prior(path, stated_prior)
            dataset, fields = file[label]["posterior_samples"], _PESUMMARY_FIELDS
        require_size(dataset, room, path)
        samples = _samples(dataset, fields, prior, path)
    match = re.search(r"GW\d{6}(_\d{6})?", path.name)
    origin = provenance(path) | {"label": label, "distance_prior": prior}
    return [Event(full_name(match[0]) if match else path.stem, samples, origin)]


def _label(file: h5py.File, path: Path) -> str:
    labels = [k for k, v in file.items() if isinstance(v, h5py.Group) and "posterior_samples" in v]
    if any(re.search("NRT|(high|low)Spin", key, re.I) for key in file):
        raise InputError(f"{path}: is analysed as a neutron-star binary, not as two black holes")
    if not labels:
        is_injections = has_stamp(file.attrs, "injections") or {"prior", "injections"} & set(file)
        content = "injections, not posterior samples" if is_injections else "no posterior samples"
        raise InputError(f"{path}: holds {content}")
    preferred = [label for label in LABELS if label in labels]
    if not preferred and len(labels) > 1:
        raise InputError(f"{path}: cannot tell which of {', '.join(labels)} to use")
    return (preferred or labels)[0]


def _distance_prior(path: Path, stated: str | None) -> str:
    """A reweighted file still stores its old prior, so the name is the only safe guide."""
    if "nocosmo" in path.name:
        return "euclidean"
    if path.stem.endswith(("_cosmo", "_comoving")):
        return "source-frame"
    if stated is None:
        raise InputError(
            f"{path}: its name does not tell its distance prior; state it with --distance-prior "
            + " or ".join(DISTANCE_PRIORS)
        )
    return stated


def _samples(dataset: h5py.Dataset, fields: Mapping[str, str], prior: str, path: Path) -> Samples:
    present = {name: field for name, field in fields.items() if field in dataset.dtype.names}
    rows = dataset.fields(list(present.values()))[()]
    columns = {name: rows[field].astype(float) for name, field in present.items()}
    distance = columns["luminosity_distance"]
    require_rows(distance > 0, str(path), "luminosity_distance is not a positive number")
    if len(distance) and np.median(distance) < 10:
        raise InputError(f"{path}: distances are below 10; they must be in Mpc, not Gpc")
    if prior == "euclidean":
        log_prior = 2 * np.log(distance)
    else:
        lvk = choose_cosmology()
        z = lvk.redshift(distance)
        log_prior = lvk.log_spacetime_volume(z) + 2 * np.log1p(z) - lvk.log_frame_jacobian(z)
    spins = {name: columns[name] for name in SPIN_RANGES if name in columns}
    masses = columns["mass_1"], columns["mass_2"]
    return Samples(*masses, distance, log_prior, spins, RELEASED_MAX_SPIN)
