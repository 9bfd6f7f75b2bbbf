"""Bounds on distances, which let a pass skip rows and panels.

Each row keeps an upper bound on the distance to its centre and, for each group of centres, a lower
bound on the distance to all but its own. When centres move, the triangle inequality loosens these
by as much. A group whose lower bound exceeds the upper bound cannot hold the nearest centre.

Bounds are float32, in the filter's units, and every operation on them rounds outwards.
"""

from ..._namespace import Array
from .block import Block
from .codebook import Codebook
from .filter import DOWN, UP, ZERO
from .jit import routine
from .simd.arithmetic import maximum, minimum
from .simd.memory import LANES, SWEEP, append_lanes, gather_rows, load, store
from .simd.primitive import keep_rolled


@routine
def loosen(block: Block, book: Codebook, previous: Array, unsure: Array) -> int:
    """Allow for the centres' drift, and list in `unsure` the rows that it may give another label.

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
