"""Remnant tables as stellar codes write them: reading, joining the rows, and the mass function."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import bhpop
from bhpop import RemnantTable
from bhpop.studies.validation.goodness_of_fit import draws_against_density

FALSE_ALARM = 1e-3
MACHINE_READABLE = """\
Title: An invented grid
Authors: Nobody
Table: Two tracks
================================================================================
Byte-by-byte Description of file: datafile.txt
--------------------------------------------------------------------------------
   Bytes Format Units   Label  Explanations
--------------------------------------------------------------------------------
   1-  4 A4     --      wind   Wind scheme
   6- 10 F5.1   solMass m-int  Helium core mass
  12- 15 F4.1   solMass m-bh   Black hole mass
--------------------------------------------------------------------------------
weak  30.0 29.0
weak  40.0 38.0
weak  50.0 44.0
hard  30.0 20.0
hard  40.0 26.0
hard  50.0 30.0
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "t.txt").write_text(text, encoding="utf-8", newline="")
        return tmp_path / "t.txt"

    return save


def as_text(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def at(table, *masses):
    return pytest.approx(np.asarray(table(np.array(masses, float))), abs=0.005)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("# M_BH M_CO\n12 10\n55 50", None),
        ("# M_BH [Msun]  M_CO [Msun]\n12,10\n55,50", None),
        ("Mrem (Msun);Mzams (Msun)\n12;10\n55;50", None),
        ("Mzams,Mrem\nMsun,Msun\n10,12\n50,55", None),
        (",Mzams,Mrem,note\n0,10,12,\n1,50,55,\n", None),
        ("Run 7 at Z 0.02\n\n10 12 14\n50 55 14", (0, 1)),
        ("a\t12\t10\nb\t55\t50", (-1, np.int64(1))),
        ("star mass,hole mass\n10,12\n50,55", ("Star_Mass", 1)),
        ("# out in\n12 10\n55 50", ("in", "out")),
        ("Code:,SEVN\nYear:,2020\n10,12\n50,55", (0, 1)),
        ("a,b\nMsun,Msun\n10,12\n50,55", ("a", "b")),
    ],
)
def test_columns_are_recognised_or_go_by_name_or_number(text, columns, saved):
    assert at(RemnantTable(saved(text), columns), 10, 30, 50) == [12, 33.5, 55]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("10 9 14\n50 30 14", {}, r"3 columns and no header.*columns=\(0, 1\)"),
        ("10 9 14\n50 30 14", {"columns": (0, 3)}, "has no column 3"),
        ("# out in\n12 10\n55 50", {}, "it has out, in.*columns="),
        ("# 1: M_BH\n# 2: M_CO\n12 10\n55 50", {}, "M_BH before M_CO"),
        ("Mzams,MCO,Mrem\n20,4,5\n40,12,15", {}, "any of Mzams, MCO could be"),
        ("Mzams,Mrem\n20,5\n40,15", {"columns": (1, 0)}, "gives Mrem, then Mzams"),
        ("Mzams,Mrem\n20,5\n40,15", {"columns": "Mrem"}, "must be two names"),
        ("Mzams,Mrem,Mrem\n20,5,6\n40,15,16", {"columns": (0, "Mrem")}, "Mrem appears twice"),
        ("Mzams,Mrem\n20,-1\n40,15", {}, "0 for no remnant"),
        ("Mzams,Mrem\n140,0\n150,0", {}, "every remnant mass is 0"),
        ("Mzams,Mrem\n20,\n30,9\n40,15", {}, "line 2: Mrem is ''"),
        ("n/a,5\n30,9\n40,15", {}, "line 1: progenitor_mass is 'n/a'"),
        ("20,5\t5,5\n40,5\t15,5", {}, "decimal point"),
        ("Mzams,Mrem\n4e31,1e31\n8e31,3e31", {}, "solar masses"),
        ("Z,Mzams,Mrem\n1,20,5\n1,40,15", {"where": {"Z": 2}}, "no row has Z = 2; choose from 1"),
        ("Z,Mzams,Mrem\n1,20,5\n,30,6\n1,40,15", {"where": {"Z": 1}}, "line 3: Z is ''"),
        ("Z,Mzams,Mrem\n1,20,5\nn/a,30,6\n1,40,15", {"where": {"Z": 1}}, "line 3: Z is 'n/a'"),
        ("Mzams,Mrem\n20,5\n40,15", {"where": "Z=1"}, "must be a dict"),
        ("\n".join(f"{m} {m / 2} 14" for m in range(9, 40)), {"columns": (1, 2)}, "type codes"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(text, options, message, saved):
    with pytest.raises(bhpop.BhpopError, match=f"t.txt.*{message}"):
        RemnantTable(saved(text), **options)


def test_a_machine_readable_table_is_refused_until_a_track_is_chosen(saved):
    with pytest.raises(bhpop.BhpopError, match=r"wind \(weak, hard\).*where=\{'wind': 'weak'\}"):
        RemnantTable(saved(MACHINE_READABLE))
    assert at(RemnantTable(saved(MACHINE_READABLE), where={"wind": "hard"}), 35) == [23]


def test_archives_and_arrays_give_the_same_map(tmp_path):
    path, masses, remnants = tmp_path / "t.npz", [50.0, 10.0], [30.0, 9.0]
    np.savez(path, Mrem3=remnants, Mzams=masses, Z=0.02)
    for table in (RemnantTable(path), RemnantTable.from_arrays(masses, remnants)):
        assert at(table, 30) == [19.5]
    for arrays, message in [
        ({"Mrem": np.ones((2, 3))}, r"Mrem \(2, 3\).*from_arrays"),
        ({"Mrem": np.array([{}, {}])}, "cannot be read"),
    ]:
        np.savez(path, Mzams=masses, **arrays)
        with pytest.raises(bhpop.BhpopError, match=f"t.npz.*{message}"):
            RemnantTable(path)
    for bad in ([1], [9, np.nan], np.ma.array([9, 30], mask=[0, 1]), ["a", "b"]):
        with pytest.raises(bhpop.BhpopError, match="from_arrays"):
            RemnantTable.from_arrays(masses, bad)
    with pytest.raises(bhpop.BhpopError, match="from_arrays"):
        RemnantTable(masses, remnants)


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize(
    "grids",
    [
        (range(10, 60, 2), range(10, 60, 2)),
        (range(10, 60, 2), range(11, 60, 2)),
        (range(10, 60), np.arange(10.5, 60, 4)),
        (range(10, 60, 2), range(31, 90, 2)),
    ],
)
def test_several_tracks_are_never_joined(grids, sort, saved):
    rows = [(m, m * share, share) for g, share in zip(grids, (0.9, 0.6), strict=True) for m in g]
    columns = list(zip(*(sorted(rows) if sort else rows), strict=True))
    labelled = saved(as_text("Mzams,Mrem,eta", *columns))
    with pytest.raises(bhpop.BhpopError, match=r"eta \(0.[69], 0.[69]\)"):
        RemnantTable(labelled)
    assert at(RemnantTable(labelled, where={"eta": "6e-1"}), 40) == [24]
    with pytest.raises(bhpop.BhpopError, match="keep one"):
        RemnantTable(saved(as_text("Mzams,Mrem", *columns[:2])))


def test_one_track_is_not_taken_for_several(saved):
    masses = np.arange(15, 45)
    explodes = masses % 3 == 0
    remnants = np.where(explodes, 1.5, masses / 3)
    order = np.argsort(explodes, kind="stable")
    text = as_text("Mzams,Mrem,exploded", masses[order], remnants[order], explodes[order])
    assert at(RemnantTable(saved(text)), 21, 22) == [1.5, 22 / 3]
    refined = np.append(masses, masses[:-1] + 0.5)
    assert at(RemnantTable.from_arrays(refined, refined / 2), 30) == [15]
    text = as_text("Mzams,Mrem,run", refined, refined / 2, 1 + (refined % 1 > 0))
    assert at(RemnantTable(saved(text), where={"run": [1, 2]}), 30) == [15]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        # Rounded masses repeat, and are averaged.
        ([(10, 9), (20, 18), (20, 19), (30, 27), (30, 27)], {20: 18.5, 30: 27}),
        # One mass given twice marks a jump.
        ([(10, 9), (20, 18), (20, 7), (30, 9)], {19.99: 17.991, 20.01: 7.002}),
        # Neutron stars and black holes alternate, with nothing in between.
        ([(20, 1.5), (21, 7), (22, 1.6)], {20.4: 1.5, 20.6: 7, 21.4: 7, 21.6: 1.6}),
        # Fallback grows gradually.
        ([(2, 2), (20, 20)], {11: 11}),
        # A plateau ends in the gap, and black holes resume above it.
        (
            [(50, 40), (60, 40), (70, 0), (130, 125), (140, 135)],
            {64: 40, 66: 0, 120: 0, 135: 130},
        ),
        # Pulsations take the track down to nothing.
        ([(50, 40), (60, 20), (64, 0)], {62: 10}),
        # The gap's rows are left out.
        ([(40, 37), (58, 19), (130, 127), (200, 197)], {58: 19, 59: 0, 129: 0, 130: 127}),
    ],
)
def test_rows_are_joined_without_inventing_remnants(rows, expected):
    for given in (rows, rows[::-1]):
        table = RemnantTable.from_arrays(*zip(*given, strict=True))
        assert at(table, *expected) == list(expected.values())


