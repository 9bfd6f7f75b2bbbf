"""The default call, and seeding alone, against the peers on the seven workloads."""

from collections.abc import Callable
from functools import partial
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import fastkmeanspp
import numpy as np
from cpu_report import setting, table
from quality_report import timed
from sklearn.cluster import KMeans, kmeans_plusplus
from workloads import WORKLOADS, Rows, Workload

import xpkmeans
from xpkmeans._algorithm.seeding import SEEDINGS
from xpkmeans._data import Data
from xpkmeans._engines.cpu import CpuEngine

Method = Callable[[Rows, int, int], Any]
"""(X, k, seed) -> centres."""


class Score(NamedTuple):
    seconds: float
    inertia: float


def seed_ours(init: str, X: Rows, k: int, seed: int) -> Any:
    engine = CpuEngine(Data(X, None, np, "cpu", np.float32, np.float64))
    return SEEDINGS[init](engine, k, np.random.default_rng(seed))


# Ours come first, and the peer whose inertia is the yardstick second.
FITS: dict[str, Method] = {
    "xpkmeans": lambda X, k, seed: xpkmeans.kmeans(X, k, device="cpu", random_state=seed).centers,
    "scikit-learn": lambda X, k, seed: KMeans(k, random_state=seed).fit(X).cluster_centers_,
}
STARTS: dict[str, Method] = {
    "k-means++": partial(seed_ours, "k-means++"),
    "scikit-learn": lambda X, k, seed: kmeans_plusplus(X, k, random_state=seed)[0],
    "fastkmeanspp": lambda X, k, seed: fastkmeanspp.KMeans(k, random_state=seed)._init_centroids(X),
    r"k-means\|\|": partial(seed_ours, "k-means||"),
}


def n_seeds(workload: Workload) -> int:
    """The inertia varies less from seed to seed as k grows, and the peers take far longer."""
    return max(min(320 // workload.k, 10), 1)


def measure(workload: Workload, methods: dict[str, Method]) -> list[Score]:
    """Each method's mean time and inertia. That of a start is taken after plain Lloyd."""
    X, k = workload.load(), workload.k

    def inertia(centers: Any) -> float:
        if methods is STARTS:
            return xpkmeans.kmeans(X, k, init=centers, device="cpu").inertia
        return float(xpkmeans.assign(X, centers, device="cpu")[1].sum(dtype=np.float64))

    scores = []
    for method in methods.values():
        method(X[:10_000], min(k, 256), 0)  # warm up
        runs = timed(partial(method, X, k), n_seeds(workload))
        scores.append(Score(runs.seconds, fmean(map(inertia, runs.outcomes))))
    return scores


def report(methods: dict[str, Method], results: list[list[Score]]) -> str:
    """Seconds, and in brackets the inertia as a share of scikit-learn's."""
    rows = [
        [
            f"{workload.data}, k={workload.k}",
            n_seeds(workload),
            *(f"{seconds:.2f} ({inertia / scores[1].inertia:.4f})" for seconds, inertia in scores),
        ]
        for workload, scores in zip(WORKLOADS, results, strict=True)
    ]
    slowness = np.array([[score.seconds / row[0].seconds for score in row] for row in results])
    for title, summary in (("geometric mean", geometric_mean), ("least", min)):
        rows.append([f"relative time, {title}", "", *(f"{summary(x):.1f}x" for x in slowness.T)])
    return table(["seconds (inertia)", "seeds", *methods], rows)


def main() -> None:
    for methods in (FITS, STARTS):
        print(report(methods, [measure(workload, methods) for workload in WORKLOADS]), end="\n\n")
    print(setting("numpy", "numba", "scikit-learn", "fastkmeanspp"))


if __name__ == "__main__":
    main()
