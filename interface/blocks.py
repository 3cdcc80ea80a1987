"""Building blocks for components, safe in single precision and under `jax.grad`.

Each density is normalised, and is returned as its logarithm: −∞ outside its range.
"""

from bhpop.populations.core.blocks import (
    log_broken_power_law,
    log_normal,
    log_planck_taper,
    log_power_law,
    log_truncated_normal,
)

__all__ = [
    "log_broken_power_law",
    "log_normal",
    "log_planck_taper",
    "log_power_law",
    "log_truncated_normal",
]
