"""Writers of the LVK's file layouts, built from their descriptions and astropy alone."""

import json

import h5py
import numpy as np
from astropy.cosmology import FlatLambdaCDM

LVK = FlatLambdaCDM(67.9, 0.3065)
YEAR = 31_557_600
_Z = np.geomspace(1e-4, 12, 4000)
_DISTANCE = LVK.luminosity_distance(_Z).value
CARTESIAN = [f"spin{body}{axis}" for body in (1, 2) for axis in "xyz"]
POLAR = [f"spin{b}_{x}" for b in (1, 2) for x in ("magnitude", "polar_angle", "azimuthal_angle")]
JOINT = "lnpdraw_mass1_source_mass2_source_redshift_"


def redshift(distance):
    return np.exp(np.interp(np.log(distance), np.log(_DISTANCE), np.log(_Z)))


def distance_slope(z):
    return LVK.luminosity_distance(z).value / (1 + z) + (1 + z) * 299792.458 / LVK.H(z).value


def distance_density(distance, kind):
    if kind == "euclidean":
        return distance**2
    z = redshift(distance)
    per_redshift = LVK.differential_comoving_volume(z).value / (1 + z) ** (kind == "source-frame")
    return per_redshift / distance_slope(z)


def records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def write_pesummary(path, columns, labels=("C01:Mixed",), priors=None):
    """The first label holds the samples, and the others decoys. `priors` go to the last."""
    with h5py.File(path, "w") as file:
        file["version/pesummary"] = [b"1"]
        for place, label in enumerate(labels):
            shown = {
                name: column * (1 + place * ("mass" in name)) for name, column in columns.items()
            }
            file[f"{label}/posterior_samples"] = records(shown)
        for name, text in (priors or {}).items():
            file[f"{labels[-1]}/priors/analytic/{name}"] = np.array([text], "S")


def write_old_pesummary(path, columns):
    with h5py.File(path, "w") as file:
        file["posterior_samples/PublicationSamples/parameter_names"] = np.array(list(columns), "S")
        file["posterior_samples/PublicationSamples/samples"] = np.column_stack(
            list(columns.values())
        )


def write_gwtc1(path, columns):
    names = ("m1_detector_frame_Msun", "m2_detector_frame_Msun", "luminosity_distance_Mpc")
    with h5py.File(path, "w") as file:
        file["Overall_posterior"] = records(dict(zip(names, columns.values(), strict=False)))
        file["prior"] = file["Overall_posterior"][:3]


def write_bilby(path, columns, distance="PowerLaw"):
    def prior(name, **arguments):
        return {"__prior__": True, "__module__": "bilby", "__name__": name, "kwargs": arguments}

    priors = {"mass_1": prior("Uniform"), "mass_2": prior("Uniform"), "__prior_dict__": True}
    priors["luminosity_distance"] = prior(distance, alpha=2, cosmology="Planck15_LAL")
    content = {name: column.tolist() for name, column in columns.items()}
    path.write_text(json.dumps({"posterior": {"content": content}, "priors": priors}))


def write_csv(path, columns, separator=","):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, "%.9g", separator, header=separator.join(columns), comments="")


def lvk_columns(found, form, rng):
    """From gwpopulation's convention: source masses, spins in `form`, and the density over them."""
    m1 = found["mass_1"]
    columns = {
        "mass1_source": m1,
        "mass2_source": m1 * found["mass_ratio"],
        "redshift": found["redshift"],
    }
    density = found["prior"] / m1
    for body in (1, 2):
        size, tilt = found[f"a_{body}"], np.arccos(found[f"cos_tilt_{body}"])
        azimuth = rng.uniform(0, 2 * np.pi, len(m1))
        if form == "polar":
            columns |= dict(zip(POLAR[3 * body - 3 :], (size, tilt, azimuth), strict=False))
            density = density * np.sin(tilt).clip(1e-12) / (2 * np.pi)
        elif form == "cartesian":
            parts = (np.sin(tilt) * np.cos(azimuth), np.sin(tilt) * np.sin(azimuth), np.cos(tilt))
            columns |= {f"spin{body}{axis}": size * x for axis, x in zip("xyz", parts, strict=True)}
            density = density / (2 * np.pi * size**2)
        else:
            columns[f"spin{body}z"] = aligned = size * np.cos(tilt)
            density = density * np.log(0.998 / np.abs(aligned))
    return columns, density


