"""Detection, measurement and calibration against direct simulation and the real searches."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import log_population_weights
from scipy import stats

import bhpop
from bhpop.catalogs.injections import Injections
from bhpop.catalogs.samples import Samples, SourceFrame
from bhpop.populations.core.binaries import Limits
from bhpop.populations.core.marginals import marginals
from bhpop.populations.redshift.cosmology import choose_cosmology
from bhpop.simulators.detector.calibration import all_under_reference
from bhpop.simulators.detector.detection import detect
from bhpop.simulators.detector.noise import waveform_log_snr
from bhpop.simulators.detector.published import SEARCHES
from bhpop.simulators.detector.rebuild import built_in_detectors
from bhpop.simulators.detector.sensitivity import log_optimal_snr, table_coordinates, table_nodes
from bhpop.simulators.measurement.observations import posterior_samples
from bhpop.simulators.measurement.widths import QUANTITIES, median_chirp_mass, posterior_widths
from bhpop.simulators.mock.observing import observe
from bhpop.simulators.sources.mergers import draw_mergers
from bhpop.studies.validation.detector_checks import largest_gap, source_columns

O3 = bhpop.detector("o3")


def direct_signals(detector, optimal_snr, rng):
    """Source, then antenna pattern, scatter and noise, with no tables. NaN while not observing."""
    size = len(optimal_snr)
    (sky, tilt), (azimuth, psi) = (
        rng.uniform(-1, 1, (2, size)),
        rng.uniform(0, 2 * np.pi, (2, size)),
    )
    a, b = (1 + sky**2) / 2 * np.cos(2 * azimuth), sky * np.sin(2 * azimuth)
    plus, cross = (
        a * np.cos(2 * psi) - b * np.sin(2 * psi),
        a * np.sin(2 * psi) + b * np.cos(2 * psi),
    )
    theta = np.sqrt(plus**2 * (1 + tilt**2) ** 2 + 4 * cross**2 * tilt**2) / 2
    shares = np.append(detector.time_shares, 1 - detector.time_shares.sum())
    offset = rng.choice(np.append(detector.offsets, np.nan), size, p=shares)
    log_factor = np.log(theta) + rng.normal(0, detector.scatter, size) + offset
    return log_factor, optimal_snr * np.exp(log_factor) + rng.normal(size=size)


@pytest.mark.parametrize("optimal", [7.0, 12.0, 60.0])
def test_detection_matches_drawing_everything_and_cutting(optimal):
    rng = np.random.default_rng(0)
    log_factor, snr = direct_signals(O3, np.full(2_000_000, optimal), rng)
    kept = snr > 8
    log_reach = log_optimal_snr(O3.log_snr, *table_coordinates(np.array(30.0), np.array(20.0)), 0)
    expected = len(snr) * O3.detection_probability(30, 20, np.exp(log_reach) / optimal)
    assert abs(kept.sum() - expected) < 4 * np.sqrt(expected) + 0.003 * expected
    signals = detect(O3, np.full(20_000, np.log(optimal)), rng)
    assert stats.ks_2samp(signals.snr, snr[kept]).pvalue > 1e-3
    assert stats.ks_2samp(signals.log_factor, log_factor[kept]).pvalue > 1e-3


@pytest.mark.validate
def test_detected_draws_are_the_detectable_part_of_all_draws():
    model, values = bhpop.model("evolving-progenitor"), {"m_tr_dot": 20}
    everything = draw_mergers(model, values, 2_000_000, None, 0)
    m1, m2, z = (column[0] for column in everything[:3])
    distance = np.exp(model.cosmology.log_distance(z))
    chance = O3.detection_probability(m1 * (1 + z), m2 * (1 + z), distance)
    detected = draw_mergers(model, values, 50_000, O3, 1)
    effective = chance.sum() ** 2 / (chance**2).sum()
    share = np.exp(detected.log_yearly - everything.log_yearly)[0]
    assert share == pytest.approx(chance.mean(), rel=4 / np.sqrt(effective))
    for column, drawn in zip((m1, m2, z), detected[:3], strict=True):
        gap = largest_gap(column, chance, drawn[0], np.ones(50_000))
        assert gap < 1.95 * np.sqrt(1 / effective + 1 / 50_000)


@pytest.mark.validate
def test_single_event_posteriors_are_calibrated():
    model, rng, count = (
        bhpop.model("power-law-peak", max_redshift=1.9),
        np.random.default_rng(0),
        2000,
    )
    batch = observe(model, None, count, O3, rng)
    data, (m1, m2, z) = batch.data.rows(0), (column[0] for column in batch.mergers[:3])
    samples = posterior_samples(O3, data.rows(np.s_[:, None]), rng.normal(size=(4, count, 1500)))
    flat = Samples(*(column.ravel() for column in samples.columns.values()))
    weights = np.exp(log_population_weights(model, model.complete(), flat, "")).reshape(count, -1)
    columns = source_columns(samples) | {
        "chirp": table_coordinates(*list(samples.columns.values())[:2])[0]
    }
    truths = (m1, m2 / m1, z, table_coordinates(m1 * (1 + z), m2 * (1 + z))[0])
    subsets = (np.full(count, True), data.log_mass_ratio > np.log(0.9), data.snr < 8.5)
    assert min(rows.sum() for rows in subsets) > 250

    def smallest_chance(weights):
        ranks = [
            (weights * (column < truth[:, None])).sum(axis=1) / weights.sum(axis=1)
            for column, truth in zip(columns.values(), truths, strict=True)
        ]
        return min(stats.kstest(rank[rows], "uniform").pvalue for rank in ranks for rows in subsets)

    print("smallest of 12 rank-test p-values:", smallest_chance(weights))
    assert smallest_chance(weights) > 0.01 / 12
    detectable = O3.detection_probability(*list(samples.columns.values())[:3])
    assert smallest_chance(weights * detectable) < 1e-6


@pytest.mark.validate
def test_calibration_recovers_a_known_mixture_of_runs():
    rng, size, lvk = np.random.default_rng(0), 3_000_000, choose_cosmology()
    truth = replace(O3, scatter=0.15, offsets=np.array([0, -0.8]), time_shares=np.array([0.3, 0.5]))
    m2, m1 = np.sort(2 * 50 ** rng.random((2, size)), axis=0)
    z = 1.9 * rng.random(size) ** 2
    log_prior = np.log(2 / (m1 * m2 * np.log(50) ** 2) / (2 * np.sqrt(1.9 * z)))
    drawn = Samples.from_source_frame(SourceFrame(m1, m2, z, log_prior), lvk)
    place = table_coordinates(drawn.mass_1_detector, drawn.mass_2_detector)
    optimal = np.exp(log_optimal_snr(truth.log_snr, *place, np.log(drawn.luminosity_distance)))
    found = drawn[direct_signals(truth, optimal, rng)[1] > 8][::4]
    fitted = bhpop.calibrate(Injections(found, size / 4, 1.0, 15_000.0)).detector
    for name in ("truncated", "progenitor"):
        volumes = [
            draw_mergers(bhpop.model(name), None, 30_000, d).log_yearly for d in (fitted, truth)
        ]
        assert np.exp(volumes[0] - volumes[1]) == pytest.approx(1, abs=0.03)


def test_waveform_snr_matches_the_inspiral_closed_form(tmp_path):
    pytest.importorskip("ripplegw")
    frequency = np.geomspace(10, 400, 200)
    noise = 1e-23 * np.where(frequency < 30, 1, 1e4)
    np.savetxt(tmp_path / "flat.txt", np.column_stack([frequency, noise]))
    seconds, distance = 4.925491e-6 * np.exp(table_nodes()[0][0, 0]), 1.029271e17
    band = 0.75 * (10 ** (-4 / 3) - 30 ** (-4 / 3))
    expected = np.sqrt(5 / 6 * band) * seconds ** (5 / 6) / (np.pi ** (2 / 3) * distance * 1e-23)
    assert np.exp(waveform_log_snr([tmp_path / "flat.txt"])[0, 0]) == pytest.approx(
        expected, rel=0.03
    )
    np.savetxt(tmp_path / "power.txt", np.column_stack([frequency, noise**2]))
    with pytest.raises(bhpop.BhpopError, match=r"power.txt: .* take its square root"):
        bhpop.calibrate(noise=[tmp_path / "power.txt"])


def test_half_the_noise_is_twice_the_range(data, tmp_path):
    pytest.importorskip("ripplegw")
    curve = np.loadtxt(data / "noise/AplusDesign.txt")
    np.savetxt(tmp_path / "half.csv", curve * [1, 0.5], delimiter=",", header="Frequency,ASD")
    carried = bhpop.calibrate(noise=[tmp_path / "half.csv"]).detector
    inside = table_nodes()[0] < np.log(200)
    expected = bhpop.detector("o5", range_factor=2).log_snr
    assert carried.log_snr[inside] == pytest.approx(expected[inside], abs=1e-3)


def test_more_sensitive_detectors_get_a_higher_redshift_limit():
    names = ("o3", "o4a", "o4", "o5", "a-sharp", "et")
    limits = [bhpop.detector(n).default_redshift(choose_cosmology()) for n in names]
    assert limits == sorted(set(limits)) and limits[0] == 1.9 and limits[-1] == 20


@pytest.mark.validate
def test_mock_posteriors_are_as_wide_as_the_real_ones(real, reference):
    events, fitted = real("progenitor")[0], reference["progenitor"]["parameters"]
    values = {name: fitted[name]["median"] for name in bhpop.model("progenitor").parameters}
    mock = bhpop.simulate(
        "progenitor", values, n_events=1500, n_samples=400, n_injections=1000
    ).events

    def by_mass(catalog):
        bins = np.digitize([median_chirp_mass(event.samples) for event in catalog], [15, 45])
        widths = np.log([posterior_widths(event.samples) for event in catalog])
        return [widths[bins == index] for index in range(3)]

    rng = np.random.default_rng(0)
    for ours, theirs in zip(by_mass(mock), by_mass(events), strict=True):
        excess = np.median(ours, axis=0) - np.median(theirs, axis=0)
        # The median of 12 to 28 real events is itself uncertain, by 4% to over 20%.
        noise = np.median(rng.choice(theirs, (500, len(theirs))), axis=1).std(axis=0)
        print("mock over real widths of", QUANTITIES, np.exp(excess).round(2), noise.round(2))
        assert all(np.abs(excess) < 0.1 + 2 * noise)


def expected_detections(detector, injections, model, draws):
    """For each draw, errors beside the injections' own standard errors: in detections, in their
    mean χeff, and in the cumulative distributions of m1, q and z."""
    grid = all_under_reference(Limits(), 2**20)[0][::2]
    binaries, count = list(grid.columns.values())[:3], len(grid)
    seen = detector.detection_probability(*binaries, 1.0) > 1e-6
    grid, binaries = grid[seen], [column[seen] for column in binaries]
    spinless = bhpop.model(model, spin="none")
    masses = {name: draws[name] for name in spinless.parameters}
    predicted = np.exp(log_population_weights(spinless, masses, grid, "")) / count
    if model.population.spin_columns:
        # Drawn spins would be noisier than the injections, so they are summed over.
        nodes = np.linspace(-0.98, 0.98, 50)
        shares = stats.norm.pdf(nodes, *(draws[f"{n}_chi_eff"][:, None] for n in ("mu", "sigma")))
        shares /= shares.sum(axis=1, keepdims=True)
        chances = np.array([detector.detection_probability(*binaries, x) for x in nodes])
        spin_sum = np.vecdot(predicted, shares * nodes @ chances)
        predicted *= shares @ chances
    else:
        predicted, spin_sum = predicted * detector.detection_probability(*binaries), np.nan
    found = np.exp(log_population_weights(model, draws, injections.samples, ""))
    expected, total = predicted.sum(axis=1), found.sum(axis=1)
    found /= total[:, None]
    chi_eff = injections.samples.spin_columns(["chi_eff"], "")["chi_eff"]
    mean, noise = found @ chi_eff, np.linalg.norm(found, axis=1)
    steps = np.hstack([predicted / expected[:, None], -found])
    pairs = zip(*(source_columns(s).values() for s in (grid, injections.samples)), strict=True)
    gaps = [np.abs(steps[:, np.argsort(np.append(*pair))].cumsum(1)).max(1) for pair in pairs]
    return {
        "count": (expected * injections.total_generated / total - 1, noise),
        "chi_eff": (
            spin_sum / expected - mean,
            np.linalg.norm(found * (chi_eff - mean[:, None]), axis=1),
        ),
        "shape": (np.max(gaps, axis=0), noise),
    }


@pytest.mark.parametrize(("name", "data_of"), [("o3", "progenitor"), ("gwtc2", "truncated")])
def test_built_in_detectors_predict_their_injections(name, data_of, real):
    model = bhpop.model("power-law-peak")
    errors = expected_detections(bhpop.detector(name), real(data_of)[1], model, model.complete())
    assert abs(errors["count"][0]) < 0.03 and errors["shape"][0] < 0.03


@pytest.mark.validate
@pytest.mark.parametrize("spin", ["none", "gaussian-chi-eff"])
def test_a_calibration_on_half_of_the_injections_predicts_the_other_half(spin, halves):
    detector, held_out = halves
    spans = {
        "alpha": (1.5, 5),
        "beta": (-2, 6),
        "mmin": (3, 7),
        "mmax": (60, 100),
        "lam": (0, 0.15),
    }
    spans |= {"mpp": (25, 45), "sigpp": (3, 8), "lamb": (-1, 6)}
    spans |= {"mu_chi_eff": (-0.3, 0.5), "sigma_chi_eff": (0.1, 0.4)} if spin != "none" else {}
    model = bhpop.model(
        "power-law-peak", spin=spin, priors={n: f"Uniform{s}" for n, s in spans.items()}
    )
    draws = model.draw_prior(100)

    def errors(judged):
        """The median, and the worst that twice the injections' standard error cannot explain."""
        found = expected_detections(judged, held_out, model, draws)
        print({name: f"worst {np.abs(error).max():.3f}" for name, (error, _) in found.items()})
        return {
            name: np.array([np.median(np.abs(error)), (np.abs(error) - 2 * noise).max()])
            for name, (error, noise) in found.items()
        }

    print(spin, found := errors(detector))
    assert all(found["count"] < [0.02, 0.05]) and all(found["shape"] < 0.03)
    assert spin == "none" or all(found["chi_eff"] < 0.01)
    # The test can fail: a detector that sees 3% too far, or is blind to spin, does.
    assert errors(detector.scaled(1.03))["count"][0] > 0.02
    assert spin == "none" or errors(replace(detector, spinning=None))["count"][1] > 0.05


