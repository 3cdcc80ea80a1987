"""Figures of credible bands."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bhpop.reports.plots.style import (
    AXIS_LABELS,
    COLOURS,
    RATE_UNIT,
    grid,
    legend,
    line_style,
    logarithmic,
    panel,
    styled,
)

SPECTRUM_LABEL = f"dR/dm₁ ({RATE_UNIT} M☉⁻¹)"
# By label: x, q05, median and q95.
type Bands = Mapping[str, Mapping[str, Any]]


@styled
def band_figure(
    bands: Bands,
    x_label: str,
    y_label: str,
    log_axes: str = "",
    truth: tuple[np.ndarray, np.ndarray] | None = None,
) -> Figure:
    """One panel of `draw_bands`."""
    figure, axes = panel(x_label, y_label)
    draw_bands(axes, bands, log_axes, truth)
    return figure


def draw_bands(
    axes: Axes, bands: Bands, log_axes: str = "", truth: tuple[np.ndarray, np.ndarray] | None = None
) -> None:
    """Medians with 90% bands. `log_axes` holds "x", "y" or both."""
    handles: list[Any] = []
    medians = np.concatenate([band["median"] for band in bands.values()])
    top = 2 * max(np.max(band["q95"]) for band in bands.values())
    lows = np.concatenate([band["q05"] for band in bands.values()])
    floor = (
        max(lows[lows > 0].min(initial=top) / 2, medians.max() / 1e5)
        if "y" in log_axes
        else -np.inf
    )
    for index, band in enumerate(bands.values()):
        style = line_style(index)
        low, middle, high = (np.maximum(band[n], floor / 10) for n in ("q05", "median", "q95"))
        area = axes.fill_between(band["x"], low, high, color=style["color"], alpha=0.2, linewidth=0)
        handles.append((area, *axes.plot(band["x"], middle, **style)))
    labels = list(bands)
    if truth is not None:
        handles += axes.plot(truth[0], np.maximum(truth[1], floor / 10), "k:", linewidth=1.5)
        labels.append("truth")
    x = np.concatenate([band["x"] for band in bands.values()])
    axes.set_xlim(x.min(), x.max())
    if "x" in log_axes:
        logarithmic(axes, "x", x.min(), x.max())
    if "y" in log_axes:
        logarithmic(axes, "y", floor, float(top))
    else:
        axes.set_ylim(min(1.1 * lows.min(), 0), 0.6 * top)
    legend(axes, handles, labels, loc="best")


def spectrum_figure(bands: Bands, truth: tuple[np.ndarray, np.ndarray] | None = None) -> Figure:
    """Bands of dR/dm1, on logarithmic axes."""
    return band_figure(bands, AXIS_LABELS["mass_1"], SPECTRUM_LABEL, "xy", truth)


@styled
def predictions_figure(bands: Bands) -> Figure:
    """Cumulative distributions: a band of the sorted predicted values, and the observed ones."""
    figure, panels = grid(-(-len(bands) // 2), 2)
    for axes, (name, band) in zip(panels, bands.items(), strict=False):
        area = axes.fill_betweenx(band["x"], band["q05"], band["q95"], color=COLOURS[0], alpha=0.3)
        line = axes.plot(band["observed"], band["x"], "k")
        axes.set(xlabel=AXIS_LABELS[name], ylabel="Cumulative share", ylim=(0, 1))
    for axes in panels[len(bands) :]:
        axes.remove()
    legend(
        figure, [area, *line], ["predicted, 90%", "observed"], loc="outside upper center", ncols=2
    )
    return figure


@styled
def percentile_gap_figure(bands: Bands) -> Figure:
    """Bands against the quantile of detected masses, spaced by the size that resolves it."""
    by_size = {label: {**band, "x": 2 / (1 - np.array(band["x"]))} for label, band in bands.items()}
    x_label = "Percentile of detected m₁ (events needed to resolve it)"
    figure = band_figure(by_size, x_label, "High-z minus low-z m₁ (M☉)", "x")
    sizes = (4, 10, 20, 44, 100, 200, 400)
    figure.axes[0].set_xticks(sizes, [f"{100 - 200 / size:.3g} ({size})" for size in sizes], size=9)
    return figure
