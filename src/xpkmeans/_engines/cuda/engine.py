"""The engine protocol, in terms of a labeller and an accumulator."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import cupy
import numpy as np

from ..._ops.data import Data
from ..._ops.exact_sums import Sums
from ..._ops.namespace import Array, namespace
from ..base import ClusterStats, Engine, Lookahead, Update, UpdateRule
from ..portable import PortableEngine
from . import driver, tiles
from .accumulator import CudaAccumulator
from .common import measure_costs
from .labeller import CudaLabeller
from .means import CudaMeans
from .packing import PackedRows
from .pruning import HamerlyPruning, choose_pruning

_MAX_ROWS = 2**31 - 2**12  # row numbers are int32, up to the end of the last block
_MAX_COLUMNS = 2**20  # beyond, float32 sums are too coarse for the rounding bound


class CudaEngine(Engine):
    name = "cuda"
    takes_stacks = True
    is_asynchronous = True

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        n, d = data.X.shape
        if n > _MAX_ROWS or d > _MAX_COLUMNS:
            raise ValueError(
                f"X has shape ({n}, {d}), and the CUDA engine takes at most "
                f"({_MAX_ROWS}, {_MAX_COLUMNS}); pass engine='portable' or device='cpu'"
            )
        self.reset()

    def magnitudes(self) -> Array:
        return self._rows.magnitudes()

    def nearest(self, centers: Array) -> Array:
        centers = _exact(centers)
        labeller = CudaLabeller(self._rows, centers, HamerlyPruning(self._rows, centers.shape[0]))
        labeller.update(centers)
        return labeller.labels

    def costs(self, centers: Array, labels: Array) -> Array:
        b, d = self.data.n_problems, centers.shape[1]
        n = len(labels) // b
        costs, tile = cupy.empty(b * n, dtype=cupy.float64), tiles.COSTS
        driver.launch(
            measure_costs, driver.covering(n, tile, b), tile,
            self.data.X, _exact(centers), cupy.ascontiguousarray(labels), costs, n, d,
        )  # fmt: skip
        return costs

    def update_labels(self, centers: Array) -> ClusterStats:
        centers = _exact(centers)
        labeller, accumulator = self._begin(centers)
        labeller.update(centers)
        return accumulator.update(labeller.labels)

    def set_labels(self, labels: Array, anchors: Array) -> ClusterStats:
        anchors, labels = _exact(anchors), labels.copy()  # they may be the accumulator's own
        if (accumulator := self._accumulator) is None:
            return self._new_accumulator(anchors).update(labels)
        has_moved = (labels != accumulator.labels).reshape(*accumulator.stats.moved.shape, -1)
        moved = has_moved.sum(axis=-1, dtype=cupy.float64)
        accumulator.clear(anchors)
        return accumulator.update(labels)._replace(moved=moved)

    def sums(self) -> Sums:
        assert self._accumulator is not None
        return self._accumulator.sums()

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self._labeller: CudaLabeller | None = None
        self._accumulator: CudaAccumulator | None = None
        self._iteration: tuple[CudaMeans, driver.Graph] | None = None

    def apply(self, rule: UpdateRule, stats: ClusterStats, before: Array) -> Update:
        means = CudaMeans(self.data, stats, _exact(before), rule.n_fixed)
        means.measure()
        return means.read(before)

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Sequence[Lookahead]) -> Update:
        means, graph = self._iteration = self._iteration or self._record(_exact(centers))
        n_fused = means.plan(centers, ahead)
        for _ in range(n_fused + 1):
            graph.launch()
        return means.read(centers, n_fused)

    def _record(self, centers: Array) -> tuple[CudaMeans, driver.Graph]:
        labeller, accumulator = self._begin(centers)
        means = CudaMeans(self.data, accumulator.stats, cupy.empty_like(centers))

        def iterate() -> None:  # it holds no `self`, or memory would wait for the cycle collector
            labeller.update(means.before, means.progress)
            accumulator.update(labeller.labels)
            means.measure()
            means.advance()

        return means, driver.Graph(iterate)

    @cached_property
    def _rows(self) -> PackedRows:
        """Packed on first use, since a batch's random starts need only `data`."""
        return PackedRows(self.data)

    def _begin(self, centers: Array) -> tuple[CudaLabeller, CudaAccumulator]:
        """The labeller and the accumulator of the current run, made on first use."""
        accumulator = self._accumulator or self._new_accumulator(self._first_anchors(centers))
        if self._labeller is None:
            self._labeller = CudaLabeller(self._rows, centers, choose_pruning(self._rows, centers))
        return self._labeller, accumulator

    def _new_accumulator(self, anchors: Array) -> CudaAccumulator:
        self._accumulator = CudaAccumulator(self.data, self.grid, anchors)
        self.labels = self._accumulator.labels
        return self._accumulator


def _exact(centers: Array) -> Array:
    return cupy.ascontiguousarray(centers, dtype=cupy.float64)


def self_check(make_rule: Callable[[Data], UpdateRule]) -> None:
    """Raise unless this device agrees with the portable engine on the host, on a tiny problem."""
    X = np.random.default_rng(0).integers(-4, 5, (300, 3)).astype(np.float32)  # for exact ties
    host, rows = Data(X, None, np, "cpu", np.float32, np.float64), cupy.asarray(X)
    data = replace(host, X=rows, xp=namespace(rows), device=rows.device)
    engine, reference, centers = CudaEngine(data), PortableEngine(host), X[:70]
    for _ in range(2):  # the second is a graph
        ours = engine.iterate(data.put(centers), make_rule(data), [Lookahead()])
        theirs = reference.iterate(centers, make_rule(host), [Lookahead()])
        _compare(ours.stats, theirs.stats)
        _compare(
            (engine.labels, ours.centers, ours.errors),
            (reference.labels, centers := theirs.centers, theirs.errors),
        )
    for n_problems in (1, 2):  # all kernels share one wrapper for stacks, so one stands for them
        labels = reference.labels % (len(centers) // n_problems)
        engine = CudaEngine(replace(data, n_problems=n_problems))
        costs = PortableEngine(replace(host, n_problems=n_problems)).costs(centers, labels)
        _compare([engine.costs(data.put(centers), data.put(labels))], [costs])


def _compare(ours: Iterable[Array], theirs: Iterable[Array]) -> None:
    if not all(np.allclose(a.get(), b, 1e-6) for a, b in zip(ours, theirs, strict=True)):
        raise RuntimeError("its results differ from the portable engine's")
