"""The analyses of Fishbach et al. 2021 (F), arranged from bhpop's parts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bhpop.catalogs.events import Catalog
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.weights import weighted_quantiles
from bhpop.likelihood.exact import Likelihood
from bhpop.populations import registry
from bhpop.populations.redshift.cosmology import Cosmology
from bhpop.simulators.detector.sensitivity import HORIZON_PROBABILITY, Detector
from bhpop.studies.forecast.targets import Data
from bhpop.studies.papers.quoted import Jobs, Row, have_spins, interval_row, probability_row
from bhpop.studies.posterior.curves import Band, PosteriorCurves
from bhpop.studies.posterior.predictive import Predictions
from bhpop.studies.posterior.redshift_bins import HEAVY, detection_expectations, percentile_estimate
from bhpop.studies.posterior.robustness import thinned

TRUNCATED, BINNED, EVOLVING = "truncated", "binned-truncated", "evolving-truncated"
BROKEN, EVOLVING_BROKEN = "broken-power-law", "evolving-broken-power-law"
SLOPE, LINEAR = "evolving-slope-broken-power-law", "linear-truncated"
MODELS = (TRUNCATED, BINNED, EVOLVING, BROKEN, EVOLVING_BROKEN, SLOPE)
HEAVIEST = "GW190521_030229"
WITHOUT = "-without-GW190521"
THINNING = {f"{LINEAR}-thinned-{share:.0%}".rstrip("%"): share for share in (0.0, 0.5, 0.9)}
CHECK_DRAWS = 512
DEPARTURES = (
    "The paper used Planck 2015; here the cosmology is the LVK's. Its test of the sensitivity used "
    "O3a alone and does not state its priors; here that test uses all events, with the priors of "
    "linear-truncated."
)


def jobs(events: Catalog, injections: Injections) -> Jobs:
    """Every fit of the paper, with its spin model if the data have chi_eff."""
    spin = "gaussian-chi-eff" if have_spins(["chi_eff"], events, injections) else None
    models = {name: registry.model(name, spin=spin) for name in (*MODELS, LINEAR)}
    sets = {"": events, WITHOUT: events.without(HEAVIEST)}
    chosen = {n + tag: (models[n], kept, injections) for n in MODELS for tag, kept in sets.items()}
    for name, share in THINNING.items():
        fewer = thinned(injections, share, 100.0, 0.4, models[LINEAR].cosmology)
        chosen[name] = (models[LINEAR], events, fewer)
    absent = "Not modelled, as some data lack χeff; the paper fitted it."
    return chosen, {
        "Models": DEPARTURES,
        "Spins": "A Gaussian in χeff, as in the paper." if spin else absent,
    }


@dataclass(frozen=True)
class Checks:
    """By model: predicted catalogs; and without Poisson noise, percentile gaps and heavy shares."""

    predictions: dict[str, Predictions]
    gaps: dict[str, Band]
    heavy: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, fits: Mapping[str, PosteriorCurves], data: Data, rng: np.random.Generator
    ) -> Checks:
        """For the four models that the paper checks."""
        checks = cls({}, {}, {})
        for name in (TRUNCATED, BROKEN, EVOLVING, EVOLVING_BROKEN):
            model, posterior = fits[name].model, fits[name].posterior
            checks.predictions[name] = Predictions.of(
                Likelihood(model, *data), posterior, CHECK_DRAWS, rng
            )
            if name in (BROKEN, EVOLVING):
                values = model.values_of(posterior.spread(CHECK_DRAWS).draws)
                checks.gaps[name], checks.heavy[name] = detection_expectations(
                    model, values, data[1]
                )
        return checks

    def heavy_ratio(self, name: str) -> np.ndarray:
        """For each draw, heavy detections at high redshift over those at low."""
        return np.asarray(self.heavy[name][:, 1] / self.heavy[name][:, 0].clip(1e-12))


def reach(detector: Detector, cosmology: Cosmology) -> dict[str, np.ndarray]:
    """For equal masses at a constant rate: the horizon, and the median redshift of detections."""
    masses, z = np.geomspace(3, 150, 60), np.linspace(0.002, 2.5, 1000)
    stretched = masses[:, None] * (1 + z)
    chance = detector.detection_probability(stretched, stretched, np.exp(cosmology.log_distance(z)))
    weights = chance * np.exp(cosmology.log_spacetime_volume(z))
    return {
        "mass": masses,
        "horizon": z[np.sum(chance > HORIZON_PROBABILITY, axis=1) - 1],
        "median": np.array([weighted_quantiles(z, row, np.array(0.5)) for row in weights]),
    }


def numbers(
    fits: Mapping[str, PosteriorCurves], ess: Mapping[str, float], checks: Checks
) -> list[Row]:
    """Each number that the paper quotes, beside ours."""

    def growth(fit: str) -> np.ndarray:
        return np.asarray(fits[fit].growth())

    def heavy_rate(z: float) -> np.ndarray:
        return fits[EVOLVING].rate_history([z], above=HEAVY).draws[:, 0]

    plain = checks.predictions[TRUNCATED]
    excess = {
        side: plain.predicted.by_bin()[side][:, -1] - m[:, -1]
        for side, m in plain.observed.by_bin().items()
    }
    near_heavy = (checks.predictions[BROKEN].predicted.by_bin()["low"] > HEAVY).sum(axis=1)
    intervals = [
        *(
            (fit, name, paper, fits[fit].posterior[name])
            for fit, name, paper in (
                (BINNED, "m_break_low", "45 (40 to 58)"),
                (BINNED, "m_break_high", "80 (67 to 96)"),
                (BROKEN, "m_break", "38 (30 to 53)"),
                (BROKEN, "kappa", "2.1 (0.2 to 4.3)"),
                (EVOLVING, "kappa", "0.0 (−2.6 to 2.4)"),
            )
        ),
        (BINNED, "rise of the cut-off", "35 (18 to 52)", growth(BINNED)),
        (BINNED + WITHOUT, "rise of the cut-off", "16 (1 to 28)", growth(BINNED + WITHOUT)),
        (EVOLVING, "rate above 45 M☉ at z = 0", "below about 0.01", heavy_rate(0.0)),
        (EVOLVING, "rate above 45 M☉ at z = 1", "about 10", heavy_rate(1.0)),
        (TRUNCATED, "median observed redshift", "0.37", np.median(plain.observed.redshift, axis=1)),
        (TRUNCATED, "excess of the largest predicted m₁ at low z", "18 (−4 to 36)", excess["low"]),
        (TRUNCATED, "the same at high z", "about 2", excess["high"]),
        (
            BROKEN,
            "heavy events at high z for each at low z",
            "below about 5",
            checks.heavy_ratio(BROKEN),
        ),
    ]
    credibilities = {
        EVOLVING: "above 99.9%",
        BINNED: "99.4%",
        EVOLVING_BROKEN: "83%",
        SLOPE: "consistent with none",
        EVOLVING + WITHOUT: "96.4%",
        BINNED + WITHOUT: "95.2%",
        EVOLVING_BROKEN + WITHOUT: "slightly weaker",
        SLOPE + WITHOUT: "not quoted",
        **dict.fromkeys(THINNING, "the preference remains"),
    }
    probabilities = [
        *(
            (fit, "credibility of growth", paper, growth(fit) > 0)
            for fit, paper in credibilities.items()
        ),
        (TRUNCATED, "overpredicts the largest m₁ at low z", "91%", excess["low"] > 0),
        (BROKEN, "predicts no heavy event at low z", "15%", near_heavy == 0),
        (BROKEN, "predicts at most one", "38%", near_heavy <= 1),
    ]
    rows = [
        row(f"{fit}: {quantity}", paper, draws, ess[fit])
        for row, entries in ((interval_row, intervals), (probability_row, probabilities))
        for fit, quantity, paper, draws in entries
    ]
    return [*rows, _size_row(checks)]


def _size_row(checks: Checks) -> Row:
    """Its error is the spread over resampled posterior draws."""
    rng, bands = np.random.default_rng(0), list(checks.gaps.values())
    again = [
        percentile_estimate(*(Band(b.x, rng.choice(b.draws, len(b.draws))) for b in bands))
        for _ in range(100)
    ]
    sizes = np.array([estimate["n_events"] for estimate in again], float)
    return {
        "quantity": "events at which the bands of figure 11 part",
        "paper": "about 100",
        "value": percentile_estimate(*bands)["n_events"],
        "error": float(sizes.std()) if np.isfinite(sizes).all() else None,
    }
