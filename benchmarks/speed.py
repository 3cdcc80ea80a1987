"""Time bhpop beside gwpopulation in one run, on a quiet machine.

    python benchmarks/speed.py [--data FOLDER] [--skip-peer-fit] [--calls-only]

Fits are whole processes with an empty compilation cache, report included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import bhpop

ROOT = Path(__file__).resolve().parents[1]


def timed_process(command, scratch):
    """Seconds and peak memory in GB."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *command], env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def run_peer(task, data, scratch):
    request, reply = scratch / "request.json", scratch / "reply.json"
    request.write_text(json.dumps(data | {"seed": 0}))
    seconds, memory = timed_process([ROOT / "benchmarks/peer.py", task, request, reply], scratch)
    return json.loads(reply.read_text()), seconds, memory


def run_fit(model, data, scratch, *options):
    out = Path(tempfile.mkdtemp(dir=scratch))
    command = ["-m", "bhpop", "fit", "--model", model, "--out", out, *options]
    command += ["--events", *data["events"], "--injections", data["injections"]]
    seconds, memory = timed_process(command, scratch)
    return json.loads((out / "summary.json").read_text()), seconds, memory


def median_seconds(call, repeats):
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def largest_quantile_gap(ours, theirs):
    return max(
        abs(ours[name][key] - value) / (quantiles["q95"] - quantiles["q05"])
        for name, quantiles in theirs.items()
        for key, value in quantiles.items()
    )


def compare_calls(o3, scratch):
    peer = run_peer("calls", o3, scratch)[0]
    events, injections = bhpop.read_events(o3["events"]), bhpop.read_injections(o3["injections"])
    print("\n| Call, on the 59 O3 events | bhpop (ms) | peer (ms) | Ratio |\n|---|---|---|---|")

    def row(title, ours, theirs):
        print(
            f"| {title} | {1e3 * ours:.2f} | {1e3 * theirs:.1f} | {theirs / ours:.1f} |", flush=True
        )

    for name in ("progenitor", "evolving-progenitor", "power-law-peak"):
        likelihood = bhpop.Likelihood(bhpop.model(name), events, injections)
        draws = likelihood.model.draw_prior(256)
        seconds = median_seconds(lambda f=likelihood, d=draws: f.full(d), 5) / 256
        row(f"`{name}` value, in a batch", seconds, peer["value"])
        seconds = median_seconds(lambda f=likelihood: f.value_and_gradient({}), 200)
        row(f"`{name}` value and gradient", seconds, peer["gradient"])
    model, detector = bhpop.model("progenitor"), bhpop.detector("o3")
    seeds = iter(range(10))
    seconds = median_seconds(
        lambda: sum(1 for _ in bhpop.simulate_batches(model, detector, 2000, 100, next(seeds))), 3
    )
    row("`progenitor` catalog of 100 events, in a batch", seconds / 2000, peer["resample"])
    network = bhpop.estimator("evolving-progenitor")
    seconds = median_seconds(lambda: bhpop.infer(network, events), 10)
    row("10,000 uncorrected neural draws, against ten gradients", seconds, 10 * peer["gradient"])


def compare_fits(sets, scratch, skip_peer_fit):
    print("\n| Fit | Events | Seconds | Peak GB | Times sooner |\n|---|---|---|---|---|")
    peer, unit = None, np.nan
    if not skip_peer_fit:
        peer, unit, memory = run_peer("fit", sets[69], scratch)
        print(f"| peer, {peer['calls']:,} calls | 69 | {unit:.0f} | {memory:.2f} | 1 |", flush=True)
    names = [table.header[0] for table in bhpop.models()[:-1]]
    jobs = [("power-law-peak", 69, ()), ("power-law-peak", 69, ("--no-report",))]
    jobs += [(name, 59, extra) for name in names[:2] for extra in ((), ("--no-report",))]
    jobs += [(name, 44, ()) for name in names[2:-1]]
    jobs += [(path, 59, ()) for path in sorted((ROOT / "examples").glob("*.py"))]
    for model, size, options in jobs:
        summary, seconds, memory = run_fit(model, sets[size], scratch, *options)
        if (
            peer
            and size == 69
            and largest_quantile_gap(summary["parameters"], peer["parameters"]) > 0.08
        ):
            raise SystemExit("bhpop and the peer disagree, so their times cannot be compared")
        title = " ".join([Path(model).name, *options])
        print(
            f"| `{title}` | {size} | {seconds:.1f} | {memory:.2f} | {unit / seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--skip-peer-fit", action="store_true", help="saves about ten minutes")
    parser.add_argument("--calls-only", action="store_true", help="time no fit")
    options = parser.parse_args()
    if not options.data.is_dir():
        raise SystemExit(f"skipped: the real data are not in {options.data}")
    layouts = {
        69: (["gwtc3/o1o2", "gwtc3/o3"], "gwtc3/injections_o1o2o3.h5"),
        59: (["gwtc3/o3"], "gwtc3/injections_o3.h5"),
        44: (["gwtc2/events"], "gwtc2/injections.h5"),
    }
    sets = {
        size: {
            "events": [str(options.data / f) for f in folders],
            "injections": str(options.data / file),
        }
        for size, (folders, file) in layouts.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        # Fits first: this process must not hold a GPU, or its memory, while they run.
        if not options.calls_only:
            compare_fits(sets, Path(folder), options.skip_peer_fit)
        compare_calls(sets[59], Path(folder))
    print(f"\n{os.cpu_count()} cores; JAX {jax.__version__} on {jax.devices()[0].device_kind}")
