"""The engine's methods, in terms of the labeller and the ledger."""

from collections.abc import Callable
from functools import cached_property

import cupy

from ..._data import Data
from ..._namespace import Array
from ..protocol import Engine, Outcome, Tally
from . import driver, grid, tiles
from .kernels.common import measure_costs
from .labeller import Labeller
from .ledger import Ledger
from .packed import PackedRows

_MAX_ROWS = 2**31 - 2**12  # row numbers are int32, up to the end of the last block


class CudaEngine(Engine):
    name = "cuda"

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        if data.X.shape[0] > _MAX_ROWS:
            raise ValueError(
                f"X has {data.X.shape[0]:,} rows and the CUDA engine takes at most {_MAX_ROWS:,}; "
                "pass engine='portable' or device='cpu'"
            )
        self._rows = PackedRows(data)
        self.forget()

    def peak(self) -> Array:
        return self._rows.peak()

    def nearest(self, centers: Array) -> Array:
        centers = _exact(centers)
        labeller = Labeller(self._rows, centers)
        labeller.update(centers)
        return labeller.labels

    def costs(self, centers: Array, labels: Array) -> Array:
        n, d = self.data.X.shape
        costs, tile = cupy.empty(n, dtype=cupy.float64), tiles.streaming(d)
        driver.launch(
            measure_costs, grid.covering(n, tile), tile,
            self.data.X, _exact(centers), cupy.ascontiguousarray(labels), costs, n, d,
        )  # fmt: skip
        return costs

    def step(self, centers: Array) -> Tally:
        centers = _exact(centers)
        labeller, ledger = self._begin(centers)
        labeller.update(centers)
        return ledger.post(self.labels)

    def adopt(self, labels: Array, anchors: Array) -> Tally:
        anchors = _exact(anchors)
        is_first = self._state is None
        labeller, ledger = self._begin(anchors)
        moved = labeller.overrule(labels)
        ledger.clear(anchors)
        tally = ledger.post(self.labels)
        return tally if is_first else tally._replace(moved=moved)

    def forget(self) -> None:
        self._state: tuple[Labeller, Ledger] | None = None

    def repeated(self, iteration: Callable[[Array], Outcome]) -> Callable[[Array], Outcome]:
        """An iteration is some forty small launches. As a graph they cost the host only one."""
        inlet: Array = None
        replay: Callable[[], Outcome] | None = None

        def run(centers: Array) -> Outcome:
            nonlocal inlet, replay
            if replay is None:
                inlet = centers.astype(cupy.float64, order="C")
                self._begin(inlet)
                replay = driver.record(lambda: iteration(inlet))
            else:
                inlet[...] = centers
            return replay()

        return run

    @cached_property
    def _exponents(self) -> tuple[int, int]:
        return self._rows.exponents()

    def _begin(self, centers: Array) -> tuple[Labeller, Ledger]:
        if self._state is None:
            labeller = Labeller(self._rows, centers)
            self._state = labeller, Ledger(self.data, self._exponents, centers)
            self.labels = labeller.labels
        return self._state


def _exact(centers: Array) -> Array:
    return cupy.ascontiguousarray(centers, dtype=cupy.float64)
