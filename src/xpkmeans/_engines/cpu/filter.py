"""The filter: cheap coordinates for rows and centres, and how far their distances can be trusted.

With x and c in those coordinates, and the product summed in any order,

    score = floor(|x|^2) + floor(|c|^2) - 2 x.c

is at most their squared distance. `distance_below` and `distance_above` bracket the true distance
by it. Each point answers for its own share of the error, so an extreme one loosens no other's.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._data import Data
from ..._namespace import Array
from ..origin import median
from .jit import inline
from .simd.arithmetic import (
    Vector,
    fill,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    to_float32,
    total,
    where,
)
from .simd.memory import LANES, load, round_up
from .simd.rows import read
from .simd.words import encode
from .tuning import MAX_BLUR

ZERO = np.float32(0)
INFINITY = np.float32(np.inf)
HUGE = np.float32(2.0**120)
# Factors that turn a few roundings to nearest into a rounding up or down.
UP = np.float32(1 + 2.0**-22)
DOWN = np.float32(1 - 2.0**-22)

# Coordinates are clamped to this, so nothing overflows. Clamping brings no two points farther
# apart, so scores remain lower bounds; only upper bounds must be given up, from half way there.
_EDGE = 2.0**48
_TRUSTED_SQUARE = np.float32(_EDGE**2 / 16)
# Integer coordinates lie in a ball of this radius, so products of points fit 32 bits.
_INTEGER_RADIUS = 32_700


class Frame(NamedTuple):
    """A point's coordinates are `point * scale + shift`, clamped to `edges`, times `gain`."""

    scale: float
    """A power of two, so that scaling is exact."""
    shift: Array
    edges: Array
    """0 in the columns that pad a point to whole vectors."""
    error: np.float32
    """A score's rounding error, as a share of |x|^2 + |c|^2."""
    underflow: np.float32
    gain: np.float32 = np.float32(1)
    blur: np.float32 = ZERO
    """If coordinates are rounded to integers, the most by which that changes a distance."""
    max_norm: np.float32 = INFINITY
    """The products of a point whose squared norm is greater mean nothing."""


def float_frame(data: Data, sample: Array, centers: Array) -> Frame:
    """float32 coordinates in which a typical row lies about 1 from the origin."""
    d = data.X.shape[1]
    origin = median(data, sample)
    spreads = np.abs(sample - origin).max(axis=1)
    spread = median(data, spreads[spreads > 0]) if spreads.any() else np.abs(centers - origin).max()
    # The scale and the shift must fit the dtype that rows are read as. The scale also stays low
    # enough for `underflow` to cover differences whose squares vanish in float64.
    dtype, limit = (np.float64, 500) if data.X.dtype == np.float64 else (np.float32, 100)
    exponent = max(math.frexp(spread)[1], math.frexp(np.abs(origin).max())[1] - limit)
    scale = 2.0 ** -min(max(exponent, 50 - limit), limit)

    shift, edges = np.zeros(round_up(d, LANES), dtype), np.zeros(round_up(d, LANES), np.float32)
    shift[:d], edges[:d] = -origin * scale, _EDGE
    return Frame(scale, shift, edges, _error(d + d / LANES), np.float32(d * 2.0**-120))


def integer_frame(frame: Frame, d: int, radius: float, typical: float) -> Frame | None:
    """16-bit coordinates for points within `radius` in `frame`, unless they would be too coarse."""
    blur = 1.02 * math.sqrt(d)  # each coordinate of both points is off by a half and a little
    gain = (_INTEGER_RADIUS * (1 - float(frame.error)) - blur) / max(radius, 2.0**-20)
    if blur > MAX_BLUR * typical * gain:
        return None
    return frame._replace(
        edges=np.minimum(frame.edges, np.float32((_INTEGER_RADIUS + 50) / gain)),
        error=_error(d / LANES),  # the product is exact
        gain=np.float32(gain),
        blur=np.float32(blur),
        max_norm=np.float32(_INTEGER_RADIUS**2),
    )


def _error(additions: float) -> np.float32:
    """32 more roundings cover the coordinates and the arithmetic on scores."""
    return np.float32(math.expm1((additions + 32) * 2.0**-24))


def word_layout(frame: Frame, d: int) -> tuple[int, type]:
    """The number of words in a point, and their dtype."""
    return (-(-d // 2), np.int32) if frame.blur else (d, np.float32)


def in_frame(values: Array, frame: Frame) -> Array:
    """Roughly the float32 coordinates of a few points, for choices that cannot affect a label."""
    d = values.shape[1]
    with np.errstate(over="ignore", under="ignore"):
        points = (values * frame.scale + frame.shift[:d]).astype(np.float32)
    return np.clip(points, -_EDGE, _EDGE, out=points)


def squared_norms(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


@inline
def pack(X: Array, row: int, frame: Frame, points: Array, place: int) -> Vector:
    """Write a row's coordinates to `points[place]`, and return their squared norm.

    They are finite even if the row is not. Up to LANES zeros spill into the points that follow.
    """
    squares = fill(LANES, ZERO)
    for column in range(0, X.shape[1], LANES):
        shift, edges = load(LANES, frame.shift, column), load(LANES, frame.edges, column)
        values = to_float32(multiply_add(read(LANES, X, row, column), frame.scale, shift))
        values = minimum(maximum(values, ZERO - edges), edges)
        values = encode(values, frame.gain, points, place, column)
        squares = multiply_add(values, values, squares)
    return total(squares)


@inline
def floor(norm: Vector, frame: Frame) -> Vector:
    """A point beyond the frame's range scores so low that only exact costs can rule it out."""
    return where(norm <= frame.max_norm, norm - (norm * frame.error + frame.underflow), -HUGE)


@inline
def distance_below(score: Vector, frame: Frame) -> Vector:
    return (sqrt(maximum(score, ZERO)) * DOWN - frame.blur) * DOWN


@inline
def distance_above(score: Vector, row_norm: Vector, frame: Frame) -> Vector:
    # D <= score + 2 error (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 D.
    slack = (row_norm * frame.error + frame.underflow) * np.float32(6)
    square = (score + slack) * (UP / maximum(np.float32(1) - np.float32(4) * frame.error, ZERO))
    is_trusted = magnitude(square) + row_norm < _TRUSTED_SQUARE
    return where(is_trusted, (sqrt(square) + frame.blur) * UP, INFINITY)


@inline
def score_beyond(distance: Vector, frame: Frame) -> Vector:
    """A centre whose score reaches this is farther than `distance`."""
    root = (distance + frame.blur) * UP
    return root * root


@inline
def bracket(cost: float, frame: Frame) -> tuple[Vector, Vector]:
    """Bounds below and above a distance in the frame, from an exact cost."""
    distance = np.float32(math.sqrt(cost) * frame.scale * frame.gain)
    tiny = sqrt(frame.underflow)
    return minimum(distance, HUGE) * DOWN - tiny, distance * UP + tiny
