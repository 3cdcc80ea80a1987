import numpy as np

from bhpop.populations.registry import BUILT_IN
from bhpop.simulators.resampling import each_population_weight

# The models that reference.json has values for.
REFERENCED = [name for name in BUILT_IN if name != "linear-truncated"]


def log_population_weights(model, draws, samples, place):
    return np.array(list(each_population_weight(model, draws, samples, place)))
