"""gwpopulation on the same files, built without bhpop: the unit of time, and the tests' oracle.

Run as a subprocess, because gwpopulation sets JAX's precision for the whole process:

    python benchmarks/peer.py TASK REQUEST.json REPLY.json
"""

import logging
from importlib.metadata import version

import gwpopulation
import jax
import numpy as np
import pandas as pd
from gwpopulation.experimental.jax import JittedLikelihood
from gwpopulation.models.mass import (
    SinglePeakSmoothedMassDistribution,
    power_law_primary_mass_ratio,
)
from gwpopulation.models.redshift import PowerLawRedshift
from gwpopulation.models.spin import gaussian_chi_eff, iid_spin_orientation_gaussian_isotropic
from gwpopulation.utils import truncnorm
from gwpopulation.vt import ResamplingVT
from real_tables import distance_and_slope, read_real_data
from timing import median_seconds, serve

PRIORS = {
    "alpha": (-4, 12),
    "beta": (-2, 7),
    "mmin": (2, 10),
    "mmax": (30, 100),
    "lam": (0, 1),
    "mpp": (20, 50),
    "sigpp": (1, 10),
    "delta_m": (0, 10),
    "lamb": (-10, 10),
}
POWER_LAW = ("alpha", "beta", "mmin", "mmax", "lamb")
TYPICAL = {"alpha": 3.5, "beta": 1.6, "mmin": 5.2, "mmax": 86.0, "lam": 0.035}
TYPICAL |= {"mpp": 33.8, "sigpp": 3.4, "delta_m": 4.6, "lamb": 3.0}


def read_exported_data(path):
    with np.load(path) as file:
        columns = {name: file[name] for name in file}
    table = pd.DataFrame({n[7:]: v for n, v in columns.items() if n.startswith("events/")})
    events = [frame.drop(columns="event") for _, frame in table.groupby("event")]
    return events, {n[11:]: v for n, v in columns.items() if n.startswith("injections/")}


def gaussian_magnitudes(dataset, mu_chi, sigma_chi):
    first, second = (truncnorm(dataset[a], mu_chi, sigma_chi, 1, 0) for a in ("a_1", "a_2"))
    return first * second


def in_detector_frame(columns):
    """From source-frame columns in the LVK's cosmology, with their prior."""
    z = np.asarray(columns["redshift"])
    distance, slope = distance_and_slope(z)
    moved = {"mass_1_detector": columns["mass_1"] * (1 + z), "luminosity_distance": distance}
    moved["prior"] = columns["prior"] / ((1 + z) * slope)
    return {n: c for n, c in columns.items() if n not in ("mass_1", "redshift")} | moved


def population(request):
    from bilby.hyper.model import Model
    from gwpopulation.experimental.cosmo_models import CosmoModel

    grid = tuple(request.get("grid", (1000, 500)))
    mass = SinglePeakSmoothedMassDistribution(normalization_shape=grid)
    if request.get("cosmology"):
        redshift = PowerLawRedshift(z_max=request["max_redshift"], cosmo_model="FlatwCDM")
        # Its cache of the pairing's normalisation holds for one set of source-frame masses only.
        mass = SinglePeakSmoothedMassDistribution(normalization_shape=grid, cache=False)
        return CosmoModel([mass, redshift], cosmo_model="FlatwCDM")
    parts = [
        power_law_primary_mass_ratio if request.get("model") == "power-law" else mass,
        PowerLawRedshift(z_max=1.9, cosmo_model="Planck15_LAL"),
    ]
    if request.get("spins") == "components":
        parts += [gaussian_magnitudes, iid_spin_orientation_gaussian_isotropic]
    elif request.get("spins"):
        parts += [gaussian_chi_eff]
    return Model(parts, cache=False)


