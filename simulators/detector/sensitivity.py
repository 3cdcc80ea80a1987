"""A detector: its optimal SNRs, the scatter about them, and its measurement widths."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bhpop.populations.core.binaries import MAX_REDSHIFT, Limits
from bhpop.populations.core.numerics import Array, look_up, look_up_2d, namespace
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.runtime.errors import InputError, require_positive, unknown
from bhpop.runtime.storage.formats import read_json, reading, write_json
from bhpop.simulators.detector.projection import (
    LOG_SNR_RANGE,
    ProjectionFactor,
    detection_probabilities,
    factor_shares,
)
from bhpop.simulators.detector.spin_gain import SpinGain

THRESHOLD = 8.0
BUILT_IN_FOLDER = Path(__file__).parent / "built_in"
FILE_NAME = "detector.json"
PLANS = {"gwtc4": ("o1o2", "o3", "o4a")}
# SNR tables are even in ln(detector-frame chirp mass) and in 1 − 4η. Format 1 had 34 rows.
LOG_LIGHTEST_CHIRP, CHIRP_STEP = math.log(1.5), math.log(1000 / 1.5) / 33
TABLE_SHAPE = (44, 8)
WIDTH_CHIRP_MASSES = (8.0, 16.0, 32.0, 64.0)
MEASURED = ("log_chirp_mass", "log_mass_ratio", "chirp_ratio_tilt", "amplitude")
_OWN_FIELDS = ("log_snr", "scatter", "offsets", "time_shares", "widths")
LOG_UNDETECTABLE = math.log(1e-12)
# A population ends by default where no binary has a better chance of detection than this.
HORIZON_PROBABILITY = 1e-4


def table_coordinates(mass_1_detector: Array, mass_2_detector: Array) -> tuple[Array, Array]:
    """ln(chirp mass / M☉) and 1 − 4η, the axes of an SNR table."""
    total = mass_1_detector + mass_2_detector
    xp = namespace(total)
    log_chirp = 0.6 * xp.log(mass_1_detector * mass_2_detector) - 0.2 * xp.log(total)
    return log_chirp, ((mass_1_detector - mass_2_detector) / total) ** 2


def log_chirp_range(rows: int = TABLE_SHAPE[0]) -> tuple[float, float]:
    """The ends of a table of so many rows."""
    return LOG_LIGHTEST_CHIRP, LOG_LIGHTEST_CHIRP + CHIRP_STEP * (rows - 1)


def table_nodes(rows: int = TABLE_SHAPE[0]) -> tuple[np.ndarray, np.ndarray]:
    """`table_coordinates` at every entry of a table."""
    axes = np.linspace(*log_chirp_range(rows), rows), np.linspace(0, 1, TABLE_SHAPE[1])
    log_chirp, asymmetry = np.meshgrid(*axes, indexing="ij")
    return log_chirp, asymmetry


def log_optimal_snr(table: Array, log_chirp: Array, asymmetry: Array, log_distance: Array) -> Array:
    """For a face-on, overhead source; the distance is in Mpc, and the table is for 1 Gpc."""
    at_one_gpc = look_up_2d(table, log_chirp, log_chirp_range(len(table)), asymmetry, (0.0, 1.0))
    return at_one_gpc - (log_distance - math.log(1000))


def log_detection_probability(table: Array, log_snr: Array) -> Array:
    """From `Detector.log_probabilities`, at ln(optimal SNR)."""
    log_probability = look_up(table, log_snr, *LOG_SNR_RANGE)
    return namespace(log_snr).where(log_probability < LOG_UNDETECTABLE, -np.inf, log_probability)


@dataclass(frozen=True)
class Width:
    """Measurement noise at the threshold SNR, at each of WIDTH_CHIRP_MASSES times `mass_scale`."""

    at_threshold: tuple[float, ...]
    snr_power: float
    mass_scale: float = 1.0

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Width:
        """From a detector's file."""
        numbers = float(stored["snr_power"]), float(stored.get("mass_scale", 1))
        return cls(tuple(map(float, stored["at_threshold"])), *numbers)

    def by_mass(self, log_chirp: Array) -> np.ndarray:
        """The width at the threshold, at ln(detector-frame chirp mass / M☉)."""
        ends = np.log(WIDTH_CHIRP_MASSES)[[0, -1]] + math.log(self.mass_scale)
        return np.asarray(np.exp(look_up(np.log(self.at_threshold), log_chirp, *ends)))

    def by_snr(self, snr: Array) -> np.ndarray:
        """The factor by which a louder signal narrows it."""
        return np.asarray((THRESHOLD / snr) ** self.snr_power)

    def __call__(self, log_chirp: Array, snr: Array) -> np.ndarray:
        return np.asarray(self.by_mass(log_chirp) * self.by_snr(snr))


