"""Clusters of limited size."""

import tracemalloc
from functools import partial
from itertools import product
from statistics import fmean, geometric_mean

from numpy.random import default_rng

import xpkmeans

from . import data
from .harness import Report, Run, check, lloyd_options, shape_title, speed_up

fit = partial(xpkmeans.kmeans, device="cpu")


def limited(run: Run) -> Report:
    from k_means_constrained import KMeansConstrained

    rng = default_rng(run.options.seed)
    cases = [
        ("blobs", data.blobs(5000, 2, 25, rng), 25),
        ("fashion", data.load("fashion")[:10_000, ::8], 20),
        ("blobs", data.blobs(20_000, 16, 50, rng), 50),
        ("pixels", data.dithered_pixels(900_000, rng)[::18], 10),
    ]
    yield "seconds", "sizes", "xpkmeans", "k-means-constrained", "speed", "inertia"
    ratios = []
    for (name, X, k), leeway in product(cases, (0, 0.1)):
        X = X[: run.size(None, 500)].astype(float)
        low, high = (round(len(X) / k * (1 + sign * leeway)) for sign in (-1, 1))
        call = partial(fit, X, k, min_size=low, max_size=high)
        ours, results = run.time_seeds(lambda seed, call=call: call(random_state=seed), 3)
        check(all(low <= min(each.counts) <= max(each.counts) <= high for each in results), "sizes")
        peer = KMeansConstrained(k, size_min=low, size_max=high, n_init=1, random_state=0)
        theirs = run.time(partial(peer.fit, X)).best
        inertia = ((X - peer.cluster_centers_[peer.labels_]) ** 2).sum()
        ratios.append((theirs / ours, fmean(each.inertia for each in results) / inertia))
        cells = f"{ours:.2f}", f"{theirs:.1f}", speed_up(theirs, ours), f"{ratios[-1][1]:.4f}"
        yield f"{name}, {shape_title(*X.shape, k)}", "±10%" if leeway else "equal", *cells
    speeds, shares = zip(*ratios, strict=True)
    yield f"Geometric mean: **{geometric_mean(speeds):.0f}x**. Mean inertia: {fmean(shares):.4f}."
    run.at_least("the speed, as a geometric mean", geometric_mean(speeds), 50)
    run.at_most("the mean inertia", fmean(shares), 1)


def limited_large(run: Run) -> Report:
    yield (
        "tapered blobs",
        "seconds",
        "25 free iterations",
        "largest free cluster",
        "memory beyond X",
    )
    times = []
    for rows in (100_000, 1_000_000):
        n, d, k = run.shape(rows, 64, 1000)
        X = data.tapered_blobs(n, d, default_rng(0))
        call = partial(fit, X, k, max_size=int(1.2 * n / k), random_state=0)
        free = run.time(partial(fit, X, k, **lloyd_options(data.starting_centers(X, k))))
        times.append(run.time(call).best)
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        run.at_most("memory beyond X", peak, (X.nbytes + 64 * n) / 1e6 + 256, " MB")
        cells = f"{free.best:.1f}", f"{free.outcome.counts.max() * k / n:.1f}x the mean"
        yield shape_title(n, d, k), f"{times[-1]:.1f}", *cells, f"{peak:.0f} MB"
    run.at_most("the time over that of 25 free iterations", times[1] / free.best, 10)
    run.at_most("the time for ten times the rows", times[1] / times[0], 15)
