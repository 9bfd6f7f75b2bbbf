"""Samples of the rows that stay sparse where dense copies would be far larger."""

from .._data import Data
from .._engines.sparse import csr
from .._namespace import Array

# A stored value takes the time and memory of this many dense ones.
_STORED_VALUE = 4


def row_values(n: int, d: int, n_stored: int | None) -> int:
    """The size of an average row in a sample, in dense values."""
    return d if n_stored is None else min(d, _STORED_VALUE * (n_stored // n + 1))


def stays_sparse(data: Data) -> bool:
    n, d = data.X.shape
    return bool(row_values(n, d, data.n_stored) < d)


def take_sparse(data: Data, indexes: Array) -> csr.Sample:
    xp = data.xp
    distinct, places = xp.unique_inverse(indexes)
    values, columns, lengths = data.gather(_as_they_are, data.map_rows(_stored, distinct))
    starts = xp.cumulative_sum(lengths, dtype=xp.int64, include_initial=True)
    shape = distinct.shape[0], data.X.shape[1]
    return csr.Sample(csr.build(values, columns, starts, shape), places)


def _stored(part: Data, indexes: Array) -> tuple[Array, Array, Array]:
    """Of those rows that are in this shard."""
    indexes = indexes - part.first_row
    rows = part.X[indexes[(indexes >= 0) & (indexes < part.X.shape[0])]]
    return rows.data, rows.indices, csr.lengths(rows)


def _as_they_are(part: Data, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    return arrays
