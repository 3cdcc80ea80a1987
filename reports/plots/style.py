"""The look that every figure shares."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
AXIS_LABELS = {
    "mass_1": "Primary mass m₁ (M☉)",
    "chirp_mass": "Chirp mass (M☉)",
    "mass_ratio": "Mass ratio q",
    "redshift": "Redshift z",
    "chi_eff": "Effective spin χeff",
    "chi_p": "Precessing spin χp",
    "a_1": "Primary spin magnitude",
    "a_2": "Secondary spin magnitude",
    "cos_tilt_1": "Cosine of the primary's tilt",
    "cos_tilt_2": "Cosine of the secondary's tilt",
}
RATE_UNIT = "Gpc⁻³ yr⁻¹"
# Names come from users, so a dollar sign must stay a dollar sign.
_SETTINGS: Any = {"text.parse_math": False, "font.size": 11, "legend.frameon": False}
_SETTINGS |= {"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 11}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Chart(Figure):
    """A figure that a notebook shows with no pyplot backend."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def styled[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Draw in bhpop's style, and leave the user's own settings alone."""

    @wraps(draw)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_SETTINGS):
            return draw(*arguments, **keywords)

    return wrapper


def panel(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Fixed margins: a layout engine would draw every figure twice."""
    figure = Chart((7, 4.2))
    axes = figure.add_axes((0.125, 0.135, 0.84, 0.835))
    axes.set(xlabel=x_label, ylabel=y_label)
    return figure, axes


def grid(rows: int, columns: int, legend_width: float = 0.0) -> tuple[Figure, list[Axes]]:
    """Panels row by row, with room in inches for a legend on their right."""
    size = (4.3 * columns + legend_width + 0.4, 3.3 * rows + 0.9)
    figure = Chart(size, layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).ravel())


def line_style(index: int) -> dict[str, Any]:
    """Distinct for 28 curves, and without colour for the first four."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def logarithmic(axes: Axes, direction: str, low: float, high: float) -> None:
    """Make the axis "x" or "y" logarithmic, with plain numbers as ticks."""
    axes.set(**{f"{direction}scale": "log", f"{direction}lim": (low, high)})
    axis = getattr(axes, f"{direction}axis")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 400 else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_tick))


def _tick(value: float, _: int) -> str:
    if 1e-3 <= value < 1e5:
        return f"{value:g}"
    leading, power = f"{value:.0e}".split("e")
    return ("10" if leading == "1" else f"{leading}×10") + str(int(power)).translate(_SUPERSCRIPTS)


def with_unit(name: str, units: Mapping[str, str]) -> str:
    """A name with its unit in brackets, if it has one."""
    return f"{name} ({units[name]})" if units.get(name) else name


def legend(
    axes: Axes | Figure, handles: Sequence[Any], labels: Sequence[str], **placement: Any
) -> None:
    """Explicit labels, because matplotlib hides those that start with an underscore."""
    axes.legend(handles, [f" {label}" for label in labels], fontsize=10, **placement)
