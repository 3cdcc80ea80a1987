"""Corner plots, drawn on a single set of axes: a grid of real ones takes seconds."""

from collections.abc import Mapping, Sequence
from textwrap import fill

import contourpy
import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from bhpop.reports.plots.style import COLOURS, Chart, legend, styled, with_unit

BINS, FILL = 28, 0.92
SHARES = (0.9, 0.5)
PRIOR = "prior"
_EDGES = np.linspace(0, 1, BINS + 1)
_CENTRES = np.concatenate([[0], (_EDGES[1:] + _EDGES[:-1]) / 2, [1]])
LABEL_LETTERS = 14


def contours(x: np.ndarray, y: np.ndarray, shares: Sequence[float] = SHARES) -> list[np.ndarray]:
    """Closed lines that hold `shares` of the points in the unit square."""
    density = gaussian_filter(np.histogram2d(y, x, [_EDGES, _EDGES])[0], 1.1)
    ordered = np.sort(density.ravel())[::-1]
    levels = ordered[np.searchsorted(np.cumsum(ordered), np.array(shares) * ordered.sum())]
    # A rim of zeros closes the contours that touch a prior's edge.
    generator = contourpy.contour_generator(_CENTRES, _CENTRES, np.pad(density, 1))
    return [np.asarray(line) for level in levels for line in generator.lines(level)]


def _histogram(x: np.ndarray) -> np.ndarray:
    heights = np.histogram(x, _EDGES)[0] / len(x)
    return np.column_stack([np.repeat(_EDGES, 2), np.pad(np.repeat(heights, 2), 1)])


@styled
def corner_figure(
    posteriors: Mapping[str, Mapping[str, np.ndarray]],
    names: Sequence[str],
    units: Mapping[str, str],
    truth: Mapping[str, float] | None = None,
    truth_label: str = "truth",
) -> Figure:
    """Histograms, and contours that hold 50% and 90%, of each labelled set of draws."""
    size, truth = len(names), truth or {}
    side, margin = max(0.85 * size, min(1.2 * size, 8.5), 4.5), 0.8
    figure = Chart((side + margin + 0.15,) * 2)
    start, length = np.array([margin, side]) / (side + margin + 0.15)
    axes = figure.add_axes((start, start, length, length), xlim=(0, size), ylim=(0, size))
    axes.set_axis_off()
    spans = []
    for name in names:
        held = [draws[name] for draws in posteriors.values() if name in draws]
        ends = [end for column in held for end in np.quantile(column, [0.001, 0.999])]
        ends += [truth[name]] if name in truth else []
        spans.append((min(ends), np.ptp(ends) or 1.0))

    def scaled(column: int, value: np.ndarray | float) -> np.ndarray:
        return np.asarray((value - spans[column][0]) / spans[column][1])

    def placed(row: int, column: int, points: object) -> np.ndarray:
        return np.asarray(points) * FILL + [column + 0.002, size - 1 - row + 0.002]

    panels = [(row, column) for row in range(size) for column in range(row + 1)]
    sets = [
        {i: scaled(i, draws[name]) for i, name in enumerate(names) if name in draws}
        for draws in posteriors.values()
    ]
    tallest = [
        max(_histogram(u[i])[:, 1].max() for u in sets if i in u) * 1.05 for i in range(size)
    ]
    colours = [
        "0.6" if label == PRIOR else c for label, c in zip(posteriors, COLOURS, strict=False)
    ]
    for unit, colour in reversed(list(zip(sets, colours, strict=True))):
        shapes = [placed(i, i, _histogram(unit[i]) / [1, tallest[i]]) for i in unit]
        for row, column in panels:
            if row != column and row in unit and column in unit:
                shapes += [placed(row, column, c) for c in contours(unit[column], unit[row])]
        axes.add_collection(
            PolyCollection(shapes, facecolor=(colour, 0.22), edgecolor=colour, lw=0.8)
        )
    frames = [placed(*place, [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) for place in panels]
    marks = []
    for i, name in enumerate(names):
        label, text = with_unit(name, units), {"ha": "center", "va": "center", "fontsize": 9}
        # A long name is broken after an underscore, to fit its panel.
        label = (
            fill(label.replace("_", "_ "), LABEL_LETTERS, break_long_words=False).replace("_ ", "_")
            if size > 3
            else label
        )
        text["fontsize"] = 7 if "\n" in label else 9
        away = -0.62 * size / side
        axes.text(i + FILL / 2, away, label, text)
        if i:
            axes.text(away, size - 1 - i + FILL / 2, label, text, rotation=90)
        ticks = MaxNLocator(3 if size > 4 else 5).tick_values(spans[i][0], sum(spans[i]))
        for tick, at in zip(ticks, scaled(i, np.asarray(ticks)), strict=True):
            if 0.03 < at < 0.97:
                frames.append(placed(size - 1, i, [(at, 0), (at, 0.04)]))
                axes.text(
                    i + at * FILL,
                    away / 16,
                    f"{tick:.4g}",
                    ha="center",
                    va="top",
                    size=8,
                    rotation=90,
                )
                if i:
                    frames.append(placed(i, 0, [(0, at), (0.04, at)]))
                    height = size - 1 - i + at * FILL
                    axes.text(away / 16, height, f"{tick:.4g}", ha="right", va="center", size=8)
        if name in truth:
            at = scaled(i, truth[name])
            marks += [placed(row, i, [(at, 0), (at, 1)]) for row in range(i, size)]
            marks += [placed(i, column, [(0, at), (1, at)]) for column in range(i)]
    axes.add_collection(LineCollection(frames, color="0.3", linewidth=0.6))
    axes.add_collection(LineCollection(marks, color="black", linewidth=1, linestyle=":"))
    handles = [Line2D([], [], color=colour) for colour in colours]
    handles += [Line2D([], [], color="black", linestyle=":")] * bool(marks)
    legend(axes, handles, [*posteriors, truth_label][: len(handles)], loc="upper right")
    return figure
