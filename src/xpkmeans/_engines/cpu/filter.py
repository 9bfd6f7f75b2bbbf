"""The float32 filter: its coordinates, and how far its distances can be trusted.

With x and c in those coordinates, and any order of summation in the product,

    score = floor(|x|^2) + floor(|c|^2) - 2 x.c
    score <= squared distance <= score + slack(|x|^2) + slack(|c|^2).

Each point answers for its own share of the error, so an extreme one loosens no other's bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._data import Data
from ..._namespace import Array
from ..origin import median, sample_rows
from .jit import inline
from .simd.arithmetic import Vector, fill, maximum, minimum, multiply_add, to_float32, total, where
from .simd.memory import LANES, load, round_up, store
from .simd.rows import read

ZERO = np.float32(0)
INFINITY = np.float32(np.inf)

# Coordinates are clamped to this, so nothing overflows. Clamping brings no two points farther
# apart: scores remain lower bounds, and a clamped point merely has infinite slack.
_EDGE = 2.0**48
_EDGE_SQUARED = np.float32(_EDGE**2)


class Frame(NamedTuple):
    """A point's coordinates are `point * scale + shift`, clamped to `edges`."""

    scale: float
    """A power of two, so that scaling is exact."""
    shift: Array
    edges: Array
    """0 in the columns that pad a point to whole vectors."""
    error: np.float32
    underflow: np.float32


def fit_frame(data: Data, peak: float) -> Frame:
    """Coordinates in which a typical row lies about 1 from the origin."""
    d = data.X.shape[1]
    sample = np.nan_to_num(sample_rows(data), nan=0, posinf=0, neginf=0)
    origin = median(data, sample)
    spreads = np.abs(sample - origin).max(axis=1)
    spread = median(data, spreads[spreads > 0]) if spreads.any() else peak
    # The scale and the shift must fit the dtype that rows are read as.
    dtype, limit = (np.float64, 400) if data.X.dtype == np.float64 else (np.float32, 100)
    exponent = max(math.frexp(spread)[1], math.frexp(np.abs(origin).max())[1] - limit)
    scale = 2.0 ** -min(max(exponent, -limit), limit + limit // 4)

    shift, edges = np.zeros(round_up(d, LANES), dtype), np.zeros(round_up(d, LANES), np.float32)
    shift[:d], edges[:d] = -origin * scale, _EDGE
    # Roundings: d in the product, d / LANES in a norm, and 32 cover the coordinates and the rest.
    error = math.expm1((d + d / LANES + 32) * 2.0**-24)
    return Frame(scale, shift, edges, np.float32(error), np.float32(d * 2.0**-120))


@inline
def coordinates(X: Array, row: int, column: int, frame: Frame) -> Vector:
    """LANES of a row's coordinates. They are finite even if the row is not."""
    shift, edges = load(LANES, frame.shift, column), load(LANES, frame.edges, column)
    values = to_float32(multiply_add(read(LANES, X, row, column), frame.scale, shift))
    return minimum(maximum(values, ZERO - edges), edges)


@inline
def pack(X: Array, row: int, frame: Frame, points: Array, place: int) -> Vector:
    """Write a row's coordinates to `points[place]`, and return their squared norm."""
    squares = fill(LANES, ZERO)
    for column in range(0, X.shape[1], LANES):
        values = coordinates(X, row, column, frame)
        store(values, points, place, column)
        squares = multiply_add(values, values, squares)
    return total(squares)


@inline
def floor(norm: Vector, frame: Frame) -> Vector:
    return norm - (norm * frame.error + frame.underflow)


@inline
def slack(norm: Vector, frame: Frame) -> Vector:
    share = norm * frame.error + frame.underflow
    return where(norm < _EDGE_SQUARED, share + share, INFINITY)
