"""Simulation-based inference on the population of merging black holes.

Names load on first use, so that the command line answers without importing JAX or torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bhpop.calibrating import Calibration, calibrate, detector
    from bhpop.catalogs.event_files import read_events
    from bhpop.catalogs.export import to_gwpopulation
    from bhpop.catalogs.injection_files import read_injections
    from bhpop.checking import Check, check
    from bhpop.comparing import Comparison, compare
    from bhpop.crosschecking import Crosscheck, crosscheck
    from bhpop.demonstrating import demo
    from bhpop.estimating import Training, estimator, infer, train
    from bhpop.exporting import SavedCatalog, download, export
    from bhpop.fitting import Fit, fit, load_fit
    from bhpop.forecasting import Forecast, forecast
    from bhpop.likelihood.exact import Likelihood
    from bhpop.listing import models
    from bhpop.populations.model import Model
    from bhpop.populations.parts import density, log_density
    from bhpop.populations.priors import Parameter
    from bhpop.populations.progenitor import progenitor_model
    from bhpop.populations.registry import model
    from bhpop.populations.remnant_table import RemnantTable
    from bhpop.recovering import Recovery, recover
    from bhpop.reproducing import Reproduction, reproduce
    from bhpop.runtime.errors import BhpopError
    from bhpop.runtime.progress import show_progress
    from bhpop.simulating import Simulation, simulate
    from bhpop.simulators.observing import simulate_batches
    from bhpop.simulators.resampling import resample_injections
    from bhpop.studies.model_checks import verify_model

_HOMES = {
    "calibrating": ("Calibration", "calibrate", "detector"),
    "catalogs.event_files": ("read_events",),
    "catalogs.export": ("to_gwpopulation",),
    "catalogs.injection_files": ("read_injections",),
    "checking": ("Check", "check"),
    "comparing": ("Comparison", "compare"),
    "crosschecking": ("Crosscheck", "crosscheck"),
    "demonstrating": ("demo",),
    "estimating": ("Training", "estimator", "infer", "train"),
    "exporting": ("SavedCatalog", "download", "export"),
    "fitting": ("Fit", "fit", "load_fit"),
    "forecasting": ("Forecast", "forecast"),
    "likelihood.exact": ("Likelihood",),
    "listing": ("models",),
    "populations.model": ("Model",),
    "populations.parts": ("density", "log_density"),
    "populations.priors": ("Parameter",),
    "populations.progenitor": ("progenitor_model",),
    "populations.registry": ("model",),
    "populations.remnant_table": ("RemnantTable",),
    "recovering": ("Recovery", "recover"),
    "reproducing": ("Reproduction", "reproduce"),
    "runtime.errors": ("BhpopError",),
    "runtime.progress": ("show_progress",),
    "simulating": ("Simulation", "simulate"),
    "simulators.observing": ("simulate_batches",),
    "simulators.resampling": ("resample_injections",),
    "studies.model_checks": ("verify_model",),
}
__all__ = [
    "BhpopError",
    "Calibration",
    "Check",
    "Comparison",
    "Crosscheck",
    "Fit",
    "Forecast",
    "Likelihood",
    "Model",
    "Parameter",
    "Recovery",
    "RemnantTable",
    "Reproduction",
    "SavedCatalog",
    "Simulation",
    "Training",
    "calibrate",
    "check",
    "compare",
    "crosscheck",
    "demo",
    "density",
    "detector",
    "download",
    "estimator",
    "export",
    "fit",
    "forecast",
    "infer",
    "load_fit",
    "log_density",
    "model",
    "models",
    "progenitor_model",
    "read_events",
    "read_injections",
    "recover",
    "reproduce",
    "resample_injections",
    "show_progress",
    "simulate",
    "simulate_batches",
    "to_gwpopulation",
    "train",
    "verify_model",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"bhpop.{module}"), name)
    raise AttributeError(f"module 'bhpop' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
