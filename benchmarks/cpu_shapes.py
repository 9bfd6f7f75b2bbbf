"""Awkward data, labelling alone, and the rate of a pass: `python benchmarks/cpu_shapes.py`."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from cpu_report import best_time, publish, setting, table
from sklearn.cluster import KMeans
from workloads import blobs, starting_centers

import xpkmeans

Array = Any
BUDGET = 0.3
AWKWARD_SHAPE = 100_000, 33, 100
VARIANTS: dict[str, Callable[[Array], Array]] = {
    "as drawn": lambda X: X,
    "values 0 and 1": lambda X: (X > 0).astype(np.float32),
    "each row 50 times": lambda X: np.tile(X[: len(X) // 50], (50, 1)),
    "offset 10,000": lambda X: X + 10_000,
    "halves 20,000 apart": lambda X: X + np.sign(X[:, :1]) * 10_000,
    "one row at 1e6": lambda X: np.concatenate((X, np.full_like(X[:1], 1e6))),
    "columns from 0.001 to 1000": lambda X: X * np.geomspace(1e-3, 1e3, X.shape[1], dtype="f4"),
}
ASSIGNMENTS = [
    *((1_000_000, d, k) for d in (3, 16, 32) for k in (8, 64, 256)),
    (1_000_000, 128, 16),
    (100_000, 128, 1024),
    (100_000, 768, 16),
    (100_000, 768, 256),
]
RATE_SHAPES = [(100_000, 64, 256), (50_000, 64, 1024), (50_000, 256, 1024), (20_000, 1024, 1024)]


def time_fit(variant: str) -> list[str]:
    k = AWKWARD_SHAPE[2]
    X = VARIANTS[variant](blobs(*AWKWARD_SHAPE, np.random.default_rng(0)))
    options: dict[str, Any] = {"init": starting_centers(X, k), "max_iter": 25, "tol": 0}
    fit = partial(xpkmeans.kmeans, X, k, **options)
    fit()
    ours, result = best_time(fit, BUDGET)
    theirs, model = best_time(partial(KMeans(k, **options).fit, X), BUDGET)
    ratio = theirs / model.n_iter_ / (ours / result.n_iter)
    times = f"{ours * 1e3:.0f} ({result.n_iter})", f"{theirs * 1e3:.0f} ({model.n_iter_})"
    return [variant, *times, f"{ratio:.1f}x"]


def time_assignment(n: int, d: int, k: int) -> list[str]:
    X = blobs(n, d, k, np.random.default_rng(0))
    ours = xpkmeans.KMeans(k, init=X[:k], max_iter=3).fit(X)
    theirs, index = KMeans(k, init=X[:k], max_iter=1).fit(X[:k]), faiss.IndexFlatL2(d)
    theirs.cluster_centers_ = centers = ours.cluster_centers_
    index.add(centers)
    calls = [partial(xpkmeans.assign, X, centers), partial(ours.predict, X)]
    for call in calls:
        call()
    calls += partial(theirs.predict, X), partial(index.search, X, 1)
    times = [best_time(call, BUDGET, rest=0.05)[0] for call in calls]
    ratios = (f"{min(times[2:]) / time:.1f}x" for time in times[:2])
    return [f"{n:,} x {d}, k={k}", *(f"{time * 1e3:.1f}" for time in times), ", ".join(ratios)]


def rates() -> list[list[str]]:
    """`assign` skips nothing. Its operations are counted as those of the matrix product."""
    square = np.ones((2048, 2048), np.float32)
    sgemm = 2 * 2048**3 / best_time(lambda: square @ square, 1)[0]
    rows = [["NumPy's float32 product, 2,048 square", f"{sgemm / 1e9:.0f}", ""]]
    for n, d, k in RATE_SHAPES:
        X = blobs(n, d, k, np.random.default_rng(0))
        rate = 2 * n * d * k / best_time(partial(xpkmeans.assign, X, X[:k]), BUDGET)[0]
        rows.append([f"{n:,} x {d}, k={k}", f"{rate / 1e9:.0f}", f"{rate / sgemm:.0%}"])
    return rows


def main() -> None:
    warnings.simplefilter("ignore")  # scikit-learn's, of clusters that its rounding leaves empty
    header = ["ms (iterations)", "xpkmeans", "scikit-learn Lloyd", "per iteration"]
    publish("awkward", table(header, map(time_fit, VARIANTS)))
    header = ["ms", "`assign`", "`predict`", "scikit-learn", "faiss", "against the faster"]
    publish("assign", table(header, (time_assignment(*case) for case in ASSIGNMENTS)))
    publish(
        "rate",
        table(["", "billion operations a second", "share"], rates()),
        setting("numba", "scikit-learn", "faiss-cpu"),
    )


if __name__ == "__main__":
    main()
