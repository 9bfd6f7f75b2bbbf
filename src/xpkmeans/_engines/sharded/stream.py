"""Shards that one process takes in turn, reading the next while it works on this one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ..._ops.namespace import Array, chunks
from ..._ops.pairwise import Points
from ..base import ClusterStats
from .engine import ShardedData, ShardedEngine, sum_shard
from .shard import Join, Shard, Shards, ShardState, Spread, Task, about, carry, own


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

    stats: ClusterStats
    """About the centres for which the labels are known to be right."""
    radii: Array
    """(k,): no row is farther from its centre; -inf for a cluster with no row in the chunk."""


class SkippingEngine(ShardedEngine):
    """Spares the read of a chunk in which no label can change. Per-row values must be NumPy's.

    A row within r of its centre stays with it against any centre that is more than 2r from that
    one, and against any that has not moved if its own has not. So a chunk that is not kept
    remembers its statistics and, for each cluster, its farthest row's distance.
    """

    def update_labels(self, centers: Array) -> ClusterStats:
        states = self._states.items if self._states else [None] * len(self.data.X)
        reaches = [state and state.reach for state in states]
        if known := next(filter(None, reaches), None):
            centers = centers.astype(np.float64)
            moves = _Moves(self.data, known.stats.anchors, centers)
            reaches = [reach and moves.follow(reach) for reach in reaches]
        return self._sum(_step, centers, Spread(reaches), [not reach for reach in reaches])


class _Moves:
    def __init__(self, data: ShardedData, before: Array, centers: Array) -> None:
        self._data, self._centers, k = data, centers, len(centers)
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
        if not (2 * _MARGIN * radii < self._clearances).all():
            return None
        stats = about(self._data, reach.stats, self._centers)
        return stats and Reach(stats, radii)


def _step(
    shard: Shard, state: ShardState | None, number: int, centers: Array, reach: Reach | None
) -> tuple[ShardState, tuple[Array, ...]]:
    if state and reach:
        return state._replace(reach=reach), (*reach.stats[1:-1], np.zeros(()))
    state, fields = sum_shard(shard, state, number, centers, None)
    if shard.is_kept:
        return state, fields
    costs = shard.engine.costs(carry(centers, shard.rows), shard.engine.labels)
    radii = np.full(len(centers), -np.inf)
    np.maximum.at(radii, state.labels, np.sqrt(carry(costs, shard.part)))
    return state._replace(reach=Reach(ClusterStats(centers, *fields), radii)), fields
