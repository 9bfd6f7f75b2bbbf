"""From products to labels, or to candidates where rounding could hide the nearest centre."""

import math
from typing import NamedTuple

import numpy as np

from ...._namespace import Array
from ...cpu.jit import kernel
from ...cpu.pool import Tasks, claim
from ...cpu.simd.arithmetic import (
    fill,
    lane_numbers,
    least,
    maximum,
    minimum,
    to_float64,
    where,
)
from ...cpu.simd.memory import load

_LANES = 4


class Rounding(NamedTuple):
    """With a row of m values, a score is off by at most

    (m + 4) * epsilon * (|row| + least) * (|centre| + least)
    + error * (|row|^2 + |centre|^2) + underflow.
    """

    epsilon: float
    least: float
    most: float
    """The products of a longer row may overflow."""
    error: float
    underflow: float
    floors: Array
    """(1 - error) * |centre|^2, padded with infinity."""
    reaches: Array
    """|centre| + least."""


@kernel
def write_shortlists(
    starts: Array,
    products: Array,
    squares: Array,
    rounding: Rounding,
    task_rows: int,
    labels: Array,
    is_close: Array,
    candidates: Array,
    tasks: Tasks,
) -> None:
    """A row's flag and candidates are written only if it has more than one."""
    floors, reaches, k = rounding.floors, rounding.reaches, candidates.shape[1]
    for task in claim(tasks):
        for row in range(task * task_rows, min((task + 1) * task_rows, len(labels))):
            reach = math.sqrt(squares[row]) + rounding.least
            blur = (float(starts[row + 1] - starts[row]) + 4) * rounding.epsilon * reach
            best = second = fill(_LANES, np.inf)
            numbers = to_float64(lane_numbers(_LANES))
            leaders = fill(_LANES, 0.0)
            for first in range(0, k, _LANES):
                lows = load(_LANES, floors, first) - load(_LANES, reaches, first) * blur
                lows = lows + to_float64(load(_LANES, products, row, first))
                second = minimum(maximum(lows, best), second)
                leaders = where(lows < best, numbers, leaders)
                best, numbers = minimum(lows, best), numbers + _LANES
            lowest = least(best)
            label = labels[row] = int(least(where(best == lowest, leaders, k)))

            slack = blur * reaches[label] + rounding.error * (floors[label] + squares[row])
            limit = lowest + 2 * slack + rounding.underflow if reach < rounding.most else np.inf
            if least(where(leaders == label, second, best)) > limit:
                continue
            for center in range(k):
                low = floors[center] - reaches[center] * blur + products[row, center]
                candidates[row, center] = not low > limit
            is_close[row] = True
