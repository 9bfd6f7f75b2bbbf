"""`Data` and `Engine` for rows in shards, as tasks on the shards' own."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._ops.data import Data, PerRow
from ..._ops.exact_sums import Sums
from ..._ops.namespace import Array, namespace, to_host
from ..._ops.per_row import item
from ..base import ClusterStats, Engine
from .shard import Call, Join, Shard, Shards, ShardState, Spread, Task, carry, first


@dataclass(frozen=True)
class ShardedData(Data):
    """Its namespace and device are those of the centres. Per-row values are `Spread`s."""

    X: Shards
    is_in_memory = False

    def run(
        self,
        task: Task,
        *arguments: Any,
        reads: bool | Sequence[bool] = False,
        join: Join | None = None,
    ) -> tuple[Spread, Any]:
        reads = [reads] * len(self.X) if isinstance(reads, bool) else reads
        return self.X.run(task, arguments, reads, join)

    def take(self, indexes: Array) -> Array:
        return self._select(indexes, None)

    def at(self, values: PerRow, indexes: Array) -> Array:
        return self._select(indexes, values)

    def map(self, function: Callable[..., Any], *arguments: Any) -> PerRow:
        return self.run(partial(_keep, function), *arguments)[0]

    def map_rows(self, function: Callable[..., Array], *arguments: Any) -> PerRow:
        return self.run(partial(_keep_from_rows, function), *arguments, reads=True)[0]

    def add(self, function: Callable[..., Array], *arguments: Any) -> Array:
        return self.run(partial(_send, function), *arguments, join=operator.add)[1]

    def gather(self, function: Callable[..., tuple[Array, ...]], *arguments: Any) -> Any:
        return self._concatenate(partial(_send_listed, function), *arguments)

    def join(self, values: PerRow) -> Array:
        return self.X.concatenate(values)

    def _concatenate(self, task: Task, *arguments: Any, reads: bool | list[bool] = False) -> Any:
        parts = self.run(task, *arguments, reads=reads, join=operator.add)[1]
        return tuple(map(self.xp.concat, zip(*parts, strict=True)))

    def _select(self, indexes: Array, values: PerRow | None) -> Array:
        """Entries of `values`, or else rows. Only the shards that hold any are read."""
        owners = np.digitize(to_host(indexes), self.X.edges[1:])
        is_owner = np.bincount(owners, minlength=len(self.X)) > 0
        is_owner[0] |= not owners.size  # even no rows have a dtype
        reads = is_owner.tolist()
        (found,) = self._concatenate(
            _select, indexes, values, reads, reads=values is None and reads
        )
        if (owners[:-1] <= owners[1:]).all():
            return found
        places = np.argsort(np.argsort(owners, kind="stable"))
        return self.xp.take(found, self.put(places), axis=0)


def _keep(function: Callable[..., Any], shard: Shard, *arguments: Any) -> tuple[Any, None]:
    return function(shard.part, *carry(arguments, shard.part)), None


def _keep_from_rows(
    function: Callable[..., Array], shard: Shard, *arguments: Any
) -> tuple[Array, None]:
    return carry(function(shard.rows, *carry(arguments, shard.rows)), shard.part), None


def _send(function: Callable[..., Any], shard: Shard, *arguments: Any) -> tuple[None, Any]:
    return None, _keep(function, shard, *arguments)[0]


def _send_listed(function: Callable[..., Any], shard: Shard, *arguments: Any) -> tuple[None, Any]:
    return None, (_keep(function, shard, *arguments)[0],)


def _select(
    shard: Shard, indexes: Array, values: Array | None, is_owner: list[bool]
) -> tuple[None, Any]:
    part = shard.part
    if not is_owner[part.shard]:
        return None, ()
    indexes = carry(indexes, part) - part.first_row
    indexes = indexes[(indexes >= 0) & (indexes < part.X.shape[0])]
    if values is not None:
        return None, ((namespace(values).take(values, indexes),),)
    return None, ((carry(shard.rows.take(carry(indexes, shard.rows)), part),),)


class ShardedEngine(Engine):
    data: ShardedData
    _call: Call
    """The present anchors, with their grid and epoch. Each pass adds its centres to a copy."""

    def __init__(self, data: ShardedData, in_memory: Callable[[Data], Engine]) -> None:
        """`in_memory` makes an engine for rows that lie where the centres do."""
        super().__init__(data)
        self._in_memory = in_memory
        self._epochs = itertools.count()
        self._states: Spread | None = None

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        reads = [not index for index in range(len(self.data.X))]
        return str(self.data.run(_name, reads=reads, join=operator.add)[1])

    @cached_property
    def labels(self) -> PerRow:
        return self.data.map(_labels, self._states)

    def magnitudes(self) -> Array:
        return self.data.run(_magnitudes, reads=True, join=_widest)[1]

    def nearest(self, centers: Array) -> PerRow:
        return self._ask("nearest", centers)

    def costs(self, centers: Array, labels: PerRow) -> PerRow:
        return self._ask("costs", centers, labels)

    def assign(self, centers: Array) -> tuple[PerRow, PerRow]:
        both = self._ask("assign", centers)
        return self.data.map(item, both, 0), self.data.map(item, both, 1)

    def update_labels(self, centers: Array) -> ClusterStats:
        return self._sum(Shard.advance, self._call_for(centers), None)

    def set_labels(self, labels: PerRow, anchors: Array) -> ClusterStats:
        return self._sum(Shard.advance, self._anchor(anchors), labels)

    def sums(self) -> Sums:
        raise NotImplementedError("shards are not divided further")

    def reset(self, anchors: Array | None = None) -> None:
        super().reset(anchors)
        if self._states is not None:
            self.data.run(_reset)
        self._set_states(None)

    def subset(self, rows: Array, weights: Array | None) -> Engine:
        return self._in_memory(self.data.subset(rows, weights))

    def map_shards(self, function: Callable[..., Any], *arguments: Any) -> PerRow:
        # Joining waits for the tasks, so that their errors are raised here.
        return self.data.run(partial(_apply, function), *arguments, reads=True, join=first)[0]

    def _ask(self, method: str, *arguments: Any) -> PerRow:
        return self.data.run(_ask, method, *arguments, reads=True)[0]

    def _anchor(self, points: Array) -> Call:
        """The call that sums about new anchors."""
        self._call = Call(self.grid, self.grid.anchors(self.data, points), next(self._epochs), None)
        return self._call

    def _call_for(self, centers: Array) -> Call:
        call = self._call if self._states else self._anchor(self._first_anchors(centers))
        return call._replace(centers=centers)

    def _sum(
        self, task: Task, call: Call, given: PerRow, reads: bool | Sequence[bool] = True
    ) -> ClusterStats:
        states, sums = self.data.run(task, call, self._states, given, reads=reads, join=_add)
        self._set_states(states)
        return ClusterStats(call.anchors, *self.grid.totals(sums[:-1], call.anchors), sums[-1])

    def _set_states(self, states: Spread | None) -> None:
        self._states = states
        vars(self).pop("labels", None)


def _add(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(operator.add, earlier, later))


def _ask(shard: Shard, method: str, *arguments: Any) -> tuple[Any, None]:
    return _apply(lambda engine, *own: getattr(engine, method)(*own), shard, *arguments)


def _apply(function: Callable[..., Any], shard: Shard, *arguments: Any) -> tuple[Any, None]:
    return carry(function(shard.engine, *carry(arguments, shard.rows)), shard.part), None


def _name(shard: Shard) -> tuple[None, str]:
    return None, "" if shard.part.shard else shard.engine.name


def _magnitudes(shard: Shard) -> tuple[None, Array]:
    return None, carry(shard.engine.magnitudes(), shard.part)


def _widest(earlier: Array, later: Array) -> Array:
    xp = namespace(earlier)
    return xp.stack((xp.maximum(earlier, later)[0, :], xp.minimum(earlier, later)[1, :]))


def _reset(shard: Shard) -> tuple[None, None]:
    shard.reset()
    return None, None


def _labels(part: Data, state: ShardState) -> Array:
    return state.labels
