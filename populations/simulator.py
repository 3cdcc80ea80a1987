"""`bhpop.Simulator`: a model with draws and no density."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bhpop.populations.core.black_box import BlackBox, spins_among
from bhpop.populations.core.components import Component
from bhpop.populations.core.formula import Formula
from bhpop.populations.model import Model
from bhpop.runtime.errors import ModelError

PROBED_BINARIES = 256


def Simulator(
    name: str,
    draw: Callable[..., Mapping[str, np.ndarray]],
    *,
    parameters: Mapping[str, Any],
    rate: Component | None = None,
    mass_range: tuple[float, float] | None = None,
    **options: Any,
) -> Model:
    """A model of physics that has no density, for every command that needs none.

    Args:
        draw: `draw(rng, redshift, <parameters by name>)`, in plain NumPy. For an array of
            redshifts it returns a dict of arrays: source-frame `mass_1` and `mass_2` in M☉, and
            optionally spins and a `weight`, which multiplies each binary's rate.
        parameters: As for `Model`.
        rate: A rate law. Default: a rate that does not change with redshift.
        mass_range: Binaries with a mass outside it, in M☉, are dropped. Without it, the masses
            must lie between 2 and 100.
        options: Any other argument of `Model`, such as `max_redshift` or `derived`.
    """
    box = BlackBox(Formula(draw))
    if not {"rng", "redshift"} <= set(box.formula.inputs):
        raise ModelError(f"{name}: the first arguments of {box.name} must be rng and redshift")
    for argument in set(box.formula.inputs) - {"rng", "redshift", *parameters}:
        raise ModelError(f"{name}: {box.name} takes {argument!r}, which is not among parameters")
    model = Model(name, box, rate=rate, parameters=parameters, mass_range=mass_range, **options)
    redshift = np.linspace(0.01, model.limits.max_redshift, PROBED_BINARIES)
    first, second = (box.draw(np.random.default_rng(0), redshift, model.complete()) for _ in "12")
    if not all(np.allclose(column, second[key]) for key, column in first.items()):
        raise ModelError(
            f"{name}: {box.name} gives other binaries for the same seed; take all random numbers "
            "from its rng"
        )
    return replace(model, mass=replace(box, spins=spins_among(first)))
