"""Repairs of empty clusters. Rows, labels and costs stay on the data's device."""

from collections.abc import Callable
from typing import TypeAlias

from .._engines.base import Engine
from .._ops.data import Data, PerRow
from .._ops.grouping import first_of_each, group_copies, look_up, sort_by
from .._ops.namespace import Array
from .._ops.per_row import largest, relabel
from .update import Update, update_for

Repair: TypeAlias = Callable[[Engine, Array, Update], Update]
"""(engine, the centres that gave its labels, their update) -> the repaired partition's update."""


def take_farthest(engine: Engine, centers: Array, update: Update) -> Update:
    """Empty clusters, in index order, take the distinct rows farthest from their centres.

    A row moves with all its copies, as a row of greater weight would. A donor keeps its last.
    """
    data, xp = engine.data, engine.data.xp
    labels = engine.labels
    costs = _live_costs(engine, centers)
    shortlist = 4 * update.n_empty + 60
    while True:
        rows = largest(data, costs, shortlist)
        n_listed = rows.shape[0]
        if n_listed:
            rows, ranks = _rank_spare_rows(data, rows, costs, labels, update.stats.members)
        n_spare = int(ranks[-1]) + 1 if rows.shape[0] else 0
        if n_spare >= update.n_empty or n_listed < shortlist:
            break
        shortlist = 4 * n_listed
    if not n_spare:
        return update

    takers = _empty_clusters(data, update)[: min(n_spare, update.n_empty)]
    n_moving = int(xp.count_nonzero(ranks < takers.shape[0]))
    rows, new_labels = rows[:n_moving], xp.take(takers, ranks[:n_moving])
    labels = relabel(data, labels, rows, new_labels)
    clusters = data.arange(centers.shape[0])
    anchors = look_up(data, clusters, new_labels, data.rows(rows), update.centers)
    return update_for(engine, labels, anchors)


def split_worst(engine: Engine, centers: Array, update: Update) -> Update:
    """Empty clusters each take half of a cluster of highest error: its farthest row's half."""
    data, xp = engine.data, engine.data.xp
    clusters = data.arange(centers.shape[0])
    while update.n_empty:
        labels, means = engine.labels, update.centers
        count = min(update.n_empty, int(xp.count_nonzero(update.errors > 0)))
        if not count:
            break
        donors = xp.argsort(-update.errors, stable=True)[:count]
        takers = _empty_clusters(data, update)[:count]
        heirs = look_up(data, clusters, donors, takers, clusters)
        costs = _live_costs(engine, means)
        rows, costs, homes = data.gather(_farthest_of_donors, costs, labels, heirs != clusters)
        if not rows.shape[0]:
            break
        best = _farthest_of_each(data, data.arange(rows.shape[0]), costs, homes)
        poles = look_up(data, clusters, xp.take(homes, best), data.rows(xp.take(rows, best)), means)
        poles, means = xp.astype(poles, data.wide), xp.astype(means, data.wide)
        # The plane through the mean bisects the farthest row and its mirror image.
        sides = engine.costs(poles, labels), engine.costs(2 * means - poles, labels)
        anchors = look_up(data, clusters, takers, xp.take(update.centers, donors, axis=0), means)
        n_empty = update.n_empty
        update = update_for(engine, data.map(_hand_over, labels, heirs, *sides), anchors)
        if update.n_empty >= n_empty:  # a spread at the level of rounding cannot be halved
            return take_farthest(engine, update.centers, update)
    return update


REPAIRS: dict[str, Repair] = {"farthest": take_farthest, "split": split_worst}


def _empty_clusters(data: Data, update: Update) -> Array:
    return data.xp.nonzero(update.stats.members == 0)[0]


def _live_costs(engine: Engine, centers: Array) -> PerRow:
    """Squared distances to the rows' own centres; 0 for rows of no weight."""
    data, costs = engine.data, engine.costs(centers, engine.labels)
    return costs if data.weights is None else data.map(_where_live, costs)


def _where_live(part: Data, costs: Array) -> Array:
    return part.xp.where(part.weights > 0, costs, 0.0)


def _farthest_of_donors(
    part: Data, costs: Array, labels: Array, is_donor: Array
) -> tuple[Array, Array, Array]:
    """Rows, with their costs and labels."""
    xp = part.xp
    (rows,) = xp.nonzero(xp.take(is_donor, labels) & (costs > 0))
    rows = _farthest_of_each(part, rows, costs, labels) if rows.shape[0] else rows
    return rows + part.first_row, xp.take(costs, rows), xp.take(labels, rows)


def _farthest_of_each(data: Data, rows: Array, costs: Array, labels: Array) -> Array:
    return first_of_each(data, sort_by(data, rows, -costs), labels)


def _hand_over(part: Data, labels: Array, heirs: Array, to_far: Array, to_near: Array) -> Array:
    xp = part.xp
    return xp.where(to_far < to_near, xp.take(xp.astype(heirs, labels.dtype), labels), labels)


def _rank_spare_rows(
    data: Data, rows: Array, costs: PerRow, labels: PerRow, members: Array
) -> tuple[Array, Array]:
    """Those of `rows` that their clusters can spare, farthest first, and ranks shared by copies."""
    xp = data.xp
    rows, leaders = group_copies(data, rows, members.shape[0])
    order = sort_by(data, xp.argsort(leaders, stable=True), -data.at(costs, rows))
    rows, leaders = xp.take(rows, order), xp.take(leaders, order)

    # Where all of a cluster's members are listed, its last group stays.
    donors = data.at(labels, rows)
    by_donor = xp.argsort(donors, stable=True)
    ordered = xp.take(donors, by_donor)
    ends = xp.searchsorted(ordered, donors, side="right")
    n_listed = xp.astype(ends - xp.searchsorted(ordered, donors), data.wide)
    is_last_group = leaders == xp.take(leaders, xp.take(by_donor, ends - 1))
    is_spare = ~(is_last_group & (n_listed >= xp.take(members, donors)))
    rows, leaders = rows[is_spare], leaders[is_spare]
    return rows, xp.cumulative_sum(xp.astype(rows == leaders, rows.dtype)) - 1
