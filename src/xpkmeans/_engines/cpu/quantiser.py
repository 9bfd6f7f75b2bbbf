"""The filter's low-precision coordinates, and the bounds on distances that they give.

With x and c in those coordinates, and the product summed in any order,

    score = norm_floor(|x|^2) + norm_floor(|c|^2) - 2 x.c

is at most their squared distance. `distance_below` and `distance_above` turn it into bounds on the
true distance. The error depends only on the two points, so an extreme point loosens no other's
bounds. docs/cpu-engine.md derives them.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._ops.data import Data
from ..._ops.namespace import Array, squared_lengths
from ..._ops.pairwise import median, sample_rows
from ..._runtime.jit import Index, inline, routine
from ..._runtime.simd.arithmetic import (
    Vector,
    encode,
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
from ..._runtime.simd.memory import (
    LANES,
    SWEEP,
    load,
    pad,
    prefetch,
    read,
    read_inside,
    round_up,
    scatter,
    store,
)
from ..._runtime.simd.primitive import MULTIPLIES_PAIRS, keep_rolled
from . import tuning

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


class ScoreBound(NamedTuple):
    """How scores are computed, and the terms of their error bound."""

    factor: np.float32
    """1 for products. If negative, this times |x - c|^2 takes the place of x.c."""
    floor_share: np.float32
    underflow: np.float32
    slack_share: np.float32
    slack: np.float32
    stretch: np.float32
    """A squared distance is at most (score + slack_share |x|^2 + slack) times this."""


class Quantiser(NamedTuple):
    """Maps a point to `point * scale + shift`, clamped to `edges`, times `gain`."""

    scale: float
    """A power of two, so that scaling is exact."""
    shift: Array
    edges: Array
    """0 in the columns that pad a point to whole vectors."""
    bound: ScoreBound
    gain: np.float32 = ONE
    error: np.float32 = ZERO
    """The most by which rounding to integers changes a distance; 0 for float32 coordinates."""
    max_norm: np.float32 = INFINITY
    """A point with a greater squared norm is out of range, and its scores mean nothing."""
    center_scale: np.float32 = ONE
    """The gain of centres, as a multiple of that of rows."""


def float_quantiser(scale: float, shift: Array, edges: Array, d: int) -> Quantiser:
    """float32 coordinates, scored by dot products."""
    roundoff = _roundoff(d + d / LANES)
    return Quantiser(scale, shift, edges, _score_bound(d, 1, 1 - roundoff, roundoff))


def difference_quantiser(floats: Quantiser, d: int) -> Quantiser:
    """Scores by differences: twice the arithmetic, but an error relative to the distance."""
    of_distance, of_norms = _SHARES[0] + _roundoff(d), _SHARES[1]
    bound = _score_bound(d, (of_distance - 1) / 2, -of_norms, of_norms, of_distance)
    return floats._replace(bound=bound)


def integer_quantiser(floats: Quantiser, d: int, radius: float) -> Quantiser:
    """16-bit coordinates for the points within `radius` in `floats`. Their products are exact."""
    roundoff = _roundoff(d / LANES)
    error = 1.02 * math.sqrt(d)  # each coordinate of both points is off by just over a half
    gain = (INTEGER_RADIUS * (1 - roundoff) - error) / radius
    edges = np.minimum(floats.edges, (INTEGER_RADIUS + 50) / gain)
    bound = _score_bound(d, 1, 1 - roundoff, roundoff, slack=2)  # half a floor is cut to an integer
    figures = np.array((gain, error, INTEGER_RADIUS**2), np.float32)
    return Quantiser(floats.scale, floats.shift, edges, bound, *figures)


def with_center_scale(integers: Quantiser, center_scale: float) -> Quantiser:
    """The same quantiser, with centres rounded `center_scale` times as finely as rows."""
    error = integers.error / (1 + 1 / integers.center_scale) * (1 + 1 / center_scale)
    return integers._replace(error=np.float32(error), center_scale=np.float32(center_scale))


def _roundoff(additions: float) -> float:
    """The relative error of a float32 sum, with 32 more roundings for coordinates and scores."""
    return math.expm1((additions + 32) * 2.0**-24)


def _score_bound(
    d: int,
    factor: float,
    floor_share: float,
    of_norms: float,
    of_distance: float = 0,
    slack: float = 0,
) -> ScoreBound:
    # D <= score + 2 of_distance D + 2 of_norms (|x|^2 + |c|^2), and |c|^2 <= 2 |x|^2 + 2 D.
    underflow, rest = d * 2.0**-120, 1 - 2 * of_distance - 4 * of_norms
    stretch = (1 + 2.0**-21) / rest if rest > 0 else math.inf
    figures = factor, floor_share, underflow, 6 * of_norms, slack + 6 * underflow, stretch
    return ScoreBound(*np.array(figures, np.float32))


def word_layout(quantiser: Quantiser, d: int) -> tuple[int, type]:
    """The number of 32-bit words in a quantised point, and their dtype."""
    return (-(-d // 2), np.int32) if quantiser.error else (d, np.float32)


@routine
def pack(
    X: Array,
    rows: Array,
    count: int,
    quantiser: Quantiser,
    gain: np.float32,
    points: Array,
    norms: Array,
    squares: Array,
) -> None:
    """Write the coordinates of `X[rows[:count]]`, and their squared norms, at those same rows.

    The results are finite even if the rows are not. Up to LANES zeros spill into the next point.
    `squares` is scratch of LANES x LANES, and `rows` has room for a few vectors more.
    """
    pad(rows, count)
    last = len(quantiser.edges) - LANES
    ahead = LANES if last >= SWEEP else SWEEP
    for first in range(0, count, LANES):
        for place in range(LANES):
            keep_rolled()
            row, later = rows[np.uint32(first + place)], rows[np.uint32(first + place + ahead)]
            sums, column = fill(LANES, ZERO), np.intp(0)
            while column < last:
                keep_rolled()
                prefetch(X, later, column)
                values = _coordinates(read_inside(LANES, X, row, column), quantiser, column)
                values = encode(values, gain, points, row, column)
                sums = multiply_add(values, values, sums)
                column += LANES
            prefetch(X, later, last)
            values = _coordinates(read(LANES, X, row, last), quantiser, last)
            values = encode(values, gain, points, row, last)
            store(multiply_add(values, values, sums), squares, place, 0)
        scatter(total_of_rows(LANES, squares, 0), norms, load(LANES, rows, first))


@inline
def _coordinates(values: Vector, quantiser: Quantiser, column: Index) -> Vector:
    values = to_float32(multiply_add(values, quantiser.scale, load(LANES, quantiser.shift, column)))
    edges = load(LANES, quantiser.edges, column)
    return minimum(maximum(values, ZERO - edges), edges)


@inline
def norm_floor(norm: Vector, quantiser: Quantiser) -> Vector:
    """A point's term in a score. Out of range it is so low that the row gets a full recheck."""
    floors = norm * quantiser.bound.floor_share - quantiser.bound.underflow
    return where(norm <= quantiser.max_norm, floors, -HUGE)


