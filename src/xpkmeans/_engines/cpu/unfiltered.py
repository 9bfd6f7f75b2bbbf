"""Labels by exact costs alone, for jobs too small or centres too few to repay a filter."""

import numpy as np

from ..._namespace import Array
from .exact import exact_cost
from .jit import Index, inline, kernel
from .plan import repays_transposing, unfiltered_work
from .pool import Job, bind, run, threads_for
from .simd.arithmetic import Vector, fill, minimum, to_float64, to_int32, transposed, where
from .simd.memory import CACHE_LINE, LANES, aligned_zeros, load, prefetch, round_up, store
from .simd.primitive import keep_rolled
from .simd.rows import read_inside
from .tasks import Tasks, claim
from .tuning import PANEL, UNFILTERED_VALUES


class Unfiltered:
    """Takes the place of a `Labeller`, which explains its arguments and attributes."""

    credits = np.empty((0, 1))
    is_steady = True

    def __init__(self, X: Array, k: int, labels: Array, previous: Array, costs: Array) -> None:
        n, d = X.shape
        self.centers, self.goes_on = np.empty((k, d)), np.ones(1, bool)
        self.work = unfiltered_work(n, d, k)
        rows = round_up(UNFILTERED_VALUES // (d + k) + 1, PANEL)
        threads = threads_for(self.work, len(previous) > 0)
        shared = X, self.centers, labels, previous, costs
        if repays_transposing(d, k):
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
        """There are none."""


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
    """With a row in each lane. With each centre, it fetches a share of some later rows."""
    line, values = CACHE_LINE // X.itemsize, PANEL * X.shape[1]
    share = (values // (line * len(centers)) + 1) * line
    for task in claim(tasks):
        for first in range(task * rows, minimum((task + 1) * rows, len(X)), PANEL):
            _transpose(X, first, columns)
            nearest, best = fill(PANEL, 0.0), fill(PANEL, np.inf)
            for label in range(len(centers)):
                for place in range(label * share, minimum((label + 1) * share, values), line):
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
        for lane in range(minimum(n - first, PANEL)):
            for column in range(d):
                keep_rolled()
                store(to_float64(read_inside(1, X, first + lane, column)), columns, column, lane)
    elif d == 1:
        store(to_float64(read_inside(PANEL, X, first, 0)), columns, 0, 0)
    else:
        for column in range(0, d, 4):
            keep_rolled()
            for lane in range(0, PANEL, 4):
                row = first + lane
                a, b = read_inside(4, X, row, column), read_inside(4, X, row + 1, column)
                c, e = read_inside(4, X, row + 2, column), read_inside(4, X, row + 3, column)
                for offset, values in enumerate(transposed(a, b, c, e)):
                    store(to_float64(values), columns, column + offset, lane)


@inline
def _exact_costs(columns: Array, centers: Array, label: Index) -> Vector:
    """In the order of `exact_cost`: eight sums that take turns, added by pairs, and the rest."""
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
