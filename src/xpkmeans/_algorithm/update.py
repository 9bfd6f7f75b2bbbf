"""From a tally to the clusters' means and their sums of squares."""

from typing import NamedTuple

import numpy as np

from .._engines.base import ClusterStats, Engine
from .._ops.data import Data
from .._ops.formulas import is_imprecise, is_precise, mean, scatter_change
from .._ops.namespace import Array, chunks, to_host
from .metrics import onto_sphere

# Every retake gains some 40 bits, so this many cross the whole range of float64.
_MAX_RETAKES = 60
# On the host, more values of centres than this are worked on in blocks that stay in cache.
_BLOCK_VALUES = 1 << 15


class Review(NamedTuple):
    errors: Array
    report: Array
    """What the host reads: the distortion, the scatter, the clusters that are blurred and that are
    empty, and the rows that moved. Each is given for every problem in turn."""


class Update(NamedTuple):
    """A partition's means, and what the host needs to know about it."""

    stats: ClusterStats
    centers: Array
    """(k, d): the means, rounded to the dtype of centres. An empty cluster keeps its anchor."""
    errors: Array
    """(k,): each cluster's sum of squares about its centre."""
    distortion: float
    n_empty: int
    n_moved: int


def means(data: Data, stats: ClusterStats, before: Array) -> Array:
    """The best centres for the tally's partition, to follow the centres `before`."""
    xp = data.xp
    if blocks := _blocks(data, stats, before):
        return xp.concat([means(data, *block) for block in blocks])
    is_filled = stats.members > 0
    centers = mean(stats.anchors, stats.offsets, xp.where(is_filled, stats.weights, 1.0)[:, None])
    if data.is_spherical:
        centers = onto_sphere(data, xp.where(is_filled[:, None], centers, 0.0), before)
    return xp.astype(centers, data.dtype, copy=False)


def review(data: Data, stats: ClusterStats, centers: Array) -> Review:
    xp = data.xp
    errors, squares = _errors(data, stats, centers)
    blurred = is_imprecise(stats.scatter, errors, stats.weights, squares)
    flags = xp.concat((blurred, stats.members == 0))
    columns = xp.concat((errors, stats.scatter, xp.astype(flags, data.wide)))
    totals = xp.sum(xp.reshape(columns, (4 * data.n_problems, -1)), axis=1)
    return Review(errors, xp.concat((totals, xp.reshape(stats.moved, (-1,)))))


def _errors(data: Data, stats: ClusterStats, centers: Array) -> tuple[Array, ...]:
    """Each cluster's sum of squares about its centre, and that centre's squared length."""
    xp = data.xp
    if blocks := _blocks(data, stats, centers):
        return tuple(map(xp.concat, zip(*(_errors(data, *block) for block in blocks), strict=True)))
    shifts = centers - stats.anchors
    changes = scatter_change(shifts, stats.offsets, stats.weights[:, None])
    shifts += stats.anchors
    shifts *= shifts
    return stats.scatter + xp.sum(changes, axis=1), xp.sum(shifts, axis=1)


def _blocks(data: Data, stats: ClusterStats, centers: Array) -> list[tuple[ClusterStats, Array]]:
    """Runs of the clusters, or none if they are best taken at once."""
    k, d = centers.shape
    if k * d <= 2 * _BLOCK_VALUES or k == 1 or data.xp is not np:
        return []
    return [
        (ClusterStats._make([*(field[part] for field in stats[:-1]), stats.moved]), centers[part])
        for part in chunks(k, _BLOCK_VALUES // d)
    ]


def settle(engine: Engine, stats: ClusterStats, centers: Array, verdict: Review) -> Update:
    """Read a review: one small read, unless the moments must be taken again."""
    return settle_each(engine, stats, centers, verdict)[0]


def settle_each(
    engine: Engine, stats: ClusterStats, centers: Array, verdict: Review
) -> list[Update]:
    """The same for each of stacked problems. Their updates share the whole stack's arrays."""
    figures = to_host(verdict.report).tolist()
    b = len(figures) // 5
    n_empty, n_moved = figures[3 * b : 4 * b], figures[4 * b :]
    for _ in range(_MAX_RETAKES):
        if all(map(is_precise, figures[:b], figures[b:], figures[2 * b :])):
            break
        stats, centers, verdict = _take(engine, engine.labels, centers)
        figures = to_host(verdict.report).tolist()
    return [
        Update(
            stats, centers, verdict.errors, max(figures[i], 0.0), int(n_empty[i]), int(n_moved[i])
        )
        for i in range(b)
    ]


def update_for(engine: Engine, labels: Array, anchors: Array) -> Update:
    """The update for given labels. `anchors` should lie near their clusters."""
    return settle(engine, *_take(engine, labels, anchors))


def _take(engine: Engine, labels: Array, anchors: Array) -> tuple[ClusterStats, Array, Review]:
    stats = engine.set_labels(labels, anchors)
    centers = means(engine.data, stats, anchors)
    return stats, centers, review(engine.data, stats, centers)
