"""Chooses the filter's coordinates for an engine's rows."""

import math
from functools import partial

import numpy as np

from ..._data import Data
from ..._namespace import Array
from ..origin import median, sample_rows
from .filter import Frame, float_frame, in_frame, integer_frame, squared_norms, write_norms
from .plan import reading_work
from .pool import share, threads_for
from .simd.memory import aligned_zeros
from .simd.target import MULTIPLIES_PAIRS
from .tuning import SCAN_VALUES


class Frames:
    """Measures the rows once, however many sets of centres follow."""

    def __init__(self, data: Data, X: Array, peak: float) -> None:
        self._data, self._X = data, X
        self.sample = sample_rows(data)
        self.sample[~np.isfinite(self.sample)] = 0
        self._floats = float_frame(data, self.sample, peak)
        self._radii: tuple[float, float] | None = None

    def suited_to(self, centers: Array) -> Frame:
        """Integer coordinates where they are faster and fine enough; else floats."""
        if not MULTIPLIES_PAIRS:
            return self._floats
        self._radii = self._radii or self._measure()
        typical, greatest = self._radii
        greatest = max(greatest, float(self._lengths(centers).max()))
        return integer_frame(self._floats, self._X.shape[1], greatest, typical) or self._floats

    def _measure(self) -> tuple[float, float]:
        """A typical row's distance from the origin, and the greatest."""
        n, d = self._X.shape
        rows, work = -(-SCAN_VALUES // d), reading_work(n, d)
        norms = np.empty(-(-n // rows), np.float32)
        points = [aligned_zeros((1, len(self._floats.edges))) for _ in range(threads_for(work))]
        jobs = [partial(write_norms, self._X, self._floats, norms, each, rows) for each in points]
        share(len(norms), work, jobs)
        typical = median(self._data, self._lengths(self.sample))
        return float(typical), math.sqrt(norms.max())

    def _lengths(self, values: Array) -> Array:
        return np.sqrt(squared_norms(in_frame(values, self._floats)))
