"""Hartigan's moves: a row changes cluster if that pays once both means have followed.

Lloyd's iteration overlooks that a row pulls its own centre towards itself, so it stops in minima
that these moves leave. The smaller the clusters, the more that matters.
"""

from .._engines.protocol import Engine
from .._namespace import Array
from .grouping import look_up
from .pairs import disjoint
from .points import TIE, Points
from .update import Update, adopt

# Longer chains of moves occur only in large clusters, where each saves next to nothing.
_MOST_ROUNDS = 30
# Up to this size, one table of all distances takes less time than several passes of an engine.
_SMALL_TABLE = 1 << 19


def move_rows(engine: Engine, update: Update) -> Update:
    """Move rows to their runners-up while that pays. `update` is that of the engine's labels."""
    data, xp = engine.data, engine.data.xp
    labels = xp.asarray(engine.labels, copy=True)
    rivals = _runners_up(engine, update.centers, labels)
    for _ in range(_MOST_ROUNDS):
        gains = data.weigh(_leaving(engine, update, labels) - _joining(engine, update, rivals))
        (rows,) = xp.nonzero(gains > TIE * update.distortion)
        if not rows.shape[0]:
            break
        rows = xp.take(rows, xp.argsort(-xp.take(gains, rows), stable=True))
        is_free = disjoint(data, xp.take(labels, rows), xp.take(rivals, rows))
        stays = xp.zeros_like(labels, dtype=xp.bool)
        moves = look_up(data, data.arange(labels.shape[0]), rows, is_free, stays)
        labels, rivals = xp.where(moves, rivals, labels), xp.where(moves, labels, rivals)
        before, update = update.distortion, adopt(engine, labels, update.centers)
        if update.distortion >= before:  # the rounding of the centres has swallowed the gain
            break
    return update


def _leaving(engine: Engine, update: Update, labels: Array) -> Array:
    """What each row's leaving would save its cluster, for each unit of its weight."""
    xp, weight = engine.data.xp, _row_weights(engine)
    whole = xp.take(update.tally.weights, labels)
    rest = xp.where(whole > weight * (1 + TIE), whole - weight, xp.inf)  # a last row stays
    return whole / rest * engine.costs(update.centers, labels)


def _joining(engine: Engine, update: Update, rivals: Array) -> Array:
    """What each row's joining would cost its rival, for each unit of its weight."""
    whole = engine.data.xp.take(update.tally.weights, rivals)
    return whole / (whole + _row_weights(engine)) * engine.costs(update.centers, rivals)


def _row_weights(engine: Engine) -> Array | float:
    return 1.0 if engine.data.weights is None else engine.data.weights


def _runners_up(engine: Engine, centers: Array, labels: Array) -> Array:
    """Each row's nearest centre but its own.

    That centre's index differs from the row's label in some bit, so it is the nearest within one
    of the halves into which a bit divides the centres.
    """
    data, xp, k = engine.data, engine.data.xp, centers.shape[0]
    if labels.shape[0] * (k + centers.shape[1]) <= _SMALL_TABLE:
        table = Points(data, centers).distances_from(data.X)
        table = xp.where(labels[:, None] == data.arange(k), xp.inf, table)
        return xp.astype(xp.argmin(table, axis=1), xp.int32)
    rivals, lowest = labels, data.put(xp.inf, data.wide)
    for bit in range((k - 1).bit_length()):
        for side in (0, 1):
            half = data.put([index for index in range(k) if index >> bit & 1 == side], xp.int32)
            nearest = xp.take(half, engine.nearest(xp.take(centers, half, axis=0)))
            costs = engine.costs(centers, nearest)
            is_closer = (nearest != labels) & (costs < lowest)
            rivals = xp.where(is_closer, nearest, rivals)
            lowest = xp.where(is_closer, costs, lowest)
    return rivals
