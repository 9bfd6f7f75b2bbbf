"""Chooses the filter's coordinates from a sample of the rows."""

import math

import numpy as np

from ..._data import Data
from ..._namespace import Array, squared_lengths
from ..origin import median, sample_rows
from .filter import EDGE, INTEGER_RADIUS, Frame, integer_frame, product_frame, with_fineness
from .simd.memory import LANES, round_up
from .simd.target import MULTIPLIES_PAIRS
from .tuning import (
    FEWEST_SAMPLES,
    FINE_COLUMNS,
    FINE_HEADROOM,
    HEADROOM,
    MAX_BLUR,
    MOST_FINENESS,
    MOST_SAMPLES,
    RADIUS_STRIDE,
    RADIUS_THRIFT,
    RADIUS_VALUES,
    ROWS_PER_SAMPLE,
)


class Frames:
    """Looks at the rows once, however many sets of centres follow. They need not be finite."""

    @np.errstate(all="ignore")
    def __init__(self, data: Data, centers: Array) -> None:
        self._data = data
        n_sampled = min(max(len(data.X) // ROWS_PER_SAMPLE, FEWEST_SAMPLES), MOST_SAMPLES)
        self.sample = sample = sample_rows(data, n_sampled)
        sample[~np.isfinite(sample)] = 0
        origin = median(data, sample)
        gaps = sample - origin
        spreads = sorted(filter(None, np.abs(gaps).max(axis=1).tolist()))
        spread = spreads[len(spreads) // 2] if spreads else np.abs(centers - origin).max()
        self.floats = _float_frame(data, origin, spread)
        gaps *= self.floats.scale
        self._lengths = sorted(np.sqrt(squared_lengths(gaps)).tolist())

    @np.errstate(all="ignore")
    def fastest_for(self, centers: Array) -> Frame:
        """Integer coordinates where they are faster and may be fine enough; else floats."""
        if not MULTIPLIES_PAIRS:
            return self.floats
        n, d = self._data.X.shape
        stride = max(
            math.isqrt(RADIUS_THRIFT * n // len(centers)), RADIUS_STRIDE, n * d // RADIUS_VALUES
        )
        reach = self._farthest(centers)
        greatest = max(self._lengths[-1], reach)
        if n > stride * len(self.sample):
            others = self._data.X[stride // 2 :: stride].astype(self._data.dtype, copy=False)
            greatest = max(greatest, self._farthest(others))
        radius = HEADROOM * greatest
        if not 2.0**-20 < radius < EDGE:
            return self.floats
        integers = integer_frame(self.floats, d, radius)
        typical = self._lengths[len(self._lengths) // 2] * float(integers.gain)
        return (
            self.refined(integers, centers, reach)
            if integers.blur <= MAX_BLUR * typical
            else self.floats
        )

    @np.errstate(all="ignore")
    def refined(self, frame: Frame, centers: Array, reach: float = 0) -> Frame:
        """`frame` itself, unless its integers for these centres can be much finer.

        `reach` is the farthest one's distance from the origin, if that is known.
        """
        if not frame.blur or centers.shape[1] < FINE_COLUMNS:
            return frame
        radius = (reach or self._farthest(centers)) * float(frame.gain)
        fineness = INTEGER_RADIUS / FINE_HEADROOM / max(radius, INTEGER_RADIUS / MOST_FINENESS)
        is_worth_it = fineness > FINE_HEADROOM * frame.fineness
        return with_fineness(frame, fineness) if is_worth_it else frame

    def roughly(self, values: Array) -> Array:
        """The float coordinates of a few points, neither rounded nor clamped."""
        points = values * self.floats.scale
        points += self.floats.shift[: values.shape[1]]
        return points

    def _farthest(self, values: Array) -> float:
        points = self.roughly(values)
        return math.sqrt(np.fmax.reduce(squared_lengths(points)))


def _float_frame(data: Data, origin: Array, spread: float) -> Frame:
    """float32 coordinates in which a typical row lies about 1 from the origin."""
    d = len(origin)
    # The scale and the shift must fit the dtype that rows are read as. The scale also stays low
    # enough for `underflow` to cover differences whose squares vanish in float64.
    dtype, limit = (np.float64, 500) if data.X.dtype == np.float64 else (np.float32, 100)
    exponent = max(math.frexp(spread)[1], math.frexp(np.abs(origin).max())[1] - limit)
    scale = 2.0 ** -min(max(exponent, 50 - limit), limit)

    shift, edges = np.zeros(round_up(d, LANES), dtype), np.zeros(round_up(d, LANES), np.float32)
    shift[:d], edges[:d] = origin * -scale, EDGE
    return product_frame(scale, shift, edges, d)
