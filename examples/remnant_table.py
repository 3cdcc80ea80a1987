from pathlib import Path

import bhpop

table = bhpop.RemnantTable(Path(__file__).parent / "remnants.csv")
model = bhpop.progenitor_model("tabulated", remnant=table)
