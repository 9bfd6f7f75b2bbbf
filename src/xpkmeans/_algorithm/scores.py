"""How good a partition is, apart from its `silhouette`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._engines.base import Engine
from .._ops.data import EUCLIDEAN, Data, PerRow
from .._ops.namespace import Array, chunks, to_host
from .._ops.pairwise import TABLE_ELEMENTS, distance_table, tiny
from .._ops.per_row import lowest_of_each, totals_by_label
from .update import update_for


class Dispersion(NamedTuple):
    """The clusters about their plain means. All but `means` are on the host."""

    means: Array
    sizes: NDArray[np.float64]
    squares: NDArray[np.float64]
    """Each cluster's mean squared distance to its mean."""
    lengths: NDArray[np.float64]
    """The same, not squared."""


def measure_dispersion(engine: Engine, labels: PerRow, anchors: Array) -> Dispersion:
    """The rows must weigh the same, or nothing. `anchors` has a point near each cluster."""
    data, k, stats = engine.data, anchors.shape[0], update_for(engine, labels, anchors).stats
    weights = stats.weights + tiny(data)
    means, sizes = stats.anchors + stats.offsets / weights[:, None], to_host(stats.members).copy()
    engine.reset()
    costs = engine.costs(means, labels)
    totals = (totals_by_label(data, labels, each, k) for each in (costs, data.map(_roots, costs)))
    return Dispersion(
        means, sizes.astype(float), *(to_host(t / weights).astype(float) for t in totals)
    )


def _roots(part: Data, costs: Array) -> Array:
    return part.xp.sqrt(costs)


def calinski_harabasz(dispersion: Dispersion) -> float:
    """The variance between the clusters over that within them (1974). Higher is better."""
    means, sizes = to_host(dispersion.means).astype(float), dispersion.sizes
    n, k, within = sizes.sum(), np.count_nonzero(sizes), sizes @ dispersion.squares
    between = sizes @ ((means - sizes / n @ means) ** 2).sum(axis=1)
    return float(between / within * (n - k) / (k - 1)) if within else 1.0


def davies_bouldin(data: Data, dispersion: Dispersion) -> float:
    """The mean, over the clusters, of the worst ratio of two spreads to their gap (1979)."""
    (filled,), worst = np.nonzero(dispersion.sizes), []
    means, lengths = (
        data.xp.take(dispersion.means, data.put(filled), axis=0),
        dispersion.lengths[filled],
    )
    for part in chunks(len(filled), TABLE_ELEMENTS // len(filled)):
        some = replace(data.subset(means[part, :]), metric=EUCLIDEAN, dtype=data.wide)
        gaps = to_host(distance_table(some, means))
        worst += (
            ((lengths[part, None] + lengths) / np.where(gaps > 0, gaps, np.inf)).max(1).tolist()
        )
    return math.fsum(worst) / len(worst)


def nearest_members(
    data: Data, labels: PerRow, costs: PerRow, k: int, count: int
) -> list[tuple[int, ...]]:
    """For each cluster, up to `count` rows of the lowest cost, in that order, ties by row."""
    labels = data.map(set_weightless_apart, labels, k)
    rows = lowest_of_each(data, labels, costs, data.put([count] * k + [0]))
    rows, labels = to_host(rows), to_host(data.at(labels, rows))
    return [tuple(run.tolist()) for run in np.split(rows, np.searchsorted(labels, range(1, k)))]


def set_weightless_apart(part: Data, labels: Array, k: int) -> Array:
    """For `Data.map`: rows of no weight get the label k."""
    return labels if part.weights is None else part.xp.where(part.weights > 0, labels, k)
