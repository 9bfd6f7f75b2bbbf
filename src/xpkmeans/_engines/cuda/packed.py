"""The float16 copy of X that the filter reads."""

import cupy

from ..._data import Data
from ..._namespace import Array
from ..origin import median, sample_rows
from . import driver, grid, tiles
from .kernels.frame import find_scale
from .kernels.pack import pack_rows


class PackedRows:
    def __init__(self, data: Data) -> None:
        self.X = data.X
        n, d = self.X.shape
        self.width = tiles.packed_width(d)
        self.origin, self.scale = cupy.empty(d, cupy.float64), cupy.empty(1, cupy.float64)
        sample = sample_rows(data)
        driver.launch(
            find_scale, (1,), tiles.SCALING,
            sample, cupy.ascontiguousarray(median(data, sample)), self.origin, self.scale,
            sample.shape[0], d,
        )  # fmt: skip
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
