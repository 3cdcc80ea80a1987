"""Carrying a calibrated detector over to other noise curves, by the ratio of optimal SNRs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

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


def with_own_noise(detector: Detector, curves: Sequence[str | Path]) -> Detector:
    """Record the noise that `detector` was calibrated under, and use it where no injection is."""
    waveform = waveform_log_snr(curves)
    masses = np.exp(table_nodes()[0][:, 0])
    span = [detector.calibrated_range[f"{end}_chirp_mass"] for end in ("min", "max")]
    first, last = np.searchsorted(masses, span).clip(1, len(masses) - 1) - [1, 0]
    nearest = np.arange(len(masses)).clip(first, last)
    table = waveform + (detector.log_snr - waveform)[nearest]
    return replace(detector, log_snr=table.round(4), waveform_log_snr=waveform)


def rescaled_to_noise(detector: Detector, curves: Sequence[str | Path], name: str) -> Detector:
    """The same searches, duty cycle and measurement widths, under other noise curves."""
    if detector.waveform_log_snr is None:
        raise InputError(
            f"{detector.name} was calibrated without its own noise curves, so it cannot be "
            "carried over; calibrate it again with --noise"
        )
    waveform = waveform_log_snr(curves)
    return replace(
        detector,
        name=name,
        log_snr=(detector.log_snr + waveform - detector.waveform_log_snr).round(4),
        waveform_log_snr=waveform,
        years=1.0,
        notes={"carried_over_from": detector.name, "noise": [Path(path).name for path in curves]},
    )
