"""The LVK's default analysis of GWTC-4.0 (arXiv:2508.18083)."""

from collections.abc import Mapping

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.populations import registry
from bhpop.populations.core.binaries import COMPONENT_SPINS
from bhpop.studies.papers.quoted import Jobs, Row, have_spins, interval_row, probability_row
from bhpop.studies.posterior.curves import PosteriorCurves

MODEL = "broken-power-law-two-peaks"
DEFAULT, EFFECTIVE_SPIN = "default", "skew-chi-eff"
# Medians, and 90% intervals to the two figures that the paper gives.
PUBLISHED = {
    "alpha_1": "1.73 (−0.058 to 2.9)",
    "alpha_2": "4.51 (3.2 to 6.1)",
    "break_mass": "35.6 (23 to 48)",
    "mpp_1": "9.76 (8.5 to 10)",
    "sigpp_1": "0.649 (0.31 to 1.6)",
    "mpp_2": "32.8 (27 to 36)",
    "sigpp_2": "3.92 (1.3 to 9.0)",
    "lam_0": "0.361 (0.15 to 0.64)",
    "lam_1": "0.586 (0.32 to 0.80)",
    "mlow_1": "5.06 (3.2 to 8.2)",
    "delta_m_1": "4.32 (0.33 to 9.2)",
    "beta": "1.17 (0.17 to 2.4)",
    "mlow_2": "3.55 (3.0 to 4.9)",
    "delta_m_2": "4.91 (0.58 to 8.9)",
    "mu_chi": "0.085 (0.0078 to 0.22)",
    "sigma_chi": "0.33 (0.25 to 0.41)",
    "xi_spin": "0.65 (0.12 to 0.97)",
    "mu_spin": "0.43 (−0.36 to 0.94)",
    "sigma_spin": "1.2 (0.44 to 3.5)",
    "lamb": "3.17 (2.2 to 4.1)",
}


def jobs(events: Catalog, injections: Injections) -> Jobs:
    """The default model, with the spins that these data allow."""
    spins = {DEFAULT: "gaussian-components"}
    notes = {"Model": "The paper's priors and variance cut. The prior of mlow_1 is flat."}
    if not have_spins(COMPONENT_SPINS, events, injections):
        spins = {DEFAULT: "none"}
        notes["Spins"] = "The data lack spin magnitudes and tilts, so the default fit has no spins."
        if have_spins(["chi_eff"], events, injections):
            spins[EFFECTIVE_SPIN] = EFFECTIVE_SPIN
            notes["Spins"] += " The spin figure is from a second fit, with a skewed normal in χeff."
    return {n: (registry.model(MODEL, spin=s), events, injections) for n, s in spins.items()}, notes


def numbers(fits: Mapping[str, PosteriorCurves], ess: Mapping[str, float]) -> list[Row]:
    """Each published number that these fits give, beside ours."""
    fit, effective = fits[DEFAULT], ess[DEFAULT]
    draws, local = fit.posterior.draws, fit.rate_history([0]).draws[:, 0]
    steepening = draws["alpha_1"] - draws["alpha_2"]
    intervals = [(name, paper, draws[name]) for name, paper in PUBLISHED.items() if name in draws]
    intervals += [
        ("rate at z = 0", "16.2 (12 to 22)", local),
        ("alpha_1 − alpha_2", "−2.9 (−5.3 to −0.64)", steepening),
        ("mpp_2 + sigpp_2", "37 (34 to 40)", draws["mpp_2"] + draws["sigpp_2"]),
    ]
    rows = [interval_row(*row, effective) for row in intervals]
    rows.append(probability_row("alpha_1 below alpha_2", "97.7%", steepening < 0, effective))
    if EFFECTIVE_SPIN in fits:
        band = fits[EFFECTIVE_SPIN].spin_distribution()
        share = band.draws @ (band.x < 0) / band.draws.sum(axis=1)
        rows.append(interval_row("share with χeff < 0", "0.24 to 0.42", share, ess[EFFECTIVE_SPIN]))
    return rows
