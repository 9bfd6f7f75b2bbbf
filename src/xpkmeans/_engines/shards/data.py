"""`Data` for rows in shards."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._data import Data, PerRow
from ..._namespace import Array, namespace, to_host
from .shard import Join, Shard, Shards, Spread, Task, carry


@dataclass(frozen=True)
class ShardedData(Data):
    """Its namespace and device are those of the centres. Per-row values are `Spread`s."""

    X: Shards

    @property
    def is_plain(self) -> bool:
        return False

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
