"""Silhouettes (Rousseeuw, 1987): how much nearer a row is to its own cluster than to the next.

An estimate takes the exact silhouettes of a sample of the rows, each against all rows.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._engines.base import Engine
from .._ops import csr
from .._ops.data import Data, PerRow
from .._ops.distance_sums import Precision
from .._ops.namespace import Array, chunks, is_sparse, to_host
from .scores import Dispersion

EXACT_ROWS = 20_000
"""Up to here, all rows are measured."""
SUMS = 1 << 22
"""The most totals of distances, by row and cluster, that are held at a time."""

# A sample grows until it has this standard error, so that it is within 0.01.
_STANDARD_ERROR = 0.0025
_FIRST_SAMPLE = 1000
_LEAST_PER_CLUSTER = 4
# float32 will do if each cluster's variance is at least this share of the rows' squared distance
# from the origin, and if the rounding of a row's distance to itself is lost among so many others.
_SINGLE_SHARE = 1 / 64
_SINGLE_SIZE = 100
_SINGLE_RANGE = 2.0**-80, 2.0**80


class Partition(NamedTuple):
    labels: PerRow
    """Rows that do not count have the label k."""
    on_host: NDArray[np.int32]
    dispersion: Dispersion


class Silhouettes(NamedTuple):
    rows: NDArray[np.intp]
    values: NDArray[np.float64]
    by_cluster: NDArray[np.float64]
    mean: float
    error: float
    """The standard error of the mean: 0 if all rows were measured."""


def silhouettes(
    engine: Engine, partition: Partition, is_exact: bool, rng: np.random.Generator
) -> Silhouettes:
    labels, sizes = partition.on_host, partition.dispersion.sizes
    n, k = sizes.sum(), len(sizes)
    if is_exact or n <= EXACT_ROWS:
        (every,) = np.nonzero(labels < k)
        return _summarise(partition, every, silhouettes_of(engine, partition, every))

    # Each cluster's rows come in a random order, and give their share of the sample.
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")][: int(n)]
    ranks = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[labels[order]]
    size, is_taken, rows, values = float(_FIRST_SAMPLE), np.zeros(len(order), bool), [], []
    while True:
        is_due = ranks < np.maximum(size * sizes / n, _LEAST_PER_CLUSTER)[labels[order]]
        rows.append(np.sort(order[is_due & ~is_taken]))
        values.append(silhouettes_of(engine, partition, rows[-1]))
        found, is_taken = _summarise(partition, np.concat(rows), np.concat(values)), is_due
        if found.error <= _STANDARD_ERROR:
            return found
        size = 1.1 * len(found.rows) * (found.error / _STANDARD_ERROR) ** 2


def silhouettes_of(
    engine: Engine, partition: Partition, rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Those of the given rows, which ascend."""
    data, (labels, on_host, dispersion), found = engine.data, partition, [np.empty(0)]
    (n, d), k, precision = data.X.shape, len(dispersion.sizes), _precision(data, dispersion)
    size = SUMS // max(k + 1, csr.row_values(n, d, data.n_stored))
    if data.is_in_memory and 2 * len(rows) > n and n <= max(size, EXACT_ROWS) and n * k <= SUMS:
        sums = engine.distance_sums(labels, k + 1, None, precision)[:k, rows]
        return _from_sums(sums, on_host[rows], dispersion.sizes)
    for part in chunks(len(rows), size):
        points = csr.take_rows(data, data.put(rows[part]))
        parts = (points.data, points.indices, points.indptr) if is_sparse(points) else (points,)
        sums = data.add(_as_it_is, engine.map_shards(_sums, labels, k + 1, parts, *precision))
        found.append(_from_sums(to_host(sums)[:k], on_host[rows[part]], dispersion.sizes))
    return np.concat(found)


def _sums(
    engine: Engine, labels: Array, k: int, parts: tuple[Array, ...], origin: Array, is_single: bool
) -> Array:
    data, (points, *structure) = engine.data, parts
    if structure:
        columns, starts = structure
        points = csr.build(points, columns, starts, (starts.shape[0] - 1, data.X.shape[1]))
    if is_sparse(points) != csr.stays_sparse(data):  # this shard is not as dense as the whole
        points = points.toarray() if structure else csr.library(points).csr_matrix(points)
    return engine.distance_sums(labels, k, points, Precision(origin, is_single))


def _as_it_is(part: Data, sums: Array) -> Array:
    return sums


def _precision(data: Data, dispersion: Dispersion) -> Precision:
    means, (sizes, squares) = to_host(dispersion.means).astype(float), dispersion[1:3]
    origin = np.median(means[sizes > 0], axis=0)
    reach = (((means - origin) ** 2).sum(axis=1) + squares)[sizes > 0].max()
    is_single = (
        data.dtype == data.xp.float32
        and data.n_stored is None
        and _SINGLE_RANGE[0] < reach < _SINGLE_RANGE[1]
        and squares[sizes > 1].min(initial=reach) >= _SINGLE_SHARE * reach
        and sizes.sum() >= _SINGLE_SIZE * len(sizes)
    )
    return Precision(data.put(origin, data.wide), bool(is_single))


@np.errstate(invalid="ignore", divide="ignore")
def _from_sums(sums: Array, labels: Array, sizes: Array) -> NDArray[np.float64]:
    """A row that is alone in its cluster scores 0."""
    own = labels, np.arange(len(labels))
    inside, means = sums[own] / (sizes[labels] - 1), sums / sizes[:, None]
    means[own] = means[sizes == 0] = np.inf
    outside = means.min(axis=0)
    values = np.nan_to_num((outside - inside) / np.maximum(inside, outside))
    return np.where(sizes[labels] > 1, values, 0.0)


@np.errstate(invalid="ignore")
def _summarise(partition: Partition, rows: Array, values: Array) -> Silhouettes:
    """The clusters are the strata of the sample."""
    sizes, labels = partition.dispersion.sizes, partition.on_host[rows]
    counts = np.bincount(labels, minlength=len(sizes))
    means, shares = np.bincount(labels, values, len(sizes)) / counts, sizes / sizes.sum()
    variances = np.bincount(labels, (values - means[labels]) ** 2, len(sizes)) / (counts - 1)
    error = math.sqrt(np.nansum(shares**2 * variances / counts * (1 - counts / sizes)))
    return Silhouettes(rows, values, means, float(np.nansum(shares * means)), error)
