"""How the built-in detectors are made: `python -m bhpop.simulators.detector.rebuild DATA OUT`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bhpop.catalogs.injections import Injections
from bhpop.catalogs.readers.events.files import read_events
from bhpop.catalogs.readers.events.gwosc_table import read_snrs
from bhpop.catalogs.readers.injections.files import read_injections
from bhpop.populations.core.binaries import Limits
from bhpop.simulators.detector.calibration import MAX_MASS, fit_detector
from bhpop.simulators.detector.noise import rescaled_to_noise, waveform_log_snr
from bhpop.simulators.detector.published import SEARCHES
from bhpop.simulators.detector.sensitivity import Detector, find_detector
from bhpop.simulators.measurement.spin_widths import fit_spin_widths
from bhpop.simulators.measurement.widths import fit_widths

# `o3` is carried over to these noise curves.
DESIGNS = {
    "o4": ["T2000012_aligo_O4high"],
    "o5": ["AplusDesign"],
    "a-sharp": ["Asharp"],
    "et": ["ET_10km_cryo"],
    "ce": ["CE_40km", "CE_20km"],
}
# A carried-over network is two right-angled detectors. The triangle has 1.5 times the SNR of one.
TRIANGLE = 1.5 / 2**0.5


def before_o3(mixture: Injections, o3: Injections) -> Injections:
    """The O1 and O2 rows of the LVK's mixture, which are those that the O3 set lacks."""
    own = ~np.isin(mixture.samples.mass_1_detector, o3.samples.mass_1_detector)
    years = mixture.analysis_time - o3.analysis_time
    generated = mixture.total_generated * years / mixture.analysis_time
    return replace(
        mixture, samples=mixture.samples[own], total_generated=generated, analysis_time=years
    )


def built_in_detectors(data: Path) -> Iterator[Detector]:
    """From the public injections, events and noise curves in that folder."""

    def curves(*names: str) -> list[Path]:
        return [data / f"noise/{name}.txt" for name in names]

    found = read_injections(data / "gwtc3/injections_o3.h5")
    noise = waveform_log_snr(curves("T2000012_aligo_O3actual_H1", "T2000012_aligo_O3actual_L1"))
    snrs = read_snrs([data / f"formats/{name}.csv" for name in ("GWTC-2", "GWTC-3-confident")])
    # Every width of the shipped `o3` is fitted anew, so none of its numbers carries over.
    o3 = fit_detector("o3", found, find_detector("o3"), noise)
    o3 = fit_widths(o3, read_events(data / "gwtc3/o3"), snrs)
    yield (o3 := fit_spin_widths(o3, read_events(data / "gwtc3/o3_with_spins"), snrs))
    yield fit_detector("gwtc2", read_injections(data / "gwtc2/injections.h5"), o3, noise)
    early = before_o3(read_injections(data / "gwtc3/injections_o1o2o3.h5"), found)
    yield fit_detector("o1o2", early, o3, noise)
    noise = waveform_log_snr(curves("O4a_measured_H1", "O4a_measured_L1"))
    for name, search in SEARCHES.items():
        fitted = fit_detector(name, search.injections(Limits(2, MAX_MASS, 4)), o3, noise)
        yield replace(fitted, notes={**fitted.notes, "basis": "published"})
    for name, files in DESIGNS.items():
        design = rescaled_to_noise(o3, curves(*files), name)
        yield replace(design.scaled(TRIANGLE), name=name) if name == "et" else design


if __name__ == "__main__":
    for detector in built_in_detectors(Path(sys.argv[1])):
        detector.write(Path(sys.argv[2], f"{detector.name}.json"))
