"""Bounds on distances, which let a pass skip rows and panels.

Each row keeps an upper bound on the distance to its centre and, for each group of centres, a lower
bound on the distance to all but its own. When centres move, the triangle inequality loosens these
by as much. A group whose lower bound exceeds the upper bound cannot hold the nearest centre.

Bounds are float32, in the filter's units, and every operation on them rounds outwards.
"""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .filter import INFINITY, ZERO
from .jit import inline, routine
from .simd.arithmetic import Vector, fill, lane_numbers, maximum, minimum, sqrt
from .simd.memory import LANES, append_lanes, gather, load, store

_UP = np.float32(1 + 2.0**-22)
_DOWN = np.float32(1 - 2.0**-22)
_HUGE = np.float32(2.0**120)
_TINY = np.float32(2.0**-120)


class Block(NamedTuple):
    """Consecutive rows with their labels and bounds."""

    X: Array
    labels: Array
    upper: Array
    lower: Array
    """(groups, rows), so that vectors run across rows."""
    lowest: Array
    """The least of each row's lower bounds, as `loosen` left them."""
    n_rows: int
    has_bounds: bool
    """False in a first pass, when labels and bounds mean nothing yet."""


class Drift(NamedTuple):
    """How far centres have moved since the last pass, at most."""

    of_center: Array
    of_group: Array


@inline
def root_above(square: Vector) -> Vector:
    return sqrt(square) * _UP


@inline
def root_below(square: Vector) -> Vector:
    return sqrt(maximum(square, ZERO)) * _DOWN


@inline
def bracket(square: float) -> tuple[Vector, Vector]:
    """Bounds below and above a distance, from its square in float64."""
    rounded = np.float32(square)
    return root_below(minimum(rounded - _TINY, _HUGE)), root_above(rounded + _TINY)


@routine
def loosen(block: Block, drift: Drift, previous: Array, unsure: Array) -> int:
    """Allow for `drift`, and list in `unsure` the rows that it may give another label.

    Returns their number. The labels are copied to `previous`.
    """
    lowest = block.lowest
    for row in range(0, block.n_rows, LANES):
        store(fill(LANES, INFINITY), lowest, row)
    for group in range(len(block.lower)):
        step = drift.of_group[group]
        for row in range(0, block.n_rows, LANES):
            lower = maximum((load(LANES, block.lower, group, row) - step) * _DOWN, ZERO)
            store(lower, block.lower, group, row)
            store(minimum(lower, load(LANES, lowest, row)), lowest, row)

    count = 0
    for row in range(0, block.n_rows, LANES):
        labels = load(LANES, block.labels, row)
        store(labels, previous, row)
        upper = (load(LANES, block.upper, row) + gather(drift.of_center, labels)) * _UP
        store(upper, block.upper, row)
        is_row = lane_numbers(LANES) < block.n_rows - row
        count = append_lanes(unsure, count, (load(LANES, lowest, row) <= upper) & is_row, row)
    return count
