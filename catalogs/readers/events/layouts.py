"""Where each kind of posterior file keeps its samples and its priors."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bhpop.catalogs.readers.events.choices import Choices
from bhpop.catalogs.readers.events.column_names import (
    EVENT_NAMES,
    KNOWN_NAMES,
    LOG_WEIGHTS,
    MAP_HINT,
    PRIOR_COLUMNS,
    UNCLEAR_WEIGHTS,
    match_columns,
)
from bhpop.catalogs.readers.events.sampling_priors import DistancePrior, Stored
from bhpop.catalogs.readers.events.spin_priors import RELEASED_MAX_SPIN
from bhpop.catalogs.stored import require_size
from bhpop.runtime.errors import InputError, unknown
from bhpop.runtime.storage.formats import has_stamp, reading
from bhpop.runtime.storage.tables import HeaderError, column_key, read_table

MAX_LOADED_BYTES = 1_000_000_000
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
_GWTC1_FIELDS = {
    "mass_1": "m1_detector_frame_Msun",
    "mass_2": "m2_detector_frame_Msun",
    "luminosity_distance": "luminosity_distance_Mpc",
    "a_1": "spin1",
    "a_2": "spin2",
    "cos_tilt_1": "costilt1",
    "cos_tilt_2": "costilt2",
}
# The mass and spin priors of every LVK release.
_RELEASED = {f"mass_{body}": "Uniform()" for body in (1, 2)}
_RELEASED |= {f"a_{body}": f"Uniform(maximum={RELEASED_MAX_SPIN})" for body in (1, 2)}
_RELEASED |= {f"tilt_{body}": "Sine()" for body in (1, 2)}
_INJECTION_MARKS = {*PRIOR_COLUMNS, "injections", "events", "sampling_pdf", "total_generated"}
_RIFT_MARKS = ("m1", "a1z", "lnL", "ps")


@dataclass(frozen=True)
class Layout:
    """What a file says of itself. `mass_frame` is that of a bare `mass_1`."""

    columns: dict[str, np.ndarray]
    mass_frame: str | None = None
    distance_prior: DistancePrior | None = None
    stored: Stored = field(default_factory=dict)
    label: str = ""
    mapped: Mapping[str, str] = field(default_factory=dict)  # the stated columns that it has
    doubt: str = ""  # why its mass prior may not be the usual one


@dataclass(frozen=True)
class Reader:
    """Reads one event's file or frame, of at most `room` rows, into a Layout."""

    place: str
    choices: Choices
    room: int
    lean: bool = False  # skip what follows from detector-frame mass_1, mass_2 and the distance

    def _columns(
        self, names: Iterable[Any], load: Callable[[list[str]], Mapping[str, Any]]
    ) -> Layout:
        """Those that a fit needs, among a file's `names`. `load` fetches them."""
        names = [name for name in names if isinstance(name, str)]
        matched, mapped = match_columns(names, self.choices.columns, self.lean)
        if not any("mass" in name for name in matched):
            shown = ", ".join(names)[:200]
            raise InputError(
                f"{self.place}: holds no posterior samples of masses, only {shown}; {MAP_HINT}"
            )
        loaded = load(list(dict.fromkeys(matched.values())))
        for name in (name for name in (*EVENT_NAMES, *UNCLEAR_WEIGHTS) if name in matched):
            if len(set(loaded[own := matched.pop(name)])) > 1:
                raise InputError(
                    f"{self.place}: {own} varies, so it holds several events; give each its own"
                    if name in EVENT_NAMES
                    else f"{self.place}: {own} may be the samples' weights; state --columns "
                    f"weights={own}, or weights=none"
                )
        columns = {name: np.asarray(loaded[own], float) for name, own in matched.items()}
        return Layout(columns, mapped=mapped)

    def _datasets(self, holder: h5py.Group | h5py.Dataset) -> Layout:
        """From a group with a dataset for each column, or a dataset with a field for each."""

        def load(names: list[str]) -> Any:
            if isinstance(holder, h5py.Dataset):
                require_size(holder, self.room, Path(self.place))
                return holder.fields(names)[()]
            for name in names:
                require_size(holder[name], self.room, Path(self.place))
            return {name: holder[name][()] for name in names}

        return self._columns(_names(holder), load)

    def frame(self, frame: Any) -> Layout:
        """A pandas frame, or a dict of columns."""
        try:
            return self._columns(frame.keys(), lambda _: frame)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"{self.place}: is not a frame of numbers: {error}") from error

    def table(self, path: Path) -> Layout:
        """A text table."""
        known = (*KNOWN_NAMES, *_RIFT_MARKS, *self.choices.columns.values())
        try:
            table = read_table(path, known, at_least=3)
        except HeaderError as error:
            raise InputError(f"{error}; {MAP_HINT}") from error
        logarithmic = (*LOG_WEIGHTS, self.choices.columns.get("log_weights"))

        def column(name: str) -> Any:
            cells = table.columns[name]
            if name in logarithmic:
                cells[:] = ["-1e300" if cell.lower() == "-inf" else cell for cell in cells]
            if name in (*EVENT_NAMES, *UNCLEAR_WEIGHTS):
                return cells
            return table.numbers(name, blank_allowed=name == "chi_p")

        layout = self._columns(table.columns, lambda names: {n: column(n) for n in names})
        own = {column_key(name): cells for name, cells in table.columns.items()}
        if not own.keys() >= set(map(column_key, _RIFT_MARKS)):
            return layout
        # RIFT's integration points have the same header as its posterior samples.
        if len(set(own["ps"])) > 1 and "posterior" not in path.name:
            raise InputError(
                f"{path}: ps varies, so these may be RIFT's weighted integration points; use its "
                "extrinsic_posterior_samples.dat, and keep `posterior` in the file's name"
            )
        return replace(layout, mass_frame="detector", label="RIFT")

    def json(self, path: Path) -> Layout:
        """A bilby result in JSON."""
        _require_loadable(path)
        result = json.loads(path.read_bytes())
        posterior = result["posterior"]["content"]
        return _bilby(self._columns(posterior, lambda _: posterior), result["priors"])

    def netcdf3(self, path: Path) -> Layout:
        """A NetCDF3 file with one variable for each column."""
        from scipy.io import netcdf_file

        _require_loadable(path)
        with reading(path, "NetCDF3"), netcdf_file(path, mmap=False, maskandscale=True) as file:
            return self._columns(
                file.variables,
                lambda names: {
                    name: np.ma.filled(file.variables[name][:].astype(float), np.nan)
                    for name in names
                },
            )

    def hdf5(self, file: h5py.File, path: Path) -> Layout:
        """Any HDF5 layout, told apart by its groups."""
        if any(re.search("NRT|(high|low)Spin", key, re.I) for key in file):
            raise InputError(
                f"{path}: is analysed as a neutron-star binary, not as two black holes"
            )
        if "Overall_posterior" in file:
            stated = self.choices.label
            label = str(stated if stated in set(file) - {"prior"} else "Overall_posterior")
            fields = Reader(self.place, Choices(columns=_GWTC1_FIELDS), self.room)
            columns = fields._datasets(file[label]).columns
            return Layout(columns, "detector", DistancePrior("euclidean"), _RELEASED, label)
        if isinstance(file.get("posterior"), h5py.Group) and "priors" in file:
            return _bilby(self._datasets(file["posterior"]), json.loads(file["priors"][()]))
        if analyses := _analyses(file):
            return replace(self, lean=True)._pesummary(analyses, path)
        if has_stamp(file.attrs, "injections") or _INJECTION_MARKS & {*file, *file.attrs}:
            raise InputError(f"{path}: holds injections, not posterior samples")
        if "filetype" in file.attrs and "samples" in file:
            return self._pycbc(file)
        holders = [
            file[name] for name in ("samples", "posterior_samples", "posterior") if name in file
        ]
        if not _names(holder := next(iter(holders), file)):
            raise InputError(f"{path}: holds no posterior samples")
        layout = self._datasets(holder)
        return _dingo(layout, str(file.attrs["settings"])) if _is_dingo(file) else layout

    def _pycbc(self, file: h5py.File) -> Layout:
        if file.attrs["filetype"] not in ("posterior_file", b"posterior_file"):
            raise InputError(
                f"{self.place}: holds the state of a PyCBC sampler; take its posterior out with "
                "pycbc_inference_extract_samples"
            )
        layout = self._datasets(file["samples"])
        varied = set(np.array(file.attrs.get("variable_params", []), str))
        doubt = "" if varied >= {"mass1", "mass2"} else "PyCBC did not sample mass1 and mass2"
        columns = _heavier_first(layout.columns)
        return replace(layout, columns=columns, mass_frame="detector", label="PyCBC", doubt=doubt)

    def _pesummary(self, analyses: Mapping[str, h5py.Group], path: Path) -> Layout:
        label = _label(list(analyses), self.choices.label, path)
        if "posterior_samples" in (analysis := analyses[label]):
            layout = self._datasets(analysis["posterior_samples"])
        else:
            names, samples = list(analysis["parameter_names"].asstr()), analysis["samples"]
            require_size(samples, self.room * len(names), path)
            layout = self._columns(names, lambda own: {n: samples[:, names.index(n)] for n in own})
        layout = replace(layout, mass_frame="detector", label=label)
        # A pooled analysis has no priors of its own.
        analytic = (analyses[name].get("priors/analytic") for name in (label, *analyses))
        texts: Any = next((own for own in analytic if own and "luminosity_distance" in own), {})
        stored = {
            name: np.ravel(text[()])[0].decode()
            for name, text in texts.items()
            if text.dtype.kind in "SO"
        }
        prior = DistancePrior.stored(stored)
        if released := _released_prior(path, label, prior):
            return replace(layout, distance_prior=released, stored=_RELEASED)
        # A file reweighted to the source frame still stores the power law it was sampled under.
        trusted = prior if prior and prior.kind != "euclidean" else None
        return replace(layout, distance_prior=trusted, stored=stored)


