"""Chooses the filter's coordinates from a sample of the rows."""

import math

import numpy as np

from ..._data import Data
from ..._namespace import Array
from ..origin import median, sample_rows
from .filter import Frame, float_frame, in_frame, integer_frame, squared_norms
from .simd.target import MULTIPLIES_PAIRS
from .tuning import HEADROOM, RADIUS_ROWS, RADIUS_STRIDE


class Frames:
    """Looks at the rows once, however many sets of centres follow. They need not be finite."""

    def __init__(self, data: Data, centers: Array) -> None:
        self.sample = sample_rows(data)
        self.sample[~np.isfinite(self.sample)] = 0
        with np.errstate(over="ignore"):
            self._floats = float_frame(data, self.sample, centers)
        stride = max(RADIUS_STRIDE, len(data.X) // RADIUS_ROWS)
        others = data.X[stride // 2 :: stride].astype(data.dtype, copy=False)
        norms = self._norms(self.sample)
        self._typical = math.sqrt(median(data, norms))
        self._greatest = float(np.fmax.reduce(self._norms(others), initial=norms.max()))

    def suited_to(self, centers: Array) -> list[Frame]:
        """The frames that are worth a try: each is slower than the last, and finer."""
        if not MULTIPLIES_PAIRS:
            return [self._floats]
        radius = HEADROOM * math.sqrt(max(self._greatest, self._norms(centers).max()))
        integers = integer_frame(self._floats, centers.shape[1], radius, self._typical)
        return [integers, self._floats] if integers else [self._floats]

    def _norms(self, values: Array) -> Array:
        return squared_norms(in_frame(values, self._floats))
