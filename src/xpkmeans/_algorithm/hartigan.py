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
        gains = _gains(engine, update, labels, rivals)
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


def _gains(engine: Engine, update: Update, labels: Array, rivals: Array) -> Array:
    """What moving each row, and no other, to its rival would save."""
    data, xp = engine.data, engine.data.xp
    weight = 1.0 if data.weights is None else data.weights
    own, other = (xp.take(update.tally.weights, clusters) for clusters in (labels, rivals))
    rest = xp.where(own > weight * (1 + TIE), own - weight, xp.inf)  # a last row stays
    leaving = engine.costs(update.centers, labels) * (own / rest)
    joining = engine.costs(update.centers, rivals) * (other / (other + weight))
    return data.weigh(leaving - joining)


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
            rivals, lowest = (
                xp.where(is_closer, nearest, rivals),
                xp.where(is_closer, costs, lowest),
            )
    return rivals
