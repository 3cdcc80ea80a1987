"""Which events belong in a population: the LVK's lists, thresholds, and observing runs."""

import math
import re
from bisect import bisect
from collections.abc import Iterable, Mapping
from itertools import batched

from bhpop.runtime.errors import unknown

# Entries of an `origin`: the false-alarm threshold per year, and the runs that injections cover.
MAX_FAR, RUNS = "max_far", "runs"
RUN_NAMES = ("O1", "O2", "O3a", "O3b", "O4a", "O4b", "O4c")
# A date between each run and the next, as YYMMDD.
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
# The alert names of the listed O3 events, and of the two with a short catalog name of their own.
_SUPEREVENTS = """
S190408an 181802 S190412m 053044 S190413i 052954 S190413ac 134308 S190421ar 213856 S190424ao 180648
S190425z 081805 S190503bf 185404 S190512at 180714 S190513bm 205428 S190514n 065416 S190517h 055101
S190519bj 153544 S190521g 030229 S190521r 074359 S190527w 092055 S190602aq 175927 S190620e 030421
S190630ag 185205 S190701ah 203306 S190706ai 222641 S190707q 093326 S190708ap 232457 S190719an 215514
S190720a 000836 S190725t 174728 S190727h 060333 S190728q 064510 S190731aa 140936 S190803e 022701
S190805bq 211137 S190814bv 211039 S190828j 063405 S190828l 065509 S190910s 112807 S190915ak 235702
S190924h 021846 S190925ad 232845 S190929d 012149 S190930s 133541 S191103a 012549 S191105e 143521
S191109d 010717 S191127p 050227 S191129u 134029 S191204r 171526 S191215w 223052 S191216ap 213338
S191222n 033537 S191230an 180458 S200112r 155838 S200128d 022011 S200129m 065458 S200202ac 154313
S200208q 130117 S200209ab 085452 S200216br 220804 S200219ac 094415 S200224ca 222234 S200225q 060421
S200302c 015811 S200311bg 115853 S200316bj 215756
"""
SUPEREVENTS = {
    alert: f"GW{alert[1:7]}_{time}" for alert, time in batched(_SUPEREVENTS.split(), 2, strict=True)
}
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
    """Of (false-alarm rate, secondary mass) by name. An event that lacks either is left out.

    Published rates are rounded, so one that is printed as the threshold passes.
    """
    return [
        name
        for name, (far, mass) in candidates.items()
        if (far < max_far or math.isclose(far, max_far)) and mass > min_secondary_mass
    ]


def date_of(name: str) -> str | None:
    """YYMMDD, from a name such as GW190521_030229, GW190521, GW170817A or S190521g."""
    match = re.fullmatch(r"(?:GW|S)(\d{6})(_\d{6}|[a-z]*)", name, re.I)
    return match[1] if match else None


def run_of(name: str) -> str | None:
    """The observing run of an event whose name carries a date."""
    date = date_of(name)
    return RUN_NAMES[bisect(_BETWEEN_RUNS, date)] if date else None