@pytest.mark.parametrize("masses", [[30, 35, 40, 130, 200], [10, 11, 12, 100, 101, 102]])
def test_an_unexplained_hole_is_refused_until_max_step_settles_it(masses):
    with pytest.raises(bhpop.BhpopError, match=f"gap.* {masses[2]} and {masses[3]} .*max_step"):
        RemnantTable.from_arrays(masses, masses)
    assert at(RemnantTable.from_arrays(masses, masses, max_step=75), 90) == [0]
    assert at(RemnantTable.from_arrays(masses, masses, max_step=math.inf), 90) == [90]


def resumes_above_the_gap(progenitor_mass):
    below = jnp.where(progenitor_mass < 70, jnp.minimum(progenitor_mass, 40), 0)
    return jnp.where(progenitor_mass < 130, below, progenitor_mass)


def explodes_in_islands(progenitor_mass):
    return jnp.where(abs(progenitor_mass - 25) < 2, 0, jnp.minimum(progenitor_mass, 40))


@pytest.mark.parametrize("remnant", [resumes_above_the_gap, explodes_in_islands])
def test_the_tail_starts_at_the_largest_remnant_below_the_gap(remnant):
    chain = bhpop.progenitor_model("t", remnant=remnant).mass
    assert math.exp(jax.jit(chain.log_largest_remnant)({})) == pytest.approx(40, rel=1e-5)


