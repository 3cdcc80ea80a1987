"""Time bhpop beside gwpopulation, on a quiet machine. The tables go to standard output."""

import argparse
import json
import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
from timing import HERE, Timed, cold_and_warm, header, row, run_command, run_task

import bhpop

ROOT = HERE.parent
OUT = ROOT / "runs/bench"
BUILT_IN = [table.header[0] for table in bhpop.models()[:-1]]
# The 153 events are a stand-in.
LARGE_FITS = [
    ("broken-power-law-two-peaks", 153),
    ("power-law-spline", 69),
    ("b-spline", 69),
    ("power-law-peak", 59, "--spin", "q-chi-eff", "--max-variance", "1"),
    ("power-law-peak", 69, "--spin", "q-chi-eff", "--extra-injections", "--event-densities"),
    (str(ROOT / "examples/two_channels.py"), 59),
    (f"{HERE}/fourteen.py:notched", 59),
    (f"{HERE}/fourteen.py:drifting", 59),
    ("power-law-peak", "59, with spins", "--spin", "gaussian-components", "--max-variance", "1"),
]
MODELS = [name for name in BUILT_IN if name not in [fit[0] for fit in LARGE_FITS[:3]]]
MODELS += [
    str(path) for path in sorted(ROOT.glob("examples/*.py")) if "Simulator" not in path.read_text()
]
REAL = {
    69: (["gwtc3/o1o2", "gwtc3/o3"], "gwtc3/injections_o1o2o3.h5"),
    59: (["gwtc3/o3"], "gwtc3/injections_o3.h5"),
    153: (["gwtc3/o1o2", "gwtc3/o3", "gwtc4/o4a"], "gwtc4/injections.h5"),
    "59, with spins": (["gwtc3/o3_with_spins"], "gwtc3/injections_o3.h5"),
    44: (["gwtc2/events"], "gwtc2/injections.h5"),
}
# The other built-in models are Fishbach et al.'s, of GWTC-2.
OWN_CATALOGS = {"power-law-peak": 69, "progenitor": 59, "evolving-progenitor": 59}
OWN_CATALOGS["metallicity-progenitor"] = 59
# Where the two likelihoods are compared. The peer's default grid alone errs by up to 0.09.
POINTS, LOG_L_LIMIT = [{}, {"alpha": 3.0}, {"lamb": 1.0, "beta": 0.5}, {"mpp": 31.0}], 0.15
QUANTILE_LIMIT = 0.08
TIMES = ("Cold (s)", "Warm (s)", "API cold (s)", "API warm (s)", "Peak (GB)")
# One run of the peer is the unit for every part.
PEER_FITS = {}


def real(options, size):
    folders, file = REAL[size]
    return {"events": [options.data / f for f in folders], "injections": options.data / file}


def mock(folder):
    return {"events": [folder / "events.h5"], "injections": folder / "injections.h5"}


def files(data):
    return ["--events", *data["events"], "--injections", data["injections"]]


def into(name, *flags):
    return ["--out", OUT / name, "--overwrite", "--quiet", *flags]


def code(*words):
    return f"`{' '.join(Path(word).name for word in words)}`"


def times(cold, warm):
    warm = warm or Timed("", 0, {})
    calls = [run.reply.get("call", "") for run in (cold, warm)]
    return cold.seconds, warm.seconds, *calls, max(cold.gigabytes, warm.gigabytes)


def require_agreement(gap, limit):
    if not gap < limit:
        raise SystemExit(f"bhpop and the peer differ by {gap:.3f}, so no ratio is given")


def quantile_gap(fit, peer):
    ours = json.loads((fit / "summary.json").read_text())["parameters"]
    return max(
        abs(ours[name][key] - value) / (quantiles["q95"] - quantiles["q05"])
        for name, quantiles in peer.reply["parameters"].items()
        for key, value in quantiles.items()
    )


def run_peer(options, task, request):
    return run_task("peer.py", task, request, python=options.peer_python)


def peer_fit(options, model):
    if model not in PEER_FITS:
        PEER_FITS[model] = run_peer(options, "fit", real(options, 69) | {"model": model, "seed": 0})
    run = PEER_FITS[model]
    title = f"The peer, {model}, {run.reply['calls']:,} calls"
    row(title, 69, run.seconds, "", "", "", run.gigabytes, "")
    return run


def our_fit(options, peer, model, size, *flags):
    arguments = ["fit", "--model", model, *files(real(options, size)), *into("fit", *flags)]
    runs = (run_command(*arguments), None) if options.cold else cold_and_warm(*arguments)
    same = size == 69 and not {"--spin", "--prior"} & set(flags)
    if same and model in ("power-law-peak", HERE / "power_law.py"):
        require_agreement(quantile_gap(OUT / "fit", peer), QUANTILE_LIMIT)
    row(code(model, *flags), size, *times(*runs), peer.seconds / runs[0].seconds)


