"""Lloyd's update step: from cluster statistics to the means and their sums of squares."""

import numpy as np

from .._engines.base import ClusterStats, Engine, Update
from .._ops.data import Data, PerRow
from .._ops.formulas import is_imprecise, is_precise, mean, scatter_change
from .._ops.namespace import Array, chunks, ordered_sum, squared_lengths

# Summing again gains some 40 bits each time, so this many times cross the range of float64.
_MOST_RESUMS = 60
# On the host, more values of centres than this are worked on in blocks that stay in cache.
_BLOCK_VALUES = 1 << 15


class MeanRule:
    """The `UpdateRule` of k-means."""

    def __init__(self, data: Data, n_fixed: int = 0) -> None:
        self._data, self.n_fixed = data, n_fixed

    def means(self, stats: ClusterStats, before: Array) -> Array:
        data, xp = self._data, self._data.xp
        centers = _means(data, stats, before)
        if not self.n_fixed:
            return centers
        return xp.where(self._is_fixed(centers)[:, None], xp.astype(before, data.dtype), centers)

    def measure(self, stats: ClusterStats, centers: Array) -> tuple[Array, Array]:
        data, xp = self._data, self._data.xp
        errors, squares = _errors(data, stats, centers)
        imprecise = is_imprecise(stats.scatter, errors, stats.weights, squares)
        is_empty = stats.members == 0
        flags = xp.concat(
            (imprecise, is_empty & ~self._is_fixed(centers) if self.n_fixed else is_empty)
        )
        columns = xp.concat((errors, stats.scatter, xp.astype(flags, data.wide)))
        columns = xp.reshape(columns, (4 * data.n_problems, -1))
        # On the host in sequence, as the CPU engine does, so that no bit shows which engine ran.
        totals = np.add.accumulate(columns, 1)[:, -1] if xp is np else xp.sum(columns, axis=1)
        return errors, xp.concat((totals, xp.reshape(stats.moved, (-1,))))

    def _is_fixed(self, centers: Array) -> Array:
        return self._data.arange(centers.shape[0]) < self.n_fixed


def update_for(engine: Engine, labels: PerRow, anchors: Array, n_fixed: int = 0) -> Update:
    """Give the engine these labels, and find their means. `anchors` should lie near them.

    The first `n_fixed` anchors are centres that stay.
    """
    rule, stats = MeanRule(engine.data, n_fixed), engine.set_labels(labels, anchors)
    return make_precise(engine, rule, engine.apply(rule, stats, anchors))


def make_precise(engine: Engine, rule: MeanRule, update: Update) -> Update:
    """`update`, summed again about its own means for as long as too many bits have cancelled.

    Of stacked problems, only those get new anchors that would if they ran alone.
    """
    data = engine.data
    for _ in range(_MOST_RESUMS):
        are_due = [
            not is_precise(one.distortion, one.scatter, one.n_imprecise) for one in update.problems
        ]
        if not any(are_due):
            break
        anchors = choose_by_problem(data, are_due, update.centers, update.stats.anchors)
        stats = engine.set_labels(engine.labels, anchors)
        stats = stats._replace(moved=data.put([one.n_moved for one in update.problems], data.wide))
        again = engine.apply(rule, stats, update.centers)
        update = again._replace(before=update.before, fused=update.fused)
    return update


def choose_by_problem(data: Data, are_chosen: list[bool], chosen: Array, others: Array) -> Array:
    """Each problem's centres from the one array or the other, in the dtype of `others`."""
    xp, lines = data.xp, (len(are_chosen), -1)
    options = xp.reshape(xp.astype(chosen, others.dtype), lines), xp.reshape(others, lines)
    return xp.reshape(xp.where(data.put(are_chosen, xp.bool)[:, None], *options), others.shape)


def errors_about(data: Data, stats: ClusterStats, centers: Array) -> Array:
    """Each cluster's sum of squares about any centre that is near its anchor."""
    return _errors(data, stats, centers)[0]


def _means(data: Data, stats: ClusterStats, before: Array) -> Array:
    xp = data.xp
    if blocks := _blocks(data, stats, before):
        return xp.concat([_means(data, *block) for block in blocks])
    is_filled = stats.members > 0
    centers = mean(stats.anchors, stats.offsets, xp.where(is_filled, stats.weights, 1.0)[:, None])
    centers = data.metric.project(data, centers, before)
    if xp is not np or not is_filled.all():
        centers = xp.where(is_filled[:, None], centers, xp.astype(before, data.wide, copy=False))
    return xp.astype(centers, data.dtype, copy=False)


def _errors(data: Data, stats: ClusterStats, centers: Array) -> tuple[Array, ...]:
    """Each cluster's sum of squares about its centre, and that centre's squared length."""
    xp = data.xp
    if blocks := _blocks(data, stats, centers):
        return tuple(map(xp.concat, zip(*(_errors(data, *block) for block in blocks), strict=True)))
    shifts = centers - stats.anchors
    changes = scatter_change(shifts, stats.offsets, stats.weights[:, None])
    shifts += stats.anchors
    return stats.scatter + ordered_sum(changes), squared_lengths(shifts)


def _blocks(data: Data, stats: ClusterStats, centers: Array) -> list[tuple[ClusterStats, Array]]:
    """Runs of the clusters, or none if they are best taken at once."""
    k, d = centers.shape
    if k * d <= 2 * _BLOCK_VALUES or k == 1 or data.xp is not np:
        return []
    return [
        (ClusterStats._make([*(field[part] for field in stats[:-1]), stats.moved]), centers[part])
        for part in chunks(k, _BLOCK_VALUES // d)
    ]
