"""Powers of two that bring values to where their squares neither overflow nor underflow."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from .data import Data
from .namespace import Array, chunks, dtype_name, is_sparse, namespace

_SURVEYED_VALUES = 1 << 14
_SINGLE_TOP = 126


class SafeRange(NamedTuple):
    """The magnitudes that need no scaling, for some shape of X and dtype of arithmetic."""

    top: int
    """Below 2 to this power, no sum of squares that the algorithm forms can overflow."""
    most: float
    """2 ** top."""
    least: float
    """Above this, differences far smaller than the values still have squares."""
    edge: float
    """A centre with a coordinate this large is farther from every row than any centre in range."""
    least_square: float
    """A sum of squares below this may have lost bits to underflow."""
    digits: int
    """The bits of a float's significand."""


def safe_range(data: Data) -> SafeRange:
    return safe_range_for(*data.X.shape, is_double=data.wide == data.xp.float64)


@functools.lru_cache
def safe_range_for(n: int, d: int, is_double: bool = True) -> SafeRange:
    largest, digits = (1023, 53) if is_double else (127, 24)
    top = (largest - 14 - int(n * d * d).bit_length()) // 2
    edge, least_square = 4 * math.sqrt(d) * 2.0**top, 2.0 ** (digits + 2 - largest)
    return SafeRange(top, 2.0**top, 2.0 ** -(top // 3), edge, least_square, digits)


def is_safe_dtype(data: Data, array: Array) -> bool:
    """Whether every value that `array` could hold is in the safe range."""
    return data.wide == data.xp.float64 and dtype_name(array.dtype) != "float64"


def clamp(values: Array, edge: Array | float) -> Array:
    """`values`, cut off at plus and minus `edge`. NaN becomes one of those."""
    xp = namespace(values)  # not `clip`: array-api-compat's reads from the device
    return xp.where(values < edge, xp.where(values > -edge, values, -edge), edge)


def least_positive(sizes: Array) -> Array:
    """The least of the sizes that are not 0, or 1 if that is less."""
    xp = namespace(sizes)
    return xp.min(xp.where((sizes > 0) & (sizes < 1), sizes, 1.0))


def least_row_size(data: Data) -> tuple[Array]:
    """For `Data.map_rows`: `least_positive` of each row's largest magnitude (if sparse: of all)."""
    xp, X = data.xp, data.X.data[:, None] if is_sparse(data.X) else data.X
    least = data.put([1.0], data.wide)
    for part in chunks(X.shape[0], _SURVEYED_VALUES // X.shape[1]):
        sizes = xp.max(xp.abs(xp.astype(X[part, :], data.wide)), axis=1)
        least = xp.minimum(least, least_positive(sizes))
    return (least,)


def binary_exponents(data: Data) -> tuple[Array]:
    """For `Data.map_rows`: the exponents, to within 1, of the values in X that are not 0."""
    xp, X = data.xp, data.X
    values = X.data if is_sparse(X) else xp.reshape(X, (-1,))
    found = data.put([], data.wide)
    for part in chunks(values.shape[0], _SURVEYED_VALUES):
        sizes = xp.abs(xp.astype(values[part], data.wide))
        found = xp.unique_values(xp.concat((found, xp.floor(xp.log2(sizes[sizes > 0])) + 1)))
    return (found,)


def times_two_to(values: Array, exponent: int) -> Array:
    """In two steps, since the whole factor may be out of range."""
    with np.errstate(over="ignore"):
        values = values * 2.0 ** (exponent // 2)
        values *= 2.0 ** (exponent - exponent // 2)
    return values


class Scale(NamedTuple):
    """Multiplies each band of magnitudes by its own power of two.

    Ordinary rows beside a no-data value of -1.8e308 have no common scale at which all squares
    exist. But such bands lie so far apart that the lower one vanishes in any sum with the upper,
    and it still does once the gap between them is narrowed to some hundred bits. So every
    comparison of distances, and every mean, comes out as it would with unlimited exponents.
    """

    shifts: tuple[int, ...]
    """The exponents of the factors, from the band of the largest values down."""
    borders: tuple[float, ...] = ()
    """Scaled magnitudes that lie in the gap below each band but the last."""

    def apply(self, values: Array) -> Array:
        """A copy in the engine's units. Values within a gap keep their order, and may coincide."""
        xp, scaled = namespace(values), times_two_to(values, self.shifts[0])
        for shift, border in zip(self.shifts[1:], self.borders, strict=True):
            lower = clamp(times_two_to(values, shift), border)
            scaled = xp.where(xp.abs(scaled) > border, scaled, lower)
        return scaled

    def undo(self, scaled: Array) -> Array:
        """A copy in the caller's units."""
        xp, values = namespace(scaled), times_two_to(scaled, -self.shifts[0])
        for shift, border in zip(self.shifts[1:], self.borders, strict=True):
            values = xp.where(xp.abs(scaled) > border, values, times_two_to(scaled, -shift))
        return values

    def shift_of(self, size: float) -> int:
        """The exponent by which a scaled magnitude was multiplied."""
        return self.shifts[sum(size <= border for border in self.borders)]


def choose_scale(data: Data, exponents: list[int], weight_bits: int) -> tuple[Scale, bool]:
    """The scale that puts the largest value at the top of the range, and whether the least fits.

    `exponents` are those of the values, descending. The positive weights span `weight_bits`.
    """
    safe, (n, d) = safe_range(data), data.X.shape
    top = safe.top if data.dtype == data.wide else _SINGLE_TOP  # the centres must fit their dtype
    # A sum of squares over a band reaches this many bits above it.
    growth = int(n * d).bit_length() // 2 + 3
    # The last bit of the upper band, or its share in a mean, must swamp all of the lower.
    gap = safe.digits * 3 // 2 + 2 * growth + weight_bits
    shifts, borders = [top - 1 - exponents[0]], []
    for upper, lower in itertools.pairwise(exponents):
        if upper - lower > gap:
            shifts.append(shifts[-1] + upper - lower - gap)
            borders.append(2.0 ** (lower + shifts[-1] + growth))
    lowest = exponents[-1] + shifts[-1] - weight_bits // 2
    return Scale(tuple(shifts), tuple(borders)), lowest > safe.digits - safe.top
