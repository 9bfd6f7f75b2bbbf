"""The portable engine's cluster statistics, changed by the rows that move."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from ..._ops.data import Data
from ..._ops.namespace import Array, chunks
from ..._ops.scatter import clusters_of, scatter_add
from ..base import ClusterStats

# A cluster is summed again once its rounding errors may be this many times those of a fresh sum.
_MOST_TRAFFIC = 64


@dataclass(frozen=True, slots=True)
class Accumulator:
    data: Data
    chunk: int
    anchors: Array
    totals: Array
    """For each cluster: offsets, scatter, weight and, if rows have weights, members."""
    traffic: Array | float = 0.0
    """(k, 2): the scatter and the weight of all that has been rounded since the fresh sum."""

    @classmethod
    def afresh(cls, data: Data, chunk: int, labels: Array, anchors: Array) -> Self:
        anchors = data.xp.astype(anchors, data.wide, copy=False)
        clusters = clusters_of(data, labels, anchors.shape[0])
        return cls(data, chunk, anchors, _sums(data, None, anchors, clusters, chunk))

    def following(self, movers: Array, before: Array, labels: Array, centers: Array) -> Self:
        """The sums once `movers` have changed their labels. Some may be about `centers` now."""
        if not movers.shape[0]:
            return self
        data, xp, (k, d) = self.data, self.data.xp, self.anchors.shape
        clusters = clusters_of(data, labels, k)
        # One pass serves both directions: rows that leave are summed in a second set of clusters.
        cells = xp.take(clusters, movers), xp.take(clusters_of(data, before, k), movers) + k
        rows, anchors = xp.concat((movers, movers)), xp.concat((self.anchors, self.anchors))
        changes = _sums(data, rows, anchors, xp.concat(cells), self.chunk)
        joined = self.totals + changes[:k, :]
        totals, traffic = joined - changes[k:, :], self.traffic + joined[:, d : d + 2]
        is_sound = traffic <= _MOST_TRAFFIC * totals[:, d : d + 2]
        is_sound = is_sound[:, :1] & is_sound[:, 1:]
        if xp.all(is_sound):
            return replace(self, totals=totals, traffic=traffic)

        anchors = xp.where(is_sound, self.anchors, xp.astype(centers, data.wide, copy=False))
        (rows,) = xp.nonzero(xp.take(~is_sound[:, 0], clusters))
        totals = xp.where(is_sound, totals, 0.0)
        totals += _sums(data, rows, anchors, xp.take(clusters, rows), self.chunk)
        traffic = xp.where(is_sound, traffic, 0.0)
        return replace(self, anchors=anchors, totals=totals, traffic=traffic)

    def stats(self, moved: Array) -> ClusterStats:
        totals, d = self.totals, self.anchors.shape[1]
        terms = totals[:, :d], totals[:, d], totals[:, d + 1], totals[:, -1]
        return ClusterStats(self.anchors, *terms, moved)


def gaps(
    data: Data, rows: Array | None, centers: Array, clusters: Array, chunk: int
) -> Iterator[tuple[slice, Array]]:
    """Chunks of X[rows] - centers[clusters], in exact arithmetic. None stands for all rows."""
    xp, d = data.xp, centers.shape[1]
    centers = xp.astype(centers, data.wide, copy=False)
    for part in chunks(clusters.shape[0], chunk // (2 * d + 6)):
        block = data.X[part, :] if rows is None else data.take(rows[part])
        own = xp.take(centers, clusters[part], axis=0)
        yield part, xp.astype(block, data.wide, copy=False) - own


def _sums(data: Data, rows: Array | None, anchors: Array, clusters: Array, chunk: int) -> Array:
    xp, totals = data.xp, 0.0
    weights = data.weights if rows is None or data.weights is None else xp.take(data.weights, rows)
    for part, gap in gaps(data, rows, anchors, clusters, chunk):
        cost = xp.sum(gap * gap, axis=1, keepdims=True)
        terms = xp.concat((gap, cost, xp.ones_like(cost)), axis=1)
        if weights is not None:
            weight = weights[part, None]
            terms = xp.concat((terms * weight, xp.sign(weight)), axis=1)
        totals += scatter_add(clusters[part], terms, anchors.shape[0], data.spare_bytes)
    return totals
