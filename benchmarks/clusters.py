"""The CMC Cluster Catalog beside a power law. `speed.py` trains the emulator first."""

from pathlib import Path

import bhpop
from bhpop.components import power_law_mass, power_law_rate

cluster = bhpop.load_emulator(Path(__file__).parents[1] / "runs/bench/emulator").component()
model = bhpop.Model(
    "field-and-clusters",
    bhpop.mixture(field=power_law_mass * power_law_rate, cluster=cluster),
    parameters={"distance": 8, "stars": 8e5, "m_min": 5, "m_max": 100},
    mass_range=(2, 100),
)
