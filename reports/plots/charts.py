"""Figures of many catalogs or draws: curves against size, P-P plots and histograms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import kstwo

from bhpop.reports.plots.style import grid, legend, line_style, logarithmic, styled

SIZE_LABEL = "Events in the catalog"
# By label: values at each size; their errors or None; and any (size, value) that the line passes.
type Series = Mapping[str, tuple[Any, ...]]


def _against_size(axes: Axes, sizes: Sequence[int], series: Series) -> list[Any]:
    handles = []
    for index, (values, errors, *passed) in enumerate(series.values()):
        bars = errors or np.zeros(len(sizes))
        rows = sorted([*zip(sizes, values, bars, strict=True), *((*point, 0) for point in passed)])
        places, heights, bars = np.array(rows, float).T
        style = {"marker": "os^vD"[index % 5], "ms": 4, **line_style(index)}
        style["markevery"] = np.isin(places, sizes)
        # Error bars stand side by side, so that none hides another.
        places *= 1.02 ** (index - (len(series) - 1) / 2) if errors else 1
        handles.append(axes.errorbar(places, heights, bars if errors else None, **style))
    logarithmic(axes, "x", min(sizes) / 1.2, max(sizes) * 1.2)
    axes.set_xticks(sizes)
    axes.set_xlabel(SIZE_LABEL)
    return handles


@styled
def size_figure(
    sizes: Sequence[int],
    panels: Mapping[str, Series],
    y_label: str,
    levels: Sequence[float] = (),
    log: bool = False,
) -> Figure:
    """One titled panel for each set of curves, with dotted lines at `levels`."""
    figure, all_axes = grid(1, len(panels), legend_width=2.3)
    handles: dict[str, Any] = {}
    for axes, (title, series) in zip(all_axes, panels.items(), strict=True):
        handles |= zip(series, _against_size(axes, sizes, series), strict=True)
        for level in levels:
            axes.axhline(level, color="0.6", linestyle=":", linewidth=1, zorder=0)
        if log:
            values = np.concatenate([values for values, _ in series.values()])
            logarithmic(axes, "y", np.nanmin(values) / 1.5, np.nanmax(values) * 1.5)
        axes.set(title=title, ylabel=y_label)
    legend(figure, list(handles.values()), list(handles), loc="outside right center")
    return figure


@styled
def rank_figure(panels: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """P-P plots. A calibrated curve stays inside the grey band 99 times in 100."""
    figure, all_axes = grid(1, len(panels), legend_width=2.3)
    names = list(dict.fromkeys(name for ranks in panels.values() for name in ranks))
    handles: dict[str, Any] = {}
    for axes, (title, ranks) in zip(all_axes, panels.items(), strict=True):
        ends = np.array([0.0, 1.0])
        for name, column in ranks.items():
            steps = np.concatenate([[0], np.sort(column), [1]])
            shares = np.append(np.linspace(0, 1, len(column) + 1), 1)
            handles[name] = axes.step(
                steps, shares, where="post", lw=1, **line_style(names.index(name))
            )[0]
        margin = kstwo(len(column)).ppf(0.99)
        handles["99% band"] = axes.fill_between(
            ends, ends - margin, ends + margin, color="0.9", zorder=0
        )
        axes.set(
            title=title,
            xlim=ends,
            ylim=ends,
            xlabel="Rank of the truth",
            ylabel="Share of catalogs",
        )
    legend(figure, list(handles.values()), list(handles), loc="outside right center")
    return figure


def draw_histograms(
    axes: Axes, draws: Mapping[str, np.ndarray], x_label: str, log: bool = False
) -> None:
    """Whole numbers get a bin each. With `log`, the outermost bins hold the far tails too."""
    joined = np.concatenate(list(draws.values()))
    if np.issubdtype(joined.dtype, np.integer):
        edges = np.arange(joined.min(), joined.max() + 2) - 0.5
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif log:
        ends = np.array([np.quantile(column, [0.002, 0.998]) for column in draws.values()])
        edges = np.geomspace(ends.min(), ends.max(), 40)
        logarithmic(axes, "x", edges[0], edges[-1])
    else:
        edges = np.histogram_bin_edges(joined, 30)
    shares = [np.histogram(x.clip(edges[0], edges[-1]), edges)[0] / len(x) for x in draws.values()]
    handles = [axes.stairs(share, edges, lw=1.5, **line_style(i)) for i, share in enumerate(shares)]
    axes.set(
        xlabel=x_label,
        ylabel="Probability in each bin",
        ylim=(0, (1.1 + 0.13 * len(draws)) * np.max(shares)),
    )
    legend(axes, handles, list(draws), loc="upper right")
