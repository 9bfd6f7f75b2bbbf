"""The engine of host jobs: the portable one until the kernels are loaded, and then theirs."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

import numpy as np

from .._engines.base import ClusterStats, Engine, Lookahead, Update, UpdateRule
from .._engines.portable import PortableEngine, TinyEngine
from .._engines.sparse import SparseEngine
from .._ops.data import Data, PerRow
from .._ops.exact_sums import Grid, Sums
from .._ops.namespace import Array, chunks
from .._ops.pairwise import TABLE_ELEMENTS
from .._ops.scatter import affordable
from .._runtime.cores import limited_to, serial_blas, thread_limit
from .loader import loader
from .variants import compiled_engine, variant_of

# A smaller table of distances is done before threads have started.
_THREADED_VALUES = 1 << 19


class HostEngine(Engine):
    """It passes each call on. Labels and anchors are all that the kernels need to take over."""

    starts_on: ClassVar[type[Engine]] = PortableEngine

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self._variant = variant_of(data)
        self._is_compiled = loader.is_ready(self._variant)
        portable = self.starts_on if data.is_plain else SparseEngine
        self._engine = (compiled_engine(self._variant) if self._is_compiled else portable)(data)
        # The anchors of its sums, or None if it has no sums.
        self._anchors: Array | None = None

    @staticmethod
    def gains_from_overlap(n: int, d: int, k: int, n_threads: int) -> bool:
        if not loader.loaded:  # the portable engine's BLAS has threads of its own
            return False
        return compiled_engine("float32").gains_from_overlap(n, d, k, n_threads)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._engine.name

    @property
    def labels(self) -> PerRow:
        return self._engine.labels

    @property
    def grid(self) -> Grid:
        return self._engine.grid

    @grid.setter
    def grid(self, grid: Grid) -> None:
        self._engine.grid = grid

    def magnitudes(self) -> Array:
        return self._call("magnitudes")

    def nearest(self, centers: Array) -> Array:
        return self._call("nearest", centers)

    def costs(self, centers: Array, labels: Array) -> Array:
        return self._call("costs", centers, labels)

    def assign(self, centers: Array) -> Any:
        return self._call("assign", centers)

    def rank(
        self, centers: Array, count: int, prices: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        data, (n, d) = self.data, self.data.X.shape
        dtype = "float32" if data.dtype == np.float32 and data.X.dtype.itemsize <= 4 else "float64"
        if not (data.is_plain and loader.is_ready(variant := f"ranking-{dtype}")):
            start, found = time.perf_counter(), super().rank(centers, count, prices, weights)
            if data.is_plain:
                loader.spent[variant] += time.perf_counter() - start
            return found
        from .._engines.cpu.ranking import rank

        if data.X.dtype == dtype:
            return rank(data, centers, count, prices, weights)
        parts = (
            rank(
                data.subset(data.X[part].astype(dtype)),
                centers,
                count,
                prices,
                None if weights is None else weights[part],
            )
            for part in chunks(n, affordable(TABLE_ELEMENTS, 16, data.spare_bytes) // d)
        )
        labels, costs = map(np.concat, zip(*parts, strict=True))
        return labels, costs

    @contextmanager
    def _block_map(self, n_values: int) -> Iterator[Callable[..., Any]]:
        """Tables come from the BLAS, with or without kernels: no kernel could round as it does."""
        if n_values < _THREADED_VALUES or self.data.spare_bytes is not None:
            yield map
            return
        with ThreadPoolExecutor(thread_limit()) as threads, limited_to(1):
            yield threads.map

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Sequence[Lookahead]) -> Update:
        update: Update = self._call("iterate", centers, rule, ahead)
        self._anchors = update.stats.anchors
        return update

    def update_labels(self, centers: Array) -> ClusterStats:
        return self._summed(self._call("update_labels", centers))

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        return self._summed(self._call("set_labels", labels, anchors))

    def sums(self) -> Sums:
        return self._engine.sums()

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self._anchors = None
        self._engine.reset(anchors)

    def favoured(self) -> AbstractContextManager[object]:
        return serial_blas() if self._is_compiled else super().favoured()

    def _summed(self, stats: ClusterStats) -> ClusterStats:
        self._anchors = stats.anchors
        return stats

    def _call(self, method: str, *arguments: Any) -> Any:
        if not self._is_compiled and loader.is_ready(self._variant):
            self._hand_over()
        if self._is_compiled:
            return getattr(self._engine, method)(*arguments)
        start = time.perf_counter()
        with loader.sparing_a_core():
            result = getattr(self._engine, method)(*arguments)
        loader.spent[self._variant] += time.perf_counter() - start
        return result

    def _hand_over(self) -> None:
        old, new = self._engine, compiled_engine(self._variant)(self.data)
        if "grid" in vars(old):
            new.grid = old.grid
        labels = None if self._anchors is None else old.labels
        self._engine, self._is_compiled = new, True
        del old  # frees its memory first
        if self._anchors is None:
            new.reset(self._next_anchors)
        else:
            new.set_labels(labels, self._anchors)


class TinyHostEngine(HostEngine):
    starts_on = TinyEngine
