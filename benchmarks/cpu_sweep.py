"""Fresh shapes from a seed, each against the fastest peer: `python benchmarks/cpu_sweep.py`."""

import argparse
import contextlib
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import Any

import faiss
import numpy as np
from cpu_report import best_time, publish, setting, table
from sklearn.cluster import KMeans
from sklearnex.cluster import KMeans as IntelKMeans
from threadpoolctl import threadpool_limits
from workloads import Workload, blobs, starting_centers

import xpkmeans
from xpkmeans._runtime.cores import limited_to

Array = Any
Call = Callable[[], int]
"""Returns the number of passes that it made over the rows."""

REAL = {"pixels": 3, "patches4x4": 16, "patches8x8": 64, "embeddings": 384, "fashion": 784}
MOST_VALUES, MOST_WORK = 3e7, 1.5e10
LARGE = 30
"""With `--large`, a cell may take this many times the values and the work."""
MOST_BOUNDS = 5e8
"""Elkan's algorithm holds n x k of them."""
TINY_ROWS = 3_000
BUDGET = 0.06


@dataclass(frozen=True)
class Cell:
    n: int
    d: int
    k: int
    data: str
    dtype: str
    iterations: int
    """0 stands for labelling alone."""
    is_estimator: bool
    is_weighted: bool
    is_sorted: bool
    is_alone: bool
    """On one thread."""

    def __str__(self) -> str:
        calls = ("fit", "predict") if self.is_estimator else ("kmeans", "assign")
        call = f"{calls[0]} x {self.iterations}" if self.iterations else calls[1]
        notes = {"weights": self.is_weighted, "sorted": self.is_sorted, "1 thread": self.is_alone}
        shape = f"{self.n:,} x {self.d}, k={self.k}"
        return ", ".join([shape, self.data, self.dtype, call, *filter(notes.get, notes)])

    @property
    def group(self) -> str:
        if self.iterations <= 1:
            return "one iteration" if self.iterations else "labelling"
        return (
            f"25 or 100 iterations, {'up to' if self.n <= TINY_ROWS else 'over'} {TINY_ROWS:,} rows"
        )


def draw(rng: np.random.Generator, size: float) -> Iterator[Cell]:
    """Sizes are uniform in their logarithm, but for those that would take too long."""
    while True:
        n, d, k = (
            round(math.exp(rng.uniform(math.log(low), math.log(high))))
            for low, high in ((100, 1e7), (0.7, 1536), (2, 16_384))
        )
        data = str(rng.choice([rng.choice(list(REAL)), "blobs", "noise"], p=[0.4, 0.4, 0.2]))
        if data in REAL:
            n, d = min(n, len(Workload(data, k).load("r"))), REAL[data]
        dtype = str(
            rng.choice(["float32", "float64", "float16", "uint8"], p=[0.4, 0.3, 0.15, 0.15])
        )
        iterations = int(rng.choice([0, 1, 25, 100], p=[0.2, 0.15, 0.5, 0.15]))
        is_estimator, is_weighted, is_sorted, is_alone = rng.random(4) < (0.3, 0.15, 0.2, 0.2)
        work = n * (k + 16) * (d + 16) * (iterations + 1) * (1 + is_alone)
        distinct = 30**d if dtype in ("uint8", "float16") else n
        if (
            10 * k <= n
            and k <= distinct
            and n * d <= MOST_VALUES * size
            and work <= MOST_WORK * size
        ):
            flags = is_estimator, is_weighted and iterations > 0, is_sorted, is_alone
            yield Cell(n, d, k, data, dtype, iterations, *map(bool, flags))


def rows_of(cell: Cell, rng: np.random.Generator) -> Array:
    if cell.data in REAL:
        X = Workload(cell.data, cell.k).load("r")
        X = X[rng.permutation(len(X))[: cell.n]]
    elif cell.data == "blobs":
        X = blobs(cell.n, cell.d, cell.k, rng)
    else:
        X = rng.standard_normal((cell.n, cell.d), np.float32)
    if cell.is_sorted:
        X = X[np.argsort(X[:, 0])]
    if cell.dtype == "uint8":
        X = np.round((X - X.min()) * (255 / np.ptp(X)))
    return np.asarray(X, cell.dtype)


