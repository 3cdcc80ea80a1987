import numpy as np

from bhpop.populations.registry import BUILT_IN
from bhpop.simulators.sources.resampling import each_population_weight

# The models that reference.json has values for.
_OTHERS = ("linear-truncated", "broken-power-law-two-peaks", "power-law-spline", "b-spline")
_OTHERS += ("metallicity-progenitor",)
REFERENCED = [name for name in BUILT_IN if name not in _OTHERS]


def assert_plots(result, *others):
    """Each `plot_*` method but `others` gives a figure with data."""
    names = {name for name in dir(result) if name.startswith("plot_")} - set(others)
    assert names
    for name in names:
        figure = getattr(result, name)()
        figure.draw_without_rendering()
        assert any(axes.has_data() for axes in figure.axes), name


def prior_at(model, sigmas):
    """Each free parameter's value so many standard deviations into its prior."""
    values = model.prior_map.values(np.outer(sigmas, np.ones(model.prior_map.dimensions)))
    return {name: values[name] for name in model.free_parameters}


def log_population_weights(model, draws, samples, place):
    return np.array(list(each_population_weight(model, draws, samples, place)))


def gaps(fit, expected):
    """Each quantile's error as a share of the 90% width, the largest first."""
    found = [
        (abs(fit.info["parameters"][name][key] - value) / (q["q95"] - q["q05"]), name, key)
        for name, q in expected.items()
        for key, value in q.items()
    ]
    return sorted(found, reverse=True)
