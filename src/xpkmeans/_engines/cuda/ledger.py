"""The clusters' moments, kept up to date from the rows that move."""

import math
from typing import NamedTuple

import cupy

from ..._data import Data
from ..._namespace import Array
from ..protocol import Tally
from . import driver, grid, tiles
from .kernels.ledger import balance, list_moves, post_moves

_LOWEST_EXPONENT = -1022


class Span(NamedTuple):
    """Values below 2^high, in multiples of 2^low."""

    low: int
    high: int


class Account(NamedTuple):
    """A fixed-point sum for each of many cells; see `kernels/ledger.py`."""

    cells: Array
    top: int
    limbs: int


class Ledger:
    """Its arrays never move, so that a recorded graph stays valid."""

    def __init__(self, data: Data, exponents: tuple[int, int], anchors: Array) -> None:
        b, d = data.n_problems, anchors.shape[1]
        n, k = len(data.X) // b, len(anchors) // b
        self._data, self._shape = data, (b, n, d, k)
        self._copies = tiles.ledger_copies(b * k, d)
        self._bits = 63 - n.bit_length()  # so that n values cannot overflow a limb
        low, high = exponents
        self._least_anchor, self._most_anchor = 2.0 ** (low - 1), 2.0**high
        # The accounts span all that the data can put in them, so one extreme row harms no other.
        precision = 53 if cupy.float64 in (data.dtype, data.X.dtype) else 24
        gaps, weights = Span(low - precision, high + 1), _weight_span(data, precision)
        self._offsets = self._account(Span(gaps.low + weights.low, gaps.high), k * d)
        squares = Span(2 * gaps.low + weights.low, 2 * gaps.high + d.bit_length())
        self._scatter = self._account(squares, k)
        self._members = self._account(Span(0, self._bits), k)
        self._mass = self._account(weights, k)
        if data.weights is None:
            self._mass = self._mass._replace(limbs=0)

        # The cluster that each row is booked under, or -1.
        self.labels = cupy.empty(b * n, dtype=cupy.int32)
        self._movers = cupy.empty(b * n, dtype=cupy.int32)
        self._sources = cupy.empty(b * n, dtype=cupy.int32)
        self._n_movers = cupy.zeros(b, dtype=cupy.int32)
        self._totals = totals = cupy.empty((b, 3 * k + 1), dtype=cupy.float64)
        # The kernel writes totals by problem, and a tally has them by field.
        self._fields = totals[0, :-1] if b == 1 else cupy.empty(3 * b * k, dtype=cupy.float64)
        scatter, mass, members = self._fields.reshape(3, b * k)
        self.tally = Tally(
            cupy.empty((b * k, d), dtype=cupy.float64),
            cupy.empty((b * k, d), dtype=cupy.float64),
            scatter,
            members if data.weights is None else mass,
            members,
            totals[0, -1, ...] if b == 1 else totals[:, -1],
        )
        self.clear(anchors)

    def clear(self, anchors: Array) -> None:
        """Take every row out, and measure from about `anchors` from now on."""
        # Anchors within the data's range of magnitudes keep every gap within the accounts' span.
        inside = anchors.clip(-self._most_anchor, self._most_anchor)
        cupy.multiply(inside, cupy.abs(anchors) >= self._least_anchor, out=self.tally.anchors)
        self.labels.fill(-1)
        for account in (self._offsets, self._scatter, self._mass, self._members):
            account.cells.fill(0)

    def post(self, labels: Array) -> Tally:
        """The tally under `labels`. Only rows whose label has changed are read."""
        data, tally, (b, n, d, k) = self._data, self.tally, self._shape
        moves = (self._movers, self._sources, self._n_movers)
        accounts = (*self._offsets, *self._scatter, *self._mass, self._members.cells)
        driver.launch(
            list_moves, grid.covering(n, tiles.PER_ROW, b), tiles.PER_ROW,
            labels, self.labels, *moves, n,
        )  # fmt: skip
        tile = tiles.posting(d)
        weights = self._totals if data.weights is None else data.weights
        driver.launch(
            post_moves, (grid.looping(n, tile, b)[0], 2, b), tile,
            data.X, weights, tally.anchors, labels, *moves, *accounts,
            self._bits, self._copies, k, d,
        )  # fmt: skip
        tile = tiles.balancing(self._copies)
        driver.launch(
            balance, (-(-k * d // tile["CELLS"]), 1, b), tile,
            *accounts, self._n_movers, tally.offsets, self._totals, self._bits, k, d,
        )  # fmt: skip
        if b > 1:
            by_problem = self._totals[:, :-1].reshape(b, 3, k)
            self._fields.reshape(3, b, k)[...] = by_problem.swapaxes(0, 1)
        return tally

    def _account(self, span: Span, size: int) -> Account:
        low = max(span.low, _LOWEST_EXPONENT)
        limbs = max(math.ceil((span.high - low) / self._bits), 1)
        # The first limb starts at the top, where most values are, unless the last would underflow.
        top = max(span.high, _LOWEST_EXPONENT + limbs * self._bits)
        shape = self._data.n_problems, limbs, self._copies, size
        return Account(cupy.empty(shape, dtype=cupy.int64), top, limbs)


def _weight_span(data: Data, precision: int) -> Span:
    if data.weights is None:
        return Span(0, 1)
    least = float(cupy.where(data.weights > 0, data.weights, 1.0).min())
    return Span(math.frexp(least)[1] - precision - 8, 1)
