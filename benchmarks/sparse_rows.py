"""Sparse rows against scikit-learn: `python benchmarks/sparse_rows.py`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from cpu_report import best_time, publish, setting, table
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import xpkmeans

Csr = Any
PAGE = Path(__file__).parent.parent / "docs" / "sparse.md"
ITERATIONS = 25
TARGET = 2.0
BUDGET = 0.5


def _from_columns(values: Any, columns: Any, d: int) -> Csr:
    n, m = columns.shape
    starts = np.arange(0, n * m + 1, m)
    X = scipy.sparse.csr_matrix((values.ravel(), columns.ravel(), starts), (n, d))
    X.sum_duplicates()
    return X


def uniform(n: int, d: int, m: int) -> Csr:
    """No clusters at all."""
    rng = np.random.default_rng(0)
    return _from_columns(rng.random((n, m), np.float32), rng.integers(d, size=(n, m)), d)


def topics(n: int, d: int, m: int) -> Csr:
    """TF-IDF of m words by Zipf's law, of which 30% follow the order of one of 100 topics."""
    rng = np.random.default_rng(0)
    ranks = (d ** rng.random((n, m))).astype(np.int64) - 1
    shifts = rng.integers(d, size=100)[rng.integers(100, size=(n, 1))]
    words = (ranks + shifts * (rng.random((n, m)) < 0.3)) % d
    return TfidfTransformer().fit_transform(_from_columns(np.ones((n, m), np.float32), words, d))


def titles(n: int, d: int, m: int) -> Csr:
    """Unit rows of a few rare words. Most share none with any seed, so all their distances tie."""
    return normalize(uniform(n, d, m).astype(np.float64))


def half_empty(n: int, d: int, m: int) -> Csr:
    return scipy.sparse.diags(np.arange(n, dtype=np.float32) % 2) @ topics(n, d, m)


def one_hot(n: int, d: int, m: int) -> Csr:
    """m categorical columns, so that many distances tie."""
    levels = ((d // m) ** np.random.default_rng(0).random((n, m))).astype(np.int64) - 1
    return _from_columns(np.ones((n, m), np.float32), levels + np.arange(m) * (d // m), d)


def with_year(n: int, d: int, m: int) -> Csr:
    """One full column far from 0."""
    years = np.random.default_rng(0).normal(2000, 0.1, (n, 1)).astype(np.float32)
    return scipy.sparse.hstack((topics(n, d - 1, m), years), "csr")


class Case(NamedTuple):
    make: Callable[[int, int, int], Csr]
    n: int
    d: int
    m: int
    k: int
    dtype: str = "float32"

    def load(self) -> tuple[str, Csr]:
        X = self.make(self.n, self.d, self.m).astype(self.dtype)
        name = f"{self.make.__name__.replace('_', ' ')}, {self.dtype}"
        return f"{name}: {self.n:,} x {self.d:,}, {X.nnz / self.n:.0f} a row, k={self.k}", X


TARGETED = [Case(uniform, 100_000, 50_000, 100, 50), Case(topics, 100_000, 50_000, 130, 50)]
OTHERS = [
    Case(topics, 50_000, 50_000, 130, 50, "float64"),
    Case(topics, 10_000, 5000, 40, 1000),
    Case(topics, 100_000, 20_000, 60, 5),
    Case(topics, 20_000, 500_000, 30, 20),
    Case(uniform, 300_000, 100, 5, 30),
    Case(half_empty, 50_000, 20_000, 100, 20),
    Case(one_hot, 200_000, 1000, 10, 40),
    Case(with_year, 50_000, 10_000, 60, 20, "float64"),
    Case(titles, 100_000, 20_000, 6, 30, "float64"),
]


def iterations(case: Case) -> list[str]:
    """From the same centres: the means of random groups, which leave no cluster empty."""
    title, X = case.load()
    groups = np.random.default_rng(0).choice(case.n, (case.k, 10), replace=False)
    start = np.vstack([np.asarray(X[rows].mean(axis=0)) for rows in groups])
    options: dict[str, Any] = {"init": start, "max_iter": ITERATIONS, "tol": 0}
    xpkmeans.kmeans(X, case.k, **options | {"max_iter": 3})
    ours, result = best_time(partial(xpkmeans.kmeans, X, case.k, **options), BUDGET)
    theirs, model = best_time(partial(KMeans(case.k, **options).fit, X), BUDGET)
    ratio = theirs / model.n_iter_ / (ours / result.n_iter)
    times = f"{ours:.2f} ({result.n_iter})", f"{theirs:.2f} ({model.n_iter_})"
    return [title, *times, _verdict(case, ratio)]


def default_call(case: Case) -> list[str]:
    title, X = case.load()
    outcomes = []
    for seed in range(3 if case in TARGETED else 1):
        ours, result = best_time(partial(xpkmeans.kmeans, X, case.k, random_state=seed), 0)
        theirs, model = best_time(partial(KMeans(case.k, random_state=seed).fit, X), 0)
        inertia = xpkmeans.assign(X, model.cluster_centers_)[1].sum(dtype=np.float64)
        outcomes.append((ours, theirs, result.inertia, inertia))
    ours, theirs, our_inertia, inertia = np.mean(outcomes, axis=0)
    gap = f"{our_inertia / inertia - 1:+.3%}"
    return [title, f"{ours:.2f}", f"{theirs:.2f}", _verdict(case, theirs / ours), gap]


def _verdict(case: Case, ratio: float) -> str:
    is_missed = case in TARGETED and ratio < TARGET
    return f"{ratio:.1f}x (misses {TARGET:g}x)" if is_missed else f"{ratio:.1f}x"


def main() -> None:
    header = ["seconds (iterations)", "xpkmeans", "scikit-learn", "per iteration"]
    publish("iterations", table(header, map(iterations, TARGETED + OTHERS)), page=PAGE)
    header = ["seconds", "xpkmeans", "scikit-learn", "speed", "inertia"]
    rows = map(default_call, TARGETED + OTHERS)
    publish("default", table(header, rows), setting("numba", "scipy", "scikit-learn"), page=PAGE)


if __name__ == "__main__":
    main()
