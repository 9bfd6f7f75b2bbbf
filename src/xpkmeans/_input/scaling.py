"""Powers of two that bring values to where their squares neither overflow nor underflow.

Such a factor may itself be out of range, so its square root, the half scale, is applied twice.
"""

import math

import numpy as np

from .._ops.data import Data
from .._ops.namespace import Array, dtype_name, namespace, power_of_two

_SINGLE_EXPONENT, _DOUBLE_EXPONENT = 127, 1023


def is_safe_dtype(data: Data, array: Array) -> bool:
    """Whether `data.wide` holds the square of any value that `array` could."""
    return data.wide == data.xp.float64 and dtype_name(array.dtype) != "float64"


def fine_range(
    shape: tuple[int, int], largest_exponent: int = _DOUBLE_EXPONENT
) -> tuple[float, float]:
    """The magnitudes that need no scaling, in a float whose exponents reach that far."""
    top = _top_exponent(shape, largest_exponent)
    # Above the least, differences far smaller than the peak still have squares. It is below all of
    # float32, so rows of a safe dtype are scaled only where centres make them negligible.
    return 2.0 ** -(top // 3), 2.0**top


def half_scale_for(data: Data, peak: float | Array) -> float | Array | None:
    """The half scale for magnitudes up to `peak`: None if no scaling is needed.

    For a `peak` that is still on the device, it is an array there, and possibly 1.
    """
    top = _top_exponent(data.X.shape, _largest_exponent(data))
    least, most = fine_range(data.X.shape, _largest_exponent(data))
    if isinstance(peak, float):
        is_fine = least <= peak <= most or not 0 < peak < math.inf
        return None if is_fine else 2.0 ** ((top - 1 - math.ceil(math.log2(peak))) // 2)
    xp = namespace(peak)
    is_fine = ((least <= peak) & (peak <= most)) | (peak == 0) | ~xp.isfinite(peak)
    return xp.where(is_fine, 1.0, power_of_two(math.sqrt(2.0**top) / xp.sqrt(peak)))


def scale(values: Array, half_scale: float | Array) -> Array:
    with np.errstate(over="ignore"):
        values = values * half_scale
        values *= half_scale
    return values


def edge(data: Data) -> float:
    """A centre with a coordinate this large is farther from every row than any centre in range."""
    return 4 * math.sqrt(data.X.shape[1]) * fine_range(data.X.shape, _largest_exponent(data))[1]


def _largest_exponent(data: Data) -> int:
    return _DOUBLE_EXPONENT if data.wide == data.xp.float64 else _SINGLE_EXPONENT


def _top_exponent(shape: tuple[int, int], largest_exponent: int) -> int:
    """Below 2 to this power, no sum of squares that the algorithm forms can overflow."""
    n, d = shape
    return int(largest_exponent - 14 - (n * d * d).bit_length()) // 2
