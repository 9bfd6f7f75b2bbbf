"""`KMeans` and `MiniBatchKMeans` against their peers, on the real workloads."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster

import xpkmeans

from . import peers
from .data import REAL_WORKLOADS, Workload, selected, starting_centers
from .harness import Array, Report, Run, inertia, lloyd_options, milliseconds, speed_up

PREDICTED_ROWS, PREDICTED_VALUES = 1_000_000, 100_000_000
TRANSFORMED_VALUES = 1 << 24
BATCH_SIZES = (1024, 8192)
FED_BATCHES = 12
# Ever longer fits. The first stops after half a pass or 100 batches.
LENGTHS = ({"max_no_improvement": 0}, *({"max_iter": passes} for passes in (1, 2, 3, 4, 6, 8, 12)))
# One seed says little where k is small, and those fits are quick.
MOST_SEEDS, SEEDS_SECONDS = 5, 3


def _seconds(run: Run, call: Callable[[], object], budget: float = 0.5) -> float:
    """The best of at least two runs, since the first may compile or import."""
    return run.time(call, runs=2, budget=budget).best


def fit(run: Run) -> Report:
    yield "workload", "`KMeans.fit`, ms", "`kmeans`", "difference"
    for data, X, k in selected(run, REAL_WORKLOADS):
        name, options = f"{data}-k{k}", lloyd_options(starting_centers(X, k))
        model = xpkmeans.KMeans(k, **options)
        calls = partial(model.fit, X), partial(xpkmeans.kmeans, X, k, **options)
        times = np.min([[_seconds(run, call) for call in calls] for _ in range(2)], axis=0)
        run.at_most(f"the time of `KMeans.fit` over `kmeans` on {name}", times[0] / times[1], 1.05)
        yield name, *map(milliseconds, times), f"{times[0] / times[1] - 1:+.0%}"


def predict(run: Run) -> Report:
    yield "workload", "`predict`, ms", "`assign`", "scikit-learn", "faiss", "against the faster"
    for data, X, k in selected(run, REAL_WORKLOADS):
        centers = xpkmeans.kmeans(X, k, init="random", max_iter=3, random_state=0).centers
        n, d, _ = run.shape(min(PREDICTED_ROWS, PREDICTED_VALUES // X.shape[1]), X.shape[1], k)
        X = np.resize(X, (n, d))
        assign, method, *theirs = peers.time_labelling(run, X, centers, budget=0.5)
        name, peer, target = f"{data}-k{k}", min(theirs), 2 if d <= 32 else 1
        run.at_least(f"`predict` on {name} against the faster peer", peer / method, target)
        run.at_least(f"`assign` on {name} against the faster peer", peer / assign, target)
        ratios = f"{speed_up(peer, method)} and {speed_up(peer, assign)}"
        yield name, *map(milliseconds, (method, assign, *theirs)), ratios


def serve(run: Run) -> Report:
    against, kinds = ("scikit-learn", "ratio"), (xpkmeans.KMeans, sklearn.cluster.KMeans)
    yield "workload", "one row, µs", *against, "`transform`, ms", *against
    for data, X, k in selected(run, REAL_WORKLOADS):
        centers, many = starting_centers(X, k), X[: TRANSFORMED_VALUES // k]
        models, cells = [peers.with_centers(kind, centers) for kind in kinds], []
        for title, calls, budget, unit, target in (
            ("`predict` of one row", [partial(m.predict, X[:1]) for m in models], 0.1, 1e-6, 2),
            ("`transform`", [partial(m.transform, many) for m in models], 0.5, 1e-3, 1),
        ):
            ours, theirs = (_seconds(run, call, budget) for call in calls)
            run.at_least(f"{title} on {data}-k{k} against scikit-learn", theirs / ours, target)
            cells += f"{ours / unit:.0f}", f"{theirs / unit:.0f}", speed_up(theirs, ours)
        yield f"{data}-k{k}", *cells


def cosine(run: Run) -> Report:
    ((data, X, k),) = selected(run, [Workload("embeddings", 1024)])
    name, start = f"{data}-k{k}", starting_centers(X, k)
    model = xpkmeans.KMeans(k, metric="cosine", **lloyd_options(start))

    def with_faiss() -> Array:
        units, centers = X.copy(), start.copy()
        peers.faiss.normalize_L2(units)
        peers.faiss.normalize_L2(centers)
        return peers.faiss_centers(units, centers, spherical=True)

    ours, theirs = _seconds(run, partial(model.fit, X), 2), run.time(with_faiss, budget=2.5)
    run.at_least(f"{name} against faiss", theirs.best / ours, 3)
    gap = model.inertia_ / inertia(X, theirs.outcome, metric="cosine") - 1
    yield "workload", "`KMeans`, s", "faiss", "ratio", "inertia against faiss's"
    yield name, f"{ours:.2f}", f"{theirs.best:.2f}", speed_up(theirs.best, ours), f"{gap:+.2%}"


def mini_batch(run: Run) -> Report:
    def mean_fit(kind: Any, X: Array, seeds: list[dict[str, int]]) -> Array:
        """The mean seconds and inertia."""
        fits = [run.time(partial(kind(**options).fit, X)) for options in seeds]
        return np.mean([(each.best, inertia(X, each.outcome.cluster_centers_)) for each in fits], 0)

    header = "workload", "batch", "seeds", "scikit-learn, s", "to reach its inertia", "ratio"
    yield *header, "default fit", "its inertia"
    for data, X, k in selected(run, REAL_WORKLOADS):
        xpkmeans.MiniBatchKMeans(k, init="random", max_iter=1).fit(X)  # warm up
        for size in run.size(BATCH_SIZES, [256]):
            name, totals, seeds = f"{data}-k{k}", np.zeros(2), []
            while len(seeds) < run.size(MOST_SEEDS, 1) and totals[0] < SEEDS_SECONDS:
                seeds.append({"n_clusters": k, "batch_size": size, "random_state": len(seeds)})
                totals += mean_fit(sklearn.cluster.MiniBatchKMeans, X, seeds[-1:])
            theirs, goal = totals / len(seeds)
            default, default_inertia = mean_fit(xpkmeans.MiniBatchKMeans, X, seeds)
            ours = default if default_inertia <= goal else math.inf
            for length in LENGTHS:
                seconds, reached = mean_fit(partial(xpkmeans.MiniBatchKMeans, **length), X, seeds)
                ours = seconds if reached <= goal else ours
                if reached <= max(goal, default_inertia):
                    break
            run.at_least(f"{name} in batches of {size} against scikit-learn", theirs / ours, 3)
            cells = (f"{ours:.2f}", speed_up(theirs, ours)) if ours < math.inf else ("never", "")
            gap = f"{default_inertia / goal - 1:+.1%}"
            yield name, size, len(seeds), f"{theirs:.2f}", *cells, f"{default:.2f}", gap


def partial_fit(run: Run) -> Report:
    def feed(model: Any, batches: list[Array]) -> None:
        for batch in itertools.islice(itertools.cycle(batches), FED_BATCHES):
            model.partial_fit(batch)

    yield "workload", "batch", "`partial_fit`, ms", "scikit-learn", "ratio"
    for data, X, k in selected(run, REAL_WORKLOADS):
        X = X[np.random.default_rng(0).permutation(len(X))]
        for size in run.size(BATCH_SIZES, [256]):
            batches, times = [X[at : at + size] for at in range(0, len(X) - size, size)], []
            for kind in (xpkmeans.MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans):
                model = kind(k, init=starting_centers(X, k), random_state=0)
                times.append(_seconds(run, partial(feed, model, batches), 0.2) / FED_BATCHES)
            cells = (milliseconds(time, 1) for time in times)
            yield f"{data}-k{k}", size, *cells, speed_up(times[1], times[0])