def assert_density_is_the_direct_sum(model, remnant, largest, values):
    """Golomb et al. 2024, eqs. 2 to 6, summed with NumPy over a quarter of a million stars."""
    draws = {name: float(column[0]) for name, column in model.complete(values).items()}
    edges = np.geomspace(*model.mass.progenitor_range, 250_001)
    stars = np.sqrt(edges[1:] * edges[:-1])
    counts = (stars / 20) ** -np.where(stars < 20, draws["a"], draws["b"]) * np.diff(edges)
    logs = np.log(np.maximum(remnant(stars), 1e-9))
    counts, bins = np.histogram(logs, 7000, (0, 7), weights=counts)

    def first(masses):
        scatter = norm.pdf(np.log(masses)[:, None], (bins[1:] + bins[:-1]) / 2, draws["sigma"])
        return scatter @ counts / masses

    masses = np.geomspace(7.5, 0.99 * model.limits.max_mass, 80)
    tail = 2 * (masses / largest) ** -draws["c"] / (1 + np.exp(20 - 20 * masses / largest))
    expected = first(masses) + first(np.array([largest])) * np.exp(draws["log_f_pl"]) * tail
    found = np.exp(model.log_rate(values | {"beta": 0}, masses, masses, 0.2)[0] / 2)
    shares = masses * expected / (masses @ expected)
    errors = found / expected / (shares @ (found / expected)) - 1
    # The mass table is refined to a root-mean-square error, so sharp valleys err the most.
    error = math.sqrt(shares @ errors**2)
    assert error < 0.005 and abs(errors[shares > 1e-5]).max() < 0.05
    return error


def jagged(stars):
    """Narrow islands of black holes, a spike, a pile-up, the gap, and black holes above it."""
    rising = np.where((stars < 30) & (stars % 0.7 < 0.5), 1.5, np.minimum(stars / 2, 40))
    spike = np.interp(stars, [99.525, 100.025, 100.525], [0, 15, 0])
    return np.select([stars < 150, stars > 230], [rising + spike, stars * 0.7])


@pytest.mark.validate
def test_a_jagged_table_gives_the_right_density_and_draws_up_to_300_solar_masses():
    stars = np.arange(15.025, 400, 0.05)
    table = RemnantTable.from_arrays(stars, jagged(stars))
    model = bhpop.model(bhpop.progenitor_model("jagged", remnant=table), max_mass=300)
    values = {"b": 1.5, "sigma": 0.08}
    assert_density_is_the_direct_sum(model, jagged, 55, values)
    assert draws_against_density(model, values, 100_000, np.random.default_rng(0)) > FALSE_ALARM


