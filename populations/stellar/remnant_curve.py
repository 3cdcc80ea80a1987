"""Joining the rows of one stellar track into a curve, across repeats, jumps and gaps.

Masses are in solar masses, and a remnant mass of zero means that none is left.
"""

import math

import numpy as np

from bhpop.populations.stellar.remnant_tracks import HEAVIEST_NEUTRON_STAR
from bhpop.runtime.errors import InputError

type Knot = tuple[float, float]
# The relative width of a jump, which single precision can still tell from none.
JUMP_WIDTH = 1e-6
# Rows of one progenitor mass are averaged if their remnants agree this well.
AGREEMENT = 0.1
# Black holes above the pair-instability gap are at least this heavy.
LIGHTEST_ABOVE_GAP = 80.0
# Lighter progenitors that leave nothing are ordinary supernovae, not the pair-instability gap.
LIGHTEST_IN_GAP = 50.0


def merged(place: str, progenitors: np.ndarray, remnants: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows by rising progenitor mass. Repeats are averaged, or become a jump if they mark one."""
    masses, groups, counts = np.unique(progenitors, return_inverse=True, return_counts=True)
    means = np.bincount(groups, remnants) / counts
    ordered = remnants[np.lexsort((remnants, groups))]
    lows, highs = ordered[np.cumsum(counts) - counts], ordered[np.cumsum(counts) - 1]
    split = np.flatnonzero(highs - lows > AGREEMENT * np.maximum(means, HEAVIEST_NEUTRON_STAR))
    before, after = means.copy(), means.copy()
    direction = -1 if progenitors[0] > progenitors[-1] else 1
    for row in split:
        before[row], after[row] = remnants[groups == row][::direction][[0, -1]]
        # The order of a jump's rows must agree with the track on either side of it.
        inner = 0 < row < len(masses) - 1
        agrees = inner and (after[row] - before[row]) * (means[row + 1] - means[row - 1]) >= 0
        if not agrees or len(split) > max(0.2 * len(masses), 1):
            raise InputError(
                f"{place}: progenitor mass {masses[row]:g} appears twice or more, with remnants "
                f"from {lows[row]:g} to {highs[row]:g}; keep one track, such as one metallicity, "
                "or take a progenitor mass that decides the remnant"
            )
    return (
        np.insert(masses, split + 1, masses[split] * (1 + JUMP_WIDTH)),
        np.insert(before, split + 1, after[split]),
    )


def knots(
    place: str, progenitors: np.ndarray, remnants: np.ndarray, max_step: float | None
) -> np.ndarray:
    """The rows, and more knots wherever a straight line would invent remnants; as two columns."""
    masses, left = progenitors.tolist(), remnants.tolist()
    steps = np.diff(progenitors).tolist()
    found: list[Knot] = []
    for row, step in enumerate(steps):
        found.append((masses[row], left[row]))
        nudge = min(JUMP_WIDTH * masses[row], step / 4)
        if _is_hole(place, masses, left, steps, row, max_step):
            found += [(masses[row] + nudge, 0.0), (masses[row + 1] - nudge, 0.0)]
        elif _is_jump(masses, left, row):
            edge = _jump_mass(masses, left, steps, row)
            found += [(edge - nudge / 2, left[row]), (edge + nudge / 2, left[row + 1])]
    return np.array([*found, (masses[-1], left[-1])])


def _is_hole(
    place: str,
    masses: list[float],
    remnants: list[float],
    steps: list[float],
    row: int,
    max_step: float | None,
) -> bool:
    """Whether the stars between this row and the next were left out because they leave nothing."""
    if max_step is not None:
        return steps[row] > max_step * (1 + JUMP_WIDTH)
    low, high = remnants[row : row + 2]
    if not low or not high:
        return False
    earlier, later = steps[max(row - 3, 0) : row], steps[row + 1 : row + 4]
    crosses_gap = bool(earlier) and high > LIGHTEST_ABOVE_GAP and low < 0.6 * high
    # Pulsations flatten or lower the track just before pair instability destroys the star.
    if crosses_gap and low <= remnants[row - 1]:
        return True
    wide = bool(earlier and later) and steps[row] > 10 * max(earlier + later)
    if wide or (crosses_gap and steps[row] > 2 * max(earlier)):
        raise InputError(
            f"{place}: has a gap, with no rows between progenitors of {masses[row]:g} and "
            f"{masses[row + 1]:g} M☉; give max_step={steps[row] * 0.9:.3g} if those stars leave "
            "nothing, or max_step=math.inf to interpolate across it"
        )
    return False


def _is_jump(masses: list[float], remnants: list[float], row: int) -> bool:
    """Whether this row and the next are different outcomes, with nothing in between."""
    first, second = remnants[row : row + 2]
    light, heavy = sorted((first, second))
    if light > HEAVIEST_NEUTRON_STAR or heavy <= 2 * light:
        return False
    if not second:
        # Ever stronger pulsations take a track down to zero without a jump.
        fall = (remnants[row - 1] - first) / (masses[row] - masses[row - 1]) if row else 0.0
        return 10 * fall < first / (masses[row + 1] - masses[row])
    if not first or second < first:
        return True
    # Fallback can turn neutron stars into black holes gradually, but not this fast.
    return math.log(second / first) > 5 * math.log(masses[row + 1] / masses[row])


def _jump_mass(masses: list[float], remnants: list[float], steps: list[float], row: int) -> float:
    """Halfway, but a remnant reaches no farther into a gap than towards its other neighbour."""
    reach = steps[row] / 2
    if not remnants[row]:
        return masses[row + 1] - min(steps[row : row + 2]) / 2
    if not remnants[row + 1]:
        reach = min(steps[max(row - 1, 0) : row + 1]) / 2
    return masses[row] + reach
