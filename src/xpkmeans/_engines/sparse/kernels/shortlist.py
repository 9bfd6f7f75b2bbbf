"""From products to labels, or to candidates where rounding could hide the nearest centre."""

import math
from typing import NamedTuple

import numpy as np

from ...._namespace import Array
from ...cpu.jit import inline, kernel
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
from ...cpu.tasks import Tasks, claim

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
    norms: Array
    """|centre|^2."""
    floors: Array
    """(1 - error) * |centre|^2, padded with infinity."""
    reaches: Array
    """|centre| + least."""


@inline
def _is_apart(columns: Array, panels: Array, center: int) -> bool:
    """Whether the centre is 0 in all the columns. Panels of float32 cannot tell."""
    lanes, is_apart = panels.shape[2], panels.itemsize == 8
    panel, lane = center // lanes, center % lanes
    for column in columns:
        is_apart &= panels[panel, column, lane] == 0
    return bool(is_apart)


@kernel
def write_shortlists(
    columns: Array,
    starts: Array,
    panels: Array,
    products: Array,
    squares: Array,
    rounding: Rounding,
    task_rows: int,
    labels: Array,
    is_close: Array,
    candidates: Array,
    tasks: Tasks,
) -> None:
    """A row's flag and candidates are written only if its best score has a rival."""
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

            # Unit rows tie on all the centres that they share no column with. The costs of those
            # are known, so only the best need stay.
            stored, n_others = columns[starts[row] : starts[row + 1]], 0
            best_apart, cost_apart = -1, np.inf
            for center in range(k):
                product = products[row, center]
                is_candidate = not floors[center] - reaches[center] * blur + product > limit
                if is_candidate and product == 0 and _is_apart(stored, panels, center):
                    is_candidate, cost = False, squares[row] + rounding.norms[center]
                    if best_apart < 0 or cost < cost_apart:
                        best_apart, cost_apart = center, cost
                candidates[row, center] = is_candidate
                n_others += is_candidate
            if best_apart >= 0:
                labels[row], candidates[row, best_apart] = best_apart, True
            is_close[row] = n_others > 0
