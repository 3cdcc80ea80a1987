"""Injections under other names, in text tables, and with their runs stated."""

import json

import h5py
import layouts
import numpy as np
import pandas as pd
import pytest

import bhpop
from bhpop.catalogs.event_lists import RUNS
from bhpop.catalogs.events import Catalog, Event
from bhpop.catalogs.readers.injections.files import recorded_choices
from bhpop.catalogs.stored import write_injections

SPINS = ["a_1", "a_2", "cos_tilt_1", "cos_tilt_2"]
ROWS = 300


@pytest.fixture
def plain():
    rng = np.random.default_rng(0)
    ranges = {"mass_1": (10, 60), "mass_ratio": (0.3, 1), "redshift": (0.05, 1)}
    ranges |= {name: (-("cos" in name), 1) for name in SPINS} | {"prior": (1e-4, 1e-3)}
    columns = {name: rng.uniform(*span, ROWS) for name, span in ranges.items()}
    return columns | {"total_generated": 25_000, "analysis_time": 0.5}


def renamed(columns, **names):
    return {names.get(name, name): column for name, column in columns.items()}


def save(path, columns):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(columns)
    else:
        pd.DataFrame(columns).to_csv(path, sep="," if path.suffix == ".csv" else "\t")
    return path


def exported(injections, spins=SPINS):
    event = Catalog([Event("any", injections.samples[:50])])
    return bhpop.to_gwpopulation(event, injections, spins)[1]


def assert_same(injections, plain):
    found = exported(injections)
    assert found.keys() == plain.keys()
    for name, column in plain.items():
        assert found[name] == pytest.approx(column, rel=1e-4, abs=1e-7), name


@pytest.mark.parametrize("name", ["plain.h5", "total-time.h5", "ndraw.h5"])
def test_the_shared_cases(name, data):
    injections = bhpop.read_injections(data.parent / "cases/injection-names" / name)
    totals = len(injections), injections.total_generated, injections.analysis_time
    assert totals == (400, 25_212, 0.5)
    volume = 0.5 / 25_212 * np.sum(1 / exported(injections, [])["prior"])
    assert volume == pytest.approx(2.94, abs=0.01)


@pytest.mark.parametrize("file", ["i.h5", "i.csv", "i.txt", None])
@pytest.mark.parametrize(
    "names",
    [
        {},
        {"mass_1": "mass_1_source", "total_generated": "total", "analysis_time": "time"},
        {"mass_1": "m1_source", "mass_ratio": "q", "redshift": "z", "a_1": "a1", "a_2": "a2"},
        {"cos_tilt_1": "costilt1", "total_generated": "Ndraw", "analysis_time": "Tobs"},
    ],
)
def test_common_names_need_no_map(names, file, plain, tmp_path):
    columns = renamed(plain, **names)
    source = save(tmp_path / file, columns) if file else pd.DataFrame(columns)
    assert_same(bhpop.read_injections(source), plain)


@pytest.mark.parametrize("file", ["i.h5", "i.csv"])
def test_a_map_and_runs_serve_any_file_and_are_recorded(file, plain, tmp_path):
    names = {"mass_1": "Heavy", "prior": "p draw", "a_1": "s1", "total_generated": "trials"}
    columns = renamed(plain | {"analysis_time": layouts.YEAR / 2}, analysis_time="span", **names)
    path = save(tmp_path / file, columns | {"chi_eff": np.zeros(ROWS), "analysis_time": 9})
    with pytest.raises(bhpop.BhpopError, match=f"{file}.*--injection-columns"):
        bhpop.read_injections(path)
    names |= {"analysis_time_s": "span", "chi_eff": None}
    first = bhpop.read_injections(path, columns=names, runs=["o3"])
    write_injections(tmp_path / "stored.h5", first)
    for read in (first, bhpop.read_injections(tmp_path / "stored.h5")):
        record = json.loads(json.dumps(read.origin))
        again = bhpop.read_injections(record["path"], **recorded_choices(record))
        assert_same(again, plain)
        assert again.origin == read.origin and again.origin[RUNS] == "O3a O3b"


def test_the_lvks_density_is_read_with_totals_in_any_attribute(plain, tmp_path):
    columns, density = layouts.lvk_columns(plain, "cartesian", np.random.default_rng(0))
    columns = renamed(columns, mass2_source="light", spin1x="spin_1x")
    with h5py.File(save(tmp_path / "i.h5", columns | {"sampling_pdf": density}), "a") as file:
        file["sampling_pdf"].attrs["Ndraw"] = 25_000
        file.attrs["analysis_time_s"] = layouts.YEAR / 2
    assert_same(bhpop.read_injections(tmp_path / "i.h5", columns={"mass_2": "light"}), plain)
    with pytest.raises(bhpop.BhpopError, match="already counted as found"):
        bhpop.read_injections(tmp_path / "i.h5", columns={"mass_2": "light"}, max_far=0.25)


