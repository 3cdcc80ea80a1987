"""The noise and the amplitude of sources that passed the threshold."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bhpop.simulators.detector.sensitivity import THRESHOLD, Detector

# Cells in the SNR's noise. Few sources need the last ones, but those few need them finely.
NOISE_EDGES = np.array([-np.inf, -2, -1, 0, 1, 2, 3, 4, 4.5, 5, 5.5, 6, 6.5, 7, 7.5, 9])


class Signals(NamedTuple):
    """What decided each detection."""

    log_factor: np.ndarray  # ln(true SNR over optimal SNR)
    snr: np.ndarray  # observed


def detect(
    detector: Detector,
    log_optimal_snr: np.ndarray,
    rng: np.random.Generator,
    threshold: float = THRESHOLD,
) -> Signals:
    """Draw amplitude and noise together until the observed SNR passes the threshold.

    Only amplitudes that could pass with noise in the chosen cell are proposed.
    """
    amplitude, tails = detector.amplitude, ndtr(-NOISE_EDGES)
    log_factor, snr = np.empty((2, len(log_optimal_snr)))
    needed = np.log(np.maximum(threshold - NOISE_EDGES[1:], 1e-9)) - log_optimal_snr[:, None]
    loud_enough = amplitude.share_above(needed)
    odds = np.cumsum(loud_enough * -np.diff(tails), axis=1)
    waiting = np.arange(len(snr))
    while len(waiting):
        for_cell, for_noise, for_factor = rng.random((3, len(waiting)))
        cell = (odds[waiting] < (for_cell * odds[waiting, -1])[:, None]).sum(axis=1)
        noise = -ndtri(tails[cell + 1] + for_noise * (tails[cell] - tails[cell + 1]))
        log_factor[waiting] = amplitude.with_share_above(for_factor * loud_enough[waiting, cell])
        log_snr = log_factor[waiting] + log_optimal_snr[waiting]
        snr[waiting] = np.exp(log_snr) + noise
        waiting = waiting[snr[waiting] <= threshold]
    return Signals(log_factor, snr)
