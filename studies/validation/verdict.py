"""The verdict of a cross-check: which route, if either, is at fault.

Each test sets the truth against one route's own draws, so a fault in one route cannot raise a false
alarm in the other.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr

from bhpop.studies.validation.ranks import LOG_LIKELIHOOD, normal_scores

FALSE_ALARM = 0.01
# ln(neural density / exact density). Under a right likelihood the truth's rank in it is uniform,
# however poor the network. Under a wrong one, the truth lies where only the network expects it.
CONTRAST = "network over likelihood"
# The truth's mean ln L, in standard deviations above the network's draws, that is put down to a
# network that is merely wider. One that returns the prior has nearly three.
TOLERATED_LOG_LIKELIHOOD = 1.5
type Ranks = Mapping[str, np.ndarray]


def _above(ranks: np.ndarray, level: float = 0.0) -> float:
    return float(ndtr((level - normal_scores(ranks).mean()) * len(ranks) ** 0.5))


def _off_centre_or_narrow(ranks: Ranks) -> dict[str, float]:
    """Intervals that are too wide only make these p-values larger."""
    tests = {}
    for name, column in ranks.items():
        tests[f"bias in {name}"] = 2 * min(_above(column), _above(1 - column))
        squares = (normal_scores(column) ** 2).sum()
        tests[f"intervals of {name} too narrow"] = float(chdtrc(len(column), squares))
    return tests


def _finding(main: tuple[str, float], others: Mapping[str, float]) -> dict[str, Any]:
    """Half of a route's false alarms go to its `main` test, and half to all the others."""
    adjusted = {name: 2 * len(others) * p for name, p in others.items()} | {main[0]: 2 * main[1]}
    worst = min(adjusted, key=adjusted.__getitem__)
    p_value = min(adjusted[worst], 1.0)
    return {"passes": p_value > FALSE_ALARM / 2, "p_value": p_value, "worst_test": worst}


def verdict(exact: Ranks, neural: Ranks, widest: float) -> dict[str, Any]:
    """`widest` is the largest median ratio of neural to exact width."""
    others = {name: column for name, column in exact.items() if name != CONTRAST}
    likelihood = _finding(
        ("the network predicts the truth better than it does", _above(exact[CONTRAST])),
        _off_centre_or_narrow(others),
    )
    # A wrong likelihood is no yardstick for the network's information.
    missed = (
        _above(neural[LOG_LIKELIHOOD], TOLERATED_LOG_LIKELIHOOD) if likelihood["passes"] else 1.0
    )
    network = _finding(
        ("it misses most of the information in the data", missed),
        _off_centre_or_narrow({n: column for n, column in neural.items() if n != LOG_LIKELIHOOD}),
    )
    faults = [
        f"The {route} fails: {finding['worst_test']} (p = {finding['p_value']:.1g})."
        for route, finding in (("likelihood", likelihood), ("network", network))
        if not finding["passes"]
    ]
    fine = (
        f"Neither route is biased; the network's widths are at most "
        f"{widest:.2f} times the exact ones."
    )
    return {
        "passes": not faults,
        "false_alarm_rate": FALSE_ALARM,
        "likelihood": likelihood,
        "network": network,
        "text": f"{' '.join(faults) or fine} The false-alarm rate is {FALSE_ALARM:.0%}.",
    }