@dataclass(frozen=True, eq=False)
class Detector:
    """One noise draw decides both whether a source is detected and how it is measured.

    Attributes:
        log_snr: ln(optimal SNR at 1 Gpc), as a table.
        scatter: Log-normal scatter of the SNR, for changing noise and any spins left unknown.
        offsets: ln(relative SNR) in each state of the detector, such as the runs of a mixture.
        time_shares: The share of time in each state; for the rest, nothing is detected.
        calibrated_range: Detector-frame chirp masses, and least mass ratio, that injections probed.
        years: The default observing time.
        waveform_log_snr: A like table from a waveform model, under this detector's noise curves.
        spinning: The same detector, fitted for sources with given spins. This one has them
            uniform and isotropic, and marginalises over them.
        spin_gain: In `spinning`, how the SNR depends on χeff.
    """

    name: str
    log_snr: np.ndarray
    scatter: float
    offsets: np.ndarray
    time_shares: np.ndarray
    widths: Mapping[str, Width]
    calibrated_range: Mapping[str, float]
    years: float = 1.0
    waveform_log_snr: np.ndarray | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    spinning: Detector | None = None
    spin_gain: SpinGain = field(default_factory=SpinGain)

    def __repr__(self) -> str:
        return f"Detector({self.name!r})"

    @cached_property
    def amplitude(self) -> ProjectionFactor:
        """The distribution of true over optimal SNR."""
        return ProjectionFactor(factor_shares(self.scatter, self.offsets, self.time_shares))

    def log_probabilities(self, threshold: float = THRESHOLD) -> np.ndarray:
        """ln(chance of detection), on a grid of optimal SNRs."""
        return np.asarray(np.log(detection_probabilities(self.amplitude.shares, threshold)))

    @property
    def basis(self) -> str:
        """measured, if fitted to injections; published, if to a fit of those; or extrapolated."""
        if "carried_over_from" in self.notes:
            return "extrapolated"
        return str(self.notes.get("basis", "measured"))

    def for_spins(self, given: Any = True) -> Detector:
        """`spinning`, if spins are `given`. Detectors of format 1 serve both cases themselves."""
        return (given and self.spinning) or self

    def changed(self, change: Callable[[Detector], dict[str, Any]]) -> Detector:
        """A copy with the fields that `change` gives, for it and for `spinning` alike."""
        return replace(
            self, spinning=self.spinning and self.spinning.changed(change), **change(self)
        )

    def log_optimal_snr(
        self, log_chirp: Array, asymmetry: Array, log_distance: Array, chi_eff: Array = None
    ) -> Array:
        """At `table_coordinates` and ln(distance / Mpc)."""
        gain = 0.0 if chi_eff is None else self.spin_gain(log_chirp, asymmetry, chi_eff)
        return log_optimal_snr(self.log_snr, log_chirp, asymmetry, log_distance) + gain

    def detection_probability(
        self, mass_1_detector: Array, mass_2_detector: Array, distance: Array, chi_eff: Array = None
    ) -> np.ndarray:
        """For detector-frame masses in M☉ and a luminosity distance in Mpc.

        Without `chi_eff`, it is for spins that are uniform and isotropic.
        """
        if not all(np.all(np.greater(x, 0)) for x in (mass_1_detector, mass_2_detector, distance)):
            raise InputError("masses and distances must be positive numbers")
        spin = None if chi_eff is None else np.asarray(chi_eff)
        if spin is not None and not np.all(np.abs(spin) <= 1 + 1e-6):
            raise InputError("chi_eff must be from −1 to 1")
        coordinates = table_coordinates(np.asarray(mass_1_detector), np.asarray(mass_2_detector))
        own = self.for_spins(spin is not None)
        log_snr = own.log_optimal_snr(*coordinates, np.log(distance), spin)
        return np.asarray(np.exp(log_detection_probability(own.log_probabilities(), log_snr)))

    def is_calibrated_at(self, mass_1_detector: Array, mass_2_detector: Array) -> np.ndarray:
        """Whether injections probed these detector-frame masses, in M☉."""
        chirp = np.exp(table_coordinates(mass_1_detector, mass_2_detector)[0])
        span = self.calibrated_range
        masses = (chirp >= span["min_chirp_mass"]) & (chirp <= span["max_chirp_mass"])
        return np.asarray(masses & (mass_2_detector / mass_1_detector >= span["min_mass_ratio"]))

    def default_redshift(self, cosmology: Cosmology) -> float:
        """1.9, where the O3 injections end, or this detector's horizon if that is farther."""
        z = np.arange(round(10 * Limits.max_redshift), 10 * MAX_REDSHIFT + 1)[:, None] / 10
        masses = np.geomspace(Limits.min_mass, Limits.max_mass, 60) * (1 + z)
        best = self.detection_probability(masses, masses, np.exp(cosmology.log_distance(z))).max(1)
        return float(z[min(np.sum(best > HORIZON_PROBABILITY), len(z) - 1), 0])

    def scaled(self, range_factor: float) -> Detector:
        """A copy that sees `range_factor` times as far."""
        require_positive("the range factor", range_factor)
        if range_factor == 1:
            return self
        gain = math.log(range_factor)
        waveform = None if self.waveform_log_snr is None else self.waveform_log_snr + gain
        name = f"{self.name} × {range_factor:g}"
        louder = self.changed(lambda own: {"log_snr": own.log_snr + gain, "name": name})
        return replace(
            louder, waveform_log_snr=waveform, notes={**self.notes, "basis": "extrapolated"}
        )

    @property
    def tag(self) -> str:
        """A short hash of the selection function."""
        spins = [own.log_snr.ravel() for own in filter(None, [self.spinning])]
        selection = np.hstack([self.log_snr.ravel(), self.offsets, self.time_shares, *spins])
        return f"({hashlib.sha256(selection.tobytes()).hexdigest()[:6]})"

    def digest(self) -> str:
        """A hash of everything that decides what is detected and how it is measured."""
        # Saved networks know their detector by this, so a default adds nothing to it.
        widths = {
            name: {key: x for key, x in asdict(width).items() if (key, x) != ("mass_scale", 1)}
            for name, width in self.widths.items()
        }
        content = json.dumps([self.tag, self.scatter, widths], sort_keys=True)
        if own := self.spinning:
            content += own.digest() + str(np.hstack(own.spin_gain).tolist())
        return hashlib.sha256(content.encode()).hexdigest()

    def write(self, path: Path) -> None:
        """As JSON."""
        stored = asdict(replace(self, spinning=None))
        del stored["spin_gain"]
        if own := self.spinning:
            stored["spinning"] = {name: x for name, x in asdict(own).items() if name in _OWN_FIELDS}
            stored["spinning"]["spin_gain"] = own.spin_gain._asdict()
        write_json(path, "detector", stored)

    @classmethod
    def read(cls, path: Path) -> Detector:
        """A file that `write` made."""
        stored = read_json(path, "detector")
        with reading(path, "a bhpop detector"):
            detector, own = cls._of(stored, path), stored.get("spinning")
            return replace(detector, spinning=own and cls._of(stored | own, path))

    @classmethod
    def _of(cls, stored: Mapping[str, Any], path: Path) -> Detector:
        waveform, shape = stored["waveform_log_snr"], (-1, TABLE_SHAPE[1])
        gain = {name: np.array(x, float) for name, x in stored.get("spin_gain", {}).items()}
        detector = cls(
            str(stored["name"]),
            np.array(stored["log_snr"], float).reshape(shape),
            float(stored["scatter"]),
            np.array(stored["offsets"], float),
            np.array(stored["time_shares"], float),
            {name: Width.read(stored["widths"][name]) for name in (*MEASURED, *stored["widths"])},
            stored["calibrated_range"],
            float(stored["years"]),
            None if waveform is None else np.array(waveform, float).reshape(shape),
            stored["notes"],
            spin_gain=SpinGain(**gain),
        )
        finite = np.isfinite(np.hstack([detector.log_snr.ravel(), *detector.spin_gain])).all()
        whole = len(detector.log_snr) in (34, TABLE_SHAPE[0])
        if not (finite and whole and 0 < detector.time_shares.sum() <= 1):
            raise InputError(f"{path}: its SNR table or time shares are not valid")
        return detector


def find_detector(choice: str | Path | Detector) -> Detector:
    """A built-in detector by name, or the output of `calibrate` by its folder or file."""
    if isinstance(choice, Detector):
        return choice
    built_in = {path.stem: path for path in sorted(BUILT_IN_FOLDER.glob("*.json"))}
    if str(choice).lower() in built_in:
        return Detector.read(built_in[str(choice).lower()])
    if runs := PLANS.get(str(choice).lower()):
        raise InputError(
            f"{choice} is a plan of the detectors {' '.join(runs)}, with its own years"
        )
    path = Path(choice)
    if not path.exists() and len(path.parts) == 1 and not path.suffix:
        raise unknown("detector", str(choice), [*built_in, *PLANS])
    return Detector.read(path / FILE_NAME if path.is_dir() else path)
