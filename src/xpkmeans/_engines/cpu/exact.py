"""Squared distances by direct differences in float64: the arithmetic that defines "nearest"."""

import numpy as np

from ..._namespace import Array
from .jit import Index, inline, kernel, routine
from .simd.arithmetic import fill, lane_numbers, minimum, pairwise_total, to_float64, total, where
from .simd.memory import LANES, load
from .simd.primitive import keep_rolled
from .simd.rows import prefetch_row, read, read_inside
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
    X: Array,
    centers: Array,
    labels: Array,
    weights: Array,
    size: int,
    costs: Array,
    totals: Array,
    tasks: Tasks,
) -> None:
    """A task takes `size` rows. With `totals`, it writes their weighted sum there.

    `costs` is then only scratch, of that size for each thread.
    """
    for task in claim(tasks):
        first = task * size
        own = costs[tasks.thread * size if len(totals) else first :]
        count = minimum(size, len(X) - first)
        fill_costs(X[first:], centers, labels[first:], own[:count])
        if len(totals):
            sums = fill(LANES, 0.0)
            for row in range(0, count, LANES):
                keep_rolled()
                terms = load(LANES, own, row)
                terms = terms * read(LANES, weights, 0, first + row) if weights.size else terms
                sums += where(lane_numbers(LANES) < count - row, terms, 0)
            totals[task] = total(sums)