@inline
def distance_below(score: Vector, quantiser: Quantiser) -> Vector:
    """A lower bound on the distance, from its score."""
    return (sqrt(maximum(score, ZERO)) * DOWN - quantiser.error) * DOWN


@inline
def distance_above(score: Vector, row_norm: Vector, quantiser: Quantiser) -> Vector:
    """An upper bound on the distance, from its score; infinite if the row may be clamped."""
    bound = quantiser.bound
    square = (score + (row_norm * bound.slack_share + bound.slack)) * bound.stretch
    is_trusted = magnitude(square) + row_norm < _TRUSTED_SQUARE
    return where(is_trusted, (sqrt(square) + quantiser.error) * UP, INFINITY)


@inline
def cutoff_for(distance: Vector, row_norm: Vector, quantiser: Quantiser) -> Vector:
    """A centre whose score, less the row's floor, reaches this is farther than `distance`."""
    root = (distance + quantiser.error) * UP
    return root * root - norm_floor(row_norm, quantiser)


@inline
def are_apart(upper: Vector, lower: Vector, quantiser: Quantiser) -> Vector:
    """Whether the distance that `upper` bounds is the shorter, though the bounds may overlap.

    Both come from scores of one row. Its rounding moves the two alike if their centres are close.
    """
    leeway = np.float32(4) * quantiser.error / (quantiser.center_scale + ONE)
    squares = (lower - upper + (quantiser.error + quantiser.error)) * (lower + upper)
    return (upper + (quantiser.error + np.float32(INTEGER_RADIUS))) * leeway < squares


