"""Numba kernels over the `values`, `columns` and row `starts` of a CSR matrix.

Labelling multiplies rows by panels of centres, and lists the candidates that rounding leaves in
doubt. Their costs and the cluster statistics are summed in float64.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._ops.exact_sums import OFFSET, WEIGHT
from ..._ops.formulas import round_to_limb
from ..._ops.namespace import Array
from ..._runtime.jit import inline, kernel
from ..._runtime.simd.arithmetic import (
    fill,
    lane_numbers,
    least,
    maximum,
    minimum,
    multiply_add,
    pairwise_total,
    to_float64,
    where,
)
from ..._runtime.simd.memory import LANES, load, prefetch, store
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import Tasks, claim

PACKED_COLUMNS = 64
"""Columns in a task of `pack`: their part of a panel stays in the nearest cache."""

_SCORE_LANES = 4


@kernel
def pack(centers: Array, panels: Array, tasks: Tasks) -> None:
    """`panels[panel, column, lane]` becomes -2 times that column of the lane's centre."""
    (k, d), lanes = centers.shape, panels.shape[2]
    for task in claim(tasks):
        start = task * PACKED_COLUMNS
        for first in range(0, k, lanes):
            block = panels[first // lanes, start : start + PACKED_COLUMNS]
            for place in range(min(lanes, k - first)):
                source = centers[first + place, start:d]
                for column in range(len(block)):
                    block[column, place] = -2 * source[column]


@functools.cache
def multiplier(lanes: int) -> Callable[..., None]:
    """The kernel for panels of that width, whose sums stay in registers."""

    def multiply(
        values: Array,
        columns: Array,
        starts: Array,
        panels: Array,
        task_rows: int,
        products: Array,
        squares: Array,
        panel: int,
        tasks: Tasks,
    ) -> None:
        """Multiply rows by one panel, which stays in cache. Also write their squared lengths."""
        for task in claim(tasks):
            for row in range(task * task_rows, min((task + 1) * task_rows, len(squares))):
                sums, square = fill(lanes, panels.dtype.type(0)), 0.0
                for entry in range(starts[row], starts[row + 1]):
                    value = values[entry]
                    sums = multiply_add(load(lanes, panels, panel, columns[entry], 0), value, sums)
                    square += np.float64(value) ** 2
                store(sums, products, row, panel * lanes)
                squares[row] = square

    multiply.__qualname__ += f"_{lanes}"
    return kernel(multiply)


class Rounding(NamedTuple):
    """With a row of m values, a score is off by at most

    (m + 4) * epsilon * (|row| + least) * (|centre| + least)
    + error * (|row|^2 + |centre|^2) + underflow.
    """

    epsilon: float
    least: float
    most: float
    """The longest row whose products cannot overflow."""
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
    panel, place = center // lanes, center % lanes
    for column in columns:
        is_apart &= panels[panel, column, place] == 0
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
    """Turn products into labels. If rounding could hide a nearer centre, list the candidates."""
    floors, reaches, k = rounding.floors, rounding.reaches, candidates.shape[1]
    for task in claim(tasks):
        for row in range(task * task_rows, min((task + 1) * task_rows, len(labels))):
            reach = math.sqrt(squares[row]) + rounding.least
            error_scale = (float(starts[row + 1] - starts[row]) + 4) * rounding.epsilon * reach
            best = second = fill(_SCORE_LANES, np.inf)
            numbers = to_float64(lane_numbers(_SCORE_LANES))
            leaders = fill(_SCORE_LANES, 0.0)
            for first in range(0, k, _SCORE_LANES):
                lows = (
                    load(_SCORE_LANES, floors, first)
                    - load(_SCORE_LANES, reaches, first) * error_scale
                )
                lows = lows + to_float64(load(_SCORE_LANES, products, row, first))
                second = minimum(maximum(lows, best), second)
                leaders = where(lows < best, numbers, leaders)
                best, numbers = minimum(lows, best), numbers + _SCORE_LANES
            lowest = least(best)
            label = labels[row] = int(least(where(best == lowest, leaders, k)))

            slack = error_scale * reaches[label] + rounding.error * (floors[label] + squares[row])
            limit = lowest + 2 * slack + rounding.underflow if reach < rounding.most else np.inf
            if least(where(leaders == label, second, best)) > limit:
                continue

            # Unit rows tie on all the centres that they share no column with. The costs of those
            # are known, so only the best need stay.
            stored, n_others = columns[starts[row] : starts[row + 1]], 0
            best_apart, cost_apart = -1, np.inf
            for center in range(k):
                product = products[row, center]
                is_candidate = not floors[center] - reaches[center] * error_scale + product > limit
                if is_candidate and product == 0 and _is_apart(stored, panels, center):
                    is_candidate, cost = False, squares[row] + rounding.norms[center]
                    if best_apart < 0 or cost < cost_apart:
                        best_apart, cost_apart = center, cost
                candidates[row, center] = is_candidate
                n_others += is_candidate
            if best_apart >= 0:
                labels[row], candidates[row, best_apart] = best_apart, True
            is_close[row] = n_others > 0


@kernel
def write_norms(centers: Array, size: int, blocks: Array, tasks: Tasks) -> None:
    """Write the `ordered_sum` of the squares in each whole block of a centre's columns."""
    for center in claim(tasks):
        for block in range(blocks.shape[1]):
            sums = fill(LANES, 0.0)
            for column in range(block * size, (block + 1) * size, LANES):
                values = to_float64(load(LANES, centers, center, column))
                sums += values * values
            blocks[center, block] = pairwise_total(sums)


@kernel
def write_overlaps(
    values: Array,
    columns: Array,
    starts: Array,
    rows: Array,
    lines: Array,
    table: Array,
    task_pairs: int,
    overlaps: Array,
    tasks: Tasks,
) -> None:
    """Write the fields of an `Overlap`, one to a row of `overlaps`, for (row, line) pairs."""
    for task in claim(tasks):
        for pair in range(task * task_pairs, min((task + 1) * task_pairs, len(rows))):
            row, line = rows[pair], table[lines[pair]]
            gaps = squares = plain = 0.0
            for entry in range(starts[row], starts[row + 1]):
                met = np.float64(line[columns[entry]])
                gaps += (values[entry] - met) ** 2
                squares += met * met
                plain += met
            overlaps[0, pair], overlaps[1, pair], overlaps[2, pair] = gaps, squares, plain


@kernel
def add_values(
    values: Array,
    columns: Array,
    starts: Array,
    rows: Array,
    weights: Array,
    edges: Array,
    anchors: Array,
    rounders: Array,
    offset_limbs: int,
    cells: Array,
    tasks: Tasks,
) -> None:
    """Task j adds `rows[edges[j] : edges[j + 1]]`, with their weights, to cluster j's `cells`."""
    first, second, stored = rounders[0, OFFSET], rounders[1, OFFSET], np.uint64(offset_limbs)
    for cluster in claim(tasks):
        anchor, own = anchors[cluster], cells[cluster]
        for place in range(edges[cluster], edges[cluster + 1]):
            upcoming = starts[rows[min(place + 2, len(rows) - 1)]]
            prefetch(values, upcoming)
            prefetch(columns, upcoming)
            row, weight = rows[place], weights[place]
            share = round_to_limb(weight, rounders[0, WEIGHT])
            # Two limbs and one of the weight are the usual number. With one limb, `low` is 0.
            for entry in range(starts[row], starts[row + 1]):
                column = columns[entry]
                term = (np.float64(values[entry]) - anchor[column]) * weight
                high = round_to_limb(term, first)
                low = round_to_limb(term - high, second)
                own[column, 0] += high
                own[column, 1] += low
                own[column, stored] += share
                term = term - high - low
                for limb in range(2, offset_limbs if term else 0):
                    keep_rolled()
                    part = round_to_limb(term, rounders[limb, OFFSET])
                    own[column, limb] += part
                    term -= part
            for limb in range(offset_limbs + 1, own.shape[1]):
                weight -= share
                share = round_to_limb(weight, rounders[limb - offset_limbs, WEIGHT])
                for entry in range(starts[row], starts[row + 1]):
                    own[columns[entry], np.uint64(limb)] += share


@kernel
def write_offsets(
    cells: Array, scalars: Array, offset_limbs: int, anchors: Array, offsets: Array, tasks: Tasks
) -> None:
    """The offsets of `Grid.totals`."""
    first, stop = np.uint64(offset_limbs), np.uint64(cells.shape[2])
    for cluster in claim(tasks):
        own, weights = cells[cluster], scalars[:, cluster, WEIGHT]
        for column in range(np.uint64(len(own))):
            stored = absent = 0.0
            for limb in range(first):
                keep_rolled()
                stored += own[column, limb]
            for limb in range(first, stop):
                keep_rolled()
                absent += weights[limb - first] - own[column, limb]
            offsets[cluster, column] = stored - anchors[cluster, column] * absent
