"""What the algorithm does with a value for each row, such as a cost, wherever the rows lie."""

import numpy as np

from .data import Data, PerRow
from .grouping import look_up
from .namespace import Array, running_totals
from .scatter import scatter_add


def total(data: Data, values: PerRow) -> Array:
    """The weighted sum."""
    return data.add(_total, values)


def totals_by_label(data: Data, labels: PerRow, values: PerRow | None, k: int) -> Array:
    """(k,) weighted sums. With no values, the sums of the weights."""
    return data.add(_totals_by_label, labels, values, k)


def largest(data: Data, values: PerRow, count: int) -> Array:
    """The rows of the `count` largest positive values and of all that tie with them, ascending."""
    rows, found = data.gather(_largest, values, count)
    return rows if rows.shape[0] <= count else rows[_is_among_largest(data, found, count)]


def lowest(data: Data, keys: PerRow, count: int) -> Array:
    """The rows of the lowest keys, in that order, ties by row. Rows of no weight come last."""
    rows, found = data.gather(_lowest, keys, count)
    return data.xp.take(rows, data.xp.argsort(found, stable=True)[:count])


def relabel(data: Data, labels: PerRow, rows: Array, new_labels: Array) -> PerRow:
    return data.map(_relabel, labels, rows, new_labels)


def first_cluster(data: Data) -> PerRow:
    """Labels of 0."""
    return data.map(_first_cluster)


def copy(part: Data, values: Array) -> Array:
    return part.xp.asarray(values, copy=True)


def _total(part: Data, values: Array) -> Array:
    return part.xp.sum(part.weigh(values))


def _totals_by_label(part: Data, labels: Array, values: Array | None, k: int) -> Array:
    values = part.xp.ones_like(labels, dtype=part.wide) if values is None else values
    return scatter_add(labels, part.weigh(values)[:, None], k)[:, 0]


def _largest(part: Data, values: Array, count: int) -> tuple[Array, Array]:
    (rows,) = part.xp.nonzero(_is_among_largest(part, values, count))
    return rows + part.first_row, part.xp.take(values, rows)


def _is_among_largest(data: Data, values: Array, count: int) -> Array:
    n, is_listed = values.shape[0], values > 0
    if count < n:
        is_listed &= values >= data.xp.sort(values, stable=False)[n - count]
    return is_listed


def _lowest(part: Data, keys: Array, count: int) -> tuple[Array, Array]:
    xp, count = part.xp, min(count, keys.shape[0])
    if part.weights is not None:
        keys = xp.where(part.weights > 0, keys, xp.inf)
    (rows,) = xp.nonzero(keys <= xp.sort(keys, stable=False)[count - 1])
    rows = xp.take(rows, xp.argsort(xp.take(keys, rows), stable=True)[:count])
    return rows + part.first_row, xp.take(keys, rows)


def _relabel(part: Data, labels: Array, rows: Array, new_labels: Array) -> Array:
    return look_up(part, part.arange(labels.shape[0]), rows - part.first_row, new_labels, labels)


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
