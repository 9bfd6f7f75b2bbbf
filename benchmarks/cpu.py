"""Lloyd's iteration against its CPU peers: `python benchmarks/cpu.py`."""

import logging
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import faiss
import numpy as np
from cpu_report import PAGE, best_time, publish, setting, table
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearnex.cluster import KMeans as IntelKMeans
from workloads import WORKLOADS, Rows, Workload, starting_centers

import xpkmeans

ITERATIONS = 25
# The peers round differently, and faiss repairs empty clusters in another way.
AGREEMENT = 2e-3
OURS = "xpkmeans"


def fit_ours(X: Rows, start: Rows) -> Any:
    return xpkmeans.kmeans(X, len(start), init=start, max_iter=ITERATIONS, tol=0).centers


def fit_estimator(estimator: Any, algorithm: str, X: Rows, start: Rows) -> Any:
    options = {"init": start, "n_init": 1, "max_iter": ITERATIONS, "tol": 0}
    return estimator(len(start), algorithm=algorithm, **options).fit(X).cluster_centers_


def fit_faiss(X: Rows, start: Rows) -> Any:
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = faiss.Kmeans(X.shape[1], len(start), niter=ITERATIONS, **every_row)
    model.train(X, init_centroids=start)
    return model.centroids


LIBRARIES: dict[str, Callable[[Rows, Rows], Any]] = {
    OURS: fit_ours,
    "scikit-learn Lloyd": partial(fit_estimator, KMeans, "lloyd"),
    "scikit-learn Elkan": partial(fit_estimator, KMeans, "elkan"),
    "Intel extension": partial(fit_estimator, IntelKMeans, "lloyd"),
    "faiss": fit_faiss,
}


def measure(workload: Workload) -> tuple[str, dict[str, float], float]:
    """The workload's title, each library's seconds, and the widest gap between inertias."""
    X = workload.load()
    start = starting_centers(X, workload.k)
    seconds, inertias = {}, {}
    for name, fit in LIBRARIES.items():
        fit(X if name == OURS else X[: 4 * workload.k], start)  # warm up
        seconds[name], centers = best_time(partial(fit, X, start), budget=1.5)
        inertias[name] = xpkmeans.assign(X, centers)[1].sum(dtype=np.float64)
    gap = max(abs(inertia / inertias[OURS] - 1) for inertia in inertias.values())
    if gap > AGREEMENT:
        raise SystemExit(f"the inertias of {workload.name} disagree: {inertias}")
    print(workload.name, {name: round(time, 3) for name, time in seconds.items()}, flush=True)
    return f"{workload.data}, {len(X):,} x {X.shape[1]}, k={workload.k}", seconds, gap


def speed_up(seconds: dict[str, float]) -> float:
    return min(time for name, time in seconds.items() if name != OURS) / seconds[OURS]


def draw(results: dict[str, dict[str, float]]) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes, rows = figure.subplots(), range(len(results))
    for name, marker in zip(LIBRARIES, "osD^v", strict=True):
        ratios = [seconds[name] / seconds[OURS] for seconds in results.values()]
        axes.plot(ratios, rows, marker, label=name, markersize=8, alpha=0.85)
    for row, seconds in enumerate(results.values()):
        ratio = speed_up(seconds)
        axes.plot([1, ratio], [row, row], color="0.75", zorder=0)
        axes.text(ratio**0.5, row - 0.1, f"{ratio:.1f}x", ha="center")
    ticks = [1, 2, 5, 10, 20, 50]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(rows, list(results))
    axes.set_ylim(len(results) - 0.5, -0.7)
    axes.set_xlabel(f"time for {ITERATIONS} iterations, relative to {OURS} (lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(LIBRARIES), frameon=False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)


def main() -> None:
    logging.disable(logging.INFO)
    measured = [measure(workload) for workload in WORKLOADS]
    results = {title: seconds for title, seconds, _ in measured}
    draw(results)
    rows = (
        [title, *(f"{time:.2f}" for time in seconds.values()), f"**{speed_up(seconds):.1f}x**"]
        for title, seconds in results.items()
    )
    publish(
        "workloads",
        table(["seconds", *LIBRARIES, "against the fastest"], rows),
        f"Geometric mean: **{geometric_mean(map(speed_up, results.values())):.1f}x** the fastest "
        f"peer. The inertias agree within {max(gap for *_, gap in measured):.3%}.",
        setting("numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu"),
    )


if __name__ == "__main__":
    main()
