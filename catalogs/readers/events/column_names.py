"""The names that event files give their columns."""

import re
from collections.abc import Mapping, Sequence

from bhpop.populations.core.binaries import SPIN_RANGES
from bhpop.runtime.storage.tables import column_key

MAP_HINT = "give other names with --columns NAME=COLUMN"
# Stated as the column of weights, this leaves a file's weights unread.
NO_COLUMN = "none"
_MASSES = tuple(
    mass + frame
    for frame in ("", "_source", "_detector")
    for mass in ("mass_1", "mass_2", "chirp_mass")
)
_DISTANCES = ("luminosity_distance", "redshift")
_CARTESIAN = tuple(f"spin_{body}{axis}" for body in (1, 2) for axis in "xy")
_SPINS = (*SPIN_RANGES, "tilt_1", "tilt_2", "chi_1", "chi_2", *_CARTESIAN)
PRIOR_COLUMNS = ("prior", "ln_prior")
_SUFFICIENT = ("mass_1", "mass_2", "luminosity_distance")
_PLAIN = (*_SUFFICIENT, "redshift", *_MASSES[2:], "mass_ratio", *_SPINS, *PRIOR_COLUMNS)
_DERIVED = {"redshift", *_MASSES[2:], "mass_ratio"}
MAPPABLE = (*_PLAIN, "weights", "log_weights")

_STEMS = ("weight", "weights", "wt", "w")
UNCLEAR_WEIGHTS = ("w",)
WEIGHTS = tuple(
    name
    for start in ("", "sample_", "importance_", "posterior_")
    for stem in _STEMS
    if (name := start + stem) not in UNCLEAR_WEIGHTS
)
LOG_WEIGHTS = tuple(start + stem for start in ("log", "log_", "ln", "ln_") for stem in _STEMS)
EVENT_NAMES = ("event", "event_name", "event_id")

# What PyCBC, RIFT and LALInference write. Their `q` and `z` have several meanings.
_OTHER_NAMES: dict[str, tuple[str, ...]] = {"chirp_mass": ("mchirp", "mc")}
_OTHER_NAMES["luminosity_distance"] = ("distance", "dist")
_OTHER_SPIN_NAMES: dict[str, tuple[str, ...]] = {}
for _n in (1, 2):
    _OTHER_NAMES[f"mass_{_n}"] = (f"mass{_n}", f"m{_n}")
    _OTHER_NAMES[f"mass_{_n}_source"] = (f"mass{_n}_source", f"m{_n}_source", f"srcmass{_n}")
    _OTHER_SPIN_NAMES |= {
        f"a_{_n}": (f"a{_n}", f"spin{_n}_a"),
        f"tilt_{_n}": (f"tilt{_n}", f"spin{_n}_polar"),
        f"cos_tilt_{_n}": (f"costilt{_n}",),
        f"chi_{_n}": (f"spin_{_n}z", f"spin{_n}z", f"a{_n}z"),
        **{f"spin_{_n}{axis}": (f"spin{_n}{axis}", f"a{_n}{axis}") for axis in "xy"},
    }
_ALL_WEIGHTS = (*WEIGHTS, *LOG_WEIGHTS, *UNCLEAR_WEIGHTS)
KNOWN_NAMES = (
    *_PLAIN,
    *_ALL_WEIGHTS,
    *EVENT_NAMES,
    *(name for names in (_OTHER_NAMES | _OTHER_SPIN_NAMES).values() for name in names),
)


def match_columns(
    names: Sequence[str], stated: Mapping[str, str], detector_frame: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """For each column that bhpop needs, its name among a file's `names`; and the part of the
    user's `stated` map that applied. That map prevails, then bhpop's names, then other programs'.

    `detector_frame` says that a bare `mass_1` is known to be in that frame.
    """
    free = {column_key(name): name for name in names}
    # Of names that differ only in case, the exact one.
    free |= {name: name for name in names if name in free}
    matched = {
        name: own if own in names else free[column_key(own)]
        for name, own in stated.items()
        if column_key(own) in free
    }
    applied = {name: stated[name] for name in matched}
    free = {key: name for key, name in free.items() if name not in matched.values()}
    if stated.get("weights") == NO_COLUMN:
        applied["weights"] = NO_COLUMN
    overruled = set(_ALL_WEIGHTS if applied.keys() & {"weights", "log_weights"} else ())
    if frames := {_frame(name) for name in applied if name in _MASSES}:
        overruled |= {name for name in _MASSES if _frame(name) not in frames}

    def add(spellings: Mapping[str, Sequence[str]]) -> None:
        for name, own in ((name, own) for name, others in spellings.items() for own in others):
            if own in free and name not in overruled:
                matched.setdefault(name, free[own])

    add({name: [name] for name in (*_PLAIN, *_ALL_WEIGHTS, *EVENT_NAMES)})
    if not (matched.keys() & set(_MASSES) and matched.keys() & set(_DISTANCES)):
        add(_OTHER_NAMES)
    add(_OTHER_SPIN_NAMES)
    # Released files have hundreds of columns, and each that is read costs time.
    spare = set(_CARTESIAN if "a_1" in matched and "a_2" in matched else ())
    if detector_frame and matched.keys() >= set(_SUFFICIENT) and not applied.keys() & _DERIVED:
        spare |= _DERIVED
    matched = {name: own for name, own in matched.items() if name not in spare}
    return matched, applied


def _frame(mass: str) -> str:
    return re.sub("mass_[12]|chirp_mass", "", mass)
