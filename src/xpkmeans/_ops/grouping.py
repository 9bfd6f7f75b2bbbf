"""Sorting, grouping and look-up, from what the array API has: it cannot scatter."""

import itertools

import numpy as np

from . import csr
from .csr import row_values, stays_sparse, take_rows
from .data import Data
from .namespace import Array, chunks, namespace, to_host
from .scatter import count_labels

COPY_ELEMENTS = 1 << 16
"""Values in the rows that are compared at a time, unless k x d is more."""


def sort_by(data: Data, indexes: Array, key: Array) -> Array:
    """`indexes`, stably sorted by `key[index]`."""
    xp = data.xp
    return xp.take(indexes, xp.argsort(xp.take(key, indexes), stable=True))


def sort_labels(data: Data, labels: Array, k: int) -> Array:
    """The stable order of labels below k. Short ones sort in linear time."""
    xp = data.xp
    return xp.argsort(xp.astype(labels, xp.int16) if k < 1 << 15 else labels, stable=True)


def group_by(data: Data, labels: Array, k: int) -> list[tuple[int, Array]]:
    """Each label that occurs, ascending, with the ascending indexes that have it."""
    order = sort_labels(data, labels, k)
    runs = enumerate(itertools.pairwise([0, *to_host(count_labels(labels, k)).cumsum().tolist()]))
    return [(label, order[start:stop]) for label, (start, stop) in runs if start < stop]


def first_of_each(data: Data, indexes: Array, key: Array) -> Array:
    """For each value of `key[index]`, ascending, the first of `indexes` that has it."""
    xp = data.xp
    indexes = sort_by(data, indexes, key)
    values = xp.take(key, indexes)
    return indexes[(values != xp.roll(values, 1)) | (data.arange(indexes.shape[0]) == 0)]


def distinct_rows(data: Data, rows: Array, k: int) -> Array:
    """`rows` in their order, without copies of an earlier one. A few copies may be missed."""
    xp, (n, d) = data.xp, data.X.shape
    parts = list(chunks(rows.shape[0], max(COPY_ELEMENTS // row_values(n, d, data.n_stored), k)))
    # Sorting along a direction unrelated to the data brings copies together.
    direction = data.put(np.sin(np.arange(1, d + 1)), data.wide)
    projections = xp.concat([_projections(data, rows[part], direction) for part in parts])
    order = xp.argsort(projections, stable=True)
    ordered = xp.take(rows, order)
    before = xp.roll(ordered, 1)
    differs = [_differ(data, ordered[part], before[part]) for part in parts]
    is_first = xp.concat(differs) | (data.arange(rows.shape[0]) == 0)
    return xp.take(rows, xp.sort(order[is_first]))


def _projections(data: Data, rows: Array, direction: Array) -> Array:
    if not stays_sparse(data):
        return data.xp.sum(_values(data, rows) * direction, axis=1)
    places, columns, values = csr.entries(_values(data, rows))
    return csr.sum_by(places, values * direction[columns], rows.shape[0])


def _differ(data: Data, rows: Array, others: Array) -> Array:
    if not stays_sparse(data):
        return data.xp.any(_values(data, rows) != _values(data, others), axis=1)
    places, _, gaps = csr.entries(_values(data, rows) - _values(data, others))
    return csr.sum_by(places, data.xp.abs(gaps), rows.shape[0]) > 0


def _values(data: Data, rows: Array) -> Array | csr.Csr:
    values = take_rows(data, rows)
    return values if stays_sparse(data) else data.xp.astype(values, data.wide, copy=False)


def look_up(data: Data, queries: Array, keys: Array, values: Array, default: Array) -> Array:
    """For each query the entry of `values` whose key it equals, else its entry of `default`."""
    xp = data.xp
    order = xp.argsort(keys, stable=True)
    keys = xp.astype(xp.take(keys, order), queries.dtype)
    places = xp.searchsorted(keys, queries) % keys.shape[0]
    is_found = xp.take(keys, places) == queries
    found = xp.take(xp.astype(values, default.dtype), xp.take(order, places), axis=0)
    return xp.where(is_found if default.ndim == 1 else is_found[:, None], found, default)


def disjoint(data: Data, firsts: Array, seconds: Array) -> Array:
    """Which of the pairs, listed best first, share no cluster with an earlier one."""
    xp = data.xp
    clusters = xp.reshape(xp.stack((firsts, seconds), axis=1), (-1,))
    order = xp.argsort(clusters, stable=True)
    debuts = xp.take(order, xp.searchsorted(xp.take(clusters, order), clusters))
    is_debut = debuts == data.arange(clusters.shape[0])
    return is_debut[::2] & is_debut[1::2]


def spread(values: Array, mask: Array) -> Array:
    """`values` at the places where `mask` holds, and anything elsewhere."""
    xp = namespace(values)
    if xp is np:
        result = np.zeros(mask.shape, values.dtype)
        result[mask] = values
        return result
    places = xp.cumulative_sum(xp.astype(mask, xp.int32), dtype=xp.int32)
    return xp.take(values, xp.where(mask, places - 1, 0))
