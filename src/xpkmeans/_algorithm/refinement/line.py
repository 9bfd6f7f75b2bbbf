"""The exact optimum for one column, by dynamic programming in O(n) memory and O(k n log n) time.

On a line, clusters are runs of the sorted values. A run's sum of squares is that of its values
less its score, sum^2 / weight, so the best cuts are those of the highest total score.
"""

from typing import NamedTuple

from ..._engines.base import Engine
from ..._ops.data import Data
from ..._ops.grouping import first_of_each
from ..._ops.namespace import Array, chunks, running_totals
from ..update import update_for
from .search import Search

# Rounding errors go with the known inertia, so a far lower one is worth another solution.
_RESOLVING_FALL = 2.0**-10
# Scores that are compared at a time: few enough to stay in cache.
_TABLE_ELEMENTS = 1 << 16


class _Totals(NamedTuple):
    """Running totals before each possible cut, from none of the values to all."""

    weights: Array
    sums: Array


def solve_line(search: Search) -> None:
    data = search.data
    rows = data.arange(data.X.shape[0])
    weights = None if data.weights is None else data.at(data.weights, rows)
    whole = search.engine.subset(data.take(rows), weights)  # sorting needs all rows in one place
    while not search.is_over:
        bound, k = search.best.inertia, search.best.centers.shape[0]
        search.attempt(_best_centers(whole, k, bound), search.rules._replace(tol=0.0))
        if search.best.inertia > _RESOLVING_FALL * bound:
            return


def _best_centers(engine: Engine, k: int, bound: float) -> Array:
    data, xp = engine.data, engine.data.xp
    column = xp.astype(data.X[:, 0], data.wide, copy=False)
    values, totals = _tabulate(data, column, bound)
    cuts = [min(cut, values.shape[0] - 1) for cut in _best_cuts(data, totals, k)]
    firsts = xp.take(values, data.put([0, *cuts]))
    labels = xp.astype(xp.searchsorted(firsts[1:], column, side="right"), xp.int32)
    return update_for(engine, labels, firsts[:, None]).centers


def _tabulate(data: Data, column: Array, bound: float) -> tuple[Array, _Totals]:
    """The distinct values of positive weight, ascending, and totals that do not cancel.

    No cluster spans a gap whose two ends alone would cost more than `bound`, a known inertia. So
    wider gaps are narrowed, which brings extreme rows near and leaves the optimum as it is.
    """
    xp = data.xp
    if data.weights is None:
        values, weights = xp.sort(column, stable=False), xp.ones_like(column)
    else:
        order = xp.argsort(column, stable=True)
        order = order[xp.take(data.weights, order) > 0]
        values, weights = xp.take(column, order), xp.take(data.weights, order)
    gaps = values[1:] - values[:-1]
    widest = 2 * bound**0.5 / xp.sqrt(xp.minimum(weights[1:], weights[:-1]))
    places = running_totals(xp.minimum(gaps, widest), include_initial=True)
    places = places - xp.sum(places * weights) / xp.sum(weights)

    edge = data.put([True])
    is_cut = xp.concat((edge, gaps > 0, edge))  # copies stay together
    totals = (running_totals(term, include_initial=True) for term in (weights, weights * places))
    return values[is_cut[:-1]], _Totals(*(total[is_cut] for total in totals))


