"""Squared distances by direct differences, in time that follows the stored values.

In the columns that a row does not store, its squared differences are the centre's own squares:
all of them, less those in the columns that it stores. That subtraction cancels for a row close to
its centre, so it is then made in pieces whose sums do not round.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..._ops.namespace import Array, namespace

# The plain subtraction stands while the centre's squared length is within this factor of the cost.
_CANCELLATION = 4
# The bits that a sum of pieces may span, with a few to spare for `scatter_add`.
_SUM_BITS = 50
_LEAST_EXPONENT = -1074


class Overlap(NamedTuple):
    """For pairs of a row x and a line t of a table: sums over the columns that x stores."""

    gaps: Array
    """Of (x - t)^2."""
    squares: Array
    """Of t^2."""
    total: Array
    """Of t."""


Overlaps: TypeAlias = Callable[[Array, Array, Array], Overlap]
"""(each pair's row, its line, the table) -> their sums."""


def pair_costs(
    overlaps: Overlaps,
    rows: Array,
    labels: Array,
    centers: Array,
    norms: Array,
    is_tie: bool = False,
) -> Array:
    """From each of `rows` to its centre. `norms` are the centres' squared lengths.

    To settle a tie, every subtraction is made in pieces, so that equal terms give equal costs.
    """
    xp = namespace(centers)
    gaps, squares, _ = overlaps(rows, labels, centers)
    costs = gaps + (norms[labels] - squares)
    (cancelled,) = xp.nonzero(squares > 0 if is_tie else norms[labels] > _CANCELLATION * costs)
    if cancelled.shape[0]:
        needed = xp.sort(xp.unique_values(labels[cancelled]))
        lines = xp.searchsorted(needed, labels[cancelled])
        costs[cancelled] = _add_rest(
            overlaps, gaps[cancelled], rows[cancelled], lines, centers[needed]
        )
    return costs


def _add_rest(overlaps: Overlaps, gaps: Array, rows: Array, lines: Array, centers: Array) -> Array:
    """Add the centres' squares in the columns that the rows do not store, highest bits first."""
    xp = namespace(centers)

    def outside(table: Array, pairs: Array) -> tuple[Array, Array]:
        """The sums of the table over the other columns, and over all."""
        totals = xp.sum(table, axis=1, dtype=xp.float64)[lines[pairs]]
        return totals - overlaps(rows[pairs], lines[pairs], table).total, totals

    n_outside, _ = outside(xp.astype(centers != 0, centers.dtype), xp.arange(rows.shape[0]))
    (pairs,) = xp.nonzero(n_outside)
    if not pairs.shape[0]:
        return gaps
    squares, sums = xp.astype(centers, xp.float64) ** 2, xp.zeros_like(gaps)
    while pairs.shape[0]:
        piece = _highest_bits(squares)
        squares -= piece
        sums[pairs] += outside(piece, pairs)[0]
        rest, totals = outside(squares, pairs)
        is_imprecise = totals > _CANCELLATION * (gaps[pairs] + sums[pairs] + rest)
        sums[pairs] += xp.where(is_imprecise, 0.0, rest)
        pairs = pairs[is_imprecise]
    return gaps + sums


def _highest_bits(squares: Array) -> Array:
    """Each line, rounded down to a grid on which no sum of its values rounds."""
    xp = namespace(squares)
    peaks = xp.max(squares, axis=1, keepdims=True)
    exponents = xp.frexp(peaks)[1] + (squares.shape[1].bit_length() - _SUM_BITS)
    grid = xp.ldexp(xp.ones_like(peaks), xp.maximum(exponents, _LEAST_EXPONENT))
    return xp.floor(squares / grid) * grid
