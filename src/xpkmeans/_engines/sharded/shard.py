"""A run of rows, and what it takes to run a task on all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import array_api_compat as compat

from ..._ops.data import Data
from ..._ops.exact_sums import Grid, Sums
from ..._ops.namespace import Array, namespace, on_device_of, to_host
from ..base import Engine

Task: TypeAlias = Callable[..., tuple[Any, Any]]
"""(a shard, arguments) -> (what stays with the shard, what is sent back)."""
Join: TypeAlias = Callable[[Any, Any], Any]
"""Combines what earlier and later shards sent."""


class Outline(NamedTuple):
    """Stands for rows that are not at hand."""

    shape: tuple[int, int]


@dataclass(frozen=True)
class Spread:
    """A value for each shard. As a task's argument, it stands for that shard's."""

    items: list[Any]


class Call(NamedTuple):
    """A call of `update_labels`, or of `set_labels` if there are no centres."""

    grid: Grid
    anchors: Array
    epoch: int
    """It changes whenever the anchors do."""
    centers: Array | None


class ShardState(NamedTuple):
    """What a shard's last call left."""

    labels: Array
    reach: Any = None
    """A `stream.Reach`, by which a chunk that is not kept may be skipped."""


@dataclass(frozen=True)
class Opener:
    """How a block of the caller's rows becomes an engine's."""

    as_data: Callable[[Data, Array], Data]
    make_engine: type[Engine]
    n_threads: int | None


class Shard:
    def __init__(self, part: Data, opener: Opener, is_kept: bool, block: Array = None) -> None:
        """`part` has the weights, and says where per-row values live; its X is an `Outline`.

        A shard that `is_kept` holds its rows and its engine's bounds from pass to pass.
        """
        self.part, self.opener, self.is_kept = part, opener, is_kept
        self._rows = None if block is None else opener.as_data(part, block)
        # The epoch and the number of clusters for which the engine holds sums.
        self._epoch: int | None = None
        self._k = 0

    def opened(self, block: Array) -> "Shard":
        return type(self)(self.part, self.opener, self.is_kept, block)

    @property
    def is_open(self) -> bool:
        return self._rows is not None

    @property
    def rows(self) -> Data:
        assert self._rows is not None
        return self._rows

    @cached_property
    def engine(self) -> Engine:
        return self.opener.make_engine(self.rows)

    def perform(self, task: Task, *arguments: Any) -> tuple[Any, Any]:
        with on_device_of(self.part.device):
            return task(self, *arguments)

    def reset(self) -> None:
        self._epoch = None
        if self.is_open:
            self.engine.reset()

    def advance(
        self, call: Call, state: ShardState | None, labels: Array | None
    ) -> tuple[ShardState, Sums]:
        """Make the call. Returns the new state, and the sums followed by the number of rows moved.

        Exact sums depend on the call alone, so it does not matter which calls the engine has seen.
        """
        engine, part, xp = self.engine, self.part, self.part.xp
        anchors, centers, labels = carry((call.anchors, call.centers, labels), self.rows)
        engine.grid, epoch, self._epoch = call.grid, self._epoch, None  # until this call has ended
        if epoch is None or anchors.shape[0] != self._k or (epoch != call.epoch and labels is None):
            engine.reset(anchors)
        if labels is not None or not self.is_kept:
            engine.set_labels(engine.nearest(centers) if labels is None else labels, anchors)
        else:
            engine.update_labels(centers)
        self._epoch, self._k = call.epoch, anchors.shape[0]
        labels = xp.asarray(carry(engine.labels, part), copy=True)
        moved = labels.shape[0] if state is None else xp.count_nonzero(labels != state.labels)
        return ShardState(labels), (*carry(engine.sums(), part), part.put(moved, part.wide))


class Shards(ABC):
    def __init__(self, edges: list[int], d: int) -> None:
        """Shard i has the rows from `edges[i]` to `edges[i + 1]`, and at least one."""
        self.edges, self.shape = edges, (edges[-1], d)

    def __len__(self) -> int:
        return len(self.edges) - 1

    @abstractmethod
    def run(
        self, task: Task, arguments: Sequence[Any], reads: Sequence[bool], join: Join | None
    ) -> tuple[Spread, Any]:
        """Run `task` on every shard, opening those that it `reads`, and `join` what they send."""

    @abstractmethod
    def concatenate(self, values: Spread) -> Array:
        """One array of them all."""


def first(earlier: Any, later: Any) -> Any:
    """A `Join` for shards that all send the same."""
    return earlier


def own(arguments: Sequence[Any], shard: int) -> list[Any]:
    return [value.items[shard] if isinstance(value, Spread) else value for value in arguments]


def carry(value: Any, to: Data) -> Any:
    """`value` with its arrays, also those in plain tuples, on the device of `to`."""
    if type(value) is tuple:
        return tuple(carry(item, to) for item in value)
    if compat.is_array_api_obj(value) and namespace(value) is not to.xp:
        return to.put(to_host(value))
    return value
