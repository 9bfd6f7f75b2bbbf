"""Squared distances by direct differences in float64: the arithmetic that defines "nearest"."""

import numpy as np

from ..._namespace import Array
from .jit import Index, inline, kernel, routine
from .simd.arithmetic import fill, pairwise_total, to_float64, total
from .simd.memory import LANES, load
from .simd.primitive import keep_rolled
from .simd.rows import prefetch_row, read_inside
from .tasks import Tasks, claim


@inline
def exact_cost(X: Array, row: Index, centers: Array, label: Index) -> float:
    """The order of the sum is the same on every target, and NumPy's up to 128 columns."""
    d = X.shape[1]
    column, cost = 0, 0.0
    if d >= LANES:
        squares = fill(LANES, 0.0)
        while column + LANES <= d:
            gaps = to_float64(read_inside(LANES, X, row, column)) - load(
                LANES, centers, label, column
            )
            squares = squares + gaps * gaps
            column += LANES
            keep_rolled()
        cost = pairwise_total(squares)
    while column < d:
        gap = to_float64(read_inside(1, X, row, column)) - load(1, centers, label, column)
        cost += total(gap * gap)
        column += 1
        keep_rolled()
    return cost


@routine
def fill_costs(X: Array, centers: Array, labels: Array, costs: Array) -> None:
    """Meanwhile it fetches as many rows beyond, which a pass would otherwise wait for."""
    for row in range(len(costs)):
        prefetch_row(X, row + len(costs))
        costs[row] = exact_cost(X, np.uint32(row), centers, np.uint32(labels[row]))


@kernel
def write_costs(
    X: Array, centers: Array, labels: Array, costs: Array, task_rows: int, tasks: Tasks
) -> None:
    for task in claim(tasks):
        first = task * task_rows
        fill_costs(X[first:], centers, labels[first:], costs[first : first + task_rows])
