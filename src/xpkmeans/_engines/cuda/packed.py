"""The float16 copy of X that the filter reads."""

from dataclasses import replace

import cupy

from ..._data import Data
from ..._namespace import Array
from ..origin import median, sample_rows
from . import driver, grid, tiles
from .kernels.frame import find_scale
from .kernels.pack import pack_rows


class PackedRows:
    """Each of stacked problems has its own origin and scale."""

    def __init__(self, data: Data) -> None:
        self.X, self.n_problems = data.X, data.n_problems
        b, d = self.n_problems, self.X.shape[1]
        self.n = n = len(self.X) // b
        self.width = tiles.packed_width(d)
        self.origin, self.scale = cupy.empty(b * d, cupy.float64), cupy.empty(b, cupy.float64)
        sample = sample_rows(replace(data, X=self.X.reshape(b, n, d).swapaxes(0, 1)))
        driver.launch(
            find_scale, (1, 1, b), tiles.SCALING,
            cupy.ascontiguousarray(sample.swapaxes(0, 1)),
            cupy.ascontiguousarray(median(data, sample)), self.origin, self.scale, len(sample), d,
        )  # fmt: skip
        self.halves = cupy.empty((b * n, self.width), dtype=cupy.float16)
        self.norms = cupy.empty(b * n, dtype=cupy.float32)
        self.errors = cupy.empty(b * n, dtype=cupy.float32)
        extremes = cupy.zeros((b, 2), dtype=cupy.int64)
        tile = tiles.packing(d)
        driver.launch(
            pack_rows, grid.covering(n, tile, b), tile,
            self.X, self.origin, self.scale, self.halves, self.norms, self.errors, extremes,
            n, d, self.width,
        )  # fmt: skip
        self._extremes = extremes[0] if b == 1 else extremes.max(axis=0)

    def peak(self) -> Array:
        return self._extremes.view(cupy.float64)[0, ...]

    def exponents(self) -> tuple[int, int]:
        """(low, high), read to the host: 2^low <= |x| < 2^high for every x in X but 0."""
        peak_bits, depth = self._extremes.get().tolist()
        high = (peak_bits >> 52) - 1022
        return min(1024 - depth, high - 1), high
