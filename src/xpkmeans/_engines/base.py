"""The seam between the algorithm and the engines."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

from .._ops.data import Data, PerRow
from .._ops.namespace import Array

Review = TypeVar("Review")


class ClusterStats(NamedTuple):
    """Each cluster's moments under the engine's labels. Every field has the dtype `data.wide`.

    Moments are taken about an anchor near the cluster, so that its mean and its sum of squares
    follow without cancellation. They are absolute, not changes: about common anchors, the
    tallies of several shards add up. A cluster with no members has moments of exactly 0.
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


Iterate: TypeAlias = Callable[[Array, bool], tuple[ClusterStats, Array, Review]]
"""(centres, whether no further call is expected) -> (their tally, new centres, its review)."""


class Stride(NamedTuple):
    """The last of some iterations: what `Iterate` returns, and the centres that gave its labels."""

    before: Array
    stats: ClusterStats
    centers: Array
    review: tuple[Array, Array]


class Engine(ABC):
    """Passes over the rows.

    Centres arrive as a finite (k, d) float array on the data's device. "Nearest" always means by
    direct differences in `data.wide`, with the lowest index on a tie.

    `update_labels` and `set_labels` keep labels, bounds and running sums for one k, until `reset`. The arrays
    of a tally, and `labels`, may be overwritten by the next of these calls. The other methods
    neither read nor change that state.
    """

    name: str
    labels: PerRow
    """(n,) int32, from the last `update_labels` or `set_labels`."""

    def __init__(self, data: Data) -> None:
        self.data = data

    @abstractmethod
    def max_abs(self) -> Array:
        """The largest magnitude in X as a 0-d array: not finite if any value is not."""

    @abstractmethod
    def nearest(self, centers: Array) -> PerRow:
        """Each row's nearest centre, as a new int32 array. A non-finite row gets any valid one."""

    @abstractmethod
    def costs(self, centers: Array, labels: PerRow) -> PerRow:
        """Each row's squared distance to `centers[label]`, by direct differences, unweighted."""

    def assign(self, centers: Array) -> tuple[PerRow, PerRow]:
        """`nearest` and its `costs`, which an engine may find in one pass.

        The rows may be unchecked: one that is not finite gets a cost that is not.
        """
        labels = self.nearest(centers)
        return labels, self.costs(centers, labels)

    def inertia(self, centers: Array) -> float:
        """The weighted sum of the `costs` of the engine's own labels."""
        return float(self.data.xp.sum(self.data.weigh(self.costs(centers, self.labels))))

    @abstractmethod
    def update_labels(self, centers: Array) -> ClusterStats:
        """Label each row with its nearest centre, and tally."""

    @abstractmethod
    def set_labels(self, labels: PerRow, anchors: Array) -> ClusterStats:
        """Take the given labels, nearest or not, and tally afresh about the given points."""

    @abstractmethod
    def reset(self) -> None:
        """Drop the state. Arrays that were handed out stay as they are."""

    def subset(self, rows: Array, weights: Array | None) -> "Engine":
        """An engine for some dense rows on the same device."""
        return type(self)(self.data.subset(rows, weights))

    @contextlib.contextmanager
    def iterating(
        self,
        centers: Array,
        update: Callable[[ClusterStats, Array], Array],
        review: Callable[[ClusterStats, Array], Review],
    ) -> Iterator[Iterate[Review]]:
        """`update_labels`, `update` and `review` as one function, for a run that starts near `centers`.

        The two use array operations alone and read nothing to the host, so an engine may record
        and replay them. The next call may then overwrite a review, but never the new centres.
        Inside the context, the function takes the place of `update_labels`.
        """

        def iterate(centers: Array, is_last: bool) -> tuple[ClusterStats, Array, Review]:
            stats = self.update_labels(centers)
            centers = update(stats, centers)
            return stats, centers, review(stats, centers)

        yield iterate

    def stride(self, centers: Array, history: list[float], most: int, tol: float) -> Stride | None:
        """An iteration, from an engine that is quicker with the `_formulas` itself; else None.

        Up to `most` others may come first, as long as each `is_uneventful`. Their distortions are
        appended to `history`. The next call may overwrite the review.
        """
        return None


EngineFactory: TypeAlias = Callable[[Data], Engine]
