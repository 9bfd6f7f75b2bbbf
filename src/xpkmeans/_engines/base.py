"""The seam between the algorithm and the engines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from .._ops.csr import take_rows
from .._ops.data import Data, PerRow
from .._ops.distance_sums import Precision, sums_among_rows, sums_to_points
from .._ops.exact_sums import Grid, Sums, choose_grid
from .._ops.namespace import Array, to_host
from .._ops.pairwise import distance_table
from .ranking import rank_by_table


class ClusterStats(NamedTuple):
    """Each cluster's sums under the engine's labels. Every field has the dtype `data.wide`.

    Sums are taken about an anchor near the cluster, so that its mean and its sum of squares follow
    without cancellation. They are `exact_sums`, rounded: labels and anchors determine every bit.
    """

    anchors: Array
    """(k, d): they change only by `set_labels` and `reset`."""
    offsets: Array
    """(k, d): the sum of weight * (row - anchor)."""
    scatter: Array
    """(k,): the sum of weight * |row - anchor|^2."""
    weights: Array
    """(k,): the sum of the weights."""
    members: Array
    """(k,): the number of rows of positive weight."""
    moved: Array
    """(): the number of rows whose label this call changed; (b,) for stacked problems."""


class IterationStats(NamedTuple):
    """All that the host learns of one problem in an iteration."""

    distortion: float
    """The sum of squares about the new centres."""
    scatter: float
    """The sum of squares about the anchors."""
    n_imprecise: int
    """Clusters whose means have lost too many bits, because their anchors are far away."""
    n_empty: int
    n_moved: int
    """Rows whose label changed."""


class Update(NamedTuple):
    """A partition and its means. The engine's next call may overwrite `stats` and `errors`."""

    before: Array
    """(k, d): the centres that gave the labels."""
    stats: ClusterStats
    centers: Array
    """(k, d): the means, rounded to the dtype of centres. An empty cluster keeps its centre."""
    errors: Array
    """(k,): each cluster's sum of squares about its centre."""
    problems: list[IterationStats]
    """An entry for each stacked problem."""
    fused: Sequence[Sequence[float]] = ()
    """For each problem, the distortions of any iterations that the same call made before this."""
    n_fixed: int = 0
    """So many centres, first in order, stay where they are, and never count as empty."""

    @property
    def distortion(self) -> float:
        """The distortion of the only problem."""
        return self.problems[0].distortion

    @property
    def n_empty(self) -> int:
        """The empty clusters of the only problem."""
        return self.problems[0].n_empty


class UpdateRule(Protocol):
    """The algorithm's part in an iteration. An engine may compute it from the same `formulas`."""

    n_fixed: int
    """As in `Update`. `Engine.iterate` is not given a rule that has any."""

    def means(self, stats: ClusterStats, before: Array) -> Array:
        """The centres that follow `before`."""

    def measure(self, stats: ClusterStats, centers: Array) -> tuple[Array, Array]:
        """The clusters' errors, and the figures that `read_figures` takes."""


class Lookahead(NamedTuple):
    """What an engine may do for a problem beyond the one iteration that it is asked for."""

    n_fused: int = 0
    """Up to so many iterations may come first, as long as each `formulas.is_uneventful`."""
    tol: float = 0.0
    distortion: float = math.inf
    """The run's latest distortion, from which the stopping rule measures."""


def read_figures(figures: Array) -> list[IterationStats]:
    """One read of an array that holds each field of `IterationStats` for every problem in turn."""
    rows = to_host(figures).reshape(len(IterationStats._fields), -1).T.tolist()
    return [
        IterationStats(max(distortion, 0.0), scatter, int(n_imprecise), int(n_empty), int(n_moved))
        for distortion, scatter, n_imprecise, n_empty, n_moved in rows
    ]


