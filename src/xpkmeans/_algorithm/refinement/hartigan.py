"""Hartigan's moves (1975): a row changes cluster if that pays once both means have followed.

Lloyd's iteration overlooks that a row pulls its own centre towards itself, so it stops in minima
that these moves leave. The smaller the clusters, the more that matters.
"""

from ..._engines.base import Engine, Update
from ..._ops.data import Data, PerRow
from ..._ops.grouping import disjoint
from ..._ops.namespace import Array
from ..._ops.pairwise import TIE, Points
from ..._ops.per_row import copy, relabel
from ..update import update_for

# Longer chains of moves occur only in large clusters, where each saves next to nothing.
_MOST_ROUNDS = 30
# Up to this size, one table of all distances takes less time than several passes of an engine.
_SMALL_TABLE = 1 << 19


def move_rows(engine: Engine, update: Update) -> Update:
    """Move rows to their runners-up while that pays. `update` is that of the engine's labels."""
    data, xp = engine.data, engine.data.xp
    labels = data.map(copy, engine.labels)
    rivals = _runners_up(engine, update.centers, labels)
    for _ in range(_MOST_ROUNDS):
        costs = engine.costs(update.centers, labels), engine.costs(update.centers, rivals)
        least = TIE * update.distortion
        # A fixed centre follows no row, as if its cluster were very heavy.
        is_fixed, weights = (
            data.arange(update.errors.shape[0]) < update.n_fixed,
            update.stats.weights,
        )
        weights = xp.where(is_fixed, xp.sum(weights) / TIE, weights)
        gains, *moves = data.gather(_moves, labels, rivals, *costs, weights, least)
        if not gains.shape[0]:
            break
        order = xp.argsort(-gains, stable=True)
        rows, homes, targets = (xp.take(values, order) for values in moves)
        is_free = disjoint(data, homes, targets)
        labels = relabel(data, labels, rows[is_free], targets[is_free])
        rivals = relabel(data, rivals, rows[is_free], homes[is_free])
        before, update = (
            update.distortion,
            update_for(engine, labels, update.centers, update.n_fixed),
        )
        if update.distortion >= before:  # the rounding of the centres has swallowed the gain
            break
    return update


def _moves(
    part: Data,
    labels: Array,
    rivals: Array,
    to_own: Array,
    to_rival: Array,
    weights: Array,
    least: float,
) -> tuple[Array, ...]:
    """The gains above `least`, with their rows, labels and rivals."""
    xp, weight = part.xp, 1.0 if part.weights is None else part.weights
    own, rival = xp.take(weights, labels), xp.take(weights, rivals)
    rest = xp.where(own > weight * (1 + TIE), own - weight, xp.inf)  # a last row stays
    gains = part.weigh(own / rest * to_own - rival / (rival + weight) * to_rival)
    (rows,) = xp.nonzero(gains > least)
    return xp.take(gains, rows), rows + part.first_row, xp.take(labels, rows), xp.take(rivals, rows)


def _runners_up(engine: Engine, centers: Array, labels: PerRow) -> PerRow:
    """Each row's nearest centre but its own.

    That centre's index differs from the row's label in some bit, so it is the nearest within one
    of the halves into which a bit divides the centres.
    """
    data, xp, k = engine.data, engine.data.xp, centers.shape[0]
    if data.is_plain and labels.shape[0] * (k + centers.shape[1]) <= _SMALL_TABLE:
        table = Points(data, centers).distances_from(data.X)
        table = xp.where(labels[:, None] == data.arange(k), xp.inf, table)
        return xp.astype(xp.argmin(table, axis=1), xp.int32)
    best = None
    for bit in range((k - 1).bit_length()):
        for side in (0, 1):
            half = data.put([index for index in range(k) if index >> bit & 1 == side], xp.int32)
            nearest, costs = engine.assign(xp.take(centers, half, axis=0))
            best = data.map(_nearer_rivals, best, labels, half, nearest, costs)
    return data.map(_first, best)


def _nearer_rivals(
    part: Data,
    best: tuple[Array, Array] | None,
    labels: Array,
    half: Array,
    nearest: Array,
    costs: Array,
) -> tuple[Array, Array]:
    """Rivals and their costs."""
    xp = part.xp
    rivals, lowest = best or (labels, part.put(xp.inf, part.wide))
    nearest = xp.take(half, nearest)
    is_nearer = (nearest != labels) & (costs < lowest)
    return xp.where(is_nearer, nearest, rivals), xp.where(is_nearer, costs, lowest)


def _first(part: Data, pair: tuple[Array, Array]) -> Array:
    return pair[0]
