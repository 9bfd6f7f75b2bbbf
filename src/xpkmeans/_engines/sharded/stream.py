"""Shards that one process takes in turn, reading the next while it works on this one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ..._ops.exact_sums import Sums
from ..._ops.namespace import Array, chunks
from ..._ops.pairwise import Points
from ..base import ClusterStats
from .engine import ShardedData, ShardedEngine
from .shard import Call, Join, Shard, Shards, ShardState, Spread, Task, carry, own


class Stream(Shards):
    def __init__(
        self, shards: list[Shard], edges: list[int], read: Callable[[slice], Array]
    ) -> None:
        """`read` is called on another thread."""
        super().__init__(edges, shards[0].part.X.shape[1])
        self._shards, self._read = shards, read

    def run(
        self, task: Task, arguments: Sequence[Any], reads: Sequence[bool], join: Join | None
    ) -> tuple[Spread, Any]:
        kept, joined = [], None
        due = [
            index for index, shard in enumerate(self._shards) if reads[index] and not shard.is_open
        ]
        with ThreadPoolExecutor(1, "xpkmeans-reader") as reader:
            blocks = (reader.submit(self._read, slice(*self.edges[i : i + 2])) for i in due)
            ahead = next(blocks, None)
            for index, shard in enumerate(self._shards):
                if ahead and reads[index] and not shard.is_open:
                    shard = shard.opened(ahead.result())
                    ahead = next(blocks, None)
                    if shard.is_kept:
                        self._shards[index] = shard
                value, sent = shard.perform(task, *own(arguments, index))
                kept.append(value)
                joined = join(joined, sent) if join and index else sent
        return Spread(kept), joined

    def concatenate(self, values: Spread) -> Array:
        return self._shards[0].part.xp.concat(values.items)


# Far more than float64 can round a distance by.
_MARGIN = 1 + 2.0**-30
_TABLE_ELEMENTS = 1 << 14


class Reach(NamedTuple):
    """What a chunk that is not kept remembers."""

    centers: Array
    """Those for which the labels are known to be right."""
    sums: Sums
    radii: Array
    """(k,): no row is farther from its centre; -inf for a cluster with no row in the chunk."""


class SkippingEngine(ShardedEngine):
    """Spares the read of a chunk in which no label can change. Per-row values must be NumPy's.

    A row within r of its centre stays with it against any centre that is more than 2r from that
    one, and against any that has not moved if its own has not. So a chunk that is not kept
    remembers its sums and, for each cluster, its farthest row's distance.
    """

    def update_labels(self, centers: Array) -> ClusterStats:
        states = self._states.items if self._states else [None] * len(self.data.X)
        reaches = [state and state.reach for state in states]
        centers = centers.astype(np.float64)
        if known := next(filter(None, reaches), None):
            moves = _Moves(self.data, known.centers, centers)
            reaches = [reach and moves.follow(reach) for reach in reaches]
        are_read = [not reach for reach in reaches]
        return self._sum(_step, self._call_for(centers), Spread(reaches), are_read)


class _Moves:
    def __init__(self, data: ShardedData, before: Array, centers: Array) -> None:
        self._centers, k = centers, len(centers)
        has_moved = (centers != before).any(axis=1)
        self._drifts = np.linalg.norm(centers - before, axis=1)
        # Each centre's distance from the nearest that could take one of its rows.
        self._clearances, points = np.empty(k), Points(data, centers)
        for part in chunks(k, _TABLE_ELEMENTS // k):
            own = np.arange(k)[part]
            is_rival = (has_moved[part, None] | has_moved) & (own[:, None] != np.arange(k))
            table = np.where(is_rival, points.distances_among(own), np.inf)
            self._clearances[part] = np.sqrt(np.maximum(table.min(axis=1), 0))

    def follow(self, reach: Reach) -> Reach | None:
        """The reach at the new centres, or None if the chunk must be read."""
        radii = reach.radii + self._drifts
        is_safe = (2 * _MARGIN * radii < self._clearances).all()
        return Reach(self._centers, reach.sums, radii) if is_safe else None


def _step(
    shard: Shard, call: Call, state: ShardState | None, reach: Reach | None
) -> tuple[ShardState, Sums]:
    if state and reach:
        return state._replace(reach=reach), (*reach.sums, np.zeros(()))
    state, sums = shard.advance(call, state, None)
    if shard.is_kept:
        return state, sums
    costs = shard.engine.costs(carry(call.centers, shard.rows), shard.engine.labels)
    radii = np.full(len(call.anchors), -np.inf)
    np.maximum.at(radii, state.labels, np.sqrt(carry(costs, shard.part)))
    return state._replace(reach=Reach(call.centers, sums[:-1], radii)), sums
