"""Spares the read of a chunk in which no label can change.

A row within r of its centre stays with it against any centre that is more than 2r from that one,
and against any that has not moved if its own has not. So a chunk that is not kept remembers its
tally and, for each cluster, its farthest row's distance.
"""

from typing import NamedTuple

import numpy as np

from ..._data import chunks
from ..._namespace import Array
from ..points import Points
from ..protocol import Tally
from .anchoring import about
from .data import ShardedData
from .engine import ShardedEngine, tally_shard
from .shard import Shard, Spread, State, carry

# Far more than float64 can round a distance by.
_MARGIN = 1 + 2.0**-30
_TABLE_ELEMENTS = 1 << 14


class Reach(NamedTuple):
    tally: Tally
    """About the centres for which the labels are known to be right."""
    radii: Array
    """(k,): no row is farther from its centre; -inf for a cluster with no row in the chunk."""


class SkippingEngine(ShardedEngine):
    """For a `Stream` whose per-row values are NumPy arrays."""

    def step(self, centers: Array) -> Tally:
        states = self._states.items if self._states else [None] * len(self.data.X)
        reaches = [state and state.reach for state in states]
        if known := next(filter(None, reaches), None):
            centers = centers.astype(np.float64)
            moves = _Moves(self.data, known.tally.anchors, centers)
            reaches = [reach and moves.follow(reach) for reach in reaches]
        return self._tally(_step, centers, Spread(reaches), [not reach for reach in reaches])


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
        tally = about(self._data, reach.tally, self._centers)
        return tally and Reach(tally, radii)


def _step(
    shard: Shard, state: State | None, number: int, centers: Array, reach: Reach | None
) -> tuple[State, tuple[Array, ...]]:
    if state and reach:
        return state._replace(reach=reach), (*reach.tally[1:-1], np.zeros(()))
    state, moments = tally_shard(shard, state, number, centers, None)
    if shard.is_kept:
        return state, moments
    costs = shard.engine.costs(carry(centers, shard.rows), shard.engine.labels)
    radii = np.full(len(centers), -np.inf)
    np.maximum.at(radii, state.labels, np.sqrt(carry(costs, shard.part)))
    return state._replace(reach=Reach(Tally(centers, *moments), radii)), moments