@pytest.fixture(scope="module")
def halves(real):
    whole = real("progenitor")[1]
    first = np.random.default_rng(0).random(len(whole)) < 0.5
    train, held_out = (
        replace(whole, samples=whole.samples[rows], total_generated=whole.total_generated / 2)
        for rows in (first, ~first)
    )
    return bhpop.calibrate(train).detector, held_out


def test_the_published_searches_have_their_check_values():
    distance = np.exp(choose_cosmology().log_distance(np.array([0.5, 0.5])))
    masses, spins = np.array([45.0, 45.0]), {"chi_eff": np.array([0, 0.3])}
    binaries = Samples(masses, masses, distance, 0 * masses, spins)
    assert SEARCHES["o4a"].probability(binaries) == pytest.approx([0.180, 0.221], abs=0.002)
    assert SEARCHES["o4b"].probability(binaries) == pytest.approx([0.180, 0.220], abs=0.002)


@pytest.mark.parametrize(("name", "real_count"), [("o3", 59), ("o4a", 84), ("o4b", 104)])
def test_gwtc4s_medians_give_the_real_numbers_of_detections(name, real_count):
    detector, grid = bhpop.detector(name), all_under_reference(Limits(2, 300, 2.6), 2**18)[0]
    model = bhpop.model("broken-power-law-two-peaks", max_redshift=2.6)
    truth = model.complete()
    log_rate = np.log(16.158) - marginals(model.population, truth, 0.0).log_total[0]
    mergers = np.exp(log_population_weights(model, truth, grid, "")[0] + log_rate) / len(grid)
    count = (
        detector.years * mergers @ detector.detection_probability(*list(grid.columns.values())[:3])
    )
    print(name, count)
    assert count == pytest.approx(real_count, rel=0.1)


@pytest.mark.validate
def test_the_shipped_detectors_are_what_their_recipe_gives(data):
    for rebuilt in built_in_detectors(data):
        assert rebuilt.digest() == bhpop.detector(rebuilt.name).digest(), rebuilt.name


@pytest.mark.parametrize("binary", [(45, 45, 3000, 1.5), (-45, 45, 3000), (45, 45, np.nan)])
def test_an_impossible_binary_has_no_chance_of_detection_to_give(binary):
    with pytest.raises(bhpop.BhpopError, match="must be"):
        O3.detection_probability(*binary)