def plain(options):
    header("Fit", "Events", *TIMES, "Times sooner, cold")
    peer = peer_fit(options, "power-law")
    for flags in ((), ("--no-report",)):
        our_fit(options, peer, HERE / "power_law.py", 69, *flags)


def fits(options):
    header("Fit", "Events", *TIMES, "Times sooner, cold")
    peer = peer_fit(options, "power-law-peak")
    our_fit(options, peer, "power-law-peak", 69)
    # Its whole fit of the stand-in would take hours.
    value = run_peer(options, "value", real(options, 153)).reply
    row("The peer: one value of its Power Law + Peak", 153, f"{value:.3f}", *[""] * 5)
    for model, size, *flags in LARGE_FITS:
        our_fit(options, peer, model, size, *flags, "--no-report")
    for model in MODELS:
        size = OWN_CATALOGS.get(model, 44 if model in BUILT_IN else 59)
        if model not in [large[0] for large in LARGE_FITS if large[0] != "power-law-peak"]:
            our_fit(options, peer, model, size, "--no-report")


def clusters(options):
    header("Fit", "Events", *TIMES, "Times sooner, cold")
    peer = peer_fit(options, "power-law-peak")
    columns = {"radius": 2, "distance": 3, "metallicity": 4, "stars": 5}
    columns |= {"delay_time": 7, "mass_1": 9, "mass_2": 10}
    table = bhpop.read_popsynth(options.data / "popsynth/cmc/data.txt", columns)
    bhpop.emulate(table, mass_range=(3, 100)).save(OUT / "emulator", overwrite=True)
    our_fit(options, peer, str(HERE / "clusters.py"), 69, "--no-report")


def stars_and_cosmology(options):
    header("Fit", "Events", *TIMES, "Times sooner, cold")
    peer = peer_fit(options, "power-law-peak")
    our_fit(options, peer, "power-law-peak", 69, "--prior", "H0=Uniform(20, 140)", "--no-report")
    for size in (59, 153):
        our_fit(options, peer, "metallicity-progenitor", size, "--no-report")


def large(options):
    header("Fit", "Events", *TIMES, "Times sooner, cold")
    peer = peer_fit(options, "power-law-peak")
    made = simulated("progenitor", 20_000, "--detector", "et")
    row(
        "`simulate --model progenitor --detector et`",
        20_000,
        *times(made, None),
        peer.seconds / made.seconds,
    )
    run = run_command(
        "fit", "--model", "progenitor", *files(mock(OUT / "mock")), *into("et", "--no-report")
    )
    row("Its fit", 20_000, *times(run, None), peer.seconds / run.seconds)


def studies(options):
    header("Study", "Events", *TIMES, "Peer fits")
    peer, rivals = peer_fit(options, "power-law-peak"), rival_fits(options)
    distant = "forecast --model evolving-progenitor --detector et --sizes 3000,30000,300000"
    for title, more in {
        f"{distant} --shift 5": [],
        f"{distant} --scan shift=2,5,10": [],
        "recover --model evolving-progenitor --catalogs 200 --n-events 100": [],
        "forecast --catalogs 500 --sizes 44,100,200,400 --detector gwtc2": rivals,
    }.items():
        run = run_command(*title.split(), *more, *into("study"))
        row(f"`{title}`", "", *times(run, None), run.seconds / peer.seconds)


def rival_fits(options):
    """The options that name the two fits of Fishbach et al., made afresh."""
    for model in ("evolving-truncated", "broken-power-law"):
        run_command("fit", "--model", model, *files(real(options, 44)), *into(model))
    return ["--truth", OUT / "evolving-truncated", "--against", OUT / "broken-power-law"]


def calls(options):
    data = real(options, 59)
    peer = run_peer(options, "calls", data | {"points": POINTS}).reply
    ours = {}
    for model in ("progenitor", "evolving-progenitor", "power-law-peak"):
        points = peer["points"] if model == "power-law-peak" else []
        request = data | {"model": model, "gradient": True, "points": points}
        ours[model] = run_task("ours.py", "values", request).reply
    gaps = np.subtract(ours["power-law-peak"]["at_points"], peer["at_points"])
    require_agreement(np.ptp(gaps), LOG_L_LIMIT)
    other = run_task("ours.py", "catalogs", data).reply
    header("Call", "bhpop (ms)", "Peer (ms)", "Ratio")
    for title, own, theirs in (
        *((f"`{m}` {c}", ours[m][c], peer[c]) for c in ("value", "gradient") for m in ours),
        ("A `progenitor` catalog of 100 events", other["simulate"], peer["resample"]),
        ("10,000 neural draws, against ten gradients", other["neural"], 10 * peer["gradient"]),
    ):
        row(title, 1e3 * own, 1e3 * theirs, theirs / own)


