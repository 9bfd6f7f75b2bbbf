"""Repairs of empty clusters. Rows, labels and costs stay on the data's device."""

from collections.abc import Callable
from typing import TypeAlias

from .._engines.base import Engine, Update
from .._ops.data import Data, PerRow
from .._ops.grouping import distinct_rows, first_of_each, sort_by, with_entries
from .._ops.namespace import Array
from .._ops.per_row import largest
from .._ops.scatter import count_labels, scatter_add
from .update import update_for

Repair: TypeAlias = Callable[[Engine, Update], Update]
"""(the engine, the update of its labels) -> the repaired partition's update."""

# Rows that are listed for each one that is wanted, since some may be copies. The list grows where
# most are, but stays small beside X.
_LISTED = 4
_MOST_LISTED = 1 << 13


def take_farthest(engine: Engine, update: Update) -> Update:
    """Empty clusters, in index order, take the distinct rows farthest from their centres.

    A row moves with all its copies, as a row of greater weight would. A donor keeps its last.
    """
    data, xp, k = engine.data, engine.data.xp, update.centers.shape[0]
    labels, costs, anchors = engine.labels, _live_costs(engine, update.before), update.centers
    takers, members = _empty_clusters(data, update), update.stats.members
    members = xp.where(data.arange(k) < update.n_fixed, xp.inf, members)  # these may be emptied
    n_wanted, n_listed = takers.shape[0], _LISTED * takers.shape[0]
    while takers.shape[0]:
        rows = largest(data, costs, n_listed)
        rows = rows[data.at(costs, rows) > 0]
        if not rows.shape[0]:
            break
        rows = distinct_rows(data, rows, k)
        rows = rows[: min(n_wanted, rows.shape[0])]
        points, donors = data.rows(rows), data.at(labels, rows)
        copy_of = data.map(_copy_of, costs, *engine.assign(points), rows.shape[0])
        sizes = xp.astype(data.add(_count_copies, copy_of, rows.shape[0]), data.wide)
        members = members - scatter_add(donors, sizes[:, None], k, is_exact=True)[:, 0]
        moving = _spare(data, sizes, donors, members)
        count = min(moving.shape[0], takers.shape[0])
        new_labels = xp.concat((donors, donors[:1]))
        if count:
            moving, heirs = moving[:count], takers[:count]
            new_labels = with_entries(new_labels, moving, heirs)
            anchors = with_entries(anchors, heirs, xp.take(points, moving, axis=0))
            takers = takers[count:] if count < takers.shape[0] else takers[:0]
        labels = data.map(_move_copies, labels, copy_of, new_labels)
        costs = data.map(_without_copies, costs, copy_of, rows.shape[0])
        n_wanted = min(2 * n_wanted, k)
        n_listed = max(min(_LISTED**2 * n_listed, _MOST_LISTED), _LISTED * n_wanted)
    del costs
    return (
        update
        if takers.shape[0] == update.n_empty
        else update_for(engine, labels, anchors, update.n_fixed)
    )


def split_worst(engine: Engine, update: Update) -> Update:
    """Empty clusters each take half of a cluster of highest error: its farthest row's half."""
    data, xp = engine.data, engine.data.xp
    clusters = data.arange(update.centers.shape[0])
    while update.n_empty:
        labels, means = engine.labels, update.centers
        count = min(update.n_empty, int(xp.count_nonzero(update.errors > 0)))
        if not count:
            break
        donors = xp.argsort(-update.errors, stable=True)[:count]
        takers = _empty_clusters(data, update)[:count]
        heirs = with_entries(clusters, donors, takers)
        costs = _live_costs(engine, means)
        rows, costs, homes = data.gather(_farthest_of_donors, costs, labels, heirs != clusters)
        if not rows.shape[0]:
            break
        best = _farthest_of_each(data, data.arange(rows.shape[0]), costs, homes)
        poles = with_entries(means, xp.take(homes, best), data.rows(xp.take(rows, best)))
        poles, means = xp.astype(poles, data.wide), xp.astype(means, data.wide)
        # The plane through the mean bisects the farthest row and its mirror image.
        sides = engine.costs(poles, labels), engine.costs(2 * means - poles, labels)
        anchors = with_entries(means, takers, xp.take(update.centers, donors, axis=0))
        n_empty = update.n_empty
        update = update_for(
            engine, data.map(_hand_over, labels, heirs, *sides), anchors, update.n_fixed
        )
        if update.n_empty >= n_empty:  # a spread at the level of rounding cannot be halved
            return take_farthest(engine, update._replace(before=update.centers))
    return update


REPAIRS: dict[str, Repair] = {"farthest": take_farthest, "split": split_worst}


def _empty_clusters(data: Data, update: Update) -> Array:
    return data.xp.nonzero(update.stats.members[update.n_fixed :] == 0)[0] + update.n_fixed


def _live_costs(engine: Engine, centers: Array) -> PerRow:
    """Squared distances to the rows' own centres; 0 for rows of no weight."""
    data, costs = engine.data, engine.costs(centers, engine.labels)
    return costs if data.weights is None else data.map(_where_live, costs)


def _where_live(part: Data, costs: Array) -> Array:
    return part.xp.where(part.weights > 0, costs, 0.0)


def _farthest_of_donors(
    part: Data, costs: Array, labels: Array, is_donor: Array
) -> tuple[Array, Array, Array]:
    """Each donor's farthest row in this shard, with its cost and label."""
    xp = part.xp
    (rows,) = xp.nonzero(xp.take(is_donor, labels) & (costs > 0))
    rows = _farthest_of_each(part, rows, costs, labels) if rows.shape[0] else rows
    return rows + part.first_row, xp.take(costs, rows), xp.take(labels, rows)


def _farthest_of_each(data: Data, rows: Array, costs: Array, labels: Array) -> Array:
    return first_of_each(data, sort_by(data, rows, -costs), labels)


def _hand_over(part: Data, labels: Array, heirs: Array, to_far: Array, to_near: Array) -> Array:
    xp = part.xp
    return xp.where(to_far < to_near, xp.take(xp.astype(heirs, labels.dtype), labels), labels)


def _copy_of(part: Data, costs: Array, nearest: Array, squares: Array, count: int) -> Array:
    """For each row that may move, which of `count` listed rows it equals; else `count`."""
    return part.xp.where((squares == 0) & (costs > 0), nearest, count)


def _count_copies(part: Data, copy_of: Array, count: int) -> Array:
    return count_labels(copy_of[copy_of < count], count)


def _spare(data: Data, sizes: Array, donors: Array, members_left: Array) -> Array:
    """Which of the listed rows, ascending, may move: of a donor that all would leave, one stays."""
    xp = data.xp
    is_listed = sizes > 0
    lasts = first_of_each(data, xp.flip(xp.nonzero(is_listed)[0]), donors)
    has_others = xp.take(members_left, xp.take(donors, lasts)) > 0
    return xp.nonzero(with_entries(is_listed, lasts, has_others))[0]


def _move_copies(part: Data, labels: Array, copy_of: Array, new_labels: Array) -> Array:
    xp = part.xp
    return xp.where(copy_of < new_labels.shape[0] - 1, xp.take(new_labels, copy_of), labels)


def _without_copies(part: Data, costs: Array, copy_of: Array, count: int) -> Array:
    return part.xp.where(copy_of < count, 0.0, costs)