def with_missed(columns, missed):
    """Each row again, made heavier and marked as `missed`."""
    changed = missed | {"mass1_source": 1.5 * columns["mass1_source"]}
    return {
        n: np.append(c, np.broadcast_to(changed.get(n, c), c.shape)) for n, c in columns.items()
    }


def write_injections(path, found, layout, seed=0):
    rng = np.random.default_rng(seed)
    form = {"o3a": "aligned", "o4a": "polar", "cumulative-polar": "polar"}.get(layout, "cartesian")
    columns, density = lvk_columns(found, form, rng)
    count, seconds = len(density), found["analysis_time"] * YEAR
    first, early = rng.random(count) < 0.5, rng.random(count) < 0.2
    weights = rng.uniform(0.4, 5, count)
    with h5py.File(path, "w") as file:
        file.attrs["total_generated"] = found["total_generated"]
        if layout in ("o3a", "o3", "mixture"):
            file.attrs["analysis_time_s"] = seconds
            columns |= {
                "ifar_gstlal": np.where(first, 5.0, 0.5),
                "ifar_cwb": np.where(first, 0, 2.0),
            }
            columns |= {"sampling_pdf": density, "optimal_snr_net": np.full(count, 12.0)}
            missed = {"ifar_gstlal": 0.9, "ifar_cwb": 0.0}
            if layout == "mixture":
                columns |= {"name": np.where(early, np.where(first, b"o1", b"o2"), b"o3")}
                columns |= {n: np.where(early, 0, columns[n]) for n in missed}
                columns |= {"mixture_weight": weights, "sampling_pdf": density * weights}
                missed["optimal_snr_net"] = np.where(early, 9.0, 12.0)
            file.create_group("injections").update(with_missed(columns, missed))
            return
        file.attrs["total_analysis_time"] = seconds
        columns["weights"], log_density = weights, np.log(density * weights)
        fars = [np.where(first, 0.1, np.inf), np.where(first, 3, 0.9)]
        if layout == "o4a":
            factors = ["mass1_source", "mass2_source_GIVEN_mass1_source", "z", *POLAR]
            columns |= {f"lnpdraw_{name}": log_density / len(factors) for name in factors}
            columns |= {"z": columns.pop("redshift"), "lnpdraw_inclination": rng.random(count)}
            columns |= dict(zip(("gstlal_far", "cwb-bbh_far"), fars, strict=True))
            missed = {"gstlal_far": 1.1, "cwb-bbh_far": np.inf}
        else:
            snr = "semianalytic_observed_phase_maximized_snr_net"
            columns[JOINT + "_".join(POLAR if form == "polar" else CARTESIAN)] = log_density
            missed = {"o3_gstlal_far": 1.1, "o3_cwb_far": np.inf}
            columns |= {
                n: np.where(early, np.inf, far) for n, far in zip(missed, fars, strict=True)
            }
            columns[snr], missed[snr] = np.where(early, 11.0, 0), np.where(early, 9.0, 0)
        file["events"] = records(with_missed(columns, missed))


def found_injections(injections, seed=0):
    """Any injections in gwpopulation's convention, with isotropic spins up to 0.998."""
    import bhpop
    from bhpop.catalogs.events import Catalog, Event

    found = bhpop.to_gwpopulation(Catalog([Event("any", injections.samples[:1])]), injections)[1]
    rng, count = np.random.default_rng(seed), len(injections)
    for body in (1, 2):
        found[f"a_{body}"] = rng.uniform(0, 0.998, count)
        found[f"cos_tilt_{body}"] = rng.uniform(-1, 1, count)
    return found | {"prior": found["prior"] / (2 * 0.998) ** 2}
