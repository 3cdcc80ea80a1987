"""gwpopulation's cheapest model, `power_law_primary_mass_ratio`, as a user's model."""

import bhpop
from bhpop.populations.mass.simple import power_law_mass

peak = bhpop.model("power-law-peak")
masses = power_law_mass.renamed(m_min="mmin", m_max="mmax")
parameters = {name: peak.parameters[name] for name in ("alpha", "beta", "mmin", "mmax", "lamb")}
model = bhpop.Model("power-law", masses, rate=peak.rate, parameters=parameters)
