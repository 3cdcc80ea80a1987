"""Remnant tables with further axes."""

import jax.numpy as jnp
import numpy as np
import pytest

import bhpop
from bhpop import RemnantTable

MASSES = np.linspace(20, 200, 1801)
RATES = {"c12a-1": -1, "c12a": 0, "c12a+1": 1}


def track(scale):
    """A rise, a fall, a gap and a branch above it, which all move with `scale`."""
    stars = np.array([20, 45, 55, 58, 59, 60, 128, 129, 130, 131, 140.0])
    left = np.array([18, 40, 31, 30, 0, 0, 0, 0, 120, 121, 130.0])
    return np.column_stack([stars, left]) * scale


@pytest.fixture
def files(tmp_path):
    for scale in (1.0, 1.4):
        np.savetxt(tmp_path / f"{scale}.txt", track(scale))
    return [tmp_path / "1.0.txt", tmp_path / "1.4.txt"]


def test_between_tracks_the_pile_up_and_the_gap_move(files):
    table = RemnantTable(files, axes={"metallicity": [1e-4, 1e-2]})
    for metallicity, scale in ((1e-6, 1), (1e-4, 1), (1e-3, 1.2), (10**-2.5, 1.3), (0.1, 1.4)):
        expected = RemnantTable.from_arrays(*track(scale).T)(MASSES)
        for xp in (np, jnp):
            found = table(xp.asarray(MASSES), metallicity=metallicity)
            assert np.mean(np.abs(found - expected) > 0.05) < 0.002


@pytest.mark.parametrize("rows", [4, 6])
def test_a_track_with_no_branch_above_the_gap_puts_no_black_holes_in_it(files, rows):
    np.savetxt(files[1], track(1.4)[:rows])
    table = RemnantTable(files, axes={"x": [0, 1]})
    found = table(np.linspace(20, 200, 30_001), x=np.linspace(0, 1, 11)[:, None])
    assert not np.any((found > 56.01) & (found < 119))


def test_an_island_in_the_gap_is_not_lined_up_with_the_branch_above_it(files):
    island = [[79, 0], [80, 30], [81, 30], [82, 30], [83, 0], [84, 0]]
    np.savetxt(files[0], np.vstack([track(1.0), island]))
    table = RemnantTable(files, axes={"x": [0, 1]})
    assert table(MASSES[MASSES < 129 * 1.2], x=0.5).max() < 48.01


def test_two_axes_from_files_and_a_column(tmp_path):
    paths = [tmp_path / "low.csv", tmp_path / "high.csv"]
    for path, first in zip(paths, (1.0, 1.2), strict=True):
        rows = [np.insert(track(first + 0.1 * wind), 0, wind, axis=1) for wind in (0, 1, 2)]
        np.savetxt(path, np.vstack(rows), delimiter=",", header="wind,Mzams,Mrem", comments="")
    table = RemnantTable(paths, axes={"carbon": [-1, 1], "wind": "wind"})
    assert table(45 * 1.25, carbon=0, wind=1.5) == pytest.approx(50, abs=0.01)
    assert np.isnan(table(45.0, carbon=jnp.asarray(1.1), wind=1))
    with pytest.raises(bhpop.BhpopError, match="carbon must be from -1 to 1"):
        table(45.0, carbon=1.1, wind=1)
    model = bhpop.progenitor_model("grid", remnant=table)
    assert model.settings()["priors"]["wind"] == "Uniform(0, 2)"
    with pytest.raises(bhpop.BhpopError, match="leaves the range"):
        bhpop.model(model, priors={"carbon": "Uniform(-3, 3)"}).complete()
    with pytest.raises(bhpop.BhpopError, match="with a mass and carbon="):
        table(40.0)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"x": [1]}, "one number for each of the 2 file"),
        ({"x": ["low", "high"]}, "one number for each"),
        ({"x": [1, 1]}, "has two tracks"),
        ({"x": [0, 1], "y": [0, 1]}, "full grid"),
        ({"metallicity": [-2, -1]}, "is a metal fraction"),
        ({"x": "Z"}, "has no column 'Z'"),
        ({"a b": [0, 1]}, "argument's name"),
        ({"Z": [0.001, 0.01]}, 'call the axis "metallicity"'),
        ({"metalicity": [0.001, 0.01]}, 'call the axis "metallicity"'),
        ({"sigma": [0.1, 0.2]}, "sigma is already a parameter"),
        (None, "a list of them with axes="),
    ],
)
def test_a_mistake_is_named(files, axes, message):
    with pytest.raises(bhpop.BhpopError, match=message):
        bhpop.progenitor_model("grid", remnant=RemnantTable(files, axes=axes))


def farmer(data, study, axes):
    path = data / "stellar/farmer2019/datafile1.txt"
    return RemnantTable(path, ("m-int", "m-bh"), where={"parameter": study}, axes=axes)


def test_farmers_table_gives_its_heaviest_black_holes(data):
    stars = np.linspace(30, 132, 10_201)
    table = farmer(data, "Rate", {"sigma_c12": {"value": RATES}})
    edges = table(stars, sigma_c12=np.array([[-1], [-0.5], [0], [1]])).max(axis=1)
    assert edges == pytest.approx([55.97, (55.97 + 42.68) / 2, 42.68, 39.56], abs=0.01)
    table = farmer(data, "Z", {"metallicity": "value"})
    metallicities = np.array([1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 2e-3, 3e-3])[:, None]
    expected = [46.41, 46.00, 45.50, 44.30, 43.60, 43.54, 42.74]
    assert table(stars, metallicity=metallicities).max(axis=1) == pytest.approx(expected, abs=0.01)
    assert table(np.array([64, 72, 80.0]), metallicity=1e-3) == pytest.approx(
        [42.62, 39.49, 14.85], abs=0.03
    )


@pytest.mark.validate
@pytest.mark.parametrize("code", ["SEVN_delayed", "COSMIC_rapid", "uSSE_rapid_ppsn", "uSSE_rapid"])
def test_a_grid_of_real_tracks_passes_through_each(data, code):
    paths = sorted((data / "stellar/ssptools" / code).glob("*.dat"))
    values = [0.02 * 10 ** float(path.stem[8:]) for path in paths]
    table, stars = (
        RemnantTable(paths, (0, 1), axes={"metallicity": values}),
        np.arange(16, 400, 0.37),
    )
    for path, value in zip(paths, values, strict=True):
        gaps = table(stars, metallicity=value) - RemnantTable(path, (0, 1))(stars)
        assert np.mean(np.abs(gaps) > 0.1) < 0.005


@pytest.mark.validate
def test_a_fit_finds_the_carbon_rate_in_farmers_table(data):
    table = farmer(data, "Rate", {"sigma_c12": {"value": RATES}})

    def remnant(progenitor_mass, sigma_c12):
        tabulated = table(progenitor_mass, sigma_c12=sigma_c12)
        return jnp.where(progenitor_mass < 30, 0.87 * progenitor_mass, tabulated)

    fixed = {"sigma": 0.05, "dkappa": 3, "z_peak": 1.9}
    model = bhpop.progenitor_model("carbon", remnant=remnant, parameters=table.parameters | fixed)
    mock = bhpop.simulate(model, {"sigma_c12": -0.6}, n_events=300)
    found = bhpop.fit(model, mock.events, mock.injections, effective_draws=500).posterior[
        "sigma_c12"
    ]
    print(found.mean(), found.std())
    assert abs(found.mean() + 0.6) < 3 * found.std() < 0.9