@inline
def distance_bounds(cost: float, quantiser: Quantiser) -> tuple[Vector, Vector]:
    """Lower and upper bounds on a quantised distance, from an exact squared distance."""
    distance = np.float32(math.sqrt(cost) * quantiser.scale * quantiser.gain)
    tiny = sqrt(quantiser.bound.underflow)
    return minimum(distance, HUGE) * DOWN - tiny, distance * UP + tiny


class Calibration:
    """Chooses quantisers from one sample of the rows, which need not be finite."""

    @np.errstate(all="ignore")
    def __init__(self, data: Data, centers: Array) -> None:
        self._data = data
        n_sampled = max(len(data.X) // tuning.ROWS_PER_SAMPLE, tuning.FEWEST_SAMPLES)
        self.sample = sample = sample_rows(data, min(n_sampled, tuning.MOST_SAMPLES))
        sample[~np.isfinite(sample)] = 0
        origin = median(data, sample)
        gaps = sample - origin
        spreads = sorted(filter(None, np.abs(gaps).max(axis=1).tolist()))
        spread = spreads[len(spreads) // 2] if spreads else np.abs(centers - origin).max()
        self.floats = _calibrated_floats(data, origin, spread)
        gaps *= self.floats.scale
        self._lengths = sorted(np.sqrt(squared_lengths(gaps)).tolist())

    @np.errstate(all="ignore")
    def fastest_for(self, centers: Array) -> Quantiser:
        """Integer coordinates where they are faster and precise enough; else floats."""
        if not MULTIPLIES_PAIRS:
            return self.floats
        n, d = self._data.X.shape
        balanced = math.isqrt(tuning.RADIUS_THRIFT * n // len(centers))
        step = max(balanced, tuning.RADIUS_STRIDE, n * d // tuning.RADIUS_VALUES)
        reach = self._farthest(centers)
        greatest = max(self._lengths[-1], reach)
        if n > step * len(self.sample):
            others = self._data.X[step // 2 :: step].astype(self._data.dtype, copy=False)
            greatest = max(greatest, self._farthest(others))
        radius = tuning.HEADROOM * greatest
        if not 2.0**-20 < radius < EDGE:
            return self.floats
        integers = integer_quantiser(self.floats, d, radius)
        typical = self._lengths[len(self._lengths) // 2] * float(integers.gain)
        is_precise = integers.error <= tuning.MAX_QUANTISATION_ERROR * typical
        return self.refined(integers, centers, reach) if is_precise else self.floats

    @np.errstate(all="ignore")
    def refined(self, quantiser: Quantiser, centers: Array, reach: float = 0) -> Quantiser:
        """`quantiser` with a larger scale for the centres if that gains much; else the same object.

        `reach` is the farthest centre's distance from the origin, if that is known.
        """
        if not quantiser.error or centers.shape[1] < tuning.CENTER_SCALE_COLUMNS:
            return quantiser
        radius = (reach or self._farthest(centers)) * float(quantiser.gain)
        radius = max(radius, INTEGER_RADIUS / tuning.MAX_CENTER_SCALE)
        center_scale = INTEGER_RADIUS / tuning.CENTER_HEADROOM / radius
        is_worth_it = center_scale > tuning.CENTER_HEADROOM * quantiser.center_scale
        return with_center_scale(quantiser, center_scale) if is_worth_it else quantiser

    def unrounded(self, values: Array) -> Array:
        """The float coordinates of a few points, neither rounded nor clamped."""
        points = values * self.floats.scale
        points += self.floats.shift[: values.shape[1]]
        return points

    def _farthest(self, values: Array) -> float:
        points = self.unrounded(values)
        return math.sqrt(np.fmax.reduce(squared_lengths(points)))


def _calibrated_floats(data: Data, origin: Array, spread: float) -> Quantiser:
    """float32 coordinates in which a typical row lies about 1 from the origin."""
    d = len(origin)
    # The scale and the shift must fit the dtype that rows are read as. The scale also stays low
    # enough for `underflow` to cover differences whose squares vanish in float64.
    dtype, limit = (np.float64, 500) if data.X.dtype == np.float64 else (np.float32, 100)
    exponent = max(math.frexp(spread)[1], math.frexp(np.abs(origin).max())[1] - limit)
    scale = 2.0 ** -min(max(exponent, 50 - limit), limit)

    shift, edges = np.zeros(round_up(d, LANES), dtype), np.zeros(round_up(d, LANES), np.float32)
    shift[:d], edges[:d] = origin * -scale, EDGE
    return float_quantiser(scale, shift, edges, d)
