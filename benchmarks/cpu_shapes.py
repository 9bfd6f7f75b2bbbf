"""Other shapes, dtypes and awkward data, and `assign`: `python benchmarks/cpu_shapes.py`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from cpu_report import best_time, publish, setting, table
from sklearn.cluster import KMeans
from workloads import starting_centers

import xpkmeans

Array = Any
BUDGET = 0.3


def blobs(n: int, d: int, k: int) -> Array:
    """Overlapping blobs, twice as many as clusters, so that no fit ends early."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((2 * k, d), np.float32) * np.float32(3 / d**0.5)
    return means[rng.integers(2 * k, size=n)] + rng.standard_normal((n, d), np.float32)


def with_outlier(X: Array) -> Array:
    return np.concatenate((X, np.full_like(X[:1], 1e6)))


VARIANTS: dict[str, Callable[[Array], Array]] = {
    "float32": lambda X: X,
    "float64": lambda X: X.astype(np.float64),
    "float16": lambda X: X.astype(np.float16),
    "uint8": lambda X: np.clip(X * 20 + 128, 0, 255).astype(np.uint8),
    "weights": lambda X: X,
    "sorted rows": lambda X: X[np.argsort(X[:, 0])],
    "values 0 and 1": lambda X: (X > 0).astype(np.float32),
    "each row 50 times": lambda X: np.tile(X[: len(X) // 50], (50, 1)),
    "offset 10,000": lambda X: X + 10_000,
    "halves 20,000 apart": lambda X: X + np.sign(X[:, :1]) * 10_000,
    "one row at 1e6": with_outlier,
    "columns from 0.001 to 1000": lambda X: X * np.geomspace(1e-3, 1e3, X.shape[1], dtype="f4"),
}
FITS = [
    *((n, d, k, "float32") for n, d, k in [(2_000, 10, 10), (20_000, 10, 10), (1_000_000, 1, 16)]),
    *((n, d, k, "float32") for n, d, k in [(1_000_000, 2, 2), (500_000, 7, 5), (100_000, 100, 2)]),
    *((n, d, k, "float32") for n, d, k in [(50_000, 5, 2_000), (10_000, 1_536, 40)]),
    *((100_000, 33, 100, variant) for variant in VARIANTS),
    (300_000, 9, 12, "float64"),
    (20_000, 301, 300, "float64"),
]
ASSIGNMENTS = [(1_000_000, 3, 64), (1_000_000, 16, 8), (1_000_000, 32, 256), (100_000, 768, 16)]
ASSIGNMENTS += [(100_000, 128, 1024)]


def time_fit(n: int, d: int, k: int, variant: str) -> list[str]:
    X = VARIANTS[variant](blobs(n, d, k))
    weights = np.random.default_rng(0).random(len(X)) if variant == "weights" else None
    options: dict[str, Any] = {"init": starting_centers(X, k), "max_iter": 25, "tol": 0}
    fit = partial(xpkmeans.kmeans, X, k, sample_weight=weights, **options)
    fit()
    ours, result = best_time(fit, BUDGET)
    rows = X if X.dtype == np.float64 else X.astype(np.float32)  # or it would take float64
    theirs, model = best_time(partial(KMeans(k, **options).fit, rows, None, weights), BUDGET)
    ratio = theirs / model.n_iter_ / (ours / result.n_iter)
    times = f"{ours * 1e3:.1f} ({result.n_iter})", f"{theirs * 1e3:.1f} ({model.n_iter_})"
    return [f"{n:,} x {d}, k={k}", variant, *times, f"{ratio:.1f}x"]


def time_assignment(n: int, d: int, k: int) -> list[str]:
    X = blobs(n, d, k)
    model = KMeans(k, init=X[:k], max_iter=2).fit(X[: 20 * k])
    index = faiss.IndexFlatL2(d)
    index.add(model.cluster_centers_)
    assign = partial(xpkmeans.assign, X, model.cluster_centers_)
    assign()
    calls = assign, partial(model.predict, X), partial(index.search, X, 1)
    ours, *peers = (best_time(call, BUDGET)[0] for call in calls)
    times = (f"{time * 1e3:.1f}" for time in (ours, *peers))
    return [f"{n:,} x {d}, k={k}", *times, f"{min(peers) / ours:.1f}x"]


def main() -> None:
    header = ["ms (iterations)", "data", "xpkmeans", "scikit-learn Lloyd", "per iteration"]
    publish("shapes", table(header, (time_fit(*case) for case in FITS)))
    header = ["ms", "`assign`", "scikit-learn `predict`", "faiss `search`", "against the faster"]
    publish(
        "assign",
        table(header, (time_assignment(*case) for case in ASSIGNMENTS)),
        setting("numba", "scikit-learn", "faiss-cpu"),
    )


if __name__ == "__main__":
    main()
