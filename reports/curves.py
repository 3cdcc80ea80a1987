"""Figures of credible bands."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bhpop.reports.style import (
    AXIS_LABELS,
    COLOURS,
    DASHES,
    RATE_UNIT,
    legend,
    logarithmic,
    panel,
    styled,
)

# By label: x, q05, median and q95.
Bands = Mapping[str, Mapping[str, Any]]


@styled
def band_figure(
    bands: Bands,
    x_label: str,
    y_label: str,
    log_axes: str = "",
    truth: tuple[np.ndarray, np.ndarray] | None = None,
) -> Figure:
    """Medians with 90% bands. `log_axes` holds "x", "y" or both."""
    figure, axes = panel(x_label, y_label)
    handles: list[Any] = []
    medians = np.concatenate([band["median"] for band in bands.values()])
    top = 2 * max(np.max(band["q95"]) for band in bands.values())
    lows = np.concatenate([band["q05"] for band in bands.values()])
    floor = max(lows[lows > 0].min(initial=top) / 2, medians.max() / 1e5) if "y" in log_axes else 0
    for index, band in enumerate(bands.values()):
        colour = COLOURS[index % len(COLOURS)]
        low, middle, high = (np.maximum(band[n], floor / 10) for n in ("q05", "median", "q95"))
        area = axes.fill_between(band["x"], low, high, color=colour, alpha=0.2, linewidth=0)
        handles.append((area, *axes.plot(band["x"], middle, DASHES[index % 4], color=colour)))
    labels = list(bands)
    if truth is not None:
        handles += axes.plot(truth[0], np.maximum(truth[1], floor / 10), "k:", linewidth=1.5)
        labels.append("truth")
    x = np.concatenate([band["x"] for band in bands.values()])
    axes.set_xlim(x.min(), x.max())
    if "x" in log_axes:
        logarithmic(axes, "x", x.min(), x.max())
    if "y" in log_axes:
        logarithmic(axes, "y", floor, top)
    else:
        axes.set_ylim(0, 0.6 * top)
    legend(axes, handles, labels, loc="best")
    return figure


def spectrum_figure(bands: Bands, truth: tuple[np.ndarray, np.ndarray] | None = None) -> Figure:
    return band_figure(bands, AXIS_LABELS["mass_1"], f"dR/dm₁ ({RATE_UNIT} M☉⁻¹)", "xy", truth)