def build_likelihood(request, double):
    gwpopulation.set_backend("jax", enable_x64=double)
    if "exported" in request:
        events, injections = read_exported_data(request["exported"])
    else:
        events, injections = read_real_data(
            request["events"], request["injections"], request.get("spins", False)
        )
    if request.get("cosmology"):
        if heaviest := request.get("heaviest_sample"):
            for event in events:
                event.loc[event.mass_1 > heaviest, "prior"] = 1e30
        events = [pd.DataFrame(in_detector_frame(event)) for event in events]
        injections = in_detector_frame(injections)
    injections = {n: jax.numpy.asarray(v) if v.ndim else float(v) for n, v in injections.items()}
    selection = ResamplingVT(population(request), injections, n_events=len(events))
    hyper_prior = population(request)
    likelihood = gwpopulation.hyperpe.HyperparameterLikelihood(
        events, hyper_prior, selection_function=selection
    )
    # The interpolation caches cannot be filled under jit.
    for user, model in ((likelihood, hyper_prior), (selection, selection.model)):
        if isinstance(mass := model.models[0], SinglePeakSmoothedMassDistribution) and mass.cache:
            mass._cache_q_norms(user.data["mass_1"])
            mass.norm_p_q(beta=1.0, mmin=5.0, delta_m=3.0)
    return likelihood


def evaluate(request):
    """ln L, its variance, and the expected detections per unit local rate, at given points."""
    likelihood = build_likelihood(request, double=True)
    selection = likelihood.selection_function

    @jax.jit
    def at(point):
        value, variance = likelihood.ln_likelihood_and_variance(point)
        volume = selection.detection_efficiency(point)[0] * selection.surveyed_hypervolume(point)
        return {"log_likelihood": value, "variance": variance, "sensitive_volume": volume}

    return [jax.tree.map(float, at(point)) for point in request["points"]]


def calls(request):
    """Seconds for one value, one value with its gradient, and one resampled catalog."""
    likelihood = build_likelihood(request, double=False)
    selection = likelihood.selection_function
    value = jax.jit(likelihood.log_likelihood_ratio)
    gradient = jax.jit(jax.value_and_grad(likelihood.log_likelihood_ratio))

    @jax.jit
    def resample(point, key):
        weights = selection.model.prob(selection.data, **point) / selection.data["prior"]
        rows = jax.random.choice(key, len(weights), (100,), p=weights / weights.sum())
        return [selection.data[name][rows] for name in ("mass_1", "mass_ratio", "redshift")]

    def seconds(call, *more):
        return median_seconds(lambda: jax.block_until_ready(call(TYPICAL, *more)), 100)

    points = [TYPICAL | point for point in request["points"]]
    return {
        "value": seconds(value),
        "gradient": seconds(gradient),
        "resample": seconds(resample, jax.random.key(0)),
        "points": points,
        "at_points": [float(value(point)) for point in points],
    }


def value(request):
    """Seconds for one value."""
    call = jax.jit(build_likelihood(request, double=False).log_likelihood_ratio)
    return median_seconds(lambda: jax.block_until_ready(call(TYPICAL)), 30)


def fit(request):
    """The peer fit: nautilus at its leanest accurate setting, to 2,000 effective draws."""
    import nautilus

    likelihood = JittedLikelihood(build_likelihood(request, double=False))
    prior = nautilus.Prior()
    names = POWER_LAW if request["model"] == "power-law" else PRIORS
    for name in names:
        prior.add_parameter(name, dist=PRIORS[name])

    def log_likelihood(point):
        value = likelihood.log_likelihood_ratio({name: float(x) for name, x in point.items()})
        return value if value > -1e30 else -np.inf

    sampler = nautilus.Sampler(
        prior, log_likelihood, n_live=300, n_networks=1, seed=request["seed"]
    )
    sampler.run(n_eff=2000)
    draws, log_weights, _ = sampler.posterior()
    quantiles = np.quantile(
        draws, [0.05, 0.5, 0.95], axis=0, weights=np.exp(log_weights), method="inverted_cdf"
    )
    return {
        "calls": int(sampler.n_like),
        "parameters": {
            name: dict(zip(("q05", "median", "q95"), column.tolist(), strict=True))
            for name, column in zip(names, quantiles.T, strict=True)
        },
    }


def versions(request):
    return ", ".join(f"{name} {version(name)}" for name in ("gwpopulation", "jax"))


if __name__ == "__main__":
    logging.getLogger("bilby").setLevel(logging.ERROR)
    serve(evaluate=evaluate, calls=calls, value=value, fit=fit, versions=versions)
