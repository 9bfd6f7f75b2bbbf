"""Sorting, grouping and look-up, from what the array API has: it cannot scatter."""

import itertools

import array_api_compat as compat
import numpy as np

from . import csr
from .csr import row_values, stays_sparse, take_rows
from .data import Data
from .namespace import Array, chunks, namespace, takes_writes, to_host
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


def with_entries(array: Array, places: Array, values: Array) -> Array:
    """A copy of `array` with `values` at those distinct places. A place of -1 takes nothing."""
    xp, n = namespace(array), array.shape[0]
    values = xp.astype(values, array.dtype, copy=False)
    if takes_writes(array):
        result = xp.concat((array, array[:1, ...]))
        result[places] = values
        return result[:n, ...]
    order, all_places = xp.argsort(places), xp.arange(n, device=compat.device(array))
    places = xp.astype(xp.take(places, order), all_places.dtype)
    ranks = xp.searchsorted(places, all_places) % places.shape[0]
    is_given = xp.take(places, ranks) == all_places
    given = xp.take(values, xp.take(order, ranks), axis=0)
    return xp.where(is_given if array.ndim == 1 else is_given[:, None], given, array)


def disjoint(data: Data, firsts: Array, seconds: Array) -> Array:
    """Which of the pairs, listed best first, share no cluster with an earlier one."""
    xp = data.xp
    clusters = xp.reshape(xp.stack((firsts, seconds), axis=1), (-1,))
    order = xp.argsort(clusters, stable=True)
    debuts = xp.take(order, xp.searchsorted(xp.take(clusters, order), clusters))
    is_debut = debuts == data.arange(clusters.shape[0])
    return is_debut[::2] & is_debut[1::2]
