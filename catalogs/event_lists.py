"""Which events belong in a population: the LVK's lists, thresholds, and observing runs."""

import re
from bisect import bisect
from collections.abc import Iterable, Mapping

from bhpop.runtime.errors import unknown

# Entries of an `origin`: the false-alarm threshold per year, and the runs that injections cover.
MAX_FAR, RUNS = "max_far", "runs"
# A date between each run and the next, as YYMMDD.
_RUN_NAMES = ("O1", "O2", "O3a", "O3b", "O4a", "O4b", "O4c")
_BETWEEN_RUNS = ("160601", "180101", "191015", "220101", "240301", "250129")

# Binary black holes below one false alarm a year (arXiv:2010.14533 and arXiv:2111.03634).
O1_O2 = """
GW150914_095045 GW151012_095443 GW151226_033853 GW170104_101158 GW170608_020116 GW170729_185629
GW170809_082821 GW170814_103043 GW170818_022509 GW170823_131358
"""
_O3A = """
GW190408_181802 GW190412_053044 GW190413_052954 GW190413_134308 GW190421_213856 GW190503_185404
GW190512_180714 GW190513_205428 GW190517_055101 GW190519_153544 GW190521_030229 GW190521_074359
GW190527_092055 GW190602_175927 GW190620_030421 GW190630_185205 GW190701_203306 GW190706_222641
GW190707_093326 GW190708_232457 GW190720_000836 GW190727_060333 GW190728_064510 GW190731_140936
GW190803_022701 GW190828_063405 GW190828_065509 GW190910_112807 GW190915_235702 GW190924_021846
GW190929_012149 GW190930_133541
"""
_GWTC2_ONLY = """
GW190424_180648 GW190514_065416
"""
_GWTC3_ONLY = """
GW190719_215514 GW190725_174728 GW190805_211137 GW190925_232845
"""
_O3B = """
GW191103_012549 GW191105_143521 GW191109_010717 GW191127_050227 GW191129_134029 GW191204_171526
GW191215_223052 GW191216_213338 GW191222_033537 GW191230_180458 GW200112_155838 GW200128_022011
GW200129_065458 GW200202_154313 GW200208_130117 GW200209_085452 GW200216_220804 GW200219_094415
GW200224_222234 GW200225_060421 GW200302_015811 GW200311_115853 GW200316_215756
"""
EVENT_LISTS = {
    "gwtc2": sorted((O1_O2 + _O3A + _GWTC2_ONLY).split()),
    "o3": sorted((_O3A + _GWTC3_ONLY + _O3B).split()),
    "gwtc3": sorted((O1_O2 + _O3A + _GWTC3_ONLY + _O3B).split()),
}


def event_list(name: str) -> list[str]:
    """By its name, or by its length: 44, 59 or 69."""
    for title, names in EVENT_LISTS.items():
        if name.lower().replace("-", "") in (title, str(len(names))):
            return names
    raise unknown("event list", name, EVENT_LISTS)


def passing(
    candidates: Mapping[str, Iterable[float]], max_far: float, min_secondary_mass: float
) -> list[str]:
    """Of (false-alarm rate, secondary mass) by name. An event that lacks either is left out."""
    return [
        n for n, (far, mass) in candidates.items() if far < max_far and mass > min_secondary_mass
    ]


def run_of(name: str) -> str | None:
    date = re.fullmatch(r"(?:GW|S)(\d{6})(_\d{6}|[a-z]*)", name)
    return _RUN_NAMES[bisect(_BETWEEN_RUNS, date[1])] if date else None
