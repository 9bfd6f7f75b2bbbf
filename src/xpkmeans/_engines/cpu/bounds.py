"""Triangle-inequality bounds, which let a pass skip rows and groups of centres.

Each row keeps an upper bound on the distance to its centre and, for each group of centres, a lower
bound on the distance to all but its own. A group whose lower bound exceeds the upper bound cannot
hold the nearest centre; otherwise its bound is said to fail. With one group this is the method of
Hamerly (2010), and with several it is Yinyang k-means (Ding et al., 2015).

Bounds are float32, in the quantiser's units, and every operation on them rounds outwards.
"""

from typing import NamedTuple

import numpy as np

from ..._ops.namespace import Array
from ..._runtime.jit import kernel, routine
from ..._runtime.simd.arithmetic import maximum, minimum
from ..._runtime.simd.memory import (
    LANES,
    SWEEP,
    aligned_empty,
    aligned_zeros,
    append_lanes,
    gather_rows,
    load,
    store,
)
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import Job, Tasks, bind, claim, threads_for
from .codebook import CLEARANCE, NEAR_DRIFT, OWN_DRIFT, PackedCodebook
from .exact import exact_cost
from .quantiser import DOWN, UP, ZERO, Quantiser, distance_bounds, word_layout
from .tuning import BATCH_CLUSTERS, reading_work


class RowBlock(NamedTuple):
    """The consecutive rows that one thread labels together, with their bounds."""

    X: Array
    labels: Array
    n_rows: int
    has_bounds: bool
    """False in a first pass, when labels and bounds mean nothing yet."""
    upper: Array
    lower: Array
    """(groups, rows), so that vectors run across rows."""
    lowest: Array
    """The least of each row's lower bounds, as `update_bounds` left them."""
    points: Array
    """The quantised rows."""
    norms: Array


def new_bounds(n_blocks: int, rows: int, n_groups: int) -> tuple[Array, Array]:
    """`upper` and `lower` for each block, with spare rows for vectors to overrun."""
    padded = rows + LANES
    return aligned_zeros((n_blocks, padded)), aligned_zeros((n_blocks, n_groups, padded))


def new_points(n_blocks: int, rows: int, d: int, quantiser: Quantiser) -> tuple[Array, Array]:
    """`points` and `norms` for each block, with spare rows for vectors to overrun."""
    words, dtype = word_layout(quantiser, d)
    padded = rows + LANES
    # What is read past a point is multiplied by 0, which any integer survives.
    points = (aligned_empty if quantiser.error else aligned_zeros)((n_blocks, padded, words), dtype)
    return points, aligned_zeros((n_blocks, padded))


@routine
def update_bounds(block: RowBlock, book: PackedCodebook, previous: Array, unsure: Array) -> int:
    """Widen the bounds by the centres' drift, and list in `unsure` the rows whose bounds now fail.

    Returns their number. The labels are copied to `previous`.
    """
    lowest, step, is_single = block.lowest, ZERO, len(block.lower) == 1
    for group in range(len(block.lower)):
        step = ZERO
        for moved in book.panel_drift[group]:
            keep_rolled()
            step = maximum(moved, step)
        for row in range(0, 0 if is_single else block.n_rows, SWEEP):
            keep_rolled()
            lower = maximum((load(SWEEP, block.lower, group, row) - step) * DOWN, ZERO)
            store(lower, block.lower, group, row)
            store(minimum(lower, load(SWEEP, lowest, row)) if group else lower, lowest, row)

    for row in range(0, block.n_rows, LANES):
        keep_rolled()
        labels = load(LANES, block.labels, row)
        drift, near_drift, clearance, _ = gather_rows(book.drift, labels)
        upper = (load(LANES, block.upper, row) + drift) * UP
        store(labels, previous, row)
        store(upper, block.upper, row)
        if is_single:
            lower = load(LANES, block.lower, 0, row)
            lower = maximum(minimum(lower - near_drift, clearance - upper), lower - step)
            store(maximum(lower * DOWN, ZERO), block.lower, 0, row)
            store(maximum(lower * DOWN, ZERO), lowest, row)
    return list_failing(lowest, block.upper, block.n_rows, unsure)


@routine
def list_failing(lower: Array, upper: Array, n_rows: int, rows: Array) -> int:
    """List the rows whose lower bound does not exceed their upper bound; return their number."""
    count = 0
    for row in range(0, n_rows, SWEEP):
        fails = load(SWEEP, lower, row) <= load(SWEEP, upper, row)
        count = append_lanes(rows, count, fails, row)
    while count and rows[count - 1] >= n_rows:
        count -= 1
    return count


def neighbours_job(quantiser: Quantiser, book: PackedCodebook) -> Job:
    """The job that fills in the `NEAR_DRIFT` and `CLEARANCE` columns of `book.drift`.

    A single lower bound would fall by the largest move of any centre. But only a few centres are
    near a row's own, and by the triangle inequality the rest cannot come close, however they move.
    """
    k, d = book.centers.shape
    work = k * reading_work(k, d)
    scratch = np.empty((threads_for(work, is_repeated=True), k))
    variant = quantiser.shift.dtype, book.points.dtype
    calls = [bind(_write_neighbours, variant, quantiser, book, own) for own in scratch]
    return Job(k, work, calls, BATCH_CLUSTERS)


@kernel
def _write_neighbours(
    quantiser: Quantiser, book: PackedCodebook, costs: Array, tasks: Tasks
) -> None:
    """A centre has up to four neighbours; more skip no more rows. `costs` is scratch, (k,)."""
    centers, drift = book.centers, book.drift
    for label in claim(tasks):
        first = second = third = fourth = fifth = np.inf
        for other in range(np.uint64(len(centers))):
            cost = exact_cost(centers, np.uint32(label), centers, np.uint32(other))
            cost = costs[other] = np.inf if other == label else cost
            first, cost = minimum(first, cost), maximum(first, cost)
            second, cost = minimum(second, cost), maximum(second, cost)
            third, cost = minimum(third, cost), maximum(third, cost)
            fourth, fifth = minimum(fourth, cost), minimum(fifth, maximum(fourth, cost))
        farthest = ZERO
        for other in range(np.uint64(len(centers))):
            keep_rolled()
            if costs[other] < fifth:
                farthest = maximum(drift[other, OWN_DRIFT], farthest)
        drift[label, NEAR_DRIFT], drift[label, CLEARANCE] = (
            farthest,
            distance_bounds(fifth, quantiser)[0],
        )
