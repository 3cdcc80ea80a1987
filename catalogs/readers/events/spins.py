"""From a file's spin columns to the spins that a fit may use, with their prior."""

from collections.abc import Mapping

import numpy as np

from bhpop.catalogs.readers.events.choices import Choices
from bhpop.catalogs.readers.events.sampling_priors import Stored
from bhpop.catalogs.readers.events.spin_priors import (
    ALIGNED_UNIFORM,
    FIXED,
    ISOTROPIC,
    OTHER,
    RELEASED_MAX_SPIN,
    SpinPrior,
)
from bhpop.populations.core.binaries import COMPONENT_SPINS, SPIN_RANGES
from bhpop.runtime.errors import InputError

type Columns = Mapping[str, np.ndarray]


def read_spins(
    columns: Columns, ratio: np.ndarray, stored: Stored, choices: Choices, place: str
) -> tuple[dict[str, np.ndarray], SpinPrior, np.ndarray | float]:
    """The spins whose prior can be divided out, that prior, and its share of `log_prior`."""
    known = _derived(columns, ratio)
    # A run that stores its other priors, and none for spins, did not sample them.
    unsampled = SpinPrior(FIXED) if stored and not choices.spin_prior else None
    prior = SpinPrior.stored(stored) or unsampled or _stated(known, choices, place)
    if prior.kind == OTHER and choices.spin_prior != ISOTROPIC:
        raise InputError(
            f"{place}: its spin prior is not one that bhpop can divide out; save the samples as a "
            "table with a prior column, or state --spin-prior isotropic to fit it without spins "
            "as if they had been isotropic"
        )
    if prior.kind in (FIXED, OTHER):
        return {}, SpinPrior(ISOTROPIC if prior.kind == OTHER else FIXED), 0.0
    if prior.aligned and known.keys() >= set(COMPONENT_SPINS):
        along = {f"chi_{body}": known[f"a_{body}"] * known[f"cos_tilt_{body}"] for body in (1, 2)}
        known = _derived(along | known, ratio)
    if prior.kind == ALIGNED_UNIFORM and "chi_eff" not in known:
        raise InputError(f"{place}: dividing out its spin prior takes chi_eff, or chi_1 and chi_2")
    usable = ["chi_eff"] if prior.aligned else SPIN_RANGES
    spins = {name: known[name] for name in usable if name in known}
    # An analysis without precession may list chi_p as zeros or blanks.
    if not np.any(spins.get("chi_p", 0) > 0):
        spins.pop("chi_p", None)
    return spins, prior, prior.log_over_isotropic(known, ratio, place)


def _derived(columns: Columns, ratio: np.ndarray) -> dict[str, np.ndarray]:
    """The columns, with the magnitudes, tilts and chi_eff that follow from them."""
    derived = {}
    for body in (1, 2):
        vector = [columns.get(name) for name in (f"spin_{body}x", f"spin_{body}y", f"chi_{body}")]
        if f"tilt_{body}" in columns:
            derived[f"cos_tilt_{body}"] = np.cos(columns[f"tilt_{body}"])
        elif all(component is not None for component in vector):
            x, y, z = np.array(vector)
            derived[f"a_{body}"] = np.sqrt(x**2 + y**2 + z**2)
            derived[f"cos_tilt_{body}"] = np.cos(np.arctan2(np.hypot(x, y), z))
    if "chi_1" in columns and "chi_2" in columns:
        derived["chi_eff"] = (columns["chi_1"] + ratio * columns["chi_2"]) / (1 + ratio)
    return derived | dict(columns)


def _stated(known: Columns, choices: Choices, place: str) -> SpinPrior:
    """Precessing analyses nearly all have isotropic priors; aligned ones have either kind."""
    tilts = [known[name] for name in ("cos_tilt_1", "cos_tilt_2") if name in known]
    precessing = any((np.abs(tilt) < 1 - 1e-6).any() for tilt in tilts)
    spinning = any(known[n].any() for n in ("chi_1", "chi_2", "a_1", "a_2") if n in known)
    aligned = spinning and not precessing and bool(tilts or {"chi_1", "chi_2"} & known.keys())
    if aligned and not choices.spin_prior:
        raise InputError(
            f"{place}: cannot tell the prior of its aligned spins; state --spin-prior "
            "aligned-uniform if each is flat, or isotropic if they are the components of isotropic "
            "spins (bilby's AlignedSpin)"
        )
    if precessing and choices.spin_prior == ALIGNED_UNIFORM:
        raise InputError(f"{place}: its spins are tilted, so their prior is not {ALIGNED_UNIFORM}")
    kind = choices.spin_prior or ISOTROPIC
    max_spin = float(choices.max_spin or RELEASED_MAX_SPIN)
    return SpinPrior(kind, max_spin, aligned or kind == ALIGNED_UNIFORM)