def _best_cuts(data: Data, totals: _Totals, k: int) -> list[int]:
    """The k - 1 cuts, ascending.

    Scores from both ends meet at the middle cut, and each side is then solved alone, so no table
    of k x n choices is kept (Hirschberg's method).
    """
    xp, n_values = data.xp, totals.sums.shape[0] - 1
    if k == 1 or n_values <= k:
        return [min(cut, n_values) for cut in range(1, k)]
    mirrored = _Totals(*(-xp.flip(total) for total in totals))
    scores = _best_scores(data, totals, k // 2) + xp.flip(_best_scores(data, mirrored, k - k // 2))
    middle = int(xp.argmax(scores))
    left = _best_cuts(data, _Totals(*(total[: middle + 1] for total in totals)), k // 2)
    right = _best_cuts(data, _Totals(*(total[middle:] for total in totals)), k - k // 2)
    return [*left, middle, *(middle + cut for cut in right)]


def _best_scores(data: Data, totals: _Totals, k: int) -> Array:
    """For each cut, the highest score of at most k runs before it."""
    xp, cuts = data.xp, data.arange(totals.sums.shape[0])
    scores = _score(data, totals, cuts[:1], cuts)
    for _ in range(k - 1):
        starts = _last_runs(data, totals, scores)
        scores = xp.take(scores, starts) + _score(data, totals, starts, cuts)
    return scores


def _last_runs(data: Data, totals: _Totals, scores: Array) -> Array:
    """For each end, the start of the run that best follows on `scores`.

    A later end never has an earlier start. So each round solves the ends halfway between those
    already solved, and looks only between their neighbours' starts.
    """
    xp, last = data.xp, scores.shape[0] - 1
    starts = data.put([0])
    for level in reversed(range(last.bit_length())):
        ends = xp.arange(1 << level, last + 1, 2 << level, device=data.device)
        count = ends.shape[0]
        lows = starts[:count]
        highs = xp.concat((starts[1:], ends[-1:]))[:count]
        highs = xp.maximum(lows, xp.minimum(highs, ends))
        found = [
            _best_starts(data, totals, scores, lows[part], highs[part], ends[part])
            for part in chunks(count, _TABLE_ELEMENTS)
        ]
        woven = xp.reshape(xp.stack((lows, xp.concat(found)), axis=1), (-1,))
        starts = xp.concat((woven, starts[count:])) if count < starts.shape[0] else woven
    return starts


def _best_starts(
    data: Data, totals: _Totals, scores: Array, lows: Array, highs: Array, ends: Array
) -> Array:
    """For each end, the best start from its low to its high.

    The ranges differ in length, so they are cut into tiles of one width, whose winners compete.
    """
    xp = data.xp
    width = min(int(xp.sum(highs - lows)) // ends.shape[0] // 2 + 2, _TABLE_ELEMENTS)
    edges = xp.cumulative_sum((highs - lows) // width + 1, include_initial=True)
    tiles = data.arange(int(edges[-1]))
    owners = xp.searchsorted(edges, tiles, side="right") - 1
    firsts = xp.take(lows - edges[:-1] * width, owners) + tiles * width
    highs, ends = xp.take(highs, owners), xp.take(ends, owners)
    winners, bests = [], []
    for part in chunks(tiles.shape[0], _TABLE_ELEMENTS // width):
        starts = xp.minimum(firsts[part, None] + data.arange(width), highs[part, None])
        table = _at(data, scores, starts) + _score(data, totals, starts, ends[part, None])
        best = xp.argmax(table, axis=1) + data.arange(table.shape[0]) * width
        winners.append(xp.take(xp.reshape(starts, (-1,)), best))
        bests.append(xp.take(xp.reshape(table, (-1,)), best))
    ranking = xp.argsort(-xp.concat(bests), stable=True)
    return xp.take(xp.concat(winners), first_of_each(data, ranking, owners))


def _score(data: Data, totals: _Totals, starts: Array, ends: Array) -> Array:
    xp = data.xp
    weights, sums = (_at(data, total, ends) - _at(data, total, starts) for total in totals)
    # A run may be empty, or lighter than the rounding of the totals.
    rounding = xp.finfo(data.wide).eps * (xp.abs(totals.weights[0]) + xp.abs(totals.weights[-1]))
    return sums * (sums / xp.maximum(weights, rounding))


def _at(data: Data, values: Array, indexes: Array) -> Array:
    xp = data.xp
    return xp.reshape(xp.take(values, xp.reshape(indexes, (-1,))), indexes.shape)
