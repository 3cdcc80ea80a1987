"""Tables of simulated mergers, and the densities that are learned from them."""

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from helpers import assert_plots
from scipy.stats import norm
from twins import DENSITY, OPTIONS, SIMULATOR, plain

import bhpop
from bhpop.components import power_law_rate
from bhpop.emulators import with_density
from bhpop.populations.core.marginals import marginals
from bhpop.populations.synthesis.sources import grid_of_simulator

COLUMNS = {"mass_1": 2, "mass_2": 3}


@pytest.fixture(scope="module")
def learned():
    """The yield is 30 × `size`. A fifth of the holes sit at 40.5 M☉, and only those spin."""
    rng, sizes = np.random.default_rng(0), np.geomspace(5, 50, 24)
    size = sizes.repeat(rng.poisson(30 * sizes))
    masses = rng.lognormal(np.log(10 * size**0.2), 0.2, (2, len(size)))
    masses[1, capped := rng.random(len(size)) < 0.2] = 40.5
    table = {"mass_1": masses[0], "mass_2": masses[1], "a_1": 0 * size, "a_2": 0.7 * capped}
    table |= {"size": size, "delay_time": rng.uniform(100, 6000, len(size))}
    return bhpop.emulate(table, tilts="aligned")


def test_it_learns_the_yield_the_trend_and_the_spike(learned):
    sizes = np.array([7.0, 40.0])
    predicted, medians = learned.predict(size=sizes), 10 * sizes**0.2
    assert predicted["log_yield"] == pytest.approx(np.log(30 * sizes), abs=0.1)
    lighter = medians * np.exp(0.02) * (0.2 + 0.8 * 2 * norm.cdf(-0.2 / 2**0.5))
    assert predicted["mass_2"] == pytest.approx(lighter, rel=0.03)
    model = bhpop.Model("learned", learned.component())
    found = marginals(model.population, model.complete({"size": 20}), 0.2, 4)
    assert np.diff(found.share_below(np.array([38.0, 43.2]))) == pytest.approx(0.2, abs=0.03)
    spins = np.linspace(-0.999, 0.999, 2000)
    for mass_1, expected in ((40.5, 0.7 * 40.5 / 58.5), (20, 0)):
        density = np.exp(model.log_rate({"size": 20}, mass_1, 18, 0.2, chi_eff=spins)[0])
        whole = np.exp(model.log_rate({"size": 20}, mass_1, 18, 0.2)[0, 0])
        assert density.mean() * 2 == pytest.approx(whole, rel=0.02)
        assert np.average(spins, weights=density) == pytest.approx(expected, abs=0.04)


def test_the_rate_is_the_formation_rate_after_the_delays(learned):
    model = bhpop.Model("learned", learned.component(power_law_rate))
    draws, z = model.complete({"size": 20, "kappa": 1}), np.linspace(0, 20, 4000)
    lookback = FlatLambdaCDM(67.9, 0.3065).lookback_time(z).to_value("Myr")
    for redshift in (0.0, 0.5, 1.5):
        formed = np.interp(redshift, z, lookback) + np.linspace(100, 6000, 2000)
        expected = 600 * np.interp(formed, lookback, 1 + z, right=0).mean()
        total = marginals(model.population, draws, redshift, 4).log_total[0]
        assert total == pytest.approx(np.log(expected), abs=0.12)


def test_a_channel_keeps_its_fraction_where_the_limits_cut_it(learned):
    spin = bhpop.components.gaussian_chi_eff
    mixed = bhpop.mixture(
        a=learned.component().prefixed("a_"), b=bhpop.components.gaussian_mass * spin
    )
    model = bhpop.Model("mixed", mixed, mass_range=(14, 35))
    draws = model.complete({"fractions": [0.3, 0.7]})
    total = marginals(model.population.channels["a"], draws, 0.2, 4).log_total
    assert np.exp(total) == pytest.approx(0.3, rel=0.01)
    with pytest.raises(bhpop.BhpopError, match="a_size"):
        model.with_priors(a_size="Uniform(5, 80)").draw_prior(1)
    with pytest.raises(bhpop.BhpopError, match="prior of kappa"):
        bhpop.Model("clash", power_law_rate * learned.component().renamed(size="kappa")).draw_prior(
            1
        )
    with pytest.raises(bhpop.BhpopError, match="'sizee'"):
        bhpop.Model("misspelt", learned.component(), parameters={"sizee": 9})


def test_it_is_saved_whole(learned, tmp_path):
    opened = bhpop.load_emulator(learned.save(tmp_path / "saved"))
    assert opened.predict(size=9) == learned.predict(size=9) and repr(opened) == repr(learned)
    assert_plots(opened)
    (tmp_path / "saved/weights.npz").write_bytes(b"PK")
    with pytest.raises(bhpop.BhpopError, match=r"weights\.npz"):
        bhpop.load_emulator(tmp_path / "saved")


def test_a_simulator_has_an_axis_of_redshift_only_if_it_evolves():
    def evolving(rng, redshift, m_peak, width):
        return plain(rng, redshift, m_peak, width) | {"weight": 1 + redshift}

    assert list(grid_of_simulator(SIMULATOR, 16, 0, None).axes) == ["masses"]
    grid = grid_of_simulator(bhpop.Simulator("evolving", evolving, **OPTIONS), 16, 0, None)
    assert "redshift" in grid.axes and grid.ranges["m_peak"] == (8, 40)
    assert np.median(grid.sums(grid.weights)) == pytest.approx(1.9 / np.log(2.9), rel=0.02)


