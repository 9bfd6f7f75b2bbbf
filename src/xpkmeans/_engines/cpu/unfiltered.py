"""Labels by exact costs alone, for jobs too small or centres too few to repay a filter."""

import numpy as np

from ..._namespace import Array
from .exact import exact_cost
from .jit import kernel
from .plan import unfiltered_work
from .pool import Job, bind, run, threads_for
from .simd.arithmetic import fill, minimum, to_float64, to_int32, where
from .simd.memory import LANES, aligned_zeros, load, store
from .simd.rows import read_inside
from .tasks import Tasks, claim
from .tuning import PANEL, UNFILTERED_ROWS


class Unfiltered:
    """Takes the place of a `Labeller`. `previous` and `costs` are empty unless they are wanted."""

    credits = np.empty((0, 1))
    is_steady = True

    def __init__(self, X: Array, k: int, labels: Array, previous: Array, costs: Array) -> None:
        n, d = X.shape
        self.centers, self.goes_on = np.empty((k, d)), np.ones(1, bool)
        self.work = unfiltered_work(n, d, k)
        threads = threads_for(self.work, len(previous) > 0)
        shared = X, self.centers, labels, previous, costs
        if d < LANES:
            spaces = aligned_zeros((threads, d + 1, UNFILTERED_ROWS), np.float64)
            calls = [bind(_label_short_rows, X.dtype, *shared, space) for space in spaces]
        else:
            calls = [bind(_label_long_rows, X.dtype, *shared)] * threads
        self.jobs = [Job(-(-n // UNFILTERED_ROWS), self.work, calls)]

    def label(self, centers: Array) -> None:
        self.centers[...] = centers
        run(*self.jobs)

    def drop_bounds(self, rows: Array) -> None:
        """There are none."""


@kernel
def _label_long_rows(
    X: Array, centers: Array, labels: Array, previous: Array, costs: Array, tasks: Tasks
) -> None:
    for task in claim(tasks):
        first = task * UNFILTERED_ROWS
        for row in range(first, min(first + UNFILTERED_ROWS, len(X))):
            nearest, best = 0, np.inf
            for label in range(len(centers)):
                cost = exact_cost(X[first:], np.uint32(row - first), centers, np.uint32(label))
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
    columns: Array,
    tasks: Tasks,
) -> None:
    """With a row in each lane, it adds in the order of `exact_cost`."""
    k, d = centers.shape
    for task in claim(tasks):
        first = task * UNFILTERED_ROWS
        count = min(UNFILTERED_ROWS, len(X) - first)
        for column in range(d):
            for place in range(count):
                store(to_float64(read_inside(1, X, first + place, column)), columns, column, place)
        for place in range(0, count, PANEL):
            nearest, best = fill(PANEL, 0.0), fill(PANEL, np.inf)
            for label in range(k):
                cost = fill(PANEL, 0.0)
                for column in range(d):
                    gaps = load(PANEL, columns, column, place) - centers[label, column]
                    cost = cost + gaps * gaps
                nearest, best = where(cost < best, label, nearest), minimum(cost, best)
            if len(previous):
                store(load(PANEL, labels, first + place), previous, first + place)
            store(to_int32(nearest), labels, first + place)
            store(best, columns, d, place)
        wanted = costs[first : first + count]
        for place in range(len(wanted)):
            wanted[place] = columns[d, place]
