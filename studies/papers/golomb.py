"""The analyses of Golomb, Isi & Farr 2024 (G), arranged from bhpop's parts."""

from collections.abc import Mapping

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.posterior import Posterior
from bhpop.populations import registry
from bhpop.populations.core.binaries import COMPONENT_SPINS
from bhpop.populations.model import Model
from bhpop.studies.papers.quoted import Jobs, Row, have_spins, interval_row, probability_row
from bhpop.studies.posterior.carbon import MEASURED_S_300, GapEdge
from bhpop.studies.posterior.curves import PosteriorCurves

# The values of G's figures 1 to 3.
FIDUCIAL = {
    "a": 2,
    "b": 1,
    "c": 2.5,
    "m_tr": 35,
    "dm_max": 10,
    "sigma": 0.05,
    "log_f_pl": np.log(0.04),
}
FIDUCIAL_SPINS = "spins-fiducial"
DEPARTURES = (
    "The paper used Planck 2018 and an unbounded second-generation tail; here the cosmology is the "
    "LVK's, and the tail ends at 100 M☉ as the injections do. The paper does not state its wide "
    "prior on m_tr_dot; this is U(−50, 60), from its authors' code."
)
NOISE_NOTE = (
    " With them, the variance of ln L has a median of {median_variance:.2f} and exceeds 1 in "
    "{share_above_one:.0%} of the posterior. Above 5%, `bhpop fit` refuses; this one fit keeps "
    "only the paper's guard of 4N effective injections."
)


def jobs(
    events: Catalog, injections: Injections, spin_events: Catalog | None, edge: GapEdge
) -> Jobs:
    """Every fit of the paper. Those with spins take `spin_events`, if there are any."""
    chosen = {name: (model, events, injections) for name, model in models().items()}
    notes = {
        "Models": DEPARTURES,
        "Mass-gap edge": f"The paper's own fit is not printed; this is {edge.source}.",
        "Spins": "Figure 12 is left out: the data lack spin magnitudes and tilts (--spin-events).",
    }
    if spin_events or have_spins(COMPONENT_SPINS, events, injections):
        chosen = {
            n: (m, spin_events or events, injections) for n, m in spin_models().items()
        } | chosen
        source = f"{len(spin_events)} other sets of samples" if spin_events else "the same samples"
        notes["Spins"] = f"Figure 12 fits {source}, with and without the fiducial spins."
    return chosen, notes


def models() -> dict[str, Model]:
    """The paper's models without spins, by the name of their fit."""
    return {
        "progenitor": registry.model("progenitor"),
        "evolving": registry.model("evolving-progenitor"),
        "wide": registry.model("evolving-progenitor", priors={"m_tr_dot": "Uniform(-50, 60)"}),
        "power-law-peak": registry.model("power-law-peak", rate_law="madau-dickinson"),
    }


def spin_models() -> dict[str, Model]:
    """The two models of figure 12."""
    return {
        f"spins-{s}": registry.model("evolving-progenitor", spin=s) for s in ("none", "fiducial")
    }


def illustration(**changes: float) -> PosteriorCurves:
    """The evolving model at the fiducial values, as a posterior of one draw."""
    model = registry.model("evolving-progenitor")
    return PosteriorCurves(model, Posterior(model.complete(FIDUCIAL | {"m_tr_dot": 0.0} | changes)))


def numbers(
    fits: Mapping[str, PosteriorCurves], ess: Mapping[str, float], edge: GapEdge
) -> list[Row]:
    """Each number that the paper quotes, beside ours."""

    def draws(fit: str, name: str) -> np.ndarray:
        carbon = name in ("sigma_c12", "s_300", "extrapolated")
        posterior = fits[fit].posterior
        return edge.reaction_rate(posterior["m_bh_max"])[name] if carbon else posterior[name]

    rows = [
        interval_row(f"{fit}: {name}", paper, draws(fit, name), ess[fit])
        for fit, name, paper in (
            ("progenitor", "m_bh_max", "a peak near 35"),
            ("progenitor", "sigma", "at its lower limit, 0.05"),
            ("progenitor", "sigma_c12", "4.8 (2.0 to 7.9)"),
            ("evolving", "m_bh_max", "a peak near 35"),
            ("evolving", "sigma", "at its lower limit, 0.05"),
            ("evolving", "beta", "negative"),
            ("evolving", "m_tr_dot", "unconstrained in −2 to 8"),
            ("evolving", "lambda_z", "4.3 (2.7 to 5.9)"),
            ("evolving", "z_peak", "slightly above its prior's 1.9"),
            ("evolving", "sigma_c12", "5.2 (2.3 to 8.6)"),
            ("evolving", "s_300", "932 (351 to 2861)"),
            ("wide", "m_tr_dot", "(−20 to 36)"),
        )
    ]
    rows += [
        probability_row(f"evolving: {quantity}", paper, holds, ess["evolving"])
        for quantity, paper, holds in (
            (
                f"s_300 above the measured {MEASURED_S_300:g}",
                "above 99.9%",
                draws("evolving", "s_300") > MEASURED_S_300,
            ),
            ("sigma_c12 is extrapolated", "largely", draws("evolving", "extrapolated")),
        )
    ]
    rows += [
        interval_row(
            f"{fit}: rate at z = 0",
            "consistent between the two",
            fits[fit].rate_history([0]).draws[:, 0],
            ess[fit],
        )
        for fit in ("progenitor", "power-law-peak")
    ]
    return rows + [
        interval_row(f"{fit}: {name}", "unchanged by the spins", draws(fit, name), ess[fit])
        for name in ("m_bh_max", "lambda_z")
        for fit in spin_models()
        if fit in fits
    ]
