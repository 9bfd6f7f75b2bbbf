"""The engine protocol, in terms of a labeller and an accumulator."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import cupy
import numpy as np

from ..._ops.data import Data
from ..._ops.exact_sums import Sums
from ..._ops.namespace import Array, namespace
from ..base import ClusterStats, Engine, IterationStats, Lookahead, Update, UpdateRule, read_figures
from ..portable import PortableEngine
from . import driver, tiles
from .accumulator import CudaAccumulator
from .common import measure_costs
from .labeller import CudaLabeller
from .packing import PackedRows
from .pruning import HamerlyPruning, choose_pruning

_MAX_ROWS = 2**31 - 2**12  # row numbers are int32, up to the end of the last block
_MAX_COLUMNS = 2**20  # beyond, float32 sums are too coarse for the rounding bound


class CudaEngine(Engine):
    name = "cuda"
    takes_stacks = True
    is_asynchronous = True
    _pipeline: "Pipeline | None" = None
    """The graphs of the present run, in which its rule is recorded."""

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
        _, accumulator = self._begin(anchors)
        has_moved = (labels != accumulator.labels).reshape(*accumulator.stats.moved.shape, -1)
        moved = has_moved.sum(axis=-1, dtype=cupy.float64)
        accumulator.clear(anchors)
        return accumulator.update(labels)._replace(moved=moved)

    def sums(self) -> Sums:
        assert self._state is not None
        return self._state[1].sums()

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        self._state: tuple[CudaLabeller, CudaAccumulator] | None = None

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Lookahead) -> Update:
        if self._pipeline is None:
            self._pipeline = Pipeline(*self._begin(_exact(centers)), rule)
        return self._pipeline.iterate(centers, ahead.is_last)

    def finish(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            pipeline.finish()

    @cached_property
    def _rows(self) -> PackedRows:
        """Packed on first use, since a batch's random starts need only `data`."""
        return PackedRows(self.data)

    def _begin(self, centers: Array) -> tuple[CudaLabeller, CudaAccumulator]:
        """The labeller and the accumulator of the current run, made on first use."""
        if self._state is None:
            accumulator = CudaAccumulator(self.data, self.grid, self._first_anchors(centers))
            labeller = CudaLabeller(self._rows, centers, choose_pruning(self._rows, centers))
            self._state, self.labels = (labeller, accumulator), accumulator.labels
        return self._state


def _exact(centers: Array) -> Array:
    return cupy.ascontiguousarray(centers, dtype=cupy.float64)


class Pipeline:
    """Lloyd's iteration as three CUDA graphs: label, update, and the iteration's statistics.

    While the host reads the statistics, the GPU already labels for the next iteration. That is safe
    whatever the host decides: the accumulator takes those labels only if the host asks for the same
    centres.
    """

    def __init__(
        self, labeller: CudaLabeller, accumulator: CudaAccumulator, rule: UpdateRule
    ) -> None:
        self._stats = stats = accumulator.stats
        self._centers_in = centers_in = cupy.empty_like(stats.anchors)
        self._expected: Array = None
        self._main, self._ahead, self._urgent = driver.streams()
        # The graphs refer to no `self`, or their memory would wait for the cycle collector.
        means: list[Array] = []
        self._means = means

        def accumulate_and_update() -> None:
            means[:] = [rule.means(accumulator.update(labeller.labels), centers_in)]
            centers_in[...] = means[0]

        self._label = driver.Graph(lambda: labeller.update(centers_in))
        self._update = driver.Graph(accumulate_and_update)
        self._measure = driver.Graph(lambda: rule.measure(stats, means[0]))

    def iterate(self, centers: Array, is_last: bool) -> Update:
        if centers is not self._expected:
            self.finish()
            self._centers_in[...] = centers
            self._label.launch(self._ahead, after=[self._main])
        self._update.launch(self._urgent, after=[self._main, self._ahead])
        if not is_last:
            self._label.launch(self._ahead, after=[self._urgent])
        errors, figures = self._measure.launch(self._urgent, after=[])
        driver.follow(self._main, self._urgent)
        means = self._means[0].copy()
        self._expected = None if is_last else means
        return Update(centers, self._stats, means, errors, read_figures(figures))

    def finish(self) -> None:
        """Order the caller's stream, and so the reuse of its memory, after all that is queued."""
        driver.follow(self._main, self._ahead)
        driver.follow(self._main, self._urgent)


def self_check() -> None:
    """Raise unless the kernels agree with the portable engine on a tiny problem on this device."""
    rng = np.random.default_rng(0)
    X = cupy.asarray(rng.integers(-4, 5, (300, 3)).astype(np.float32))  # a grid, for exact ties
    data = Data(X, None, namespace(X), X.device, cupy.float32, cupy.float64)
    engine, reference = CudaEngine(data), PortableEngine(data)
    centers = X[:70].copy()
    try:
        for is_last in (False, True):
            labels = reference.nearest(centers)
            update = engine.iterate(centers, _Nudge(), Lookahead(is_last=is_last))
            pairs = [
                (engine.labels, labels),
                (engine.costs(centers, labels), reference.costs(centers, labels)),
                *zip(update.stats, reference.set_labels(labels, update.stats.anchors), strict=True),
            ]
            _compare(pairs)
            centers = update.centers
    finally:
        engine.finish()
    # All kernels share one wrapper for stacked problems, so one kernel stands for them.
    stack, labels = replace(data, n_problems=2), labels % (len(centers) // 2)
    _compare([[kind(stack).costs(centers, labels) for kind in (CudaEngine, PortableEngine)]])


def _compare(pairs: Iterable[Sequence[Array]]) -> None:
    if not all(np.array_equal(ours.get(), theirs.get()) for ours, theirs in pairs):
        raise RuntimeError("its results differ from the portable engine's")


class _Nudge:
    """An `UpdateRule` for the self-check. Multiples of 1/4 add up without rounding."""

    n_fixed = 0

    def means(self, stats: ClusterStats, before: Array) -> Array:
        return stats.anchors + 0.25

    def measure(self, stats: ClusterStats, centers: Array) -> tuple[Array, Array]:
        return stats.scatter, stats.members[: len(IterationStats._fields)].copy()
