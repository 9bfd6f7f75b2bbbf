"""The float16 copy of X that the filter reads."""

import cupy

from ..._data import Data
from ..._namespace import Array
from ..origin import median, sample_rows
from . import driver, grid, tiles
from .kernels.pack import pack_rows

# A typical row's largest value is scaled to about 2^2. That leaves float16 room for rows 2^12
# times larger, and full precision for values 2^16 times smaller.
_TYPICAL_EXPONENT = 2


class PackedRows:
    def __init__(self, data: Data) -> None:
        self.X = data.X
        n, d = self.X.shape
        self.width = tiles.packed_width(d)
        self.origin, self.scale = _frame(data)
        self.halves = cupy.empty((n, self.width), dtype=cupy.float16)
        self.norms = cupy.empty(n, dtype=cupy.float32)
        self.errors = cupy.empty(n, dtype=cupy.float32)
        self._extremes = cupy.zeros(2, dtype=cupy.int64)
        tile = tiles.packing(d)
        driver.launch(
            pack_rows, grid.covering(n, tile), tile,
            self.X, self.origin, self.scale, self.halves, self.norms, self.errors, self._extremes,
            n, d, self.width,
        )  # fmt: skip

    def peak(self) -> Array:
        return self._extremes.view(cupy.float64)[0, ...]

    def exponents(self) -> tuple[int, int]:
        """(low, high), read to the host: 2^low <= |x| < 2^high for every x in X but 0."""
        peak_bits, depth = self._extremes.get().tolist()
        high = (peak_bits >> 52) - 1022
        return min(1024 - depth, high - 1), high


def _frame(data: Data) -> tuple[Array, Array]:
    """An origin amid the rows, and a power of two to scale them by. Both affect speed alone."""
    sample = sample_rows(data)
    origin = median(data, sample)
    deviations = cupy.abs(sample - origin).max(axis=1)
    # Where most rows are copies of one, the others set the scale.
    typical = median(data, cupy.where(deviations > 0, deviations, deviations.max()))
    scale = cupy.ldexp(1.0, _TYPICAL_EXPONENT - cupy.frexp(typical)[1])
    # On a coarse grid, the origin can be taken from most 8- and 16-bit values without rounding.
    return cupy.rint(origin * scale) / scale, scale