def simulated(model, size, *flags):
    arguments = ["--model", model, "--n-events", size, "--seed", size, *flags]
    return run_command("simulate", *arguments, *into("mock", "--no-report"))


def mocks(options):
    header(
        "Model", "Events", "`simulate` (s)", "`fit`: " + TIMES[0], *TIMES[1:], "Rounding in ln L"
    )
    for size in options.sizes:
        for model in MODELS if size <= 100 else options.large_models:
            made = simulated(model, size, *(("--n-injections", 5_000_000) if size == 1000 else ()))
            runs = cold_and_warm(
                "fit", "--model", model, *files(mock(OUT / "mock")), *into("fit", "--no-report")
            )
            gap = ""
            if size == 1000:
                run = run_task("ours.py", "rounding", {"fit": OUT / "fit", "model": model})
                gap = f"{run.reply['gap']:.4f}"
            row(code(model), size, made.seconds, *times(*runs), gap)


def scaling(options):
    limit = run_task("ours.py", "bandwidth", {"cores": os.cpu_count()}).reply["bandwidth"]
    print(f"\nMain memory is read at {limit / 1e9:.1f} GB/s.")
    titles = ("Value (ms)", "Peak (GB)", "Points (10⁹/s)", "Share of that bandwidth")
    header("Events", "Samples", "Injections", *titles)
    for events, samples, injections in (
        (100, 5000, 20_000),
        (1000, 5000, 20_000),
        (100, 50_000, 20_000),
        (100, 100, 500_000),
        (100, 100, 5_000_000),
    ):
        simulated("progenitor", events, "--n-samples", samples, "--n-injections", injections)
        run = run_task("ours.py", "values", mock(OUT / "mock") | {"model": "progenitor"})
        seconds = run.reply["value"]
        rates = run.reply["points"] / seconds / 1e9, run.reply["bytes"] / seconds / limit
        row(events, samples, injections, 1e3 * seconds, run.gigabytes, *rates)


def commands(options):
    o3, gwtc2 = files(real(options, 59)), files(real(options, 44))
    rivals = (pair := rival_fits(options))[1::2]
    tables = [options.data / f"formats/{name}.csv" for name in ("GWTC-2", "GWTC-3-confident")]
    spins = ["--spin-events", options.data / "gwtc3/o3_with_spins"]
    header("Command", *TIMES)
    for title, more in {
        "models": None,
        "models --model progenitor --verify": None,
        "simulate --model progenitor --n-events 100": [],
        "export": o3,
        "compare": rivals,
        "check": rivals[:1],
        "calibrate": [*o3, "--snr-tables", *tables],
        "infer --model evolving-progenitor": o3,
        "train --model truncated --catalogs 2000 --minutes 0.5": [],
        "crosscheck --model evolving-progenitor --catalogs 6 --coverage-catalogs 100": [],
        "recover --model progenitor --catalogs 6": [],
        "forecast --catalogs 19 --sizes 44,100": pair,
        "reproduce fishbach-2021": gwtc2,
        "reproduce golomb-2024": o3 + spins,
        "demo": [],
    }.items():
        words = title.split()
        if more is not None:
            words += [*more, *into("-".join(word for word in words[:2] if word[0] != "-"))]
        row(f"`{title}`", *times(*cold_and_warm(*words)))


PARTS = {
    part.__name__: part
    for part in (
        fits,
        clusters,
        stars_and_cosmology,
        large,
        studies,
        plain,
        calls,
        mocks,
        scaling,
        commands,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=ROOT.parent / "shared/data")
    add("--peer-python", type=Path, required=True, help="the interpreter of the peer's environment")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--cold", action="store_true", help="skip the warm repeats of real fits")
    add("--sizes", nargs="+", type=int, default=[30, 100, 1000, 3000], help="of the mock catalogs")
    add("--large-models", nargs="+", default=["progenitor"], help="for mocks of over 100 events")
    options = parser.parse_args()
    if not options.data.is_dir():
        raise SystemExit(f"skipped: the real data are not in {options.data}")
    print(f"{os.cpu_count()} cores; JAX {version('jax')}, torch {version('torch')}")
    print("The peer:", run_peer(options, "versions", {}).reply)
    for name in options.parts:
        PARTS[name](options)
