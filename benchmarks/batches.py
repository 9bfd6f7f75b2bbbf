"""`kmeans_batched` against loops over its problems: `python benchmarks/batches.py`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from cpu_report import PAGE, best_time, publish, setting, table
from workloads import Rows, Workload, starting_centers

import xpkmeans

ITERATIONS = 25
RUNS = 4
TARGET = 3.0
AGREEMENT = 2e-3


def subvectors() -> Rows:
    """Product quantisation: the 48 slices of 8 columns, of each of two sets of word embeddings."""
    words = Workload("embeddings", 256).load()
    halves = np.concatenate((words[:20_000], words[-20_000:]), axis=1)
    return np.ascontiguousarray(halves.reshape(20_000, 96, 8).swapaxes(0, 1))


def patches(b: int, n: int) -> Rows:
    return Workload("patches4x4", 0).load()[: b * n].reshape(b, n, -1)


# data, k, and the least ratio to the faiss loop
CASES: list[tuple[str, Callable[[], Rows], int, float]] = [
    ("slices of embeddings", subvectors, 256, TARGET),
    ("patches", partial(patches, 200, 2000), 32, 0),
    ("patches", partial(patches, 2000, 64), 4, 0),
]


def batched(X: Rows, starts: Rows) -> Any:
    k = starts.shape[1]
    return xpkmeans.kmeans_batched(X, k, init=starts, max_iter=ITERATIONS, tol=0).centers


def kmeans_loop(X: Rows, starts: Rows) -> Any:
    return [
        xpkmeans.kmeans(rows, len(start), init=start, max_iter=ITERATIONS, tol=0).centers
        for rows, start in zip(X, starts, strict=True)
    ]


def faiss_loop(X: Rows, starts: Rows) -> Any:
    (_, n, d), found = X.shape, []
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": n}
    for rows, start in zip(X, starts, strict=True):
        model = faiss.Kmeans(d, len(start), niter=ITERATIONS, **every_row)
        model.train(rows, init_centroids=start)
        found.append(model.centroids)
    return found


def measure(name: str, X: Rows, k: int) -> tuple[list[str], float]:
    starts = np.stack([starting_centers(rows, k) for rows in X])
    seconds, inertias = [], []
    for fit in (batched, kmeans_loop, faiss_loop):
        runs = [best_time(partial(fit, X, starts), budget=0) for _ in range(RUNS)]
        seconds.append(min(time for time, _ in runs))
        centers = runs[0][1]
        inertias.append(xpkmeans.assign(X, centers)[1].sum(dtype=np.float64))
    if max(inertias) / min(inertias) - 1 > AGREEMENT:
        raise SystemExit(f"the inertias of {name} disagree: {inertias}")
    ratio = seconds[2] / seconds[0]
    title = "{:,} problems of {:,} x {}, k={}".format(*X.shape, k)
    return [title, name, *(f"{time:.2f}" for time in seconds), f"**{ratio:.1f}x**"], ratio


def main() -> bool:
    rows, ratios = zip(*(measure(name, load(), k) for name, load, k, _ in CASES), strict=True)
    header = ["seconds", "data", "`kmeans_batched`", "`kmeans` loop", "faiss loop", "against faiss"]
    page = PAGE.with_name("batches.md")
    publish("batches", table(header, rows), setting("numba", "faiss-cpu"), page=page)
    return all(ratio >= case[-1] for ratio, case in zip(ratios, CASES, strict=True))


if __name__ == "__main__":
    sys.exit(not main())
