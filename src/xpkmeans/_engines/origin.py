"""The point that filters measure from."""

from .._data import Data
from .._namespace import Array

SAMPLE_ROWS = 63


def sample_rows(data: Data, count: int = SAMPLE_ROWS) -> Array:
    """A few rows from all over X, in the dtype `data.wide`."""
    stride = -(-data.X.shape[0] // count)
    return data.xp.astype(data.X[::stride, :], data.wide)


def median(data: Data, values: Array) -> Array:
    """The middle value along the first axis.

    A filter's error grows with the rows' distance from its origin, so the origin belongs amid
    the rows. One extreme row would drag a mean away from all the others, but not a median.
    """
    return data.xp.sort(values, axis=0, stable=False)[values.shape[0] // 2, ...]
