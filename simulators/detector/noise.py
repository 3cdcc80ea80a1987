"""Carrying a calibrated detector over to other noise curves, by the ratio of optimal SNRs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bhpop.runtime.compute import using
from bhpop.runtime.errors import InputError
from bhpop.runtime.storage.tables import read_table
from bhpop.simulators.detector.sensitivity import TABLE_SHAPE, Detector, table_nodes

FREQUENCIES = np.arange(2.0, 2048.0, 0.125)
MIN_SYMMETRIC_RATIO = 0.02


def read_noise(path: str | Path) -> np.ndarray:
    """Strain noise in 1/√Hz at FREQUENCIES, and infinite outside the file's range."""
    table = read_table(Path(path), ("frequency", "asd"), header_optional=True)
    frequency, noise = table.numbers("frequency"), table.numbers("asd")
    order = np.argsort(frequency)
    order = order[frequency[order] > 0]
    frequency, noise = frequency[order], noise[order]
    if len(order) < 2 or frequency[0] > 50 or frequency[-1] < 300 or noise.min() <= 0:
        raise InputError(f"{path}: needs positive noise from 50 Hz or below to 300 Hz or above")
    if not 1e-27 < noise.min() < 1e-19:
        raise InputError(
            f"{path}: its lowest noise, {noise.min():.2g}, is not a strain amplitude in 1/√Hz; "
            "if it is a power spectrum, take its square root"
        )
    logs = np.interp(np.log(FREQUENCIES), np.log(frequency), np.log(noise), np.inf, np.inf)
    return np.asarray(np.exp(logs))


def waveform_log_snr(curves: Sequence[str | Path]) -> np.ndarray:
    """ln(optimal SNR at 1 Gpc) of IMRPhenomD without spins, as the curves' root mean square."""
    inverse_power = np.mean([read_noise(path) ** -2.0 for path in curves], axis=0)
    try:
        import ripplegw
    except ImportError as error:
        raise InputError('noise curves need a waveform: pip install ".[waveforms]"') from error
    waveform = ripplegw.waveform("IMRPhenomD")
    fixed = {"s1_z": 0.0, "s2_z": 0.0, "d_L": 1000.0, "phase_c": 0.0, "iota": 0.0}

    def squared_snr(node: jax.Array) -> jax.Array:
        strain = waveform(jax.numpy.asarray(FREQUENCIES), {"M_c": node[0], "eta": node[1], **fixed})
        return 4 * (FREQUENCIES[1] - FREQUENCIES[0]) * abs(strain["p"]) ** 2 @ inverse_power

    log_chirp, asymmetry = (axis.ravel() for axis in table_nodes())
    nodes = np.stack([np.exp(log_chirp), np.clip((1 - asymmetry) / 4, MIN_SYMMETRIC_RATIO, 0.2499)])
    with using("double"):
        squares = np.asarray(jax.lax.map(squared_snr, nodes.T))
    return np.log(np.maximum(squares, 1e-4)).reshape(TABLE_SHAPE).round(4) / 2


def whole_table(table: np.ndarray) -> np.ndarray:
    """With all of today's rows. A shorter table is constant beyond its last."""
    return np.pad(table, [(0, TABLE_SHAPE[0] - len(table)), (0, 0)], "edge")


def _loudest_chirp_mass(waveform: np.ndarray) -> float:
    """Where the band ends for heavy binaries, in M☉: a smooth place of the table's peak."""
    weights = np.exp(4 * (waveform[:, 0] - waveform.max()))
    return float(np.exp(np.average(table_nodes()[0][:, 0], weights=weights)))


def rescaled_to_noise(detector: Detector, curves: Sequence[str | Path], name: str) -> Detector:
    """The same searches and duty cycle under other noise curves.

    A band that reaches lower shows a heavier binary as this one shows a lighter, so the
    measurement widths and the gain from spin move in mass with it.
    """
    if detector.waveform_log_snr is None:
        raise InputError(
            f"{detector.name} was calibrated without its own noise curves, so it cannot be "
            "carried over; calibrate it again with --noise"
        )
    waveform, own = waveform_log_snr(curves), whole_table(detector.waveform_log_snr)
    scale = round(_loudest_chirp_mass(waveform) / _loudest_chirp_mass(own), 2)

    def moved(part: Detector) -> dict[str, Any]:
        widths = part.widths.items()
        return {
            "name": name,
            "log_snr": (whole_table(part.log_snr) + waveform - own).round(4),
            "widths": {n: replace(w, mass_scale=scale * w.mass_scale) for n, w in widths},
            "spin_gain": part.spin_gain._replace(masses=scale * part.spin_gain.masses),
        }

    notes = {"carried_over_from": detector.name, "noise": [Path(path).name for path in curves]}
    return replace(detector.changed(moved), waveform_log_snr=waveform, years=1.0, notes=notes)
