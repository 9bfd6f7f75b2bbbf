"""The transportation problem on a few rows, on the host: each row picks one of its listed clusters.

Each cluster has a price, and each row sits where cost + price is least. A cluster with a positive
price must be full, and one with a negative price at its minimum. Prices change by shortest paths
from the clusters with too many rows to those with too few, and rows move along those paths (the
primal-dual method: Ahuja, Magnanti and Orlin, "Network Flows", 1993, chapter 9).
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._ops.namespace import Array

ROUNDING = 2.0**-43
"""Keys that differ by less than this share of their size are tied."""

# A round moves about one row for each cluster. More are first moved in a thinner sample.
_FEW_ROWS = 12
_THINNING = 4


class Options(NamedTuple):
    """(rows, a few): the clusters that each row may pick, and its weighted cost there."""

    clusters: NDArray[np.intp]
    costs: NDArray[np.float64]


class Plan(NamedTuple):
    picks: NDArray[np.intp]
    """Each row's place among its options."""
    prices: NDArray[np.float64]
    n_stranded: int = 0
    """The surplus rows that have no way out by these options."""
    is_reached: NDArray[np.bool_] | None = None
    """If there are any: the clusters that they can reach, and last whether they reach the hub."""


def transport(
    options: Options,
    picks: NDArray[np.intp],
    prices: NDArray[np.float64],
    gains: NDArray[np.int64],
    leeway: int,
) -> Plan:
    """Go on from picks that are best at those prices.

    `gains` is (2, k): the fewest and the most rows that each cluster may gain, where a loss is
    negative. It may miss those by `leeway` rows.
    """
    network = _Network(options, picks, prices, gains)
    most = np.inf if len(picks) > _THINNING * _FEW_ROWS else 0
    # A sample is the more faithful, the better the prices at which it is drawn.
    while _FEW_ROWS + leeway < (worst := np.abs(network.surplus).max()) < most:
        network.reprice(transport(*network.thinned(), leeway // _THINNING).prices)
        most = worst / 2
    while np.abs(surplus := network.surplus).max() > leeway:
        # A round serves each cluster at the ends of its paths, so those should be the many.
        first = 1 if np.count_nonzero(surplus < 0) > np.count_nonzero(surplus > 0) else -1
        if not (network.improve(first) or network.improve(-first)):
            is_reached = network.stranded()
            n_stranded = abs(int(surplus[is_reached[:-1] != is_reached[-1]].sum()))
            return Plan(network.picks, network.prices[:-1], n_stranded, is_reached)
    return Plan(network.picks, network.prices[:-1])


class _Network:
    """Its nodes are the clusters and a hub, of price 0, that takes a quota of rows from each."""

    def __init__(
        self,
        options: Options,
        picks: NDArray[np.intp],
        prices: NDArray[np.float64],
        gains: NDArray[np.int64],
    ) -> None:
        self._options, self._rows, self.picks = options, np.arange(len(picks)), picks.copy()
        self._limits = gains + np.bincount(self.labels, minlength=len(prices))
        self.prices = np.append(prices, 0.0)
        self._set_quotas()

    @property
    def labels(self) -> NDArray[np.intp]:
        return self._options.clusters[self._rows, self.picks]

    def keys(self, picks: NDArray[np.intp] | None = None) -> NDArray[np.float64]:
        """Cost + price, for all options or for the picked ones."""
        where: Any = slice(None) if picks is None else (self._rows, picks)
        clusters, costs = self._options.clusters[where], self._options.costs[where]
        keys: NDArray[np.float64] = costs + self.prices[clusters]
        return keys

    def thinned(self) -> tuple[Options, Array, Array, Array]:
        """The arguments of `transport` for one in `_THINNING` of the rows."""
        (clusters, costs), picks, labels = self._options, self.picks, self.labels
        margins = self.keys() - self.keys(picks)[:, None]
        margins[self._rows, picks] = np.inf
        rivals = self._rows, margins.argmin(axis=1)
        # In this order, every so many rows stand for their neighbours at the same border.
        some = np.lexsort((margins[rivals], clusters[rivals], labels))[_THINNING // 2 :: _THINNING]
        fewest, most = self._limits - np.bincount(labels, minlength=len(self._quotas))
        gains = np.stack((fewest // _THINNING, -(-most // _THINNING)))
        return Options(clusters[some], costs[some]), picks[some], self.prices[:-1], gains

    def reprice(self, prices: NDArray[np.float64]) -> None:
        self.prices = np.append(prices, 0.0)
        best = self.keys().argmin(axis=1)
        self.picks = np.where(self.keys(best) < self.keys(self.picks), best, self.picks)
        self._set_quotas()

    def _set_quotas(self) -> None:
        (lows, highs), prices = self._limits, self.prices[:-1]
        counts = np.bincount(self.labels, minlength=len(prices))
        self._quotas = np.where(
            prices > 0, highs, np.where(prices < 0, lows, counts.clip(lows, highs))
        )
        self.surplus = counts - self._quotas

    def improve(self, sign: int) -> bool:
        """Change the prices, and move rows. False if none can move.

        With a sign of 1, paths bring rows to the clusters that lack some. With -1 they are followed
        backwards, and take rows from those that have too many. The hub can give or take any number.
        """
        if not (sign * self.surplus < 0).any():
            return False
        tails, heads, lengths, slack = self._arcs(sign)
        distances, parents = _shortest_paths(tails, heads, lengths, self._roots(sign))
        (ends,) = np.nonzero((distances[:-1] < np.inf) & (sign * self.surplus < 0))
        if not len(ends):
            return False
        self.prices -= sign * np.minimum(distances, distances[ends].max())
        self._snap_prices()

        # The rows that are now tied between a cluster and its parent on the paths.
        (ties,) = np.nonzero(parents[heads] == tails)
        ties = ties[ties < len(slack)]
        ties = ties[distances[tails[ties]] + lengths[ties] <= distances[heads[ties]] + slack[ties]]
        movers, width = defaultdict(list), self._options.clusters.shape[1]
        for arc, head in zip(ties.tolist(), heads[ties].tolist(), strict=True):
            movers[head].append(divmod(arc, width))
        order = ends[np.argsort(distances[ends], kind="stable")]
        self._push(sign, order.tolist(), parents.tolist(), movers)
        return True

    def stranded(self) -> NDArray[np.bool_]:
        """Nodes that no row can leave, though some should."""
        sign = -1 if (self.surplus > 0).any() else 1
        distances, _ = _shortest_paths(*self._arcs(sign)[:3], self._roots(sign))
        is_reached: NDArray[np.bool_] = (distances < np.inf) == (sign > 0)
        return is_reached

    def _roots(self, sign: int) -> NDArray[np.bool_]:
        return np.append(sign * self.surplus > 0, True)

    def _snap_prices(self) -> None:
        """A cluster that is between its limits has the hub's price, whatever the rounding."""
        (lows, highs), prices = self._limits, self.prices - self.prices[-1]
        prices[:-1] = np.where(self._quotas < highs, np.minimum(prices[:-1], 0), prices[:-1])
        prices[:-1] = np.where(self._quotas > lows, np.maximum(prices[:-1], 0), prices[:-1])
        self.prices = prices

    def _arcs(self, sign: int) -> tuple[Array, Array, Array, Array]:
        """Tails, heads and lengths, of the options and then from the hub; the former's rounding."""
        (clusters, costs), hub, keys = self._options, len(self._quotas), self.keys()
        lengths = (keys - keys[self._rows, self.picks][:, None]).ravel()
        tails, heads = (np.repeat(self.labels, clusters.shape[1]), clusters.ravel())[::sign]
        (flexible,) = np.nonzero(self._room(sign))
        return (
            np.concat((tails, np.full(len(flexible), hub))),
            np.concat((heads, flexible)),
            np.maximum(np.concat((lengths, sign * self.prices[flexible])), 0),
            ROUNDING / 16 * costs.ravel(),
        )

    def _room(self, sign: int) -> Array:
        """How far each quota can fall, or with a sign of -1 rise."""
        return self._quotas - self._limits[0] if sign > 0 else self._limits[1] - self._quotas

    def _push(
        self,
        sign: int,
        ends: list[int],
        parents: list[int],
        movers: dict[int, list[tuple[int, int]]],
    ) -> None:
        """Move as many rows along the path to each end as are ready."""
        spare, room, hub = (
            (sign * self.surplus).tolist(),
            self._room(sign).tolist(),
            len(self._quotas),
        )
        moved = dict[int, int]()
        for end in ends:
            path, node, count = [], end, -spare[end]
            while count and 0 <= parents[node] < hub:
                movers[node] = [each for each in movers[node] if each[0] not in moved]
                path.append(node)
                node, count = parents[node], min(count, len(movers[node]))
            source = room if parents[node] == hub else spare
            if (count := min(count, source[node])) > 0:
                source[node] -= count
                spare[end] += count
                for step in path:
                    moved.update(movers[step][:count])
        self._quotas += sign * (np.array(room) - self._room(sign))
        self.surplus = sign * np.array(spare)
        self.picks[list(moved)] = list(moved.values())


def _shortest_paths(
    tails: NDArray[np.intp],
    heads: NDArray[np.intp],
    lengths: NDArray[np.float64],
    is_source: NDArray[np.bool_],
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Bellman and Ford's distances from the sources, and each node's parent, or else -1."""
    n = len(is_source)
    if n * n <= len(tails):  # keep only the shortest arc between two nodes
        table = np.full(n * n, np.inf)
        np.minimum.at(table, tails * n + heads, lengths)
        (pairs,) = np.nonzero(table < np.inf)
        (tails, heads), lengths = np.divmod(pairs, n), table[pairs]
    distances, parents, is_new = np.where(is_source, 0.0, np.inf), np.full(n, -1), is_source
    while len(arcs := np.flatnonzero(is_new[tails])):
        ends, offers = heads[arcs], distances[tails[arcs]] + lengths[arcs]
        before, distances = distances, distances.copy()
        np.minimum.at(distances, ends, offers)
        is_new = distances < before
        is_best = is_new[ends] & (offers == distances[ends])
        parents[ends[is_best]] = tails[arcs[is_best]]
    return distances, parents
