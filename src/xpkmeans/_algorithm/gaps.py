"""Samples of equal size, each measured from its own mean. Results have a middle axis of 1."""

from .._data import Data
from .._engines.sparse import csr
from .._namespace import Array, squared_lengths
from .samples import take_sparse


class Gaps:
    middle: Array
    """(samples, 1, d): the means."""
    costs: Array
    """(samples, 1, size): the squared lengths of the gaps from them."""

    def __init__(self, data: Data, samples: Array) -> None:
        xp = data.xp
        rows = xp.astype(data.take(xp.reshape(samples, (-1,))), data.wide, copy=False)
        rows = xp.reshape(rows, (*samples.shape, -1))
        # As a product with ones, since NumPy is slow to sum along a middle axis.
        self.middle = xp.ones_like(rows[:1, None, :, 0]) @ rows / samples.shape[1]
        rows -= self.middle
        self._gaps, self._columns = rows, xp.matrix_transpose(rows)
        self.costs = squared_lengths(rows)[:, None, :]

    def along(self, directions: Array) -> Array:
        """Each gap's product with its sample's direction."""
        return directions @ self._columns

    def total(self, shares: Array) -> Array:
        """Each sample's sum of share * gap."""
        return shares @ self._gaps


class SparseGaps(Gaps):
    """A gap is a sparse row less a dense rest of the mean.

    The columns that a whole sample stores are centred in the rows, so that no offset cancels.
    """

    def __init__(self, data: Data, samples: Array) -> None:
        xp, (count, size), d = data.xp, samples.shape, data.X.shape[1]
        distinct, self._places = take_sparse(data, samples.reshape(-1))
        self._rows, columns, values = csr.entries(distinct)
        self._xp, self._n_distinct = xp, distinct.shape[0]
        homes = xp.empty(self._n_distinct, dtype=xp.int64)
        homes[self._places] = xp.arange(count * size) // size
        self._cells = homes[self._rows] * d + columns

        repeats = csr.sum_by(self._places, xp.ones(count * size), self._n_distinct)[self._rows]
        middle = csr.sum_by(self._cells, repeats * values, count * d) / size
        rest = middle * (csr.sum_by(self._cells, repeats, count * d) < size)
        self._values = values - (middle - rest)[self._cells]
        self.middle, self._rest = middle.reshape(count, 1, d), rest.reshape(count, 1, d)
        squares = self._by_row(self._values * (self._values - 2 * rest[self._cells]))
        self.costs = squares + xp.sum(self._rest**2, axis=2, keepdims=True)

    def along(self, directions: Array) -> Array:
        stored = self._by_row(self._values * directions.reshape(-1)[self._cells])
        return stored - self._xp.sum(directions * self._rest, axis=2, keepdims=True)

    def total(self, shares: Array) -> Array:
        by_row = csr.sum_by(self._places, shares.reshape(-1), self._n_distinct)
        stored = csr.sum_by(self._cells, self._values * by_row[self._rows], self._rest.size)
        rest = self._xp.sum(shares, axis=2, keepdims=True) * self._rest
        return stored.reshape(rest.shape) - rest

    def _by_row(self, terms: Array) -> Array:
        sums = csr.sum_by(self._rows, terms, self._n_distinct)
        return sums[self._places].reshape(self._rest.shape[0], 1, -1)
