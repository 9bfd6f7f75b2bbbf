"""The engine protocol, in terms of the kernels."""

from functools import partial

import numpy as np

from ..._data import Data
from ..._namespace import Array
from ..protocol import Engine, Tally
from .exact import write_costs
from .frames import Frames
from .jit import cache_folder
from .labelling import Labeller, new_labels
from .moments import Moments
from .peak import write_peaks
from .plan import reading_work, spare_bytes
from .pool import share, thread_limit, threads_for
from .simd.rows import readable
from .simd.target import VECTOR_BITS
from .tuning import SCAN_VALUES


class CpuEngine(Engine):
    name = "cpu"
    _labeller: Labeller | None
    _moments: Moments | None

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self._X = readable(data.X)
        self._weights = _as_input(np.empty(0) if data.weights is None else data.weights)
        self._reading_work = reading_work(*data.X.shape)
        self._peak: Array | None = None
        self._frames: Frames | None = None
        self.forget()

    def peak(self) -> Array:
        if self._peak is None:
            peaks = np.empty(-(-self._X.size // SCAN_VALUES))
            work = reading_work(1, self._X.size)
            job = partial(write_peaks, self._X.reshape(1, -1), peaks)
            share(len(peaks), work, [job] * threads_for(work // 2))
            self._peak = np.asarray(peaks.max())
        return self._peak

    def nearest(self, centers: Array) -> Array:
        centers, labels = _as_input(centers), new_labels(len(self._X))
        self._new_labeller(centers, keeps_bounds=False).label(centers, labels, labels)
        return labels[: len(self._X)]

    def assign(self, centers: Array) -> tuple[Array, Array]:
        centers, labels, costs = (
            _as_input(centers),
            new_labels(len(self._X)),
            np.empty(len(self._X)),
        )
        self._new_labeller(centers, keeps_bounds=False).label(centers, labels, labels, costs)
        return labels[: len(self._X)], costs

    def costs(self, centers: Array, labels: Array) -> Array:
        n, d = self._X.shape
        costs, task_rows = np.empty(n), -(-SCAN_VALUES // d)
        inputs = self._X, _as_input(centers), _as_input(labels, np.int32)
        job = partial(write_costs, *inputs, costs, task_rows)
        share(-(-n // task_rows), self._reading_work, [job] * threads_for(self._reading_work))
        return costs

    def step(self, centers: Array) -> Tally:
        centers, n = _as_input(centers), len(self._X)
        labeller, moments = self._labeller, self._moments
        self._labeller = self._moments = None  # an interrupted pass must leave none half done
        is_first = self._start_labels()
        labeller = labeller or self._new_labeller(centers, keeps_bounds=True)
        labeller.label(centers, self._labels, self._previous)
        if moments is None:
            moments = self._sum_afresh(centers)
            moved = n if is_first else int(np.count_nonzero(self._labels != self._previous))
        else:
            moved = moments.follow(self._previous, centers)
        self._labeller, self._moments = labeller, moments
        return moments.tally(moved)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        self._moments = None
        is_first = self._start_labels()
        (changed,) = np.nonzero(labels != self.labels)
        if self._labeller is not None:
            self._labeller.drop_bounds(changed)
        self.labels[changed] = labels[changed]
        self._moments = self._sum_afresh(anchors)
        return self._moments.tally(len(labels) if is_first else len(changed))

    def forget(self) -> None:
        self.labels = self._labels = self._previous = np.empty(0, np.int32)
        self._labeller = self._moments = None

    def _start_labels(self) -> bool:
        """Make room for labels. True if there were none."""
        if len(self.labels):
            return False
        n = len(self._X)
        self._labels, self._previous = new_labels(n), new_labels(n)
        self.labels = self._labels[:n]
        return True

    def _sum_afresh(self, anchors: Array) -> Moments:
        is_double = self.data.dtype == np.float64
        return Moments(
            self._X, self._weights, self._labels, anchors, is_double, spare_bytes(self.data)
        )

    def _new_labeller(self, centers: Array, keeps_bounds: bool) -> Labeller:
        self._frames = self._frames or Frames(self.data, centers)
        return Labeller(self._X, self._frames, keeps_bounds, spare_bytes(self.data))


def _as_input(array: Array, dtype: type = np.float64) -> Array:
    return readable(np.ascontiguousarray(array, dtype))


def describe() -> dict[str, str]:
    """What `show_config` says about this engine."""
    return {
        "threads": str(thread_limit()),
        "vector width": f"{VECTOR_BITS} bits",
        "cache folder": cache_folder(write_costs) or "none is writable, so each process compiles",
    }
