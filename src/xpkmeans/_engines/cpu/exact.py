"""Squared distances by direct differences in float64: the arithmetic that defines "nearest"."""

from ..._namespace import Array
from .jit import inline, kernel
from .pool import Tasks, claim
from .simd.arithmetic import fill, to_float64, total
from .simd.memory import LANES, load
from .simd.rows import read


@inline
def exact_cost(X: Array, row: int, centers: Array, label: int) -> float:
    """The order of the sum is the same on every target, and NumPy's up to 128 columns."""
    d = X.shape[1]
    whole, cost = d - d % LANES, 0.0
    if whole:
        squares = fill(LANES, 0.0)
        for column in range(0, whole, LANES):
            gaps = to_float64(read(LANES, X, row, column)) - load(LANES, centers, label, column)
            squares = squares + gaps * gaps
        cost = total(squares)
    for column in range(whole, d):
        gap = to_float64(read(1, X, row, column)) - load(1, centers, label, column)
        cost += total(gap * gap)
    return cost


@kernel
def write_costs(
    X: Array, centers: Array, labels: Array, costs: Array, task_rows: int, tasks: Tasks
) -> None:
    for task in claim(tasks):
        for row in range(task * task_rows, min((task + 1) * task_rows, len(X))):
            costs[row] = exact_cost(X, row, centers, labels[row])
