"""Lloyd's update step: from cluster statistics to the means and their sums of squares."""

from collections.abc import Collection

import numpy as np

from .._engines.base import ClusterStats, Engine, Update, apply_rule
from .._ops.data import Data, PerRow
from .._ops.formulas import is_imprecise, is_precise, mean, scatter_change
from .._ops.namespace import Array, chunks, ordered_sum, squared_lengths

# Summing again gains some 40 bits each time, so this many times cross the range of float64.
_MOST_RESUMS = 60
# On the host, more values of centres than this are worked on in blocks that stay in cache.
_BLOCK_VALUES = 1 << 15


class MeanRule:
    """The `UpdateRule` of k-means. Stacked problems that have ended keep their centres."""

    def __init__(self, data: Data, n_fixed: int = 0) -> None:
        self._data, self.n_fixed = data, n_fixed
        self.running: Collection[int] = range(data.n_problems)
        if data.n_problems > 1:
            self._is_running = data.xp.ones(data.n_problems, dtype=data.xp.bool, device=data.device)

    def restrict_to(self, running: Collection[int]) -> None:
        """From now on, only the centres of these stacked problems move."""
        data = self._data
        if len(running) < len(self.running):
            self.running, mask = running, [p in running for p in range(data.n_problems)]
            self._is_running &= data.put(mask, data.xp.bool)  # in place: a recording may read it

    def means(self, stats: ClusterStats, before: Array) -> Array:
        data, xp, b = self._data, self._data.xp, self._data.n_problems
        centers = _means(data, stats, before)
        if self.n_fixed:
            return xp.where(
                self._is_fixed(centers)[:, None], xp.astype(before, data.dtype), centers
            )
        if b == 1:
            return centers
        is_moving = self._is_running & (xp.reshape(stats.moved, (b,)) > 0)
        before = xp.reshape(xp.astype(before, centers.dtype, copy=False), (b, -1))
        chosen = xp.where(is_moving[:, None], xp.reshape(centers, (b, -1)), before)
        return xp.reshape(chosen, centers.shape)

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
    rule = MeanRule(engine.data, n_fixed)
    return make_precise(engine, rule, apply_rule(rule, engine.set_labels(labels, anchors), anchors))


def make_precise(engine: Engine, rule: MeanRule, update: Update) -> Update:
    """`update`, summed again about its own means for as long as too many bits have cancelled.

    Of stacked problems, only those get new anchors that would if they ran alone.
    """
    data, xp, b = engine.data, engine.data.xp, engine.data.n_problems
    for _ in range(_MOST_RESUMS):
        are_due = [
            p in rule.running and not is_precise(one.distortion, one.scatter, one.n_imprecise)
            for p, one in enumerate(update.problems)
        ]
        if not any(are_due):
            break
        new, old = (
            xp.reshape(points, (b, -1)) for points in (update.centers, update.stats.anchors)
        )
        anchors = xp.where(data.put(are_due, xp.bool)[:, None], xp.astype(new, data.wide), old)
        stats = engine.set_labels(engine.labels, xp.reshape(anchors, update.centers.shape))
        stats = stats._replace(moved=data.put([one.n_moved for one in update.problems], data.wide))
        again = apply_rule(rule, stats, update.centers)
        update = again._replace(before=update.before, fused=update.fused)
    return update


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
