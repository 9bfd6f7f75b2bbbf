"""Powers of two that bring values to where their squares neither overflow nor underflow.

Such a factor may itself be out of range, so its square root, the half scale, is applied twice.
"""

import math

import numpy as np

from .._data import Data
from .._namespace import Array, dtype_name, namespace


def is_safe_dtype(data: Data, array: Array) -> bool:
    """Whether `data.wide` holds the square of any value that `array` could."""
    return data.wide == data.xp.float64 and dtype_name(array.dtype) != "float64"


def half_scale_for(data: Data, peak: float | Array) -> float | Array | None:
    """The half scale for magnitudes up to `peak`: None if no scaling is needed.

    For a `peak` that is still on the device, it is an array there, and possibly 1.
    """
    top = _top_exponent(data)
    # Above this, differences far smaller than the peak still have squares. It is below float32's
    # least value, so rows of a safe dtype are scaled only where centres make them negligible.
    least, most = 2.0 ** -(top // 3), 2.0**top
    if isinstance(peak, float):
        is_fine = least <= peak <= most or not 0 < peak < math.inf
        return None if is_fine else 2.0 ** ((top - 1 - math.ceil(math.log2(peak))) // 2)
    xp = namespace(peak)
    is_fine = ((least <= peak) & (peak <= most)) | (peak == 0) | ~xp.isfinite(peak)
    exponent = xp.floor((top - 1 - xp.ceil(xp.log2(peak))) / 2)
    return 2.0 ** xp.where(is_fine, 0.0, exponent)


def scale(values: Array, half_scale: float | Array) -> Array:
    with np.errstate(over="ignore"):
        values = values * half_scale
        values *= half_scale
    return values


def edge(data: Data) -> float:
    """A centre with a coordinate this large is farther from every row than any centre in range."""
    return math.ldexp(4 * math.sqrt(data.X.shape[1]), _top_exponent(data))


def _top_exponent(data: Data) -> int:
    """Below 2 to this power, no sum of squares that the algorithm forms can overflow."""
    n, d = data.X.shape
    largest = 1023 if data.wide == data.xp.float64 else 127
    return int(largest - 14 - (n * d * d).bit_length()) // 2
