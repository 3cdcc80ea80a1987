"""Weights, copies, priors, column names and event names, on files that the tests write."""

import hashlib
import json
from dataclasses import replace

import h5py
import layouts
import numpy as np
import pandas as pd
import pytest
from astropy import cosmology
from scipy.io import netcdf_file

import bhpop
from bhpop.catalogs.event_lists import EVENT_LISTS, SUPEREVENTS, run_of
from bhpop.catalogs.events import Catalog, Event
from bhpop.catalogs.readers.events.gwosc_table import read_snrs
from bhpop.catalogs.readers.rereading import describe_data, reread_events
from bhpop.catalogs.stored import write_events
from bhpop.cli import main

EUCLIDEAN = {"distance_prior": "euclidean"}
STATED = EUCLIDEAN | {"mass_frame": "detector"}


def drawn(count=60, seed=0, scale=1):
    rng = np.random.default_rng(seed)
    return {
        "mass_1": scale * rng.uniform(40, 50, count),
        "mass_2": scale * rng.uniform(20, 40, count),
        "luminosity_distance": rng.uniform(500, 5000, count),
    }


def rows_of(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def only(*sources, **options):
    (event,) = bhpop.read_events(*sources, **options)
    return event.samples


def write_result(path, columns, **priors):
    content = {name: column.tolist() for name, column in columns.items()}
    priors = {"luminosity_distance": "PowerLaw(alpha=2)"} | priors
    path.write_text(json.dumps({"posterior": {"content": content}, "priors": priors}))
    return path


def test_a_blank_column_of_chi_p_is_ignored(tmp_path):
    pd.DataFrame(drawn() | {"chi_eff": 0.1, "chi_p": np.nan}).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert set(only(tmp_path / "a.csv", **STATED).spins) == {"chi_eff"}


def integral(samples):
    """The Monte Carlo estimate of ∫ m₁ × likelihood."""
    return np.mean(samples.mass_1_detector / np.exp(samples.log_prior))


@pytest.mark.parametrize("name", ["weights", "Weight", "log_weight", "logwt", "mine"])
@pytest.mark.parametrize("file", ["t.csv", "t_nocosmo.h5", "t_result.json"])
def test_weights_count_as_copies(name, file, tmp_path):
    columns, copies = drawn(), np.random.default_rng(1).integers(0, 5, 60)
    with np.errstate(divide="ignore"):
        weights = np.log(copies) - 700 if "log" in name else copies / 8
    write = {"csv": layouts.write_csv, "h5": layouts.write_pesummary, "json": layouts.write_bilby}
    write[file.split(".")[1]](tmp_path / file, columns | {name: weights})
    repeated = rows_of(columns, np.repeat(np.arange(60), copies))
    expected = np.mean(repeated["mass_1"] / repeated["luminosity_distance"] ** 2)
    stated = {"weights": name} if name == "mine" else None
    for samples in (only(tmp_path / file, **STATED, columns=stated), only(repeated, **STATED)):
        assert integral(samples) == pytest.approx(expected, 1e-5)
        assert samples.weights == pytest.approx(
            copies[copies > 0] / copies[copies > 0].mean(), 1e-5
        )
        even = samples.equally_weighted()
        assert even.mass_1_detector.mean() == pytest.approx(repeated["mass_1"].mean(), abs=0.3)
    assert only(tmp_path / file, **STATED, columns={"weights": "none"}).weights is None


def test_copies_do_not_hide_the_monte_carlo_error(mock):
    def evaluated(columns):
        events = bhpop.read_events(columns, **STATED)
        return bhpop.Likelihood(mock.model, events, mock.injections).evaluate({})

    once, often = evaluated(drawn()), evaluated(rows_of(drawn(), np.tile(np.arange(60), 50)))
    assert often.variance == pytest.approx(once.variance, rel=1e-5)  # single precision
    assert often.log_likelihood == pytest.approx(once.log_likelihood)


def test_a_catalog_with_copies_keeps_the_digest_of_its_listed_rows(tmp_path):
    columns = rows_of(drawn(), np.random.default_rng(0).integers(0, 60, 200))
    masses = np.array([columns["mass_1"], columns["mass_2"]], "<f4").tobytes()
    log_distance = np.log(columns["luminosity_distance"]).mean()
    part = hashlib.sha256(masses + f"{log_distance:.3f}".encode()).hexdigest()
    expected = hashlib.sha256(f"{part} {2 * log_distance:.3f}".encode()).hexdigest()
    events = bhpop.read_events(columns, **STATED)
    write_events(tmp_path / "events.h5", events)
    assert events.digest() == bhpop.read_events(tmp_path).digest() == expected
    (event,) = events
    assert Catalog([replace(event, samples=event.samples[:30])]).digest() != expected


@pytest.mark.parametrize(
    "columns",
    [
        drawn(1),
        drawn(19),
        rows_of(drawn(2), np.arange(5000) % 2),
        rows_of(drawn(), np.maximum(np.arange(-5000, 60), 0)),
        drawn(1000) | {"log_weight": -np.arange(1000) / 2},
        rows_of(drawn(1), np.zeros(99, int)) | {"chi_eff": np.linspace(0, 0.5, 99)},
    ],
)
def test_too_few_samples_are_refused_unless_exact(columns, tmp_path):
    with pytest.raises(bhpop.BhpopError, match=r"event few: has \d+ independent.*--exact"):
        bhpop.read_events({"few": columns}, **STATED).require_samples()
    write_events(tmp_path / "events.h5", bhpop.read_events(columns, **STATED, exact=True))
    (event,) = stored = bhpop.read_events(tmp_path)
    stored.require_samples()
    assert event.origin["exact"] == "yes"


def test_the_floor_holds_for_events_made_in_memory_and_exact_ones_need_no_prior():
    enough = only(drawn(20), **STATED)
    Catalog([Event("a", enough)]).require_samples()
    with pytest.raises(bhpop.BhpopError, match="has 2 independent"):
        Catalog([Event("a", enough[np.arange(100) % 2])]).require_samples()
    assert len(only(drawn(1), mass_frame="detector", exact=True)) == 1


def log_jacobian(coordinates, columns):
    """ln |∂(coordinates)/∂(detector-frame masses)|, by differences."""
    m1, m2 = columns["mass_1"], columns["mass_2"]
    base = np.array(coordinates(m1, m2))
    slopes = [(coordinates(m1 + a, m2 + b) - base) / 1e-6 for a, b in np.eye(2) * 1e-6]
    return np.log(np.abs(np.linalg.det(np.transpose(slopes, (2, 0, 1)))))


@pytest.mark.parametrize(
    ("names", "stated"),
    [
        (("mass_1_source", "mass_2_source"), "source-frame"),
        (("chirp_mass", "mass_ratio"), "chirp-mass"),
        (("chirp_mass_source", "mass_ratio"), None),
        (("mass_1", "mass_ratio"), None),
        (("mass_1_source", "mass_ratio"), None),
    ],
)
def test_a_mass_prior_is_flat_in_its_own_coordinates(names, stated, tmp_path):
    columns = drawn()
    stretch = 1 + layouts.redshift(columns["luminosity_distance"])

    def coordinates(m1, m2):
        known = {"mass_1": m1, "mass_2": m2, "chirp_mass": (m1 * m2) ** 0.6 / (m1 + m2) ** 0.2}
        known |= {f"{name}_source": mass / stretch for name, mass in known.items()}
        return [(known | {"mass_ratio": m2 / m1})[name] for name in names]

    expected = log_jacobian(coordinates, columns) + 2 * np.log(columns["luminosity_distance"])
    path = write_result(tmp_path / "a.json", columns, **dict.fromkeys(names, "Uniform(minimum=0)"))
    assert np.ptp(only(path).log_prior - expected) < 1e-4
    if stated:
        assert np.ptp(only(columns, **STATED, mass_prior=stated).log_prior - expected) < 1e-4


@pytest.mark.parametrize(
    "universe",
    [
        cosmology.FlatwCDM(70, 0.3, w0=-0.5),
        cosmology.LambdaCDM(70, 0.3, 0.2),
        cosmology.w0waCDM(60, 0.25, 0.9, w0=-0.8, wa=-0.6),
    ],
)
def test_a_stored_distance_prior_keeps_its_cosmology(universe, tmp_path):
    z = np.linspace(0.1, 1.5, 400)
    distance = universe.luminosity_distance(z).value
    density = universe.differential_comoving_volume(z).value / (1 + z)
    density /= np.gradient(distance, z, edge_order=2)
    path = write_result(
        tmp_path / "a.json",
        drawn(400) | {"luminosity_distance": distance},
        luminosity_distance=f"UniformSourceFrame(minimum=1, cosmology={universe!r})",
    )
    assert np.ptp(only(path).log_prior - np.log(density)) < 1e-3


@pytest.mark.parametrize("names", [("chi_1", "chi_2"), ("spin1z", "spin2z"), ("chi_eff",)])
def test_flat_aligned_spins_are_reweighted_to_isotropic_ones(names, tmp_path):
    count, top = 20_000, 0.8
    columns, spins = drawn(count), np.random.default_rng(1).uniform(-top, top, (2, count))
    q = columns["mass_2"] / columns["mass_1"]
    chi_eff = (spins[0] + q * spins[1]) / (1 + q)
    columns |= dict(zip(names, spins if len(names) == 2 else [chi_eff], strict=True))
    flat = dict.fromkeys(("chi_1", "chi_2"), f"Uniform(minimum=-{top}, maximum={top})")
    for samples in (
        only(columns, **STATED, spin_prior="aligned-uniform", max_spin=top),
        only(write_result(tmp_path / "a.json", columns, **flat)),
    ):
        weights = samples.luminosity_distance**2 / np.exp(samples.log_prior)
        # The variance of chi_eff for isotropic spins; for flat ones it is three times this.
        expected = np.mean(top**2 * (1 + q**2) / (9 * (1 + q) ** 2))
        assert np.average(chi_eff**2, weights=weights) == pytest.approx(expected, 0.03)
        assert weights.mean() == pytest.approx(1, 0.03)
        assert samples.spins["chi_eff"] == pytest.approx(chi_eff) and samples.max_spin == top


def test_a_prior_that_cannot_be_divided_out_or_serves_no_file_is_refused(tmp_path):
    for odd in ("PowerLaw(alpha=2)", "AlignedSpin(a_prior=Beta(alpha=2, maximum=0.9))"):
        path = write_result(tmp_path / "a.json", drawn(), chi_1=odd, chi_2=odd)
        with pytest.raises(bhpop.BhpopError, match="spin prior is not one that"):
            bhpop.read_events(path)
        assert not only(path, spin_prior="isotropic").spins
    layouts.write_pesummary(tmp_path / "a_nocosmo.h5", drawn())
    for options, message in (
        ({"mass_prior": "source-frame"}, "serves no event"),
        ({"spin_prior": "aligned-uniform"}, "serves no event"),
        ({"mass_prior": "source"}, "did you mean source-frame"),
        ({"max_spin": 99}, "at most 1"),
        ({"columns": {"weights": "wgt"}}, "no event has the column wgt"),
        ({"columns": {"heavy": "mass_1"}}, "unknown column 'heavy'"),
    ):
        with pytest.raises(bhpop.BhpopError, match=message):
            bhpop.read_events(tmp_path / "a_nocosmo.h5", **options)


def test_other_programs_layouts_give_the_same_samples(tmp_path):
    plain, spins = drawn(), np.random.default_rng(1).uniform(-0.5, 0.5, (2, 3, 60))
    m1, m2, distance = plain.values()
    swap = np.arange(60) % 3 == 0
    with h5py.File(tmp_path / "pycbc.hdf", "w") as file:
        file.attrs.update(filetype="posterior_file", variable_params=["mass1", "mass2"])
        file["samples/distance"] = distance
        for name, pair in {"mass{}": (m1, m2), "spin{}z": spins[:, 2]}.items():
            for body in (0, 1):
                file["samples/" + name.format(body + 1)] = np.where(
                    swap, pair[1 - body], pair[body]
                )
    with h5py.File(tmp_path / "dingo.hdf5", "w") as file:
        settings = {"prior": {"luminosity_distance": "PowerLaw(alpha=2, name='d')"}}
        file.attrs.update(dataset_type="gw_result", settings=str(settings))
        file["samples"] = layouts.records(plain)
    with h5py.File(tmp_path / "flat.h5", "w") as file:
        file.update(plain)
    with netcdf_file(tmp_path / "netcdf3.h5", "w") as file:
        file.createDimension("sample", 60)
        for name, column in plain.items():
            file.createVariable(name, "d", ["sample"])[:] = column
    rift = {"# m1": m1, "m2": m2, "distance": distance, "lnL": m1, "ps": np.ones(60)}
    rift |= {f"a{b + 1}{x}": spins[b, i] for b in (0, 1) for i, x in enumerate("xyz")}
    layouts.write_csv(tmp_path / "rift.dat", rift, " ")
    read = {
        name: only(tmp_path / name, **options)
        for name, options in {
            "pycbc.hdf": EUCLIDEAN | {"spin_prior": "isotropic"},
            "dingo.hdf5": {},
            "flat.h5": STATED,
            "netcdf3.h5": STATED,
            "rift.dat": EUCLIDEAN,
        }.items()
    }
    for samples in read.values():
        assert np.allclose(
            list(samples.columns.values())[:4], [m1, m2, distance, np.log(distance**2)]
        )
    chi_eff = (m1 * spins[0, 2] + m2 * spins[1, 2]) / (m1 + m2)
    assert read["pycbc.hdf"].spins["chi_eff"] == pytest.approx(chi_eff)
    assert read["rift.dat"].spins["a_2"] == pytest.approx(np.linalg.norm(spins[1], axis=0))
    with h5py.File(tmp_path / "pycbc.hdf", "a") as file:
        file.attrs["variable_params"] = ["mchirp", "q"]
    with pytest.raises(bhpop.BhpopError, match="--mass-prior"):
        bhpop.read_events(tmp_path / "pycbc.hdf", **EUCLIDEAN)
    with h5py.File(tmp_path / "flat.h5", "a") as file:
        file.attrs["total_generated"] = 1000
    with pytest.raises(bhpop.BhpopError, match="holds injections"):
        bhpop.read_events(tmp_path / "flat.h5", **STATED)


def test_a_column_map_prevails_over_the_usual_names():
    plain = drawn()
    own = dict(zip(("Heavy", "light", "DL"), plain.values(), strict=True))
    stated = {"mass_1": "heavy", "mass_2": "light", "luminosity_distance": "DL"}
    decoys = {"mass_1_detector": 2 * own["Heavy"], "mass_2_detector": own["light"], 7: own["DL"]}
    for frame in (own, pd.DataFrame(own | decoys)):
        assert only(frame, **STATED, columns=stated).digest() == only(plain, **STATED).digest()
    with pytest.raises(bhpop.BhpopError, match=r"only Heavy, light, DL.*--columns"):
        bhpop.read_events(own, **STATED)


def test_stated_choices_are_recorded_reread_and_exported(mock, tmp_path):
    columns = dict(zip(("# A", "B", "C"), drawn().values(), strict=True))
    columns |= {"S": np.linspace(-0.6, 0.6, 60), "W": np.linspace(1, 2, 60)}
    layouts.write_csv(tmp_path / "own.txt", columns, " ")
    with pytest.raises(bhpop.BhpopError, match=r"it has A, B, C, S, W.*--columns"):
        bhpop.read_events(tmp_path / "own.txt")
    names = {
        "mass_1": "A",
        "mass_2": "B",
        "luminosity_distance": "C",
        "chi_eff": "S",
        "weights": "W",
    }
    priors = {"mass_prior": "source-frame", "spin_prior": "aligned-uniform", "max_spin": 0.7}
    expected = only(tmp_path / "own.txt", **STATED, **priors, columns=names)
    mock.save(tmp_path / "mock", report=False)
    command = ["export", "--events", tmp_path / "own.txt", "--out", tmp_path / "out", "--exact"]
    command += ["--injections", tmp_path / "mock/injections.h5", "--no-report", "--quiet"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in (STATED | priors).items()]
    assert not main([*map(str, command), "--columns", *(f"{n}={c}" for n, c in names.items())])
    records = json.loads((tmp_path / "out/summary.json").read_text())["data"]["events"]
    exported = bhpop.read_events(tmp_path / "out")
    again = reread_events(describe_data(exported, None)["events"], tmp_path)
    for (event,) in (reread_events(records, tmp_path), exported, again):
        assert event.samples.log_prior == pytest.approx(expected.log_prior)
        assert event.samples.weights == pytest.approx(expected.weights)
        assert event.origin.items() >= {"exact": "yes", "mass_prior": "source-frame"}.items()
        assert event.samples.max_spin == 0.7


def test_a_fit_rereads_its_events_under_the_names_and_defaults_that_it_recorded(tmp_path):
    spins = {"chi_1": np.linspace(0, 0.5, 60), "chi_2": np.zeros(60)}
    layouts.write_csv(tmp_path / "S190521g.csv", drawn() | spins)
    (event,) = reread_events([{"name": "S190521g", "path": "S190521g.csv", **STATED}], tmp_path)
    assert event.name == "S190521g" and "chi_eff" in event.samples.spins


def test_every_listed_o3_event_has_one_superevent_and_every_name_a_run():
    listed = {name for names in EVENT_LISTS.values() for name in names if "GW19" < name < "GW23"}
    assert listed <= set(SUPEREVENTS.values()) and len(set(SUPEREVENTS.values())) == len(
        SUPEREVENTS
    )
    names = ("GW170817A", "S190521g", "S191204r", "GW150914", "S230601bf", "mock-00001")
    assert list(map(run_of, names)) == ["O2", "O3a", "O3b", "O1", "O4a", None]


@pytest.mark.parametrize(
    ("stems", "scale", "names"),
    [
        (("GW190521_030229", "S190521g_samples"), 1, None),
        (("GW190814", "IGWN-GW190814_211039"), 1, None),
        (("GW230601_224134", "S230601bf"), 1, None),
        (("GW190521_030229", "GW190521A"), 1, None),
        (("GW230601_224134", "S230601bf"), 3, ["GW230601_224134", "S230601bf"]),
        (("S230601a", "S230601bf"), 1, ["S230601a", "S230601bf"]),
        (("GW190521", "S190521r"), 1, ["GW190521_030229", "GW190521_074359"]),
        (("GW170817", "GW170817A"), 3, ["GW170817", "GW170817A"]),
        (("GW190521v2", "gw190521-074359"), 1, ["GW190521_030229", "GW190521_074359"]),
    ],
)
def test_one_event_is_never_read_twice_nor_two_as_one(stems, scale, names, tmp_path):
    layouts.write_csv(tmp_path / f"{stems[0]}.csv", drawn())
    layouts.write_csv(tmp_path / f"{stems[1]}.csv", drawn(seed=1, scale=scale))
    if names:
        assert bhpop.read_events(tmp_path, **STATED).names == names
        assert bhpop.read_events(tmp_path, **STATED, exclude=names[0]).names == names[1:]
    else:
        with pytest.raises(bhpop.BhpopError, match="the same event as"):
            bhpop.read_events(tmp_path, **STATED)


def test_a_text_file_in_a_folder_counts_if_it_holds_numbers(tmp_path):
    layouts.write_csv(tmp_path / "a.csv", drawn())
    layouts.write_csv(tmp_path / "b.txt", drawn(seed=1), " ")
    (tmp_path / "notes.txt").write_text("Runs 1, 2 and 3 have mass_1, mass_2 and redshift.")
    assert bhpop.read_events(tmp_path, **STATED).names == ["a", "b"]
    for encoding, message in (("utf-8", "expected a header"), ("utf-16", "not UTF-8")):
        (tmp_path / "c.txt").write_text("x y z\n40 30 900\n", encoding)
        with pytest.raises(bhpop.BhpopError, match=f"c.txt.*{message}"):
            bhpop.read_events(tmp_path, **STATED)


def test_a_comment_that_names_columns_is_not_the_header(tmp_path):
    text = "```\n# m1 and m2 in Msun, distance in Mpc\n# distance m2 m1\n900 30 40\n```"
    (tmp_path / "t.txt").write_text(text)
    assert only(tmp_path, **STATED).mass_1_detector == [40]


def test_a_row_of_totals_is_not_a_sample(tmp_path):
    (tmp_path / "t.csv").write_text("n,m1,m2,distance\n1,40,30,900\n2,41,30,800\nTotal,81,60,1700")
    with pytest.raises(bhpop.BhpopError, match="line 4: 'Total' sums up"):
        bhpop.read_events(tmp_path, **STATED)


def test_gwosc_versions_blanks_and_rounded_rates(tmp_path):
    names = ["GW150914_095045", "GW230601_224134", "GW230605_065343"]
    events = {name: drawn(seed=seed) for seed, name in enumerate(names)}

    def chosen(*tables, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(tables))]
        for path, rows in zip(paths, tables, strict=True):
            path.write_text("\n".join(["name,version,far,mass_2_source", *rows]))
        catalog = bhpop.read_events(events, **STATED, gwosc_tables=paths, **options)
        return [names.index(name) for name in catalog.names]

    first, second, third = names
    versions = [f"{second},10,0.5,20", f"{second},9,2,20", f"{third},1,0.5,20", f"{third},2,2,20"]
    assert chosen(versions) == chosen(versions[::-1]) == [1]
    assert chosen(versions, [f"{second},11,,20", f"{third},1,0.1,"]) == [1, 2]
    assert chosen([f"{second},1,0.47000000000000003,20"], max_far=0.47) == [1]
    assert chosen(["GW150914,4,,30", "200219_201407,1,0.2,", f"{third},1,,1.4"]) == [0]
    for rows, options, message in (
        (["GW150914,4,,30"], {"max_far": 0.25}, f"{first}: its far is blank"),
        ([f"{second},1,0.1,"], {}, f"{second}: its mass_2_source is blank"),
        ([f"{second},1,0.1,20", f"{second},1,3,20"], {}, "line 3: gives .* a second far"),
        ([f"{second},1,-1,20"], {}, "not positive"),
    ):
        with pytest.raises(bhpop.BhpopError, match=message):
            chosen(rows, **options)
    (tmp_path / "snr.csv").write_text(
        "name,version,network_matched_filter_snr\nGW190412,4,19.8\nGW190412_053044,3,18.9"
    )
    assert read_snrs([tmp_path / "snr.csv"]) == {"GW190412_053044": 19.8}