def _names(holder: h5py.Group | h5py.Dataset) -> list[str]:
    if isinstance(holder, h5py.Dataset):
        return list(holder.dtype.names or ())
    return [name for name, member in holder.items() if isinstance(member, h5py.Dataset)]


def _require_loadable(path: Path) -> None:
    if path.stat().st_size > MAX_LOADED_BYTES:
        raise InputError(f"{path}: a file of this kind may have at most {MAX_LOADED_BYTES:,} bytes")


def _analyses(file: h5py.File) -> dict[str, h5py.Group]:
    """A PESummary file's analyses by label, in its present layout or its older one."""
    for holder, mark in ((file, "posterior_samples"), (file.get("posterior_samples"), "samples")):
        members = holder.items() if isinstance(holder, h5py.Group) else ()
        if found := {k: v for k, v in members if isinstance(v, h5py.Group) and mark in v}:
            return found
    return {}


def _heavier_first(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PyCBC numbers the two bodies without regard to their masses."""
    pairs = [(name, other) for name in columns if (other := name.replace("_1", "_2")) != name]
    pairs = [pair for pair in pairs if pair[1] in columns]
    masses = next((pair for pair in pairs if "mass" in pair[0]), None)
    swap = masses is not None and columns[masses[1]] > columns[masses[0]]
    return columns | {
        name: np.where(swap, columns[other], columns[name])
        for pair in pairs
        for name, other in (pair, pair[::-1])
    }


def _prior_text(prior: Any) -> str:
    """A prior from bilby's JSON, as bilby would print it."""
    if not (isinstance(prior, dict) and "kwargs" in prior):
        return str(prior)
    arguments = (f"{name}={_prior_text(value)}" for name, value in prior["kwargs"].items())
    return f"{prior['__name__']}({', '.join(arguments)})"


def _with_priors(layout: Layout, stored: Stored, label: str) -> Layout:
    prior = DistancePrior.stored(stored)
    return replace(layout, mass_frame="detector", distance_prior=prior, stored=stored, label=label)


def _bilby(layout: Layout, priors: Mapping[str, Any]) -> Layout:
    stored = {name: _prior_text(p) for name, p in priors.items() if not name.startswith("__")}
    return _with_priors(layout, stored, "bilby")


def _is_dingo(file: h5py.File) -> bool:
    return "settings" in file.attrs and "dataset_type" in file.attrs


def _dingo(layout: Layout, settings: str) -> Layout:
    """Its settings are a printed dict, in which a prior may be "default" or be given again."""
    entries = re.findall(r"""['"](\w+)['"]: (['"])(default|[\w.]+\(.*?\))\2""", settings)
    priors = {(name, text) for name, _, text in entries if name in KNOWN_NAMES}
    stored = dict(priors)
    if len(stored) < len(priors) or "default" in stored.values() or not stored:
        doubt = "its settings do not spell out one prior for each parameter"
        return replace(_with_priors(layout, {}, "Dingo"), doubt=doubt)
    return _with_priors(layout, stored, "Dingo")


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
