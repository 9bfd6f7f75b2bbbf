"""The engine protocol, in terms of a labeller and an accumulator."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..._ops.data import Data
from ..._ops.exact_sums import Sums
from ..._ops.namespace import Array
from ..._runtime.jit import kernel
from ..._runtime.simd.arithmetic import least, magnitude, minimum, multiply_add, total, where
from ..._runtime.simd.memory import SWEEP, read, readable
from ..._runtime.threads import Tasks, bind, claim, run, run_once, threads_for
from ..base import ClusterStats, Engine, Lookahead, Update, UpdateRule
from .accumulator import CpuAccumulator, LabelledRows
from .exact import ExactLabeller, write_costs
from .fused import FusedIterations
from .labeller import FilteredLabeller, new_labels
from .quantiser import Calibration
from .tuning import (
    OVERLAP_WORK,
    PANEL,
    SCAN_VALUES,
    cost_rows,
    reading_work,
    search_work,
    should_filter,
    spare_bytes,
)

_NO_LABELS, _NO_COSTS = np.empty(0, np.int32), np.empty(0)


class CpuEngine(Engine):
    name = "cpu"
    _labeller: FilteredLabeller | ExactLabeller | None
    _accumulator: CpuAccumulator | None
    _fused: FusedIterations | None

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self._X = readable(data.X)
        weights = () if data.weights is None else data.weights
        self._weights = readable(np.ascontiguousarray(weights, float))
        self._reading_work, self._spare = reading_work(*data.X.shape), spare_bytes(data)
        self._calibration: Calibration | None = None
        self.reset()

    @staticmethod
    def gains_from_overlap(n: int, d: int, k: int, n_threads: int) -> bool:
        work = search_work(n, d, k)
        return work >= OVERLAP_WORK and n_threads >= max(threads_for(work), 2)

    def magnitudes(self) -> Array:
        found = np.empty((2, -(-self._X.size // SCAN_VALUES)))
        call = bind(write_magnitudes, self._X.dtype, self._X.reshape(1, -1), found)
        run_once(found.shape[1], self._reading_work, [call] * self._readers)
        return found if found.shape[1] == 1 else np.array([[found[0].max()], [found[1].min()]])

    def nearest(self, centers: Array) -> Array:
        labels = new_labels(len(self._X))
        self._new_labeller(centers, labels).label(centers)
        return labels[: len(self._X)]

    def assign(self, centers: Array) -> tuple[Array, Array]:
        n = len(self._X)
        labels, costs = new_labels(n), np.empty(n + SWEEP)[:n]  # vectors may overrun
        self._new_labeller(centers, labels, costs=costs).label(centers)
        return labels[:n], costs

    def costs(self, centers: Array, labels: Array) -> Array:
        (n, d), labels = self._X.shape, np.require(labels, "i4", ["C", "W"])
        centers, costs, size = np.array(centers, float, order="C"), np.empty(n), cost_rows(d)
        call = bind(write_costs, self._X.dtype, self._X, centers, labels, size, costs)
        run_once(-(-n // size), self._reading_work, [call] * self._readers)
        return costs

    def update_labels(self, centers: Array) -> ClusterStats:
        labeller, accumulator = self._take_state()
        if labeller is None:
            if not self._start_labels():
                self._previous[:] = self._labels
            labeller = self._new_labeller(centers, self._labels, previous=self._previous)
        labeller.label(centers)
        if accumulator is None:
            accumulator = self._sum_afresh(self._first_anchors(centers), len(self._X))
        else:
            run(*accumulator.jobs)
        accumulator.stats.moved[()] = sum(accumulator.moves.tolist())
        self._labeller, self._accumulator = labeller, accumulator
        return accumulator.stats

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Sequence[Lookahead]) -> Update:
        if is_first := self._labeller is None or self._accumulator is None:
            self.update_labels(centers)
        labeller, accumulator = self._take_state()
        assert labeller is not None
        assert accumulator is not None
        self._fused = self._fused or FusedIterations(self.data, labeller, accumulator)
        update = self._fused.advance(centers, ahead[0], is_first)
        self._labeller, self._accumulator = labeller, accumulator
        return update

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        self._accumulator = self._fused = None
        is_first = self._start_labels()
        has_moved = labels != self.labels
        if self._labeller is not None:
            self._labeller.drop_bounds(np.flatnonzero(has_moved))
        self.labels[:] = labels
        n_moved = len(labels) if is_first else int(np.count_nonzero(has_moved))
        self._accumulator = self._sum_afresh(anchors, n_moved)
        return self._accumulator.stats

    def sums(self) -> Sums:
        assert self._accumulator is not None
        return self._accumulator.sums()

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self.labels = self._labels = self._previous = _NO_LABELS
        self._labeller = self._accumulator = self._fused = None

    @cached_property
    def _readers(self) -> int:
        """The number of threads for a plain pass over X."""
        return threads_for(self._reading_work)

    def _take_state(self) -> tuple[FilteredLabeller | ExactLabeller | None, CpuAccumulator | None]:
        """Remove the state until a pass completes, so that Ctrl-C leaves none half updated."""
        state = self._labeller, self._accumulator
        self._labeller = self._accumulator = None
        return state

    def _start_labels(self) -> bool:
        """Allocate the labels if there are none, and return whether it did."""
        if len(self.labels):
            return False
        n = len(self._X)
        self._labels, self._previous = new_labels(n), new_labels(n)
        self.labels = self._labels[:n]
        return True

    def _sum_afresh(self, anchors: Array, n_moved: int) -> CpuAccumulator:
        self._fused = None
        rows = LabelledRows(self._X, self._weights, self._labels, self._previous)
        anchors = self.grid.anchors(self.data, anchors)
        accumulator = CpuAccumulator(rows, anchors, self.grid, self._spare)
        accumulator.stats.moved[()] = accumulator.moves[0] = n_moved
        return accumulator

    def _new_labeller(
        self, centers: Array, labels: Array, previous: Array = _NO_LABELS, costs: Array = _NO_COSTS
    ) -> FilteredLabeller | ExactLabeller:
        (n, d), k = self._X.shape, len(centers)
        if not should_filter(n, d, k, len(previous) > 0):
            return ExactLabeller(self._X, k, labels, previous, costs)
        self._calibration = self._calibration or Calibration(self.data, centers)
        return FilteredLabeller(self._X, k, self._calibration, self._spare, labels, previous, costs)


@kernel
def write_magnitudes(values: Array, found: Array, tasks: Tasks) -> None:
    """`Engine.magnitudes` for each `SCAN_VALUES` of one long row, in a column of `found`."""
    for task in claim(tasks):
        first = task * SCAN_VALUES
        lowest = poison = read(PANEL, values, 0, first) * 0
        smallest = lowest + np.inf
        for column in range(first, minimum(first + SCAN_VALUES, values.size), PANEL):
            sizes = magnitude(read(PANEL, values, 0, column))
            lowest = minimum(0 - sizes, lowest)
            smallest = minimum(where(sizes == 0, np.inf, sizes), smallest)
            poison = multiply_add(sizes, 0, poison)
        found[0, task], found[1, task] = total(poison) - least(lowest), least(smallest)