def test_the_shared_cases_give_their_right_values(data):
    def case(name, *columns, file="remnants.csv", **options):
        return RemnantTable(data.parent / f"cases/remnant-{name}" / file, *columns, **options)

    assert at(case("gap-omitted"), 40, 95, 150) == [36.94, 0, 147]
    with pytest.raises(bhpop.BhpopError, match=r"Z \(0.0002, 0.002, 0.02\)"):
        case("metallicities")
    for metallicity, remnant in [(0.0002, 37.41), (0.002, 31.52), (0.02, 14.99)]:
        assert at(case("metallicities", where={"Z": metallicity}), 40) == [remnant]
    assert at(case("swapped-header", file="remnants.dat"), 20) == [26.6]
    assert at(case("column-numbers", (0, 1), file="remnants.dat"), 40) == [36.94]
    assert case("repeats", ("MCO", "Mrem"), file="rounded.csv")(20.0) == pytest.approx(23, abs=0.05)
    assert at(case("repeats", ("massc_co", "mass_bh"), file="plateau.csv"), 20, 38) == [24, 40.5]
    for file in ("remnants.csv", "below-gap-only.csv"):
        model = bhpop.progenitor_model("t", remnant=case("above-gap", file=file))
        at_60, at_30 = model.log_rate({}, [60, 30], 20, 0.2)[0]
        assert at_60 - at_30 == pytest.approx(-3.55, abs=0.01)


def assert_passes_through(table, masses, remnants):
    single = np.array([np.sum(masses == mass) == 1 for mass in masses])
    found = np.interp(masses, table.progenitors, table.remnants)
    assert found[single] == pytest.approx(remnants[single])
    assert found == pytest.approx(remnants, rel=0.01)


@pytest.mark.validate
def test_every_published_table_loads(data):
    folder = data / "stellar"
    for path in folder.glob("ssptools/*/*.dat"):
        assert_passes_through(RemnantTable(path, (0, 1)), *np.loadtxt(path, usecols=(0, 1)).T)
    for path in folder.glob("rapster/*.npz"):
        with np.load(path) as archive:
            assert_passes_through(RemnantTable(path, archive.files), *archive.values())
    path = folder / "posydon/results_N20_table.csv"
    rows = np.genfromtxt(path, delimiter=",", names=True)
    for name in ("Mzams", "He_c_mass", "CO_c_mass"):
        assert_passes_through(RemnantTable(path, (name, "Rem_mass")), rows[name], rows["Rem_mass"])
    path, columns = folder / "farmer2019/datafile1.txt", ("m-int", "m-bh")
    with pytest.raises(bhpop.BhpopError, match=r"parameter \(Z, winds, .* value \(1e-5, "):
        RemnantTable(path, columns)
    rows = np.loadtxt(path, str, skiprows=43)
    # Every star of one study is destroyed, so it is no remnant map.
    for study, value in set(map(tuple, rows[:, :2])) - {("network", "128")}:
        track = rows[(rows[:, 0] == study) & (rows[:, 1] == value)][:, [2, 5]].astype(float)
        table = RemnantTable(path, columns, where={"parameter": study, "value": value})
        assert_passes_through(table, *track.T)


CODES = {
    "MESA": ("farmer2019/datafile1.txt", ("m-int", "m-bh"), {"parameter": "Z", "value": 0.001}),
    "POSYDON": ("posydon/results_N20_table.csv", ("Mzams", "Rem_mass"), None),
    "rapster": ("rapster/MzamsMrem2_delayed.npz", None, None),
    "COSMIC": ("ssptools/COSMIC_rapid/IFMR_FEH-2.00.dat", (0, 1), None),
    "SEVN": ("ssptools/SEVN_rapid/IFMR_FEH-2.00.dat", (0, 1), None),
    "uSSE": ("ssptools/uSSE_rapid_ppsn/IFMR_FEH-2.00.dat", (0, 1), None),
}