def fits(cell: Cell, X: Array, floats: Array, start: Array, weights: Array) -> dict[str, Call]:
    """Each library ends with the labels of its final centres."""
    k, options = len(start), {"init": start, "max_iter": cell.iterations, "tol": 0}

    def ours() -> int:
        return xpkmeans.kmeans(X, k, sample_weight=weights, **options).n_iter + 1

    def estimator(kind: Any, rows: Array, **more: str) -> int:
        return kind(k, n_init=1, **options, **more).fit(rows, sample_weight=weights).n_iter_ + 1

    def with_faiss() -> int:
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
        model = faiss.Kmeans(X.shape[1], k, niter=cell.iterations, **every_row)
        model.train(floats, None if weights is None else weights.astype("f4"), start.astype("f4"))
        model.assign(floats)
        return len(model.obj) + 1

    calls = {
        "xpkmeans": partial(estimator, xpkmeans.KMeans, X) if cell.is_estimator else ours,
        "scikit-learn": partial(estimator, KMeans, floats),
        "Elkan": partial(estimator, KMeans, floats, algorithm="elkan"),
        "Intel": partial(estimator, IntelKMeans, floats),
    }
    if len(X) * k > MOST_BOUNDS:
        del calls["Elkan"]
    return calls if cell.dtype == "float64" else calls | {"faiss": with_faiss}


def labellings(cell: Cell, X: Array, floats: Array, start: Array) -> dict[str, Call]:
    def fitted(kind: Any) -> Any:
        return kind(len(start), init=start, n_init=1, max_iter=2).fit(floats[: 50 * len(start)])

    model, index = fitted(xpkmeans.KMeans), faiss.IndexFlatL2(X.shape[1])
    centers = model.cluster_centers_
    index.add(centers)
    calls = {
        "xpkmeans": partial(model.predict, X)
        if cell.is_estimator
        else partial(xpkmeans.assign, X, centers),
        "scikit-learn": partial(fitted(KMeans).predict, floats),
        "Intel": partial(fitted(IntelKMeans).predict, floats),
    }
    if cell.dtype != "float64":
        calls["faiss"] = partial(index.search, floats, 1)
    return {name: lambda call=call: (call(), 1)[1] for name, call in calls.items()}


def measure(cell: Cell, rng: np.random.Generator) -> tuple[float, dict[str, float]]:
    """Our seconds, and each peer's as a multiple."""
    X = rows_of(cell, rng)
    floats = X if cell.dtype == "float64" else X.astype(np.float32)
    start = starting_centers(floats, cell.k)
    weights = rng.random(cell.n) if cell.is_weighted else None
    calls = (
        fits(cell, X, floats, start, weights)
        if cell.iterations
        else labellings(cell, X, floats, start)
    )
    with contextlib.ExitStack() as limits:
        if cell.is_alone:
            del calls["Intel"]  # its threads are its own
            limits.enter_context(threadpool_limits(1))
            limits.enter_context(limited_to(1))
        ours = calls.pop("xpkmeans")
        ours()
        seconds, passes = best_time(ours, BUDGET, rest=0.05)
        # Rounding can end a fit early or late, so each peer is scaled to our number of passes.
        timed = {name: best_time(call, BUDGET, rest=0.05) for name, call in calls.items()}
    return seconds, {name: time / count * passes / seconds for name, (time, count) in timed.items()}


def summary(group: str, cells: dict[Cell, dict[str, float]]) -> list[object]:
    lowest = {cell: min(ratios.values()) for cell, ratios in cells.items()}
    worst = min(lowest, key=lowest.__getitem__)
    return [
        group,
        len(cells),
        f"{geometric_mean(ratios['scikit-learn'] for ratios in cells.values()):.1f}x",
        f"**{geometric_mean(lowest.values()):.1f}x**",
        sum(ratio < 1 for ratio in lowest.values()),
        f"{lowest[worst]:.1f}x: {worst}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cells", type=int, default=100)
    parser.add_argument("--large", action="store_true", help="draw the largest shapes too")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")  # of too few distinct rows

    groups: dict[str, dict[Cell, dict[str, float]]] = {}
    cells = draw(np.random.default_rng(arguments.seed), LARGE if arguments.large else 1)
    for index, cell in zip(range(arguments.cells), cells, strict=False):
        seconds, ratios = measure(cell, np.random.default_rng((arguments.seed, index)))
        peer = min(ratios, key=ratios.__getitem__)
        print(f"{ratios[peer]:5.1f}x {peer:12} {seconds * 1e3:8.2f} ms  {cell}", flush=True)
        groups.setdefault(cell.group, {})[cell] = ratios

    header = ["geometric means", "cells", "against scikit-learn", "against the fastest"]
    publish(
        "sweep",
        table(
            [*header, "cells lost", "worst"], (summary(*each) for each in sorted(groups.items()))
        ),
        f"Seed {arguments.seed}. " + setting("numba", "scikit-learn", "faiss-cpu"),
    )


if __name__ == "__main__":
    main()
