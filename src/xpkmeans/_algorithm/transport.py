"""The transportation problem on a few rows, on the host: each row picks one of its listed clusters.

Each cluster has a price, and each row sits where cost + price is least. A cluster with a positive
price must be full, and one with a negative price at its minimum. Prices rise by shortest paths from
the clusters with too many rows to those with too few, and rows move along those paths (the
primal-dual method: Ahuja, Magnanti and Orlin, "Network Flows", 1993, chapter 9).
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ROUNDING = 2.0**-43
"""Keys that differ by less than this share of their size are tied."""

# A round moves about one row for each cluster. A larger surplus is first solved on a thinner sample.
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
    if (
        np.abs(network.surplus[:-1]).max() > _FEW_ROWS + leeway
        and len(picks) > _THINNING * _FEW_ROWS
    ):
        own, best = network.keys(), network.keys(picks)
        margins = np.where(np.arange(own.shape[1]) == picks[:, None], np.inf, own - best[:, None])
        rivals = np.take_along_axis(options.clusters, margins.argmin(axis=1)[:, None], 1)[:, 0]
        # In this order, every so many rows stand for their neighbours at the same border.
        some = np.lexsort((margins.min(axis=1), rivals, network.labels))[
            _THINNING // 2 :: _THINNING
        ]
        thin = Options(options.clusters[some], options.costs[some])
        fewer = np.stack((gains[0] // _THINNING, -(-gains[1] // _THINNING)))
        network.reprice(transport(thin, picks[some], prices, fewer, leeway // _THINNING).prices)
    while np.abs(network.surplus[:-1]).max() > leeway:
        if (is_reached := network.improve()) is not None:
            n_stranded = int(network.surplus[is_reached].sum())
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
        self.surplus = np.append(counts - self._quotas, self._quotas.sum() - len(self._rows))

    def improve(self) -> NDArray[np.bool_] | None:
        """Raise the prices, and move rows. If none can move, return the nodes within reach."""
        tails, heads, lengths, slack = self._arcs()
        distances, parents = _shortest_paths(tails, heads, lengths, self.surplus > 0)
        is_reached = distances < np.inf
        (sinks,) = np.nonzero(is_reached & (self.surplus < 0))
        if not len(sinks):
            return is_reached
        farthest = distances[sinks].max()
        self.prices += np.maximum(farthest - distances, 0)
        self._snap_prices()

        # The rows that are now tied between a cluster and its parent on the paths.
        (ties,) = np.nonzero(
            (parents[heads] == tails) & (distances[tails] + lengths <= distances[heads] + slack)
        )
        movers, width = defaultdict(list), self._options.clusters.shape[1]
        ties = ties[ties < width * len(self._rows)]
        for arc, head in zip(ties.tolist(), heads[ties].tolist(), strict=True):
            movers[head].append(divmod(arc, width))
        order = sinks[np.argsort(distances[sinks], kind="stable")]
        self._push(order.tolist(), parents.tolist(), movers)
        return None

    def _snap_prices(self) -> None:
        """A cluster that is between its limits has the hub's price, whatever the rounding."""
        (lows, highs), prices = self._limits, self.prices - self.prices[-1]
        prices[:-1] = np.where(self._quotas < highs, np.minimum(prices[:-1], 0), prices[:-1])
        prices[:-1] = np.where(self._quotas > lows, np.maximum(prices[:-1], 0), prices[:-1])
        self.prices = prices

    def _arcs(
        self,
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
        """Tails, heads, lengths and their rounding: for each option, then to and from the hub."""
        (clusters, costs), hub = self._options, len(self._quotas)
        keys = self.keys()
        lengths = (keys - keys[self._rows, self.picks][:, None]).ravel()
        (rising,), (falling,) = (
            np.nonzero(self._quotas < self._limits[1]),
            np.nonzero(self._quotas > self._limits[0]),
        )
        tails = np.concat(
            (np.repeat(self.labels, clusters.shape[1]), rising, np.full(len(falling), hub))
        )
        heads = np.concat((clusters.ravel(), np.full(len(rising), hub), falling))
        lengths = np.concat((lengths, -self.prices[rising], self.prices[falling]))
        slack = np.concat((ROUNDING / 16 * costs.ravel(), np.zeros(len(rising) + len(falling))))
        return tails, heads, np.maximum(lengths, 0), slack

    def _push(
        self, sinks: list[int], parents: list[int], movers: dict[int, list[tuple[int, int]]]
    ) -> None:
        """Send each sink as many rows as its path has ready."""
        surplus, quotas, hub = self.surplus.tolist(), self._quotas.tolist(), len(self._quotas)
        (lows, highs), moved = self._limits.tolist(), dict[int, int]()
        for sink in sinks:
            path, node, count = [], sink, -surplus[sink]
            while count and (parent := parents[node]) >= 0:
                if node == hub:
                    count = min(count, highs[parent] - quotas[parent])
                elif parent == hub:
                    count = min(count, quotas[node] - lows[node])
                else:
                    movers[node] = [each for each in movers[node] if each[0] not in moved]
                    count = min(count, len(movers[node]))
                path.append((parent, node))
                node = parent
            if (count := min(count, surplus[node])) <= 0:
                continue
            surplus[node], surplus[sink] = surplus[node] - count, surplus[sink] + count
            for parent, node in path:
                if node == hub:
                    quotas[parent] += count
                elif parent == hub:
                    quotas[node] -= count
                else:
                    moved.update(movers[node][:count])
        self.surplus, self._quotas = np.array(surplus), np.array(quotas)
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
