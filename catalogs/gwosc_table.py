"""The event tables that the Gravitational Wave Open Science Center exports."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bhpop.catalogs.events import full_name
from bhpop.runtime.errors import InputError
from bhpop.runtime.tables import read_table

NAME, SNR = "commonName", "network_matched_filter_snr"
FAR, SECONDARY = "far", "mass_2_source"


def read_snrs(paths: Iterable[str | Path]) -> dict[str, float]:
    """SNR by event name. Rows without one are skipped, and later tables take precedence."""
    snrs = {}
    for path in paths:
        table = read_table(Path(path), (NAME, SNR))
        numbers = table.numbers(SNR, blank_allowed=True)
        for line, name, snr in zip(table.lines, table.columns[NAME], numbers, strict=True):
            if snr <= 0:
                raise InputError(f"{path}, line {line}: the SNR {snr:g} is not positive")
            if np.isfinite(snr):
                snrs[full_name(name)] = float(snr)
    return snrs


def read_candidates(paths: Iterable[str | Path]) -> dict[str, tuple[float, float]]:
    """False-alarm rate per year and median secondary mass, NaN if blank; later tables prevail."""
    candidates: dict[str, tuple[float, float]] = {}
    for path in paths:
        table = read_table(Path(path), (NAME, FAR, SECONDARY))
        columns = (table.numbers(name, blank_allowed=True).tolist() for name in (FAR, SECONDARY))
        candidates |= dict(
            zip(map(full_name, table.columns[NAME]), zip(*columns, strict=True), strict=True)
        )
    return candidates
