"""Sums, selection and weighted draws over a value for each row, wherever the rows lie.

Random numbers come from the host, so draws do not depend on the device.
"""

import math

import numpy as np

from .data import Data, PerRow
from .grouping import sort_by, sort_labels, with_entries
from .namespace import Array, namespace, running_totals
from .scatter import clusters_of, count_labels, scatter_add


def total(data: Data, values: PerRow) -> Array:
    """The weighted sum of the values, as a 0-d array."""
    return data.add(_total, values)


def totals_by_label(data: Data, labels: PerRow, values: PerRow | None, k: int) -> Array:
    """(k,) weighted sums. With no values, the sums of the weights."""
    return data.add(_totals_by_label, labels, values, k)


def count_rows(data: Data, labels: PerRow, k: int) -> Array:
    """(k,): the rows in each cluster, whatever their weights."""
    return data.add(_count_rows, labels, k)


def _count_rows(part: Data, labels: Array, k: int) -> Array:
    return count_labels(clusters_of(part, labels, k), k)


def largest(data: Data, values: PerRow, count: int, needs_weight: bool = True) -> Array:
    """The rows of the `count` largest values, in that order, ties by row.

    With `needs_weight`, rows of no weight come last.
    """
    rows, found = data.gather(_largest, values, count, needs_weight)
    return data.xp.take(rows, data.xp.argsort(-found, stable=True)[: min(count, rows.shape[0])])


def lowest_of_each(data: Data, labels: PerRow, values: PerRow, counts: Array) -> Array:
    """Label by label, the rows of the `counts[label]` lowest values, in that order, ties by row."""
    rows, labels, values = data.gather(_lowest_in_shard, labels, values, counts)
    return data.xp.take(rows, _lowest(data, labels, values, counts))


def _lowest_in_shard(part: Data, labels: Array, values: Array, counts: Array) -> tuple[Array, ...]:
    rows = _lowest(part, labels, values, counts)
    return rows + part.first_row, part.xp.take(labels, rows), part.xp.take(values, rows)


def _lowest(data: Data, labels: Array, values: Array, counts: Array) -> Array:
    xp, k = data.xp, counts.shape[0]
    rows = sort_by(data, xp.nonzero(xp.take(counts > 0, labels))[0], values)
    rows = xp.take(rows, sort_labels(data, xp.take(labels, rows), k))
    own = xp.take(labels, rows)
    ends = xp.searchsorted(own, xp.astype(data.arange(k), own.dtype)) + counts
    return rows[data.arange(rows.shape[0]) < xp.take(ends, own)]


def kth_largest(values: Array, k: int) -> Array:
    """The k-th largest value. It takes one pass, and two sorts of about sqrt(n k) values."""
    xp, n = namespace(values), values.shape[0]
    size = math.isqrt(n // k)
    if size > 1:
        # At least k values reach the k-th largest of the groups' maxima, and few exceed it.
        groups = xp.reshape(values[: n - n % size], (size, -1))
        bound = xp.sort(xp.max(groups, axis=0), stable=False)[-k]
        values = values[values > bound]
        if values.shape[0] < k:
            return bound
    return xp.sort(values, stable=False)[-k]


def item(part: Data, values: tuple[Array, ...], index: int) -> Array:
    """For `Data.map`: one of the arrays that each shard holds in a tuple."""
    return values[index]


def relabel(data: Data, labels: PerRow, rows: Array, new_labels: Array) -> PerRow:
    """A copy of `labels` in which `rows` have `new_labels`."""
    return data.map(_relabel, labels, rows, new_labels)


def scatter_rows(data: Data, values: Array) -> PerRow:
    """A NumPy array with an entry for each row, as per-row values."""
    return data.map(_own_rows, [values])  # in a list, so that no shard's device gets all of it


def _own_rows(part: Data, boxed: list[Array]) -> Array:
    return part.put(boxed[0][part.first_row : part.first_row + part.X.shape[0]])


def first_cluster(data: Data) -> PerRow:
    """Labels that put every row in cluster 0."""
    return data.map(_first_cluster)


def copy(part: Data, values: Array) -> Array:
    return part.xp.asarray(values, copy=True)


def _total(part: Data, values: Array) -> Array:
    return part.xp.sum(part.weigh(values))


def _totals_by_label(part: Data, labels: Array, values: Array | None, k: int) -> Array:
    values = part.xp.ones_like(labels, dtype=part.wide) if values is None else values
    return scatter_add(labels, part.weigh(values)[:, None], k)[:, 0]


def _largest(part: Data, values: Array, count: int, needs_weight: bool) -> tuple[Array, Array]:
    xp, count = part.xp, min(count, values.shape[0])
    if needs_weight and part.weights is not None:
        values = xp.where(part.weights > 0, values, -xp.inf)
    least = kth_largest(values, count)
    (above,), (level,) = xp.nonzero(values > least), xp.nonzero(values == least)
    rows = xp.concat((above, level[: count - above.shape[0]]))
    return rows + part.first_row, xp.take(values, rows)


def _relabel(part: Data, labels: Array, rows: Array, new_labels: Array) -> Array:
    rows = rows - part.first_row
    is_here = (rows >= 0) & (rows < labels.shape[0])
    return with_entries(labels, part.xp.where(is_here, rows, -1), new_labels)


def _first_cluster(part: Data) -> Array:
    return part.xp.zeros(part.X.shape[0], dtype=part.xp.int32, device=part.device)


def uniform(data: Data, rng: np.random.Generator, *shape: int) -> Array:
    """Random shares, above 0 and at most 1."""
    return data.put(1 - rng.random(shape), data.wide)


def spaced(data: Data, rng: np.random.Generator, count: int) -> Array:
    """One random share in each of `count` equal steps: a more even sample than `uniform` gives."""
    return data.put((np.arange(1, count + 1) - rng.random(count)) / count, data.wide)


def draw(data: Data, costs: PerRow | None, shares: Array) -> Array:
    """The rows at those shares of the total of weight * cost: none of 0, unless all are."""
    totals = data.map(_running_totals, costs)
    (sums,) = data.gather(_last, totals)
    edges = running_totals(sums, include_initial=True)
    return data.add(_count_below, totals, edges, shares * edges[-1])


def _running_totals(part: Data, costs: Array | None) -> Array:
    return running_totals(part.weights if costs is None else part.weigh(costs))


def _last(part: Data, totals: Array) -> tuple[Array]:
    return (totals[-1:],)


def _count_below(part: Data, totals: Array, edges: Array, targets: Array) -> Array:
    return part.xp.searchsorted(totals + edges[part.shard] if part.shard else totals, targets)
