"""Random shapes, data and options from a seed. Each such cell runs against every peer."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import xpkmeans

from . import peers
from .data import blobs, load, noise, starting_centers
from .harness import Array, Report, Run, check, lloyd_options, shape_title

IntelKMeans = peers.intel_kmeans()

Call = Callable[[], int]
"""Returns the number of passes that it made over the rows."""

REAL = {"pixels": 3, "patches4x4": 16, "patches8x8": 64, "embeddings": 384, "fashion": 784}
RANGES = (100, 1e7), (0.7, 1536), (2, 16_384)  # of n, d and k
DTYPE_SHARES = {"float32": 0.4, "float64": 0.3, "float16": 0.15, "uint8": 0.15}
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
    is_serial: bool

    def __str__(self) -> str:
        calls = ("fit", "predict") if self.is_estimator else ("kmeans", "assign")
        call = f"{calls[0]} x {self.iterations}" if self.iterations else calls[1]
        notes = {"weights": self.is_weighted, "sorted": self.is_sorted, "1 thread": self.is_serial}
        shape = shape_title(self.n, self.d, self.k)
        return ", ".join([shape, self.data, self.dtype, call, *filter(notes.get, notes)])

    @property
    def group(self) -> str:
        if self.iterations <= 1:
            return "one iteration" if self.iterations else "labelling"
        side = "up to" if self.n <= TINY_ROWS else "over"
        return f"25 or 100 iterations, {side} {TINY_ROWS:,} rows"


def draw(rng: np.random.Generator, size: float) -> Iterator[Cell]:
    """Log-uniform shapes, without those beyond `size` times the most values or work."""
    while True:
        n, d, k = (round(math.exp(rng.uniform(*map(math.log, ends)))) for ends in RANGES)
        data = str(rng.choice([rng.choice(list(REAL)), "blobs", "noise"], p=[0.4, 0.4, 0.2]))
        if data in REAL:
            n, d = min(n, len(load(data, "r"))), REAL[data]
        dtype = str(rng.choice(list(DTYPE_SHARES), p=list(DTYPE_SHARES.values())))
        iterations = int(rng.choice([0, 1, 25, 100], p=[0.2, 0.15, 0.5, 0.15]))
        is_estimator, is_weighted, is_sorted, is_serial = rng.random(4) < (0.3, 0.15, 0.2, 0.2)
        work = n * (k + 16) * (d + 16) * (iterations + 1) * (1 + is_serial)
        distinct = 30**d if dtype in ("uint8", "float16") else n
        is_affordable = n * d <= MOST_VALUES * size and work <= MOST_WORK * size
        if 10 * k <= n and k <= distinct and is_affordable:
            flags = is_estimator, is_weighted and iterations > 0, is_sorted, is_serial
            yield Cell(n, d, k, data, dtype, iterations, *map(bool, flags))


def rows_of(cell: Cell, rng: np.random.Generator) -> Array:
    if cell.data in REAL:
        X = load(cell.data, "r")
        X = X[rng.permutation(len(X))[: cell.n]]
    elif cell.data == "blobs":
        X = blobs(cell.n, cell.d, cell.k, rng)
    else:
        X = noise(cell.n, cell.d, rng)
    if cell.is_sorted:
        X = X[np.argsort(X[:, 0])]
    if cell.dtype == "uint8":
        X = np.round((X - X.min()) * (255 / np.ptp(X)))
    return np.asarray(X, cell.dtype)


def fits(cell: Cell, X: Array, floats: Array, start: Array, weights: Array) -> dict[str, Call]:
    """Each library ends with the labels of its final centres."""
    k, options = len(start), lloyd_options(start, cell.iterations)

    def ours() -> int:
        return xpkmeans.kmeans(X, k, sample_weight=weights, **options).n_iter + 1

    def estimator(kind: Any, rows: Array, **more: str) -> int:
        return kind(k, n_init=1, **options, **more).fit(rows, sample_weight=weights).n_iter_ + 1

    def with_faiss() -> int:
        model = peers.faiss_model(X, k, cell.iterations)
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

    model = fitted(xpkmeans.KMeans)
    assign = partial(xpkmeans.assign, X, model.cluster_centers_)
    calls = {
        "xpkmeans": partial(model.predict, X) if cell.is_estimator else assign,
        "scikit-learn": partial(fitted(KMeans).predict, floats),
        "Intel": partial(fitted(IntelKMeans).predict, floats),
    }
    if cell.dtype != "float64":
        calls["faiss"] = peers.faiss_labelling(floats, model.cluster_centers_)
    return {name: lambda call=call: (call(), 1)[1] for name, call in calls.items()}


def measure(run: Run, cell: Cell, rng: np.random.Generator) -> tuple[float, dict[str, float]]:
    """Our seconds, and each peer's as a multiple."""
    X = rows_of(cell, rng)
    floats = X if cell.dtype == "float64" else X.astype(np.float32)
    start = starting_centers(floats, cell.k)
    weights = rng.random(cell.n) if cell.is_weighted else None
    inputs = cell, X, floats, start
    calls = fits(*inputs, weights) if cell.iterations else labellings(*inputs)
    if cell.is_serial:
        del calls["Intel"]  # threadpoolctl cannot limit its threads
    with threadpool_limits(1) if cell.is_serial else contextlib.nullcontext():
        calls["xpkmeans"]()  # warm up
        timings = {name: run.time(call, budget=BUDGET, rest=0.05) for name, call in calls.items()}
    # Rounding can end a fit early or late, so times are compared per pass.
    per_pass = {name: timing.best / timing.outcome for name, timing in timings.items()}
    ours = per_pass.pop("xpkmeans")
    return timings["xpkmeans"].best, {name: time / ours for name, time in per_pass.items()}


def summary(group: str, cells: dict[Cell, dict[str, float]]) -> list[object]:
    lowest = {cell: min(ratios.values()) for cell, ratios in cells.items()}
    worst = min(lowest, key=lowest.__getitem__)
    means = (ratios["scikit-learn"] for ratios in cells.values()), lowest.values()
    sklearn, fastest = (f"{geometric_mean(ratios):.1f}x" for ratios in means)
    n_lost = sum(ratio < 1 for ratio in lowest.values())
    return [group, len(cells), sklearn, f"**{fastest}**", n_lost, f"{lowest[worst]:.1f}x: {worst}"]


def sweep(run: Run) -> Report:
    warnings.simplefilter("ignore")  # of too few distinct rows
    seed, count = run.options.seed, run.size(run.options.cells, min(run.options.cells, 12))
    check(count > 0, "--cells must be at least 1")
    cells = draw(np.random.default_rng(seed), run.size(LARGE if run.options.large else 1, 0.01))
    groups: dict[str, dict[Cell, dict[str, float]]] = {}
    for index, cell in zip(range(count), cells, strict=False):
        seconds, ratios = measure(run, cell, np.random.default_rng((seed, index)))
        peer = min(ratios, key=ratios.__getitem__)
        print(f"{ratios[peer]:5.1f}x {peer:12} {seconds * 1e3:8.2f} ms  {cell}", flush=True)
        groups.setdefault(cell.group, {})[cell] = ratios
    header = ["geometric means", "cells", "against scikit-learn", "against the fastest"]
    yield *header, "cells lost", "worst"
    yield from (summary(*each) for each in sorted(groups.items()))
    yield f"Seed {seed}{', with `--large`' if run.options.large else ''}."
