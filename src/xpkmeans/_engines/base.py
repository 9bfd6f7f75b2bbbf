"""The seam between the algorithm and the engines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from .._ops.data import Data, PerRow
from .._ops.namespace import Array, to_host
from .._ops.pairwise import distance_table


class ClusterStats(NamedTuple):
    """Each cluster's sums under the engine's labels. Every field has the dtype `data.wide`.

    Sums are taken about an anchor near the cluster, so that its mean and its sum of squares follow
    without cancellation. They are absolute, not changes: about common anchors, the statistics of
    several shards add up. A cluster with no members has sums of exactly 0.
    """

    anchors: Array
    """(k, d): points of the engine's choice, usually the centres of some earlier call."""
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
    """(k, d): the means, rounded to the dtype of centres. An empty cluster keeps its anchor."""
    errors: Array
    """(k,): each cluster's sum of squares about its centre."""
    problems: list[IterationStats]
    """An entry for each stacked problem."""
    fused: Sequence[float] = ()
    """The distortions of the iterations that the engine made before this one, in the same call."""

    @property
    def distortion(self) -> float:
        """The distortion of the only problem."""
        return self.problems[0].distortion

    @property
    def n_empty(self) -> int:
        """The empty clusters of the only problem."""
        return self.problems[0].n_empty


class UpdateRule(Protocol):
    """The algorithm's part in an iteration.

    Both methods use array operations alone and read nothing to the host, so an engine may record
    and replay them.
    """

    def means(self, stats: ClusterStats, before: Array) -> Array:
        """The centres that follow `before`."""

    def measure(self, stats: ClusterStats, centers: Array) -> tuple[Array, Array]:
        """The clusters' errors, and the figures that `read_figures` takes."""


class Lookahead(NamedTuple):
    """What an engine may do beyond the one iteration that it is asked for."""

    n_fused: int = 0
    """Up to so many iterations may come first, as long as each `formulas.is_uneventful`."""
    tol: float = 0.0
    distortion: float = math.inf
    """The run's latest distortion, from which the stopping rule measures."""
    is_last: bool = False
    """Whether no further call is expected, so that nothing is worth starting early."""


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
    direct differences in `data.wide`, with the lowest index on a tie.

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

    @staticmethod
    def row_bytes(d: int, is_on_gpu: bool) -> int:
        """What it holds for each row between passes, beside `data.spare_bytes`."""
        # Two labels and two bounds. On a GPU also a float16 copy, and at most as much in marks.
        return 64 + 4 * max(d, 16) if is_on_gpu else 18

    @staticmethod
    def center_bytes(k: int, d: int) -> int:
        """What it holds for the centres."""
        return 96 * k * (d + 8)

    @staticmethod
    def gains_from_overlap(n: int, d: int, k: int, n_threads: int) -> bool:
        """Whether fits of this shape end sooner on a thread each than one after another."""
        return False

    @abstractmethod
    def max_abs(self) -> Array:
        """The largest magnitude in X as a 0-d array: not finite if any value is not."""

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

    def inertia(self, centers: Array) -> float:
        """The weighted sum of the `costs` of the engine's own labels."""
        return float(self.data.xp.sum(self.data.weigh(self.costs(centers, self.labels))))

    def distances(self, centers: Array) -> Array:
        """(n, k): the metric's distance from each row of one shard to each centre."""
        return distance_table(self.data, centers)

    def iterate(self, centers: Array, rule: UpdateRule, ahead: Lookahead) -> Update:
        """Make one of Lloyd's iterations from `centers`, or as many more as `ahead` allows.

        The `rule` is the same until `finish`. An engine may compute it its own way, from the same
        `formulas`. It returns the first iteration that leaves the algorithm something to decide.
        """
        stats = self.update_labels(centers)
        means = rule.means(stats, centers)
        errors, figures = rule.measure(stats, means)
        return Update(centers, stats, means, errors, read_figures(figures))

    def finish(self) -> None:  # noqa: B027
        """Called after a run's last `iterate`, for an engine that starts work early."""

    @abstractmethod
    def update_labels(self, centers: Array) -> ClusterStats:
        """The pass over X within `iterate`: label each row with its nearest centre, and sum."""

    @abstractmethod
    def set_labels(self, labels: PerRow, anchors: Array) -> ClusterStats:
        """Take the given labels, nearest or not, and sum afresh about the given points."""

    @abstractmethod
    def reset(self) -> None:
        """Drop the state. Arrays that were handed out stay as they are."""

    def subset(self, rows: Array, weights: Array | None) -> "Engine":
        """An engine for some prepared rows that are in memory on the same device."""
        return type(self)(self.data.subset(rows, weights))

    def map_shards(self, function: Callable[..., Any], *arguments: Any) -> PerRow:
        """Call `function` on each shard's engine, and leave the results there as per-row values."""
        return function(self, *arguments)
