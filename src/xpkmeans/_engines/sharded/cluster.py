"""Shards that are the chunks of a Dask array. Dask schedules the tasks, and reruns lost ones."""

import functools
import itertools
import sys
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from ..._ops.data import Data
from ..._ops.namespace import Array, to_host
from ..._runtime.cores import limited_to
from .shard import Join, Opener, Shard, Shards, Spread, Task, first

# What is sent is joined in a tree, so that no process holds the statistics of all shards.
BRANCHES = 16
# Larger arguments get a node of their own, which reaches each worker once but takes a detour.
_INLINE_BYTES = 1 << 21


class Cluster(Shards):
    def __init__(
        self,
        X: Array,
        weights: Array | None,
        describe: Callable[[int, int, int, Array | None], Data],
        opener: Opener,
        n_kept: int,
    ) -> None:
        """`describe` makes a part from (its index, its first row, its length, its weights)."""
        lengths = X.chunks[0]
        super().__init__([0, *itertools.accumulate(lengths)], X.shape[1])
        self._model = X._meta
        self._blocks = X.to_delayed()[:, 0].tolist()
        shares = [None] * len(self) if weights is None else weights.rechunk((lengths,)).to_delayed()
        start = _later(functools.partial(_start, describe, opener))
        self._is_kept = [index < n_kept for index in range(len(self))]
        self._shards = dask.persist(
            *(
                start(i, self.edges[i], lengths[i], shares[i], block if self._is_kept[i] else None)
                for i, block in enumerate(self._blocks)
            )
        )

    def run(
        self, task: Task, arguments: Sequence[Any], reads: Sequence[bool], join: Join | None
    ) -> tuple[Spread, Any]:
        # `...` marks the arguments of which each shard has its own.
        order = _Box((task, [... if isinstance(value, Spread) else value for value in arguments]))
        if _size(order.value) * len(self) > _INLINE_BYTES:
            order = _later(order)
        spreads = [value.items for value in arguments if isinstance(value, Spread)]
        tasks = []
        for i, shard in enumerate(self._shards):
            block = self._blocks[i] if reads[i] and not self._is_kept[i] else None
            tasks.append(_later(_perform)(order, shard, block, *(own[i] for own in spreads)))
        outcomes = dask.persist(*tasks, optimize_graph=False)
        if join is None:
            return Spread(list(outcomes)), None
        sent = [_later(_sent)(outcome) for outcome in outcomes]
        while len(sent) > BRANCHES:
            groups = range(0, len(sent), BRANCHES)
            sent = [_later(_join)(_Box(join), *sent[at : at + BRANCHES]) for at in groups]
        joined = _join(_Box(join), *dask.compute(*sent, optimize_graph=False))
        return Spread(list(outcomes)), joined.value

    def concatenate(self, values: Spread) -> Array:
        _, (tail, dtype) = self.run(_form, [values], [False] * len(self), first)
        name, corner = f"xpkmeans-{uuid.uuid4().hex}", (0,) * len(tail)
        layer = {(name, i, *corner): (_unbox, item.key) for i, item in enumerate(values.items)}
        graph = HighLevelGraph.from_collections(name, layer, values.items)
        chunks = (tuple(np.diff(self.edges).tolist()), *tail)
        shape = self.shape[0], *tail
        return da.Array(graph, name, chunks, dtype, self._model.astype(dtype), shape)


class _WorkerShard(Shard):
    """A shard that Dask may move, or run several tasks on at once."""

    def __init__(self, part: Data, opener: Opener, is_kept: bool, block: Array = None) -> None:
        super().__init__(part, opener, is_kept, block)
        self._lock, self._size = threading.Lock(), _size(block)

    def __sizeof__(self) -> int:
        return self._size  # so that Dask brings the tasks here

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("engine", "_lock")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _epoch=None)

    def perform(self, task: Task, *arguments: Any) -> tuple[Any, Any]:
        with self._lock:
            return super().perform(task, *arguments)


@dataclass(frozen=True)
class _Box:
    """Keeps Dask from looking into a value."""

    value: Any
    sent: Any = None

    def __sizeof__(self) -> int:
        return _size(self.value)


_later: Any = functools.partial(dask.delayed, pure=False, traverse=False)


def _start(describe: Callable[..., Data], opener: Opener, *place_and_block: Any) -> _WorkerShard:
    *place, block = place_and_block
    return _WorkerShard(describe(*place), opener, block is not None, block)


def _perform(order: _Box, shard: Shard, block: Array, *boxes: _Box) -> _Box:
    (task, shared), own = order.value, iter(boxes)
    arguments = [next(own).value if value is ... else value for value in shared]
    # The caller's settings do not reach a worker.
    with np.errstate(all="ignore"), limited_to(shard.opener.n_threads):
        kept, sent = (shard if block is None else shard.opened(block)).perform(task, *arguments)
    return _Box(kept, _on_host(sent))


def _sent(outcome: _Box) -> _Box:
    return _Box(outcome.sent)


def _join(join: _Box, *sent: _Box) -> _Box:
    return _Box(functools.reduce(join.value, (box.value for box in sent)))


def _unbox(box: _Box) -> Any:
    return box.value


def _form(shard: Shard, values: Array) -> tuple[None, Any]:
    return None, (values.shape[1:], values.dtype.name)


def _on_host(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    return to_host(value) if hasattr(value, "dtype") else value


def _size(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    return int(getattr(value, "nbytes", 0)) + sys.getsizeof(None)
