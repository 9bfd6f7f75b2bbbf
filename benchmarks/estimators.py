"""The estimators against their peers: `python benchmarks/estimators.py [section [workload ...]]`.

It rewrites the tables of docs/benchmarks-estimators.md. With workloads named, it only prints.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import faiss
import numpy as np
import sklearn.cluster
from cpu_report import PAGE, best_time, publish, setting, table
from workloads import WORKLOADS, Workload, starting_centers

import xpkmeans

Row = Sequence[object]

ITERATIONS = 25
PREDICTED_ROWS = 1_000_000
PREDICTED_VALUES = 100_000_000
TABLE_VALUES = 1 << 24
BATCH_SIZES = (1024, 8192)
# Ever longer fits. The first stops after half a pass or 100 batches.
LENGTHS = ({"max_no_improvement": 0}, *({"max_iter": passes} for passes in (1, 2, 3, 4, 6, 8, 12)))
# One seed says little where k is small, and those fits are quick.
MOST_SEEDS = 5
SEEDS_SECONDS = 3


def seconds(call: Callable[[], object], budget: float = 0.5) -> float:
    """Runs that include a compilation or a first import are never the only ones."""
    first = best_time(call, budget)[0]
    return first if first < budget else min(first, best_time(call, 0)[0])


def ratio(theirs: float, ours: float) -> str:
    return f"**{theirs / ours:.1f}x**"


def fitted(kind: Any, centers: Any) -> Any:
    return kind(len(centers), init=centers, n_init=1).fit(centers)


def fit(workload: Workload) -> Iterator[Row]:
    X = workload.load()
    options = {"init": starting_centers(X, workload.k), "max_iter": ITERATIONS, "tol": 0}
    calls = [
        partial(xpkmeans.KMeans(workload.k, **options).fit, X),
        partial(xpkmeans.kmeans, X, workload.k, **options),
    ]
    estimator, function = np.min([list(map(seconds, calls)) for _ in range(2)], axis=0)
    yield f"{1e3 * estimator:.0f}", f"{1e3 * function:.0f}", f"{estimator / function - 1:+.0%}"


def predict(workload: Workload) -> Iterator[Row]:
    X = workload.load()
    centers = xpkmeans.kmeans(X, workload.k, init="random", max_iter=3, random_state=0).centers
    X = np.resize(X, (min(PREDICTED_ROWS, PREDICTED_VALUES // X.shape[1]), X.shape[1]))
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(centers)
    calls = (
        partial(fitted(xpkmeans.KMeans, centers).predict, X),
        partial(xpkmeans.assign, X, centers),
        partial(fitted(sklearn.cluster.KMeans, centers).predict, X),
        partial(index.search, X, 1),
    )
    times = list(map(seconds, calls))
    ratios = (ratio(min(times[2:]), ours) for ours in times[:2])
    yield *(f"{1e3 * time:.0f}" for time in times), " and ".join(ratios)


def serve(workload: Workload) -> Iterator[Row]:
    X = workload.load()
    centers, rows = starting_centers(X, workload.k), X[: TABLE_VALUES // workload.k]
    models = [fitted(kind, centers) for kind in (xpkmeans.KMeans, sklearn.cluster.KMeans)]
    one = [seconds(partial(model.predict, X[:1]), 0.1) for model in models]
    many = [seconds(partial(model.transform, rows)) for model in models]
    yield (
        *(f"{1e6 * time:.0f}" for time in one),
        ratio(*one[::-1]),
        *(f"{1e3 * time:.0f}" for time in many),
        ratio(*many[::-1]),
    )


def cosine(workload: Workload) -> Iterator[Row]:
    if workload.data != "embeddings":
        return
    X, k = workload.load(), workload.k
    start = starting_centers(X, k)
    model = xpkmeans.KMeans(k, init=start, max_iter=ITERATIONS, tol=0, metric="cosine")

    def with_faiss() -> Any:
        rows, centers = X.copy(), start.copy()
        faiss.normalize_L2(rows)
        faiss.normalize_L2(centers)
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
        peer = faiss.Kmeans(X.shape[1], k, niter=ITERATIONS, spherical=True, **every_row)
        peer.train(rows, init_centroids=centers)
        return peer.centroids

    ours, (theirs, centers) = seconds(partial(model.fit, X), 2), best_time(with_faiss)
    gap = model.inertia_ / xpkmeans.assign(X, centers, metric="cosine")[1].sum(dtype=float) - 1
    yield f"{ours:.2f}", f"{theirs:.2f}", ratio(theirs, ours), f"{gap:+.2%}"


def mini_batch(workload: Workload) -> Iterator[Row]:
    X = workload.load()
    xpkmeans.MiniBatchKMeans(workload.k, init="random", max_iter=1).fit(X)  # warm up
    for size in BATCH_SIZES:
        theirs, goal, seeds = 0.0, 0.0, []
        while len(seeds) < MOST_SEEDS and theirs < SEEDS_SECONDS:
            seeds.append({"n_clusters": workload.k, "batch_size": size, "random_state": len(seeds)})
            time, inertia = mean_fit(sklearn.cluster.MiniBatchKMeans, X, seeds[-1:])
            theirs, goal = theirs + time, goal + inertia
        theirs, goal = theirs / len(seeds), goal / len(seeds)
        default, inertia = mean_fit(xpkmeans.MiniBatchKMeans, X, seeds)
        reached = [f"{default:.2f}", ratio(theirs, default)] if inertia <= goal else ["never", ""]
        for length in LENGTHS:
            ours, shorter = mean_fit(partial(xpkmeans.MiniBatchKMeans, **length), X, seeds)
            if shorter <= goal:
                reached = [f"{ours:.2f}", ratio(theirs, ours)]
            if shorter <= max(goal, inertia):
                break
        gap = f"{inertia / goal - 1:+.1%}"
        yield size, len(seeds), f"{theirs:.2f}", *reached, f"{default:.2f}", gap


def mean_fit(kind: Any, X: Any, seeds: list[dict[str, int]]) -> Any:
    """The seconds and the inertia."""
    runs = [best_time(partial(kind(**options).fit, X), 0) for options in seeds]
    costs = (xpkmeans.assign(X, model.cluster_centers_)[1] for _, model in runs)
    return np.mean([time for time, _ in runs]), np.mean([c.sum(dtype=float) for c in costs])


def partial_fit(workload: Workload) -> Iterator[Row]:
    X = workload.load()
    X = X[np.random.default_rng(0).permutation(len(X))]
    for size in BATCH_SIZES:
        batches = [X[at : at + size] for at in range(0, len(X) - size, size)]
        times = []
        for kind in (xpkmeans.MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans):
            model = kind(workload.k, init=starting_centers(X, workload.k), random_state=0)
            times.append(seconds(partial(feed, model, batches), 0.2) / 12)
        yield size, *(f"{1e3 * time:.1f}" for time in times), ratio(*times[::-1])


def feed(model: Any, batches: list[Any]) -> None:
    for batch in itertools.islice(itertools.cycle(batches), 12):
        model.partial_fit(batch)


SECTIONS = {
    fit: ("`KMeans.fit`, ms", "`kmeans`", "difference"),
    predict: ("`predict`, ms", "`assign`", "scikit-learn", "faiss", "against the faster"),
    serve: ("one row, µs", "scikit-learn", "ratio", "`transform`, ms", "scikit-learn", "ratio"),
    cosine: ("`KMeans`, s", "faiss", "ratio", "inertia against faiss's"),
    mini_batch: (
        *("batch", "seeds", "scikit-learn, s", "to reach its inertia", "ratio"),
        *("default fit", "its inertia"),
    ),
    partial_fit: ("batch", "`partial_fit`, ms", "scikit-learn", "ratio"),
}


def main() -> None:
    names, wanted = sys.argv[1:2], sys.argv[2:]
    workloads = [w for w in WORKLOADS if w.is_real and (not wanted or w.name in wanted)]
    page = PAGE.with_name("benchmarks-estimators.md")
    for section, header in SECTIONS.items():
        if names in ([], [section.__name__]):
            rows = ([w.name, *row] for w in workloads for row in section(w))
            text = table(["workload", *header], rows)
            if wanted:
                print(text)
            else:
                publish(section.__name__, text, page=page)
    publish("setting", setting("numba", "scikit-learn", "faiss-cpu"), page=page)


if __name__ == "__main__":
    main()
