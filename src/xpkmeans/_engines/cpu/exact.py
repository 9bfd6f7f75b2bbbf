"""Distances by direct differences in float64: costs, and labels without the filter."""

import numpy as np

from ..._ops.namespace import Array
from ..._runtime.jit import Index, inline, kernel, routine
from ..._runtime.simd.arithmetic import (
    Vector,
    fill,
    lane,
    minimum,
    pairwise_total,
    to_float64,
    to_int32,
    total,
    transposed,
    where,
)
from ..._runtime.simd.memory import (
    CACHE_LINE,
    LANES,
    aligned_zeros,
    load,
    prefetch,
    prefetch_row,
    read_inside,
    round_up,
    store,
)
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import Job, Tasks, bind, claim, run, threads_for
from .tuning import PANEL, UNFILTERED_VALUES, should_transpose, unfiltered_work


@inline
def exact_cost(X: Array, row: Index, centers: Array, label: Index) -> float:
    """The squared distance that defines "nearest", in the order of `ordered_sum`."""
    d = X.shape[1]
    column, cost = 0, 0.0
    if d >= LANES:
        squares = fill(LANES, 0.0)
        while column + LANES <= d:
            values = to_float64(read_inside(LANES, X, row, column))
            gaps = values - load(LANES, centers, label, column)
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


@inline
def ordered_total(partial_sums: Vector, last_terms: Vector, d: int) -> float:
    """The `ordered_sum` of d terms, from its eight partial sums and the terms left over."""
    result = pairwise_total(partial_sums) if d >= LANES else 0.0
    for number in range(d & (LANES - 1)):
        keep_rolled()
        result += lane(last_terms, number)
    return float(result)


@routine
def fill_costs(X: Array, centers: Array, labels: Array, costs: Array) -> None:
    """Write each row's cost to its labelled centre, while prefetching the next block of rows."""
    for row in range(len(costs)):
        prefetch_row(X, row + len(costs))
        costs[row] = exact_cost(X, np.uint32(row), centers, np.uint32(labels[row]))


@kernel
def write_costs(
    X: Array, centers: Array, labels: Array, size: int, costs: Array, tasks: Tasks
) -> None:
    """A task takes `size` rows."""
    for task in claim(tasks):
        first = task * size
        fill_costs(X[first:], centers, labels[first:], costs[first : first + size])


class ExactLabeller:
    """Labels by exact distances alone, where a job is too small for the filter to pay off.

    It has the arguments and attributes of `FilteredLabeller`.
    """

    budgets = np.empty((0, 1))
    is_steady = True

    def __init__(self, X: Array, k: int, labels: Array, previous: Array, costs: Array) -> None:
        n, d = X.shape
        self.centers, self.keep_going = np.empty((k, d)), np.ones(1, bool)
        self.work = unfiltered_work(n, d, k)
        rows = round_up(UNFILTERED_VALUES // (d + k) + 1, PANEL)
        threads = threads_for(self.work, len(previous) > 0)
        shared = X, self.centers, labels, previous, costs
        if should_transpose(d, k):
            spaces = aligned_zeros((threads, d + LANES, PANEL), np.float64)
            calls = [bind(_label_short_rows, X.dtype, *shared, rows, space) for space in spaces]
            self.jobs = [Job(-(-n // rows), self.work, calls)]
        else:
            calls = [bind(_label_long_rows, X.dtype, *shared)] * threads
            self.jobs = [Job(n, self.work, calls, rows)]

    def label(self, centers: Array) -> None:
        self.centers[...] = centers
        run(*self.jobs)

    def drop_bounds(self, rows: Array) -> None:
        """It keeps no bounds."""


@kernel
def _label_long_rows(
    X: Array, centers: Array, labels: Array, previous: Array, costs: Array, tasks: Tasks
) -> None:
    for row in claim(tasks):
        nearest, best = 0, np.inf
        for label in range(len(centers)):
            cost = exact_cost(X[row:], np.uint32(0), centers, np.uint32(label))
            nearest, best = label if cost < best else nearest, minimum(cost, best)
        if len(previous):
            previous[row] = labels[row]
        if len(costs):
            costs[row] = best
        labels[row] = nearest


@kernel
def _label_short_rows(
    X: Array,
    centers: Array,
    labels: Array,
    previous: Array,
    costs: Array,
    rows: int,
    columns: Array,
    tasks: Tasks,
) -> None:
    """Puts a row in each lane. Later rows are prefetched a little with each centre."""
    line, values = CACHE_LINE // X.itemsize, PANEL * X.shape[1]
    portion = (values // (line * len(centers)) + 1) * line
    for task in claim(tasks):
        for first in range(task * rows, minimum((task + 1) * rows, len(X)), PANEL):
            _transpose(X, first, columns)
            nearest, best = fill(PANEL, 0.0), fill(PANEL, np.inf)
            for label in range(len(centers)):
                for place in range(label * portion, minimum((label + 1) * portion, values), line):
                    keep_rolled()
                    prefetch(X, first + 2 * PANEL, place)
                cost = _exact_costs(columns, centers, np.uint64(label))
                nearest, best = where(cost < best, label, nearest), minimum(cost, best)
            if len(previous):
                store(load(PANEL, labels, first), previous, first)
            if len(costs):
                store(best, costs, first)
            store(to_int32(nearest), labels, first)


@inline
def _transpose(X: Array, first: int, columns: Array) -> None:
    n, d = X.shape
    if first + PANEL + 4 > n:  # vectors would pass the end of X
        for place in range(minimum(n - first, PANEL)):
            for column in range(d):
                keep_rolled()
                store(to_float64(read_inside(1, X, first + place, column)), columns, column, place)
    elif d == 1:
        store(to_float64(read_inside(PANEL, X, first, 0)), columns, 0, 0)
    else:
        for column in range(0, d, 4):
            keep_rolled()
            for place in range(0, PANEL, 4):
                row = first + place
                a, b = read_inside(4, X, row, column), read_inside(4, X, row + 1, column)
                c, e = read_inside(4, X, row + 2, column), read_inside(4, X, row + 3, column)
                for offset, values in enumerate(transposed(a, b, c, e)):
                    store(to_float64(values), columns, column + offset, place)


@inline
def _exact_costs(columns: Array, centers: Array, label: Index) -> Vector:
    """`exact_cost` for each lane, in the same order."""
    d = centers.shape[1]
    whole, cost = d - d % LANES, fill(PANEL, 0.0)
    for half in range(0, LANES if whole else 0, 4):
        quarters = fill(PANEL, 0.0)
        for pair in range(half, half + 4, 2):
            even = odd = fill(PANEL, 0.0)
            for column in range(pair, whole, LANES):
                keep_rolled()
                even += _squares(columns, centers, label, np.uint64(column))
                odd += _squares(columns, centers, label, np.uint64(column + 1))
            quarters += even + odd
        cost += quarters
    for column in range(whole, d):
        keep_rolled()
        cost += _squares(columns, centers, label, np.uint64(column))
    return cost


@inline
def _squares(columns: Array, centers: Array, label: Index, column: Index) -> Vector:
    gaps = load(PANEL, columns, column, 0) - centers[label, column]
    return gaps * gaps