class Engine(ABC):
    """Passes over the rows.

    Centres arrive as a finite (k, d) float array on the data's device. "Nearest" always means by
    direct differences in `data.wide`, added by `ordered_sum`, with the lowest index on a tie.

    `iterate` and `set_labels` keep labels, bounds and running sums for one k, until `reset`. Their
    statistics, and `labels`, may be overwritten by the next of these calls. The other methods
    neither read nor change that state.
    """

    name: str
    """What `result.engine` reports."""
    takes_stacks: ClassVar = False
    """Whether the data may hold several problems."""
    is_asynchronous: ClassVar = False
    """Whether `assign` only queues its work, so that reading a result makes the host wait."""
    labels: PerRow
    """(n,) int32, from the last `iterate` or `set_labels`."""

    def __init__(self, data: Data) -> None:
        if data.n_problems > 1 and not self.takes_stacks:
            raise ValueError(f"{type(self).__name__} takes one problem, not {data.n_problems}")
        self.data = data
        self._next_anchors: Array | None = None

    @staticmethod
    def row_bytes(d: int, is_on_gpu: bool) -> int:
        """What it holds for each row between passes, beside `data.spare_bytes`."""
        # Two labels and two bounds. On a GPU also a float16 copy, and at most as much in marks.
        return 64 + 4 * max(d, 16) if is_on_gpu else 18

    @staticmethod
    def center_bytes(k: int, d: int) -> int:
        """What it holds for the centres, beside its exact sums."""
        return 80 * k * (d + 8)

    @staticmethod
    def gains_from_overlap(n: int, d: int, k: int, n_threads: int) -> bool:
        """Whether fits of this shape end sooner on a thread each than one after another."""
        return False

    @abstractmethod
    def magnitudes(self) -> Array:
        """(2, problems): the largest magnitude in X, and the least but 0, or else infinity.

        The largest is not finite if any value is not. Of the least, only the exponent counts.
        """

    @cached_property
    def grid(self) -> Grid:
        """The limbs of its sums. Whoever knows them already may set them, which spares a pass."""
        return choose_grid(self.data, to_host(self.magnitudes()).tolist())

    @abstractmethod
    def nearest(self, centers: Array) -> PerRow:
        """Each row's nearest centre, as a new int32 array."""

    @abstractmethod
    def costs(self, centers: Array, labels: PerRow) -> PerRow:
        """Each row's squared distance to `centers[label]`, by direct differences, unweighted."""

    def assign(self, centers: Array) -> tuple[PerRow, PerRow]:
        """`nearest` and its `costs`, which an engine may find in one pass.

        The rows may be unchecked. One that is not finite, or whose squares overflow, gets any valid
        label and a cost that is not finite, and changes nothing for the others.
        """
        labels = self.nearest(centers)
        return labels, self.costs(centers, labels)

    def rank(
        self, centers: Array, count: int, prices: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """(n, count) labels and `costs`: the nearest centres to each row of one shard, in order.

        With `prices` of at least 0, the order is that of cost + price * (1 / the row's weight).
        Rows and centres must be in the safe range.
        """
        return rank_by_table(self, centers, count, prices, weights)

    def distances(self, centers: Array) -> Array:
        """(n, k): the metric's distance from each row of one shard to each centre."""
        with self._block_map(self.data.X.shape[0] * sum(centers.shape)) as map_blocks:
            return distance_table(self.data, centers, map_blocks)

    def distance_sums(
        self, labels: Array, k: int, points: Array | None, precision: Precision
    ) -> Array:
        """(k, points) on the host: each point's total distance to each cluster's rows in one shard.

        None stands for all those rows as the points.
        """
        with self._block_map(self.data.X.shape[0] ** 2) as map_blocks:
            if points is None:
                return sums_among_rows(self.data, labels, k, precision, map_blocks)
            return sums_to_points(self.data, labels, k, points, precision, map_blocks)

    def _block_map(self, n_values: int) -> AbstractContextManager[Callable[..., Any]]:
        """A `map` for the blocks of a table of distances, which may spread them over threads."""
        return nullcontext(map)

    def apply(self, rule: UpdateRule, stats: ClusterStats, before: Array) -> Update:
        """The update that follows from these statistics. It leaves the state alone."""
        centers = rule.means(stats, before)
        errors, figures = rule.measure(stats, centers)
        return Update(before, stats, centers, errors, read_figures(figures), (), rule.n_fixed)

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Sequence[Lookahead]) -> Update:
        """Make one of Lloyd's iterations from `centers`, or for each problem as many as allowed.

        No problem goes beyond an iteration that leaves the algorithm something to decide.
        """
        return self.apply(rule, self.update_labels(centers), centers)

    @abstractmethod
    def update_labels(self, centers: Array) -> ClusterStats:
        """The pass over X within `iterate`: label each row with its nearest centre, and sum."""

    @abstractmethod
    def set_labels(self, labels: PerRow, anchors: Array) -> ClusterStats:
        """Take these labels, nearest or not, and sum afresh about `grid.anchors` of the points."""

    @abstractmethod
    def sums(self) -> Sums:
        """What the last statistics were rounded from, in arrays that later calls leave alone."""

    def reset(self, anchors: Array | None = None) -> None:
        """Drop the state. Arrays that were handed out stay as they are.

        The next `update_labels` sums about `anchors`, or else about its centres.
        """
        self._next_anchors = anchors

    def _first_anchors(self, centers: Array) -> Array:
        """For an `update_labels` that has no sums to go on from."""
        anchors, self._next_anchors = self._next_anchors, None
        return centers if anchors is None else anchors

    def favoured(self) -> AbstractContextManager[object]:
        """A context for work that is mostly passes. Array operations then leave them the cores."""
        return nullcontext()

    def subset(self, rows: Array, weights: Array | None) -> "Engine":
        """An engine for some prepared rows that are in memory on the same device."""
        return type(self)(self.data.subset(rows, weights))

    def select(self, indexes: Array) -> "Engine":
        """A `subset` of its own rows, with their weights."""
        data = self.data
        weights = None if data.weights is None else data.at(data.weights, indexes)
        return self.subset(take_rows(data, indexes), weights)

    def map_shards(self, function: Callable[..., Any], *arguments: Any) -> PerRow:
        """Call `function` on each shard's engine, and leave the results there as per-row values."""
        return function(self, *arguments)
