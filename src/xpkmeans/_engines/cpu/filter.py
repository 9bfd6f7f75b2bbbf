"""The filter: cheap coordinates for rows and centres, and how far their distances can be trusted.

With x and c in those coordinates, and the product summed in any order,

    score = floor(|x|^2) + floor(|c|^2) - 2 x.c

is at most their squared distance. `distance_below` and `distance_above` bracket the true distance
by it. Each point answers for its own share of the error, so an extreme one loosens no other's.
docs/cpu-engine.md derives the bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .jit import Index, inline, routine
from .shortlist import pad
from .simd.arithmetic import (
    Vector,
    fill,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    to_float32,
    total_of_rows,
    where,
)
from .simd.memory import LANES, SWEEP, load, prefetch, scatter, store
from .simd.primitive import keep_rolled
from .simd.rows import read, read_inside
from .simd.words import encode

ZERO = np.float32(0)
ONE = np.float32(1)
INFINITY = np.float32(np.inf)
HUGE = np.float32(2.0**120)
# Factors that turn a few roundings to nearest into a rounding up or down.
UP = np.float32(1 + 2.0**-22)
DOWN = np.float32(1 - 2.0**-22)

# Coordinates are clamped to this, so nothing overflows. Clamping brings no two points farther
# apart, so scores remain lower bounds; only upper bounds must be given up, from half way there.
EDGE = 2.0**48
_TRUSTED_SQUARE = np.float32(EDGE**2 / 16)
# Integer coordinates lie in a ball of this radius, so half a score fits 32 bits.
INTEGER_RADIUS = 32_700
# Rounded coordinates change a squared distance by at most the first share of itself, plus the
# second of |x|^2 + |c|^2. Their product is 2^-46, or twice what float32's roundoff demands.
_SHARES = 2.0**-9, 2.0**-37


class Rounding(NamedTuple):
    """How scores are taken, and what they may be off by."""

    factor: np.float32
    """1 for products. If negative, this times |x - c|^2 takes the place of x.c."""
    floor_share: np.float32
    underflow: np.float32
    slack_share: np.float32
    slack: np.float32
    stretch: np.float32
    """A squared distance is at most (score + slack_share |x|^2 + slack) times this."""


class Frame(NamedTuple):
    """A point's coordinates are `point * scale + shift`, clamped to `edges`, times `gain`."""

    scale: float
    """A power of two, so that scaling is exact."""
    shift: Array
    edges: Array
    """0 in the columns that pad a point to whole vectors."""
    rounding: Rounding
    gain: np.float32 = ONE
    blur: np.float32 = ZERO
    """If coordinates are rounded to integers, the most by which that changes a distance."""
    max_norm: np.float32 = INFINITY
    """The products of a point whose squared norm is greater mean nothing."""
    fineness: np.float32 = ONE
    """The gain of centres, as a multiple of that of rows."""


def product_frame(scale: float, shift: Array, edges: Array, d: int) -> Frame:
    error = _error(d + d / LANES)
    return Frame(scale, shift, edges, _rounding(d, 1, 1 - error, error))


def difference_frame(floats: Frame, d: int) -> Frame:
    """Twice the arithmetic, but an error that follows the distance, and hardly the norms."""
    of_distance, of_norms = _SHARES[0] + _error(d), _SHARES[1]
    rounding = _rounding(d, (of_distance - 1) / 2, -of_norms, of_norms, of_distance)
    return floats._replace(rounding=rounding)


def integer_frame(floats: Frame, d: int, radius: float) -> Frame:
    """16-bit coordinates for the points within `radius` in `floats`. Their products are exact."""
    error = _error(d / LANES)
    blur = 1.02 * math.sqrt(d)  # each coordinate of both points is off by a half and a little
    gain = (INTEGER_RADIUS * (1 - error) - blur) / radius
    edges = np.minimum(floats.edges, (INTEGER_RADIUS + 50) / gain)
    rounding = _rounding(d, 1, 1 - error, error, slack=2)  # half a floor is cut to an integer
    figures = np.array((gain, blur, INTEGER_RADIUS**2), np.float32)
    return Frame(floats.scale, floats.shift, edges, rounding, *figures)


def with_fineness(integers: Frame, fineness: float) -> Frame:
    blur = integers.blur / (1 + 1 / integers.fineness) * (1 + 1 / fineness)
    return integers._replace(blur=np.float32(blur), fineness=np.float32(fineness))


def _error(additions: float) -> float:
    """32 more roundings cover the coordinates and the arithmetic on scores."""
    return math.expm1((additions + 32) * 2.0**-24)