@pytest.mark.validate
@pytest.mark.parametrize("code", CODES)
def test_a_table_of_each_code_fits_the_real_events_and_matches_its_draws(code, data):
    file, columns, where = CODES[code]
    table = RemnantTable(data / "stellar" / file, columns, where=where)
    model = bhpop.progenitor_model(code, remnant=table)
    events = bhpop.read_events(data / "gwtc3/o3")
    fit = bhpop.fit(model, events, bhpop.read_injections(data / "gwtc3/injections_o3.h5"))
    assert len(events) == 59 and fit.info["ess"] >= 2000
    medians = {name: float(np.median(fit.posterior[name])) for name in model.free_parameters}
    points, rng = (medians, medians | {"sigma": 0.05}), np.random.default_rng(0)
    largest = table.remnants[table.remnants < 120].max()
    errors = [assert_density_is_the_direct_sum(model, table, largest, v) for v in points]
    chances = [draws_against_density(model, values, 1_000_000, rng) for values in points]
    print(
        f"{code}: {fit.info['ess']:.0f} effective draws, ln Z {fit.info['log_evidence']:.1f}, "
        f"sigma {medians['sigma']:.2f}; at the medians and with sigma = 0.05, rms error "
        f"of the density {np.round(errors, 4)} and p-values {np.round(chances, 3)}"
    )
    assert min(chances) > FALSE_ALARM / len(chances)


@pytest.mark.validate
@pytest.mark.parametrize("name", ["progenitor", "evolving-progenitor"])
def test_the_built_in_models_reach_300_solar_masses(name):
    def remnant(stars):
        return stars - np.maximum(stars - 34, 0) ** 2 / 14

    model, rng = bhpop.model(name, max_mass=300), np.random.default_rng(0)
    points = [{}, {"c": 0.5, "log_f_pl": -0.7, "beta": 2}, {"c": 8, "sigma": 0.05}]
    still = {"m_tr_dot": 0} if "m_tr_dot" in model.parameters else {}
    errors = [assert_density_is_the_direct_sum(model, remnant, 37.5, v | still) for v in points]
    chances = [draws_against_density(model, values, 1_000_000, rng) for values in points]
    print(name, "rms error of the density", np.round(errors, 4), "p-values:", np.round(chances, 3))
    assert min(chances) > FALSE_ALARM / len(chances)


@pytest.mark.validate
@pytest.mark.parametrize("tabulated", [False, True])
def test_models_that_reach_300_solar_masses_fit_and_simulate(tabulated, data):
    table = RemnantTable(data / "stellar/ssptools/SEVN_rapid/IFMR_FEH-1.00.dat", (0, 1))
    chosen = bhpop.progenitor_model("SEVN", remnant=table) if tabulated else "progenitor"
    model = bhpop.model(chosen, max_mass=300)
    events = bhpop.read_events(data / "gwtc3/o3")
    with pytest.raises(bhpop.BhpopError, match="beyond the injections"):
        bhpop.fit(model, events, bhpop.read_injections(data / "gwtc3/injections_o3.h5"))
    events = bhpop.read_events(data / folder for folder in ("gwtc3/o1o2", "gwtc3/o3", "gwtc4/o4a"))
    fit = bhpop.fit(model, events, bhpop.read_injections(data / "gwtc4/injections.h5"))
    medians = {name: float(np.median(fit.posterior[name])) for name in model.free_parameters}
    if tabulated:
        assert_density_is_the_direct_sum(model, table, 52.12, medians)
    chance = draws_against_density(model, medians, 1_000_000, np.random.default_rng(0))
    # Not the medians: some lie far in a prior's tail, from where any fit is pulled inwards.
    truth = {name: float(model.complete({})[name][0]) for name in model.free_parameters}
    mock = bhpop.simulate(model, truth, n_events=60)
    refit = bhpop.fit(model, mock.events, mock.injections)
    pulls = [(refit.posterior[n].mean() - v) / refit.posterior[n].std() for n, v in truth.items()]
    print(
        f"{model.name}: {fit.info['ess']:.0f} effective draws, p-value {chance:.3f}, largest "
        f"error in the mock catalog {max(map(abs, pulls)):.1f} standard deviations"
    )
    assert chance > FALSE_ALARM and max(map(abs, pulls)) < 4


def test_the_example_keeps_its_straight_lines():
    """Fits that were saved with it hold a fingerprint of its density."""
    path = Path(__file__).parents[1] / "examples/remnants.csv"
    masses = np.linspace(2, 65, 200)
    expected = np.interp(masses, *np.loadtxt(path, delimiter=",", skiprows=2).T)
    assert at(RemnantTable(path), *masses) == expected.tolist()
