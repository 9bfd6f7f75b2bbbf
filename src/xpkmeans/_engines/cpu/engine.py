"""The engine protocol, in terms of the kernels."""

import math
from functools import cached_property

import numpy as np

from ..._data import Data
from ..._namespace import Array
from ..._runtime.cores import thread_limit
from ..protocol import Engine, Stride, Tally
from .exact import write_costs
from .frames import Frames
from .jit import cache_folder
from .labeller import Labeller, new_labels
from .moments import Moments, Rows
from .peak import write_peaks
from .plan import cost_rows, reading_work, repays_filter, spare_bytes
from .pool import bind, run, share, threads_for
from .simd.memory import SWEEP
from .simd.rows import readable
from .simd.target import VECTOR_BITS
from .stride import Strider
from .tuning import SCAN_VALUES
from .unfiltered import Unfiltered

_NO_LABELS, _NO_COSTS = np.empty(0, np.int32), np.empty(0)


class CpuEngine(Engine):
    name = "cpu"
    _labeller: Labeller | Unfiltered | None
    _moments: Moments | None
    _strider: Strider | None

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self._X = readable(data.X)
        weights = () if data.weights is None else data.weights
        self._weights = readable(np.ascontiguousarray(weights, float))
        self._reading_work, self._spare = reading_work(*data.X.shape), spare_bytes(data)
        self._peak: Array | None = None
        self._frames: Frames | None = None
        self.forget()

    def peak(self) -> Array:
        if self._peak is None:
            self._peak = _max_abs(self._X, self._readers)
        return self._peak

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
        costs = np.empty(len(self._X))
        self._write_costs(centers, np.require(labels, "i4", ["C", "W"]), costs, _NO_COSTS)
        return costs

    def inertia(self, centers: Array) -> float:
        n, d = self._X.shape
        scratch, totals = np.empty(self._readers * cost_rows(d)), np.empty(-(-n // cost_rows(d)))
        self._write_costs(centers, self._labels, scratch, totals)
        return math.fsum(totals.tolist())

    def step(self, centers: Array) -> Tally:
        labeller, moments = self._take_state()
        if labeller is None:
            if not self._start_labels():
                self._previous[:] = self._labels
            labeller = self._new_labeller(centers, self._labels, previous=self._previous)
        labeller.label(centers)
        if moments is None:
            moments = self._sum_afresh(centers, len(self._X))
        else:
            run(*moments.jobs)
            moments.mend(centers)
        moments.tally.moved[()] = sum(moments.moves.tolist())
        self._labeller, self._moments = labeller, moments
        return moments.tally

    def stride(self, centers: Array, history: list[float], most: int, tol: float) -> Stride:
        if is_first := self._labeller is None or self._moments is None:
            self.step(centers)
        labeller, moments = self._take_state()
        assert labeller is not None
        assert moments is not None
        self._strider = self._strider or Strider(self.data, labeller, moments)
        stride = self._strider.stride(centers, history, most, tol, is_first)
        self._labeller, self._moments = labeller, moments
        return stride

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        self._moments = self._strider = None
        is_first = self._start_labels()
        has_moved = labels != self.labels
        if self._labeller is not None:
            self._labeller.drop_bounds(np.flatnonzero(has_moved))
        self.labels[:] = labels
        n_moved = len(labels) if is_first else int(np.count_nonzero(has_moved))
        self._moments = self._sum_afresh(anchors, n_moved)
        return self._moments.tally

    def forget(self) -> None:
        self.labels = self._labels = self._previous = _NO_LABELS
        self._labeller = self._moments = self._strider = None

    @cached_property
    def _readers(self) -> int:
        """The threads that a plain pass over X repays."""
        return threads_for(self._reading_work)

    def _write_costs(self, centers: Array, labels: Array, costs: Array, totals: Array) -> None:
        X, centers, size = self._X, np.array(centers, float, order="C"), cost_rows(self._X.shape[1])
        inputs = X, centers, labels, self._weights[None], size
        call = bind(write_costs, X.dtype, *inputs, costs, totals)
        share(-(-len(X) // size), self._reading_work, [call] * self._readers)

    def _take_state(self) -> tuple[Labeller | Unfiltered | None, Moments | None]:
        """A pass puts it back when it is through, so an interrupted one leaves none half done."""
        state = self._labeller, self._moments
        self._labeller = self._moments = None
        return state

    def _start_labels(self) -> bool:
        """Make room for labels. True if there were none."""
        if len(self.labels):
            return False
        n = len(self._X)
        self._labels, self._previous = new_labels(n), new_labels(n)
        self.labels = self._labels[:n]
        return True

    def _sum_afresh(self, anchors: Array, n_moved: int) -> Moments:
        self._strider = None
        rows = Rows(self._X, self._weights, self._labels, self._previous)
        moments = Moments(rows, anchors, self._spare)
        moments.tally.moved[()] = moments.moves[0] = n_moved
        return moments

    def _new_labeller(
        self, centers: Array, labels: Array, previous: Array = _NO_LABELS, costs: Array = _NO_COSTS
    ) -> Labeller | Unfiltered:
        (n, d), k = self._X.shape, len(centers)
        if not repays_filter(n, d, k, len(previous) > 0):
            return Unfiltered(self._X, k, labels, previous, costs)
        self._frames = self._frames or Frames(self.data, centers)
        return Labeller(self._X, k, self._frames, self._spare, labels, previous, costs)


def _max_abs(X: Array, n_threads: int) -> Array:
    peaks = np.empty(-(-X.size // SCAN_VALUES))
    call = bind(write_peaks, X.dtype, X.reshape(1, -1), peaks)
    share(len(peaks), reading_work(1, X.size), [call] * n_threads)
    return np.asarray(peaks.max())


def self_check() -> None:
    """Raise unless the smallest kernel works. It uses vectors, task claims and recorded calls."""
    if _max_abs(readable(np.array([[1, -3, 2]], np.float32)), 1) != 3:
        raise RuntimeError("a kernel gave a wrong result")


def describe() -> dict[str, str]:
    """What `show_config` says about this engine."""
    return {
        "threads": str(thread_limit()),
        "vector width": f"{VECTOR_BITS} bits",
        "cache folder": str(cache_folder() or "none is writable, so each process compiles"),
    }
