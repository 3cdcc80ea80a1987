"""bhpop's side of the benchmarks. Each task is one process, so that its memory is its own."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from timing import median_seconds, serve

import bhpop
from bhpop import cli

BATCH = 256


def command(arguments):
    """Run a command, and time the public function within it: imports and reading, not saving."""
    reply, call = {}, cli.call

    def timed(name, given):
        start = time.perf_counter()
        result = call(name, given)
        if name == arguments[0]:
            reply["call"] = time.perf_counter() - start
        return result

    cli.call = timed
    if status := cli.main([str(argument) for argument in arguments]):
        raise SystemExit(status)
    return reply


def read(request):
    return bhpop.read_events(request["events"]), bhpop.read_injections(request["injections"])


def values(request):
    """Seconds for one ln L in a batch, with the points and bytes that it goes through."""
    likelihood = bhpop.Likelihood(bhpop.model(request["model"]), *read(request))
    draws, points = likelihood.model.draw_prior(BATCH), len(likelihood.full.samples.log_weight)
    reply = {
        "value": median_seconds(lambda: likelihood.full(draws), 3) / BATCH,
        "points": points,
        "bytes": 4 * points * (len(likelihood.full.population.staged().columns) + 1),
    }
    if request.get("gradient"):
        reply["gradient"] = median_seconds(lambda: likelihood.value_and_gradient({}), 300)
    return reply | {"at_points": [float(likelihood(p)[0]) for p in request.get("points", [])]}


def catalogs(request):
    """Seconds for one simulated catalog in a batch, and for one catalog's neural draws."""
    model, detector, seeds = bhpop.model("progenitor"), bhpop.detector("o3"), iter(range(10))
    batch = median_seconds(
        lambda: sum(1 for _ in bhpop.simulate_batches(model, detector, 2000, 100, next(seeds))), 3
    )
    network, events = bhpop.estimator("evolving-progenitor"), bhpop.read_events(request["events"])
    return {
        "simulate": batch / 2000,
        "neural": median_seconds(lambda: bhpop.infer(network, events), 10),
    }


def rounding(request):
    """The widest gap between single and double precision, in ln L differences over a posterior."""
    fit = bhpop.load_fit(request["fit"], request["model"])
    draws = {name: fit.posterior[name][:64] for name in fit.model.free_parameters}
    single, double = (
        bhpop.Likelihood(fit.model, *fit.data(), precision)(draws)
        for precision in ("single", "double")
    )
    return {"gap": float(np.ptp(single - double))}


def bandwidth(request):
    """Bytes a second that all cores together read from main memory."""
    arrays = [np.ones(2**27, np.float32) for _ in range(request["cores"])]
    with ThreadPoolExecutor(len(arrays)) as pool:
        seconds = median_seconds(lambda: list(pool.map(np.max, arrays)), 9)
    return {"bandwidth": sum(array.nbytes for array in arrays) / seconds}


if __name__ == "__main__":
    serve(command=command, values=values, catalogs=catalogs, rounding=rounding, bandwidth=bandwidth)
