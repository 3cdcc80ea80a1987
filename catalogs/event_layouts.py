"""Where each kind of posterior file keeps its samples and its priors."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bhpop.catalogs.sampling_priors import DistancePrior, Stored
from bhpop.catalogs.stored import require_size
from bhpop.populations.binaries import SPIN_RANGES
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.formats import has_stamp
from bhpop.runtime.tables import read_table

MAX_JSON_BYTES = 1_000_000_000
# The analyses that the LVK's population papers use, in order of preference.
_GWTC2_LABELS = ("PublicationSamples", "PrecessingSpinIMRHM")
LABELS = (
    "C01:Mixed",
    *_GWTC2_LABELS,
    "C00:NRSur7dq4",
    "C00:Mixed",
    "C01:IMRPhenomXPHM",
    "C00:IMRPhenomXPHM-SpinTaylor",
)
_O4_LABELS = ("NRSur7dq4", "Mixed", "IMRPhenomXPHM-SpinTaylor")
_MASSES = ("mass_1", "mass_2", "chirp_mass")
COLUMNS = (
    *("mass_1", "mass_2", "luminosity_distance", "redshift", "mass_ratio", "chirp_mass"),
    *(f"{mass}_{frame}" for mass in _MASSES for frame in ("source", "detector")),
    *(*SPIN_RANGES, "tilt_1", "tilt_2", "chi_1", "chi_2"),
)
PRIOR_COLUMNS = ("prior", "ln_prior")
# Columns that must not vary within one event's equally weighted samples, and what it means if so.
_CONSTANT = {
    start + end: "its samples have weights; resample them to equal weights"
    for start in ("", "log", "log_", "ln", "ln_", "sample_", "importance_")
    for end in ("weight", "weights", "wt", "w")
} | dict.fromkeys(("event", "event_name", "event_id"), "it holds several events; give each its own")
_TABLE_COLUMNS = (*COLUMNS, *PRIOR_COLUMNS, *_CONSTANT)
_GWTC1_FIELDS = {
    "mass_1": "m1_detector_frame_Msun",
    "mass_2": "m2_detector_frame_Msun",
    "luminosity_distance": "luminosity_distance_Mpc",
    "a_1": "spin1",
    "a_2": "spin2",
    "cos_tilt_1": "costilt1",
    "cos_tilt_2": "costilt2",
}


@dataclass(frozen=True)
class Layout:
    """What a file says of itself. `mass_frame` is that of a bare `mass_1`."""

    columns: dict[str, np.ndarray]
    mass_frame: str | None = None
    distance_prior: DistancePrior | None = None
    stored: Stored = field(default_factory=dict)
    label: str = ""


def _fields(
    dataset: h5py.Dataset, fields: Mapping[str, str], room: int, path: Path
) -> dict[str, np.ndarray]:
    require_size(dataset, room, path)
    present = {name: field for name, field in fields.items() if field in dataset.dtype.names}
    if "mass_1" in present and "mass_2" in present and "luminosity_distance" in present:
        present = {
            n: f
            for n, f in present.items()
            if "source" not in n and n not in ("redshift", "mass_ratio", "chirp_mass")
        }
    rows = dataset.fields(list(present.values()))[()]
    return {name: rows[field].astype(float) for name, field in present.items()}


def hdf5_layout(file: h5py.File, path: Path, label: str | None, room: int) -> Layout:
    if any(re.search("NRT|(high|low)Spin", key, re.I) for key in file):
        raise InputError(f"{path}: is analysed as a neutron-star binary, not as two black holes")
    if "Overall_posterior" in file:
        label = label if label in set(file) - {"prior"} else "Overall_posterior"
        columns = _fields(file[label], _GWTC1_FIELDS, room, path)
        return Layout(columns, "detector", DistancePrior("euclidean"), label=str(label))
    if isinstance(file.get("posterior"), h5py.Group) and "priors" in file:
        wanted = {name: file["posterior"][name] for name in COLUMNS if name in file["posterior"]}
        for dataset in wanted.values():
            require_size(dataset, room, path)
        return _bilby(wanted, json.loads(file["priors"][()]))
    return _pesummary(file, path, label, room)


def json_layout(path: Path) -> Layout:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path}: a JSON result may have at most {MAX_JSON_BYTES:,} bytes")
    result = json.loads(path.read_bytes())
    return _bilby(result["posterior"]["content"], result["priors"])


def _require_constant(columns: Any, place: str) -> None:
    for name, meaning in _CONSTANT.items():
        if name in columns and len(set(columns[name])) > 1:
            raise InputError(f"{place}: {name} varies, so {meaning}")


def table_layout(path: Path) -> Layout:
    table = read_table(path, _TABLE_COLUMNS, at_least=3)
    _require_constant(table.columns, str(path))
    return Layout({name: table.numbers(name) for name in table.columns if name not in _CONSTANT})


def frame_layout(frame: Any, place: str) -> Layout:
    """A pandas frame, or a dict of columns."""
    _require_constant(frame, place)
    return Layout(
        {n: np.asarray(frame[n], float) for n in (*COLUMNS, *PRIOR_COLUMNS) if n in frame}
    )


def _bilby(posterior: Mapping[str, Any], priors: Mapping[str, Any]) -> Layout:
    stored = {
        name: f"{prior['__name__']}({prior['kwargs']})" if isinstance(prior, dict) else str(prior)
        for name, prior in priors.items()
        if not name.startswith("__")
    }
    columns = {name: np.asarray(posterior[name], float) for name in COLUMNS if name in posterior}
    return Layout(columns, "detector", DistancePrior.stored(stored), stored, "bilby")


def _pesummary(file: h5py.File, path: Path, stated: str | None, room: int) -> Layout:
    older = file.get("posterior_samples")
    groups = {
        k: v for k, v in file.items() if isinstance(v, h5py.Group) and "posterior_samples" in v
    }
    labels = list(older if isinstance(older, h5py.Group) else groups)
    if not labels:
        injections = has_stamp(file.attrs, "injections") or {"prior", "injections", "events"} & set(
            file
        )
        raise InputError(
            f"{path}: holds {'injections, not' if injections else 'no'} posterior samples"
        )
    label = _label(labels, stated, path)
    if groups:
        columns = _fields(groups[label]["posterior_samples"], {n: n for n in COLUMNS}, room, path)
    else:
        names, samples = list(older[label]["parameter_names"].asstr()), older[label]["samples"]
        require_size(samples, room * len(names), path)
        columns = {
            name: samples[:, names.index(name)].astype(float) for name in COLUMNS if name in names
        }
    # A pooled analysis has no priors of its own.
    analytic = (groups[name].get("priors/analytic") for name in (label, *labels) if name in groups)
    texts: Any = next((group for group in analytic if group and "luminosity_distance" in group), {})
    stored = {
        name: np.ravel(text[()])[0].decode()
        for name, text in texts.items()
        if text.dtype.kind in "SO"
    }
    if released := _released_prior(path, label, DistancePrior.stored(stored)):
        return Layout(columns, "detector", released, label=label)
    # A file reweighted to the source frame still stores the power law that it was sampled under.
    prior = DistancePrior.stored(stored)
    return Layout(
        columns, "detector", prior if prior and prior.kind != "euclidean" else None, stored, label
    )


def _is_o4(path: Path) -> bool:
    return bool(re.match(r"IGWN-GWTC[4-9]", path.name))


def _label(labels: list[str], stated: str | None, path: Path) -> str:
    if stated is not None and stated not in labels:
        raise InputError(f"{path}: {unknown('label', stated, labels)}")
    order = (
        [f"{prefix}:{name}" for name in _O4_LABELS for prefix in ("C00", "C01")]
        if _is_o4(path)
        else LABELS
    )
    preferred = [label for label in (stated, *order) if label in labels]
    if not preferred and len(labels) > 1:
        raise InputError(
            f"{path}: cannot tell which of {', '.join(labels)} to use; state it with --label"
        )
    return str((preferred or labels)[0])


def _released_prior(path: Path, label: str, stored: DistancePrior | None) -> DistancePrior | None:
    """The distance prior that an LVK release's file name stands for."""
    if "nocosmo" in path.name:
        return DistancePrior("euclidean")
    if path.stem.endswith(("_cosmo", "_comoving")):
        return DistancePrior("source-frame")
    if _is_o4(path):
        return stored or DistancePrior("source-frame")
    official = r"GW19\d{4}(_\d{6})?|S19\d{4}[a-z]+|IGWN-GWTC2p1-v1-.*_PEDataRelease"
    if re.fullmatch(official, path.stem) and label in _GWTC2_LABELS:
        return DistancePrior("euclidean")
    return None
