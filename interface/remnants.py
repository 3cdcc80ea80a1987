"""Published remnant maps, for `progenitor_model(remnant=...)`.

`progenitor_mass` is the carbon-oxygen core's, and `star_mass` is by default the helium core's.
Masses are in M☉.
"""

from bhpop.populations.stellar.recipes import (
    farmer_2019,
    fryer_2012_delayed,
    fryer_2012_rapid,
    fryer_2022,
    marchant_2019,
    renzo_2022,
)

__all__ = [
    "farmer_2019",
    "fryer_2012_delayed",
    "fryer_2012_rapid",
    "fryer_2022",
    "marchant_2019",
    "renzo_2022",
]
