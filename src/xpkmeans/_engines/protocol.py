"""The seam between the algorithm and the engines."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeVar

from .._data import Data
from .._namespace import Array

Outcome = TypeVar("Outcome")


class Tally(NamedTuple):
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
    """(): the number of rows whose label this call changed."""


class Engine(ABC):
    """Passes over the rows.

    Centres arrive as a finite (k, d) float array on the data's device. "Nearest" always means by
    direct differences in `data.wide`, with the lowest index on a tie.

    `step` and `adopt` keep labels, bounds and running sums for one k, until `forget`. The arrays
    of a tally, and `labels`, may be overwritten by the next of these calls. The other methods
    neither read nor change that state.
    """

    name: ClassVar[str]
    labels: Array
    """(n,) int32, from the last `step` or `adopt`."""

    def __init__(self, data: Data) -> None:
        self.data = data

    @abstractmethod
    def peak(self) -> Array:
        """The largest magnitude in X as a 0-d array: not finite if any value is not."""

    @abstractmethod
    def nearest(self, centers: Array) -> Array:
        """Each row's nearest centre, as a new int32 array. A non-finite row gets any valid one."""

    @abstractmethod
    def costs(self, centers: Array, labels: Array) -> Array:
        """Each row's squared distance to `centers[label]`, by direct differences, unweighted."""

    @abstractmethod
    def step(self, centers: Array) -> Tally:
        """Label each row with its nearest centre, and tally."""

    @abstractmethod
    def adopt(self, labels: Array, anchors: Array) -> Tally:
        """Take the given labels, nearest or not, and tally afresh about the given points."""

    @abstractmethod
    def forget(self) -> None:
        """Drop the state. Arrays that were handed out stay as they are."""

    def repeated(self, iteration: Callable[[Array], Outcome]) -> Callable[[Array], Outcome]:
        """`iteration`, or an equivalent that is cheaper to call many times before `forget`.

        `iteration` maps centres to arrays through `step` and array operations alone, and reads
        nothing to the host. The equivalent may overwrite those arrays in its next call.
        """
        return iteration
