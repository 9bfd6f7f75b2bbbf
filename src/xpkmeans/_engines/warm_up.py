"""Calls every CPU kernel that one kind of rows can need, which loads or compiles it."""

import itertools

import numpy as np

from .._ops.data import Data
from .._runtime.simd.memory import readable
from .._runtime.threads import load_worker_loop
from .base import Lookahead, UpdateRule
from .cpu import CpuEngine
from .cpu.labeller import FilteredLabeller, new_labels
from .cpu.quantiser import Calibration
from .cpu.ranking import rank
from .sparse.compiled import CompiledSparseEngine

ROWS = np.random.default_rng(0).integers(1, 100, (512, 16))
"""This shape reaches the kernels that `cpu.tuning` chooses by size: with one centre, the labeller
of long rows; with two, that of short rows, and the search for each centre's neighbours."""


def warm_up_dense(data: Data, rule: UpdateRule) -> None:
    """`data` holds `ROWS`, under a metric that normalises the centres."""
    load_worker_loop()
    engine, centers = CpuEngine(data), data.X[:2].astype(np.float64)
    engine.iterate(centers, rule, [Lookahead()])
    engine.costs(centers, engine.nearest(centers[:1]))
    # Rows go through the filter as integers, unless the centres are far away.
    for points in (centers, centers * 2.0**40):
        labels, previous = (new_labels(len(ROWS)) for _ in range(2))
        arguments = Calibration(data, centers), 0, labels, previous, np.empty(0)
        FilteredLabeller(readable(data.X), 2, *arguments).label(points)


def warm_up_ranking(data: Data) -> None:
    """`data` holds `ROWS`."""
    load_worker_loop()
    for size in (1, 2.0**40):
        rank(data, data.X[:2] * size, 1, None, None)


def warm_up_sparse(data: Data) -> None:
    """`data` holds `ROWS`."""
    load_worker_loop()
    engine = CompiledSparseEngine(data)
    # Products are float32 unless the centres are tiny, and each width of a panel has its kernel.
    for dtype, size, k in itertools.product(
        (np.float32, np.float64), (1, 2.0**-60), (4, 8, 16, 32, 64)
    ):
        centers = (ROWS[:k] * size).astype(dtype)
        engine.costs(centers, engine.nearest(centers))
    engine.set_labels(engine.nearest(centers), centers)