@pytest.mark.parametrize("file", ["i.h5", "i.csv"])
def test_missed_rows_and_mixture_weights_are_applied_or_refused(file, plain, tmp_path):
    twice = {n: np.tile(c, 2) if np.ndim(c) else c for n, c in plain.items()}
    found = np.arange(2 * ROWS) < ROWS
    assert_same(bhpop.read_injections(save(tmp_path / file, twice | {"found": found})), plain)
    with pytest.raises(bhpop.BhpopError, match="by ifar_mine, 300 of its 600 rows were not found"):
        bhpop.read_injections(save(tmp_path / file, twice | {"ifar_mine": 0.5 + found}))
    weights = np.linspace(0.5, 3, ROWS)
    path = save(tmp_path / file, plain | {"weights": weights, "prior": plain["prior"] * weights})
    with pytest.raises(bhpop.BhpopError, match="already allows for weights"):
        bhpop.read_injections(path)
    assert_same(bhpop.read_injections(path, columns={"weights": "weights"}), plain)


@pytest.mark.parametrize("file", ["i.h5", "i.csv"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mass_1_source": np.full(ROWS, 20.0)}, "has both mass_1 and mass_1_source"),
        ({"analysis_time": 1.5e7}, "unit is unclear.*analysis_time_s=analysis_time"),
        ({"analysis_time": None, "time": 49}, "time is 49, so its unit is unclear"),
        ({"analysis_time": None, "time": 1.2e9 + np.arange(ROWS)}, "lacks analysis_time"),
        ({"total_generated": None, "total": 400 + np.arange(ROWS)}, "lacks total_generated"),
        ({"total_generated": np.repeat([1e4, 2e4], ROWS // 2)}, "has 2 values, not one"),
        (dict.fromkeys(SPINS) | {"spin_mag": np.zeros(ROWS)}, "is over spin_mag"),
        (dict.fromkeys(SPINS) | dict.fromkeys(("chi_eff", "chi_1"), np.zeros(ROWS)), "chi_1"),
    ],
)
def test_ambiguous_files_are_refused(changes, message, file, plain, tmp_path):
    columns = {name: column for name, column in (plain | changes).items() if column is not None}
    with pytest.raises(bhpop.BhpopError, match=f"{file}: .*{message}"):
        bhpop.read_injections(save(tmp_path / file, columns))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"m1": "mass_1"}}, "unknown injection column 'm1'.*bhpop's name first"),
        ({"columns": {"prior": "pdraw"}}, "has no column pdraw"),
        ({"columns": {"a_1": "a_1", "a_2": "a_1"}}, "twice"),
        ({"columns": {"total_generated": 1000}}, "the name of a column"),
        ({"runs": ["O3c"]}, "unknown observing run 'O3c'"),
    ],
)
def test_wrong_statements_are_refused(options, message, plain):
    with pytest.raises(bhpop.BhpopError, match=message):
        bhpop.read_injections(plain, **options)


def test_stated_runs_must_agree_with_the_files(plain, tmp_path):
    layouts.write_injections(o3a := tmp_path / "o3a.h5", plain, "o3a")
    silent = save(tmp_path / "i.h5", plain | {"analysis_time": 0.4})
    assert RUNS not in bhpop.read_injections(silent).origin
    assert bhpop.read_injections(o3a, runs="O3A").origin[RUNS] == "O3a"
    assert bhpop.read_injections(o3a, silent, runs="O3a, O1").origin[RUNS] == "O1 O3a"
    for files, runs in (([o3a], "O3b"), ([o3a], "O3"), ([o3a, silent], "O3a")):
        with pytest.raises(bhpop.BhpopError, match=r"were stated as .*o3a.h5 is of O3a"):
            bhpop.read_injections(*files, runs=[runs])


def test_only_the_companion_of_gwtc2_is_given_its_totals(plain, tmp_path):
    columns, density = layouts.lvk_columns(plain, "aligned", np.random.default_rng(0))
    columns["sampling_pdf"] = density
    named = save(tmp_path / "injections_O1O2an_spin.h5", columns)
    whole = save(tmp_path / "renamed.h5", {n: np.resize(c, 8472) for n, c in columns.items()})
    for path in (named, whole):
        read = bhpop.read_injections(path)
        assert (read.total_generated, read.analysis_time) == (7.1e7, pytest.approx(0.133 + 0.323))
        assert read.origin[RUNS] == "O1 O2"
    with pytest.raises(bhpop.BhpopError, match="lacks total_generated"):
        bhpop.read_injections(save(tmp_path / "other.h5", columns))
    with h5py.File(named, "a") as file:
        file.attrs["analysis_time_s"] = layouts.YEAR
    assert bhpop.read_injections(named).analysis_time == 1
