"""The assignment step under size limits (Bradley, Bennett and Demiriz, 2000), by prices.

Each row takes the centre where its weighted cost plus the cluster's price is least. If the sizes
then keep to the limits, and only clusters at a limit have prices, no other labels cost less. A pass
finds the rows that are closest to changing cluster. Only those come to the host, where `transport`
moves some and corrects the prices. The next pass either confirms that, or lists more rows.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._engines.base import Engine
from .._ops.csr import row_values
from .._ops.data import Data, PerRow
from .._ops.namespace import Array, chunks, to_host
from .._ops.pairwise import TABLE_ELEMENTS
from .._ops.per_row import count_rows, item, largest, lowest_of_each, relabel
from .transport import ROUNDING, Options, Plan, transport

# The host gets this many rows for each that misses a limit, and for each cluster.
_POOL_PER_MISS = 4
_POOL_PER_CLUSTER = 12
MOST_POOL = 1 << 17
# Each row lists so many clusters at first. Where rounds make little progress it lists more, up to
# a total for all rows: light rows, and those in a tight group of clusters, may go to any.
_OPTIONS, _MOST_OPTIONS = 4, 1 << 21
# With leeway, a round may leave this many times as many rows stranded.
_STRANDED = 4
# Misses of this share of the rows move prices so far that rows may prefer an unlisted cluster.
_UPHEAVAL = 1 / 2
# After so many rounds, each doubles the options and the most rows, so all are listed in the end.
_USUAL_ROUNDS = 4
# A row of no weight still prefers the nearer of two centres at one price.
_LEAST_WEIGHT = 2.0**-60
# A round makes little progress if it leaves more than 1 / this of the misses.
_LITTLE_PROGRESS = 4
_SURVEYED_ROWS = 1 << 17


class Limits(NamedTuple):
    lows: NDArray[np.int64]
    highs: NDArray[np.int64]

    def misses(self, counts: Array, prices: Array | None = None) -> NDArray[np.int64]:
        """How far each count is beyond its limits. A cluster with a price must be at one."""
        lows, highs = self
        if prices is not None:
            lows, highs = np.where(prices > 0, highs, lows), np.where(prices < 0, lows, highs)
        misses: NDArray[np.int64] = counts - np.clip(counts, lows, highs)
        return misses

    def for_sample(self, size: int, n: int) -> "Limits":
        """Those for `size` of the n rows, rounded outwards."""
        return Limits(self.lows * size // n, -(-self.highs * size // n))


class Balancer:
    """An `Assignment` that keeps its prices and labels from one iteration to the next.

    With `leeway`, sizes may miss their limits by so many rows, and no pass confirms a small change.
    """

    def __init__(self, limits: Limits, leeway: int = 0) -> None:
        self._limits, self._leeway = limits, leeway
        self.prices: Array = np.zeros(len(limits.lows))
        self._width = _OPTIONS
        self._labels: PerRow = None

    def for_other_rows(self, limits: Limits, leeway: int = 0) -> "Balancer":
        """A balancer with this one's prices and number of options a row, but no labels."""
        other = Balancer(limits, leeway)
        other.prices, other._width = self.prices, self._width
        return other

    def __call__(self, engine: Engine, centers: Array) -> PerRow:
        data, n, k = engine.data, engine.data.X.shape[0], centers.shape[0]
        if k == 1:
            return engine.nearest(centers)
        boost, n_missed, peak = 1, math.inf, 0.0
        for n_rounds in itertools.count():
            # Prices keep the rounding errors of the largest that they have been.
            peak = max(peak, float(np.abs(self.prices).max()))
            survey = engine.map_shards(_survey, centers, self._shifted(data), peak, self._labels)
            self._labels = data.map(item, survey, 0)
            counts = to_host(count_rows(data, self._labels, k))
            misses = self._limits.misses(counts, self.prices)
            if np.abs(misses).max() <= self._leeway:
                break
            n_before, n_missed = n_missed, np.abs(misses).sum()
            growth = 2 ** max(n_rounds - _USUAL_ROUNDS, 0)
            rows = self._pool(data, survey, misses, boost, growth)
            del survey
            if _LITTLE_PROGRESS * n_missed > n_before:
                self._width *= 2
            self._width = min(self._width, max(_MOST_OPTIONS // rows.shape[0], _OPTIONS), k)
            plan = self._move(engine, centers, rows, counts, min(growth * self._width, k))
            is_small = n_missed < _UPHEAVAL * n and plan.n_stranded <= _STRANDED * self._leeway
            if self._leeway and is_small:
                break
            if _LITTLE_PROGRESS * plan.n_stranded > n_missed:
                self._price_out(engine, centers, plan)
            boost = min(2 * boost, n)
        return self._labels

    def _pool(self, data: Data, survey: PerRow, misses: Array, boost: int, growth: int) -> Array:
        """The rows closest to leaving each cluster, and to entering those that lack some."""
        rivals, margins = data.map(item, survey, 1), data.map(item, survey, 2)
        passing = _POOL_PER_CLUSTER + _POOL_PER_MISS * np.abs(misses).mean()
        counts = boost * (
            _POOL_PER_MISS * np.stack((misses.clip(0), (-misses).clip(0))) + [[passing], [0]]
        )
        counts = np.ceil(counts * min(growth * MOST_POOL / counts.sum(), 1)).astype(np.int64)
        found = [
            lowest_of_each(data, labels, margins, data.put(own))
            for labels, own in zip((self._labels, rivals), counts, strict=True)
            if own.any()
        ]
        return data.xp.sort(data.xp.unique_values(data.xp.concat(found)))

    def _shifted(self, data: Data) -> Array:
        """The prices as engines take them."""
        return data.put(self.prices - self.prices.min(), data.wide)

    def _move(self, engine: Engine, centers: Array, rows: Array, counts: Array, width: int) -> Plan:
        """Bring the sizes within the limits, as far as those rows allow."""
        data, arguments = (
            engine.data,
            (centers, self._shifted(engine.data), self._labels, rows, width),
        )
        clusters, costs, picks = map(to_host, data.collect(engine.map_shards(_list, *arguments)))
        options = Options(clusters.astype(np.intp), costs.astype(float))
        plan = transport(
            options, picks, self.prices, np.subtract(self._limits, counts), self._leeway
        )
        (moved,), self.prices = np.nonzero(plan.picks != picks), plan.prices
        if len(moved):
            labels = data.put(clusters[moved, plan.picks[moved]])
            self._labels = relabel(data, self._labels, data.xp.take(rows, data.put(moved)), labels)
        return plan

    def _price_out(self, engine: Engine, centers: Array, plan: Plan) -> None:
        """Make the clusters that the stranded rows can reach so much dearer that as many leave."""
        assert plan.is_reached is not None
        data, is_inside = engine.data, plan.is_reached[:-1]
        if is_inside.all() or not is_inside.any():
            return
        arguments = centers, self._shifted(data), self._labels, data.put(is_inside)
        nearness = engine.map_shards(_nearness_of_exit, *arguments)
        rows = largest(data, nearness, min(plan.n_stranded, MOST_POOL), needs_weight=False)
        rise = max(-float(data.at(nearness, rows[-1:])[0]), 0.0)
        if rise < np.inf:
            self.prices = self.prices + rise * (is_inside.astype(float) - plan.is_reached[-1])


def _runs(engine: Engine) -> Iterator[tuple[slice, Engine]]:
    """A shard's rows a run at a time, each on an engine whose weights are all positive."""
    data = engine.data
    for part in chunks(data.X.shape[0], _SURVEYED_ROWS):
        yield part, engine.subset(data.X[part, :], _weights(data, part))


def _weights(data: Data, rows: slice) -> Array | None:
    if data.weights is None:
        return None
    return data.xp.where(data.weights[rows] > _LEAST_WEIGHT, data.weights[rows], _LEAST_WEIGHT)


def _keys(engine: Engine, centers: Array, prices: Array, count: int) -> tuple[Array, Array, Array]:
    """Each row's best centres, with its weighted costs there, and those plus the prices."""
    xp, weights = engine.data.xp, engine.data.weights
    labels, costs = engine.rank(centers, count, prices, weights)
    costs = costs if weights is None else costs * weights[:, None]
    return (
        labels,
        costs,
        costs + xp.reshape(xp.take(prices, xp.reshape(labels, (-1,))), labels.shape),
    )


def _survey(
    engine: Engine, centers: Array, prices: Array, peak: float, before: Array | None
) -> tuple[Array, ...]:
    """The labels, each row's next best centre, and what it would cost to take that."""
    xp, found = engine.data.xp, []
    rounding = max(ROUNDING, 64 * engine.data.epsilons[0])
    for part, run in _runs(engine):
        best, _, keys = _keys(run, centers, prices, 2)
        labels = best[:, 0]
        if before is not None:  # the limits decide ties, so a row that is tied stays
            own = run.data.weigh(run.costs(centers, before[part])) + xp.take(prices, before[part])
            is_tied = own - keys[:, 0] <= rounding * (own + 2 * peak)
            labels = xp.where(is_tied, before[part], labels)
        rivals = xp.where(labels == best[:, 0], best[:, 1], best[:, 0])
        found.append((labels, rivals, keys[:, 1] - keys[:, 0]))
    return tuple(map(xp.concat, zip(*found, strict=True)))


def _list(
    engine: Engine, centers: Array, prices: Array, labels: Array, rows: Array, width: int
) -> tuple[Array, ...]:
    """For the rows that are in this shard: their `Options`, and the place of their labels."""
    data, xp, (n, d) = engine.data, engine.data.xp, engine.data.X.shape
    rows = rows[(rows >= data.first_row) & (rows < data.first_row + n)] - data.first_row
    empty = xp.zeros((0, width), dtype=xp.int32, device=data.device)
    found = [(empty, xp.astype(empty, data.wide), rows[:0])]
    for part in chunks(rows.shape[0], TABLE_ELEMENTS // row_values(n, d, data.n_stored)):
        some, own = engine.select(rows[part]), xp.take(labels, rows[part])
        some = some.subset(some.data.X, _weights(some.data, slice(None)))
        clusters, costs, _ = _keys(some, centers, prices, width)
        # Among very many ties, a row's own cluster may be missing. It then takes the last place.
        is_lost = xp.all(clusters != own[:, None], axis=1)[:, None] & (
            data.arange(width) == width - 1
        )
        clusters = xp.where(is_lost, own[:, None], clusters)
        costs = xp.where(is_lost, some.data.weigh(some.costs(centers, own))[:, None], costs)
        picks = xp.argmax(xp.astype(clusters == own[:, None], xp.int8), axis=1)
        found.append((clusters, costs, xp.astype(picks, rows.dtype)))
    return tuple(map(xp.concat, zip(*found, strict=True)))


def _nearness_of_exit(
    engine: Engine, centers: Array, prices: Array, labels: Array, is_inside: Array
) -> Array:
    """For the rows inside, the negative of what it would cost each to go outside."""
    xp, found = engine.data.xp, []
    for _, run in _runs(engine):
        inside, outside = (
            _keys(run, xp.take(centers, xp.nonzero(side)[0], axis=0), prices[side], 1)[2][:, 0]
            for side in (is_inside, ~is_inside)
        )
        found.append(inside - outside)
    return xp.where(xp.take(is_inside, labels), xp.concat(found), -xp.inf)
