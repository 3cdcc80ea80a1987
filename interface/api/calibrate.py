"""`bhpop.calibrate` and `bhpop.detector`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.readers.events.gwosc_table import read_snrs
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.reports.tables.text import TextTable, calibration_table
from bhpop.result import Result, late_report
from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.formats import provenance
from bhpop.simulators.detector.calibration import fit_detector
from bhpop.simulators.detector.noise import read_noise, rescaled_to_noise, waveform_log_snr
from bhpop.simulators.detector.sensitivity import FILE_NAME, Detector, find_detector
from bhpop.simulators.measurement.spin_widths import fit_spin_widths
from bhpop.simulators.measurement.widths import fit_widths
from bhpop.studies.validation.detector_checks import predicted_against_found

if TYPE_CHECKING:
    from bhpop.reports.pages.page import Page

type Paths = Sequence[str | Path]


@dataclass(repr=False)
class Calibration(Result):
    """A fitted `detector`, for `simulate`, `train` and the studies."""

    detector: Detector
    info: dict[str, Any]

    kind = "calibration"

    def summary(self) -> TextTable:
        return calibration_table(self.info)

    def _write(self, folder: Path) -> None:
        self.detector.write(folder / FILE_NAME)

    def _page(self) -> Page:
        return late_report("mock").calibration_page(self.detector, self.info)


def detector(name: str | Path | Detector, *, range_factor: float = 1.0) -> Detector:
    """A built-in detector, such as "o3", "o4b" or "et", or a calibration's folder."""
    return find_detector(name).scaled(range_factor)


def calibrate(
    injections: Injections | None = None,
    *,
    events: Catalog | None = None,
    snr_tables: Paths = (),
    noise: Paths = (),
    like: str | Path | Detector = "o3",
    name: str = "custom",
) -> Calibration:
    """Fit a mock detector to injections, or rescale one to another noise curve.

    Args:
        events: Real events to fit the measurement widths to.
        snr_tables: GWOSC event tables that give those events' SNRs.
        noise: Files of frequency in Hz and strain per √Hz. With injections, the noise that they
            were made in.
        like: The detector that supplies whatever is not fitted.
        name: Of the new detector.
    """
    snr_tables, noise = ([x] if isinstance(x, str | Path) else x for x in (snr_tables, noise))
    if (events is None) != (not snr_tables):
        raise InputError("fitting the widths takes both --events and --snr-tables")
    base, snrs = find_detector(like), read_snrs(snr_tables)
    for path in noise:
        read_noise(path)  # a bad file should fail before the fit, not after it
    if injections is not None:
        fitted = fit_detector(name, injections, base, waveform_log_snr(noise) if noise else None)
    elif noise:
        fitted = rescaled_to_noise(base, noise, name)
    else:
        raise InputError("give --injections to fit a detector, or --noise to carry one over")
    if events is not None:
        fitted = fit_spin_widths(fit_widths(fitted, events, snrs), events, snrs)
    matched = fitted.notes.get("widths", {}).get("events")
    info = {
        "name": name,
        "basis": fitted.basis,
        "calibrated_range": dict(fitted.calibrated_range),
        "max_redshift": fitted.default_redshift(choose_cosmology()),
        "widths_from": f"fitted to {len(matched)} events" if matched else f"those of {base.name}",
        "inputs": [provenance(Path(path)) for path in (*snr_tables, *noise)],
    }
    if injections is not None:
        info["check"] = predicted_against_found(fitted, injections)
        info["injections"] = dict(injections.origin)
    if events is not None:
        info["events_digest"] = events.digest()
    return Calibration(fitted, info)
