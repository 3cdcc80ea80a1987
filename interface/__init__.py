"""Simulation-based inference on the population of merging black holes.

Names load on first use, so that the command line answers without importing JAX or torch.
"""

import lazy_loader

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
