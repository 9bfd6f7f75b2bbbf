"""Repairs of empty clusters. Rows, labels and costs stay on the data's device."""

from collections.abc import Callable
from typing import TypeAlias

from .._data import Data
from .._engines.protocol import Engine
from .._namespace import Array
from .grouping import first_of_each, group_copies, largest, look_up, sort_by
from .update import Update, adopt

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
            rows, ranks = _rank_spare_rows(data, rows, costs, labels, update.tally.members)
        n_spare = int(ranks[-1]) + 1 if rows.shape[0] else 0
        if n_spare >= update.n_empty or n_listed < shortlist:
            break
        shortlist = 4 * n_listed
    if not n_spare:
        return update

    takers = _empty_clusters(data, update)[: min(n_spare, update.n_empty)]
    n_moving = int(xp.count_nonzero(ranks < takers.shape[0]))
    rows, new_labels = rows[:n_moving], xp.take(takers, ranks[:n_moving])
    labels = look_up(data, data.arange(labels.shape[0]), rows, new_labels, labels)
    clusters = data.arange(centers.shape[0])
    anchors = look_up(data, clusters, new_labels, data.rows(rows), update.centers)
    return adopt(engine, labels, anchors)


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
        heirs = xp.take(look_up(data, clusters, donors, takers, clusters), labels)
        heirs = xp.astype(heirs, labels.dtype)
        costs = xp.where(heirs != labels, _live_costs(engine, means), 0.0)
        rows = largest(data, costs, costs.shape[0])
        if not rows.shape[0]:
            break
        rows = first_of_each(data, sort_by(data, rows, -costs), labels)
        poles = look_up(data, clusters, xp.take(labels, rows), data.rows(rows), means)
        poles, means = xp.astype(poles, data.wide), xp.astype(means, data.wide)
        # The plane through the mean bisects the farthest row and its mirror image.
        is_far_side = engine.costs(poles, labels) < engine.costs(2 * means - poles, labels)
        anchors = look_up(data, clusters, takers, xp.take(update.centers, donors, axis=0), means)
        n_empty = update.n_empty
        update = adopt(engine, xp.where(is_far_side, heirs, labels), anchors)
        if update.n_empty >= n_empty:  # a spread at the level of rounding cannot be halved
            return take_farthest(engine, update.centers, update)
    return update


REPAIRS: dict[str, Repair] = {"farthest": take_farthest, "split": split_worst}


def _empty_clusters(data: Data, update: Update) -> Array:
    return data.xp.nonzero(update.tally.members == 0)[0]


def _live_costs(engine: Engine, centers: Array) -> Array:
    """Squared distances to the rows' own centres; 0 for rows of no weight."""
    costs, weights = engine.costs(centers, engine.labels), engine.data.weights
    return costs if weights is None else engine.data.xp.where(weights > 0, costs, 0.0)


def _rank_spare_rows(
    data: Data, rows: Array, costs: Array, labels: Array, members: Array
) -> tuple[Array, Array]:
    """Those of `rows` that their clusters can spare, farthest first, and ranks shared by copies."""
    xp = data.xp
    rows, leaders = group_copies(data, rows)
    order = sort_by(data, xp.argsort(leaders, stable=True), -xp.take(costs, rows))
    rows, leaders = xp.take(rows, order), xp.take(leaders, order)

    # Where all of a cluster's members are listed, its last group stays.
    donors = xp.take(labels, rows)
    by_donor = xp.argsort(donors, stable=True)
    ordered = xp.take(donors, by_donor)
    ends = xp.searchsorted(ordered, donors, side="right")
    n_listed = xp.astype(ends - xp.searchsorted(ordered, donors), data.wide)
    is_last_group = leaders == xp.take(leaders, xp.take(by_donor, ends - 1))
    is_spare = ~(is_last_group & (n_listed >= xp.take(members, donors)))
    rows, leaders = rows[is_spare], leaders[is_spare]
    return rows, xp.cumulative_sum(xp.astype(rows == leaders, rows.dtype)) - 1