@pytest.mark.validate
def test_an_emulator_follows_a_simulator_that_evolves(monkeypatch):
    def evolving(rng, redshift, m_peak, width):
        drawn = plain(rng, redshift, m_peak, width)
        return {n: m * (1 + redshift) ** 0.3 for n, m in drawn.items()} | {"weight": 1 + redshift}

    monkeypatch.setattr("bhpop.populations.synthesis.training.MOST_CHECKS", 15)
    simulator = bhpop.Simulator("evolving", evolving, **OPTIONS).with_priors(width=0.3)
    model = with_density(simulator, 1.9, 0, None)
    for redshift in (0.2, 1.0):
        draws = model.complete({"m_peak": 20})
        ours, drawn = (marginals(m.population, draws, redshift) for m in (model, simulator))
        print(ours.log_total - drawn.log_total, ours.mass_quantile(0.5) / drawn.mass_quantile(0.5))
        assert ours.log_total == pytest.approx(drawn.log_total, abs=0.05)
        assert ours.mass_quantile(0.5) == pytest.approx(drawn.mass_quantile(0.5), rel=0.02)


@pytest.mark.validate
def test_a_table_needs_no_grid():
    masses = np.random.default_rng(0).uniform(10, 40, (2, 2000))
    found = bhpop.emulate({"mass_1": masses[0], "mass_2": masses[1]}).predict()
    assert np.hstack(list(found.values())) == pytest.approx([np.log(2000), 30, 20], rel=0.02)


@pytest.mark.validate
def test_an_emulated_simulator_fits_as_its_density_does():
    from bhpop.studies.validation.two_routes import agreement

    model = bhpop.Model("emulated", bhpop.emulate(SIMULATOR).component(), **OPTIONS)
    mock = bhpop.simulate(DENSITY, {"m_peak": 15, "width": 0.3}, n_events=100)
    exact, ours = (bhpop.fit(m, mock.events, mock.injections) for m in (DENSITY, model))
    print(rows := agreement(exact.posterior, ours.posterior))
    assert all(abs(r["shift"]) < 0.25 and abs(r["width_ratio"] - 1) < 0.15 for r in rows.values())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mass_2": np.full(200, np.nan)}, "row 1 of the table has mass_2 = nan"),
        ({"mass_2": np.ones(3)}, "one number for each"),
        ({"mass_2": np.ones(200)}, "only 0 rows"),
        ({"delay_time": np.linspace(0, 13, 200)}, "in Gyr"),
        ({"delay": np.arange(200)}, "delay takes too many values"),
        ({"redshift": np.ones(200)}, "'redshift' can be neither"),
        ({"a_1": np.zeros(200), "a_2": np.zeros(200)}, 'tilts="isotropic"'),
        ({"name": ["a"] * 200}, "columns of numbers"),
    ],
)
def test_a_bad_table_is_refused(change, cause):
    with pytest.raises(bhpop.BhpopError, match=cause):
        bhpop.emulate({"mass_1": np.full(200, 20), "mass_2": np.full(200, 10)} | change)


@pytest.mark.parametrize(
    "text",
    [
        "a 30 20\nb\t 10  5\n",
        "\ufeffRun 7\r\n\r\nid,M1,M2\r\na,30,20\r\nb,10,5\r\n",
        "total number\n4e8 2\n# id M1 M2\na 30 20\n# more\nb 10 5",
    ],
)
def test_a_grid_is_read_as_people_save_it(text, tmp_path):
    for name in ("[Z]0.02", "[Z]2e-4"):
        (tmp_path / f"{name}.txt").write_text(text)
    by_name = [{"mass_1": "m1", "mass_2": "m2"}] * ("M1" in text)
    for columns in (COLUMNS, *by_name):
        table = bhpop.read_popsynth(tmp_path / "[Z]{z}.txt", columns, simulated_mass=lambda _: 4)
        assert {name: column.tolist() for name, column in table.items()} == {
            "mass_1": [30, 10] * 2,
            "mass_2": [20, 5] * 2,
            "weight": [0.25] * 4,
            "z": [0.02, 0.02, 2e-4, 2e-4],
        }


def test_a_bad_file_is_named(tmp_path):
    for text, cause in (
        ("1 2 3\n1 2\n", "line 2"),
        ("1 0_4 3\n", "'0_4'"),
        ("1 2\n", "has no rows of 3"),
    ):
        (path := tmp_path / "Z1.txt").write_text(text)
        with pytest.raises(bhpop.BhpopError, match=f"Z1.txt.*{cause}"):
            bhpop.read_popsynth(path, COLUMNS)
    (tmp_path / "Z002.txt").touch()
    with pytest.raises(bhpop.BhpopError, match=r"Z002\.txt: has no plain number"):
        bhpop.read_popsynth(tmp_path / "Z{z}.txt", COLUMNS)


def test_the_real_grid_has_its_stated_yields(data):
    table = bhpop.read_popsynth(
        data / "popsynth/isolated/A{alpha}/MTCE_BBHs_{metallicity}.txt",
        {"mass_1": 4, "mass_2": 5, "delay_time": 7},
        simulated_mass=lambda path: np.loadtxt(path, skiprows=1, max_rows=1)[0],
    )
    assert len(table["weight"]) == 9654
    for alpha, metallicity, expected in ((0.5, 0.004, 6.05e-5), (1, 0.02, 1.39e-7)):
        own = (table["alpha"] == alpha) & (table["metallicity"] == metallicity)
        assert table["weight"][own].sum() == pytest.approx(expected, rel=0.005)
