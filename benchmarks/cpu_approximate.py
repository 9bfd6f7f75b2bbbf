"""Against the approximate SuperKMeans, in all its modes: `python benchmarks/cpu_approximate.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from cpu_report import best_time, publish, setting, table
from superkmeans import SuperKMeans
from workloads import Rows, Workload

import xpkmeans

ITERATIONS = 25
WORKLOADS = Workload("embeddings", 1024), Workload("fashion", 1024)
CLOSE_ENOUGH = 0.005
"""A peer counts if its inertia is no more than this share above ours."""


def fit_ours(X: Rows, k: int) -> Any:
    options = {"init": "random", "max_iter": ITERATIONS, "tol": 0, "random_state": 0}
    return xpkmeans.kmeans(X, k, **options).centers


def fit_super(quantizer: str, X: Rows, k: int) -> Any:
    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    plain = {"hierarchical": False, "early_termination": False, "iters": ITERATIONS}
    return SuperKMeans(k, X.shape[1], quantizer=quantizer, **every_row, **plain).train(X)


def fit_faiss(X: Rows, k: int) -> Any:
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = faiss.SuperKmeans(X.shape[1], k, niter=ITERATIONS, **every_row)
    model.train(X)
    return model.centroids


PEERS: dict[str, Callable[[Rows, int], Any]] = {
    **{
        f"SuperKMeans {mode}": partial(fit_super, mode) for mode in ("f32", "sq8", "lvq4", "rabitq")
    },
    "faiss.SuperKmeans": fit_faiss,
}


def measure(workload: Workload) -> list[str]:
    X, k = workload.load(), workload.k

    def run(fit: Callable[[Rows, int], Any]) -> tuple[float, float]:
        seconds, centers = best_time(partial(fit, X, k), budget=1.5)
        return seconds, xpkmeans.assign(X, centers)[1].sum(dtype=np.float64)

    fit_ours(X, k)
    ours, inertia = run(fit_ours)
    peers = [(seconds, theirs / inertia - 1) for seconds, theirs in map(run, PEERS.values())]
    rivals = [seconds for seconds, excess in peers if excess <= CLOSE_ENOUGH]
    return [
        f"{workload.data}, {len(X):,} x {X.shape[1]}, k={k}",
        f"{ours:.2f}",
        *(f"{seconds:.2f} ({excess:+.1%})" for seconds, excess in peers),
        f"**{min(rivals) / ours:.1f}x**" if rivals else "none",
    ]


def main() -> None:
    header = [
        "seconds (inertia)",
        "xpkmeans",
        *PEERS,
        f"against the fastest within {CLOSE_ENOUGH:.1%}",
    ]
    publish(
        "approximate",
        table(header, map(measure, WORKLOADS)),
        setting("numba", "superkmeans", "faiss-cpu"),
    )


if __name__ == "__main__":
    main()
