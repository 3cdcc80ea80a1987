"""The real data in gwpopulation's convention, read without bhpop."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from astropy.cosmology import FlatLambdaCDM

LVK = FlatLambdaCDM(H0=67.90, Om0=0.3065)
GRID = np.expm1(np.linspace(0, np.log(11), 4000))


def isotropic_chi_eff_prior(chi_eff, mass_ratio, max_spin, nodes=4000):
    """Density of chi_eff: the primary's aligned-spin density, averaged over the secondary's."""
    size = np.linspace(1e-9, 1, 100_001)
    secondary = np.interp((np.arange(nodes) + 0.5) / nodes, size * (1 - np.log(size)), size)
    secondary = max_spin * np.concatenate([-secondary, secondary])

    def cdf(spin):
        size = np.clip(np.abs(spin) / max_spin, 1e-12, 1)
        return np.sign(spin) * size * (1 - np.log(size)) / 2

    def at(q, chi, step=1e-3):
        primary = (1 + q) * chi[:, None] - q * secondary
        return (1 + q) * (cdf(primary + step) - cdf(primary - step)).mean(axis=1) / (2 * step)

    from scipy.interpolate import RegularGridInterpolator

    qs, chis = np.geomspace(0.02, 1.0001, 40), np.linspace(0, 1, 200) ** 1.5
    table = np.log(np.array([at(q, chis) for q in qs]) + 1e-12)
    lookup = RegularGridInterpolator((qs, chis), table, bounds_error=False, fill_value=None)
    return np.exp(lookup((mass_ratio, np.abs(chi_eff))))


def distance_and_slope(redshift):
    """The luminosity distance in Mpc, and its derivative."""
    distances = LVK.luminosity_distance(GRID).value
    return [np.interp(redshift, GRID, x) for x in (distances, np.gradient(distances, GRID))]


def read_real_event(path, spins):
    with h5py.File(path) as file:
        rows = file[next(iter(file))]["posterior_samples"][()]
    distance = rows["luminosity_distance"].astype(float)
    z = np.interp(distance, distance_and_slope(GRID)[0], GRID)
    mass_1, ratio = rows["mass_1"] / (1 + z), rows["mass_2"].astype(float) / rows["mass_1"]
    prior = distance**2 * distance_and_slope(z)[1] * (1 + z) ** 2 * mass_1
    columns = {"mass_1": mass_1, "mass_ratio": ratio, "redshift": z, "prior": prior / prior.mean()}
    if spins == "components":
        columns |= {f"a_{n}": rows[f"a_{n}"].astype(float) for n in (1, 2)}
        columns |= {f"cos_tilt_{n}": rows[f"cos_tilt_{n}"].astype(float) for n in (1, 2)}
    elif spins:
        columns["chi_eff"] = rows["chi_eff"].astype(float)
    return pd.DataFrame(columns)


def read_real_data(event_folders, injection_file, spins=False):
    paths = [path for folder in event_folders for path in sorted(Path(folder).glob("*.h5"))]
    events = [read_real_event(path, spins) for path in paths]
    with h5py.File(injection_file) as file:
        found = {name: np.asarray(file[name][()], float) for name in file}
    found["prior"] *= (2 * 0.998) ** 2
    names = ["mass_1", "mass_ratio", "redshift", "prior", "total_generated", "analysis_time"]
    injections = {name: found[name] for name in names}
    if spins == "components":
        injections |= {name: found[name] for name in ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")}
        injections["prior"] /= (2 * 0.998) ** 2
    elif spins:
        q = found["mass_ratio"]
        aligned = found["a_1"] * found["cos_tilt_1"] + q * found["a_2"] * found["cos_tilt_2"]
        injections["chi_eff"] = aligned / (1 + q)
        injections["prior"] *= isotropic_chi_eff_prior(injections["chi_eff"], q, 0.998)
        joined = pd.concat(events, keys=range(len(events)))
        joined["prior"] *= isotropic_chi_eff_prior(joined.chi_eff, joined.mass_ratio, 0.99)
        events = [frame for _, frame in joined.groupby(level=0)]
    return events, injections
