"""The engine's methods, in terms of the labeller and the ledger."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property

import cupy

from ..._data import Data
from ..._namespace import Array
from ..protocol import Engine, Iterate, Review, Tally
from . import driver, grid, tiles
from .kernels.common import measure_costs
from .labeller import Labeller
from .ledger import Ledger
from .packed import PackedRows
from .pipeline import Pipeline
from .pruning import Screen, choose_pruning

_MAX_ROWS = 2**31 - 2**12  # row numbers are int32, up to the end of the last block
_MAX_COLUMNS = 2**20  # beyond, float32 sums are too coarse for the rounding bound


class CudaEngine(Engine):
    name = "cuda"

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        n, d = data.X.shape
        if n > _MAX_ROWS or d > _MAX_COLUMNS:
            raise ValueError(
                f"X has shape ({n}, {d}), and the CUDA engine takes at most "
                f"({_MAX_ROWS}, {_MAX_COLUMNS}); pass engine='portable' or device='cpu'"
            )
        self.forget()

    def peak(self) -> Array:
        return self._rows.peak()

    def nearest(self, centers: Array) -> Array:
        centers = _exact(centers)
        labeller = Labeller(self._rows, centers, Screen(self._rows, centers.shape[0]))
        labeller.update(centers)
        return labeller.labels

    def costs(self, centers: Array, labels: Array) -> Array:
        b, d = self.data.n_problems, centers.shape[1]
        n = len(labels) // b
        costs, tile = cupy.empty(b * n, dtype=cupy.float64), tiles.streaming(d)
        driver.launch(
            measure_costs, grid.covering(n, tile, b), tile,
            self.data.X, _exact(centers), cupy.ascontiguousarray(labels), costs, n, d,
        )  # fmt: skip
        return costs

    def step(self, centers: Array) -> Tally:
        centers = _exact(centers)
        labeller, ledger = self._begin(centers)
        labeller.update(centers)
        return ledger.post(labeller.labels)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        anchors, labels = _exact(anchors), labels.copy()  # they may be the ledger's own
        _, ledger = self._begin(anchors)
        has_moved = (labels != ledger.labels).reshape(*ledger.tally.moved.shape, -1)
        moved = has_moved.sum(axis=-1, dtype=cupy.float64)
        ledger.clear(anchors)
        return ledger.post(labels)._replace(moved=moved)

    def forget(self) -> None:
        self._state: tuple[Labeller, Ledger] | None = None

    @contextlib.contextmanager
    def iterating(
        self,
        centers: Array,
        update: Callable[[Tally, Array], Array],
        review: Callable[[Tally, Array], Review],
    ) -> Iterator[Iterate[Review]]:
        pipeline = Pipeline(*self._begin(_exact(centers)), update, review)
        try:
            yield pipeline
        finally:
            pipeline.finish()

    @cached_property
    def _rows(self) -> PackedRows:
        """Packed on first use, since a batch's random starts need only `data`."""
        return PackedRows(self.data)

    @cached_property
    def _exponents(self) -> tuple[int, int]:
        return self._rows.exponents()

    def _begin(self, centers: Array) -> tuple[Labeller, Ledger]:
        if self._state is None:
            ledger = Ledger(self.data, self._exponents, centers)
            labeller = Labeller(self._rows, centers, choose_pruning(self._rows, centers))
            self._state, self.labels = (labeller, ledger), ledger.labels
        return self._state


def _exact(centers: Array) -> Array:
    return cupy.ascontiguousarray(centers, dtype=cupy.float64)
