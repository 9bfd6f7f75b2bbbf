"""Sparse rows against scikit-learn."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

import xpkmeans

from .data import half_empty, one_hot, titles, topics, uniform, with_year
from .harness import Array, Report, Run, inertia, lloyd_options
from .peers import compare_iterations


class Case(NamedTuple):
    make: Callable[[int, int, int], Array]
    n: int
    d: int
    values_a_row: int
    k: int
    dtype: str = "float32"
    target: float | None = None
    """The least speed-up over scikit-learn."""

    def load(self, run: Run) -> tuple[str, Array, int]:
        """The title, the rows and k."""
        n, d, k = run.shape(self.n, run.size(self.d, min(self.d, 5000)), self.k)
        X = self.make(n, d, self.values_a_row).astype(self.dtype)
        name = f"{self.make.__name__.replace('_', ' ')}, {self.dtype}"
        return f"{name}: {n:,} x {d:,}, {X.nnz / n:.0f} a row, k={k}", X, k

    def judge(self, run: Run, title: str, ratio: float) -> str:
        if self.target:
            run.at_least(f"{title} against scikit-learn", ratio, self.target)
        return f"{ratio:.1f}x"


CASES = [
    Case(uniform, 100_000, 50_000, 100, 50, target=2),
    Case(topics, 100_000, 50_000, 130, 50, target=2),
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


def sparse_lloyd(run: Run) -> Report:
    """From the same centres: the means of random groups, which leave no cluster empty."""
    yield "seconds (iterations)", "xpkmeans", "scikit-learn", "per iteration"
    for case in CASES:
        title, X, k = case.load(run)
        groups = np.random.default_rng(0).choice(X.shape[0], (k, 10), replace=False)
        start = np.vstack([np.asarray(X[rows].mean(axis=0)) for rows in groups])
        xpkmeans.kmeans(X, k, **lloyd_options(start, 3))  # warm up
        *times, ratio = compare_iterations(run, X, start, 0.5, "{:.2f}".format)
        yield title, *times, case.judge(run, title, ratio)


def sparse_default(run: Run) -> Report:
    yield "seconds", "xpkmeans", "scikit-learn", "speed", "inertia"
    for case in CASES:
        (title, X, k), results = case.load(run), []
        xpkmeans.kmeans(X, k, random_state=0)  # warm up
        for seed in range(3 if case.target else 1):
            ours = run.time(partial(xpkmeans.kmeans, X, k, random_state=seed))
            theirs = run.time(partial(KMeans(k, random_state=seed).fit, X))
            inertias = ours.outcome.inertia, inertia(X, theirs.outcome.cluster_centers_)
            results.append((ours.best, theirs.best, *inertias))
        ours, theirs, our_inertia, their_inertia = np.mean(results, axis=0)
        gap = f"{our_inertia / their_inertia - 1:+.3%}"
        yield title, f"{ours:.2f}", f"{theirs:.2f}", case.judge(run, title, theirs / ours), gap