def _rounding(
    d: int, factor: float, floor: float, of_norms: float, of_distance: float = 0, slack: float = 0
) -> Rounding:
    # D <= score + 2 of_distance D + 2 of_norms (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 D.
    underflow, rest = d * 2.0**-120, 1 - 2 * of_distance - 4 * of_norms
    stretch = (1 + 2.0**-21) / rest if rest > 0 else math.inf
    figures = factor, floor, underflow, 6 * of_norms, slack + 6 * underflow, stretch
    return Rounding(*np.array(figures, np.float32))


def word_layout(frame: Frame, d: int) -> tuple[int, type]:
    """The number of words in a point, and their dtype."""
    return (-(-d // 2), np.int32) if frame.blur else (d, np.float32)


@routine
def pack(
    X: Array,
    rows: Array,
    count: int,
    frame: Frame,
    gain: np.float32,
    points: Array,
    norms: Array,
    squares: Array,
) -> None:
    """Write the coordinates of `X[rows[:count]]`, and their squared norms, at those same rows.

    They are finite even if the rows are not. Up to LANES zeros spill into the point after each.
    `squares` is scratch of LANES x LANES, and `rows` has room for a few vectors more.
    """
    pad(rows, count)
    last = len(frame.edges) - LANES
    ahead = LANES if last >= SWEEP else SWEEP
    for first in range(0, count, LANES):
        for place in range(LANES):
            keep_rolled()
            row, later = rows[np.uint32(first + place)], rows[np.uint32(first + place + ahead)]
            sums, column = fill(LANES, ZERO), np.intp(0)
            while column < last:
                keep_rolled()
                prefetch(X, later, column)
                values = _coordinates(read_inside(LANES, X, row, column), frame, column)
                values = encode(values, gain, points, row, column)
                sums = multiply_add(values, values, sums)
                column += LANES
            prefetch(X, later, last)
            values = _coordinates(read(LANES, X, row, last), frame, last)
            values = encode(values, gain, points, row, last)
            store(multiply_add(values, values, sums), squares, place, 0)
        scatter(total_of_rows(LANES, squares, 0), norms, load(LANES, rows, first))


@inline
def _coordinates(values: Vector, frame: Frame, column: Index) -> Vector:
    values = to_float32(multiply_add(values, frame.scale, load(LANES, frame.shift, column)))
    edges = load(LANES, frame.edges, column)
    return minimum(maximum(values, ZERO - edges), edges)


@inline
def floor(norm: Vector, frame: Frame) -> Vector:
    """A row beyond the frame's range scores so low that only exact costs can rule anything out."""
    floors = norm * frame.rounding.floor_share - frame.rounding.underflow
    return where(norm <= frame.max_norm, floors, -HUGE)


@inline
def distance_below(score: Vector, frame: Frame) -> Vector:
    return (sqrt(maximum(score, ZERO)) * DOWN - frame.blur) * DOWN


@inline
def distance_above(score: Vector, row_norm: Vector, frame: Frame) -> Vector:
    rounding = frame.rounding
    square = (score + (row_norm * rounding.slack_share + rounding.slack)) * rounding.stretch
    is_trusted = magnitude(square) + row_norm < _TRUSTED_SQUARE
    return where(is_trusted, (sqrt(square) + frame.blur) * UP, INFINITY)


@inline
def cutoff_for(distance: Vector, row_norm: Vector, frame: Frame) -> Vector:
    """A centre whose score, less the row's floor, reaches this is farther than `distance`."""
    root = (distance + frame.blur) * UP
    return root * root - floor(row_norm, frame)


@inline
def are_apart(upper: Vector, lower: Vector, frame: Frame) -> Vector:
    """Whether the distance that `upper` bounds is the shorter, though the bounds may overlap.

    Both come from scores of one row. Its rounding moves the two alike if their centres are close.
    """
    leeway = np.float32(4) * frame.blur / (frame.fineness + ONE)
    squares = (lower - upper + (frame.blur + frame.blur)) * (lower + upper)
    return (upper + (frame.blur + np.float32(INTEGER_RADIUS))) * leeway < squares


@inline
def bracket(cost: float, frame: Frame) -> tuple[Vector, Vector]:
    """Bounds below and above a distance in the frame, from an exact cost."""
    distance = np.float32(math.sqrt(cost) * frame.scale * frame.gain)
    tiny = sqrt(frame.rounding.underflow)
    return minimum(distance, HUGE) * DOWN - tiny, distance * UP + tiny
