"""Selection, sorting and look-up by row, from what the array API has: no scatter and no top-k."""

from .._data import Data
from .._namespace import Array


def largest(data: Data, values: Array, count: int) -> Array:
    """Indexes of the `count` largest positive values and of all that tie with them, ascending."""
    xp, n = data.xp, values.shape[0]
    is_listed = values > 0
    if count < n:
        is_listed &= values >= xp.sort(values, stable=False)[n - count]
    return xp.nonzero(is_listed)[0]


def sort_by(data: Data, indexes: Array, *keys: Array) -> Array:
    """`indexes`, stably sorted by `keys[0][index]`, then by `keys[1][index]`, and so on."""
    xp = data.xp
    for key in reversed(keys):
        indexes = xp.take(indexes, xp.argsort(xp.take(key, indexes), stable=True))
    return indexes


def is_new_value(data: Data, indexes: Array, *keys: Array) -> Array:
    """Whether each of `indexes` differs in some key from the one before it. The first does."""
    xp = data.xp
    is_new = data.arange(indexes.shape[0]) == 0
    for key in keys:
        values = xp.take(key, indexes)
        is_new |= values != xp.roll(values, 1)
    return is_new


def first_of_each(data: Data, indexes: Array, key: Array) -> Array:
    """For each value of `key[index]`, ascending, the first of `indexes` that has it."""
    indexes = sort_by(data, indexes, key)
    return indexes[is_new_value(data, indexes, key)]


def look_up(data: Data, queries: Array, keys: Array, values: Array, default: Array) -> Array:
    """For each query the entry of `values` whose key it equals, else its entry of `default`."""
    xp = data.xp
    order = xp.argsort(keys, stable=True)
    keys = xp.astype(xp.take(keys, order), queries.dtype)
    places = xp.searchsorted(keys, queries) % keys.shape[0]
    is_found = xp.take(keys, places) == queries
    found = xp.take(xp.astype(values, default.dtype), xp.take(order, places), axis=0)
    return xp.where(is_found if default.ndim == 1 else is_found[:, None], found, default)
