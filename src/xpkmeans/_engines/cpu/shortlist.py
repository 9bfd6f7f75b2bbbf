"""What a search is asked and what it answers."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .jit import Index, inline
from .simd.arithmetic import fill, maximum, minimum
from .simd.memory import LANES, SWEEP, store
from .tuning import LEAST_PREFETCH_ROWS, MOST_PREFETCH_ROWS, PANEL, PREFETCH_BYTES


class Shortlist(NamedTuple):
    """Rows of a block that need a search, and at the same places what the search found.

    Past the end of the list, `rows` still names rows that can be read, so vectors may overrun it.
    """

    rows: Array
    slots: Array
    """The centre of lowest score."""
    close: Array
    """Scratch: the places whose best two centres are too close to call."""
    best: Array
    """That score, less the row's floor."""
    second: Array
    """The same for the runner-up."""


@inline
def pad(items: Array, count: int) -> None:
    """Repeat the last of `count` items, so that a whole vector of them is safe to scatter."""
    store(fill(LANES, items[maximum(count - 1, 0)]), items, count)


@inline
def rows_ahead(X: Array) -> Index:
    """How far ahead in a list of these rows to prefetch."""
    return np.intp(
        minimum(PREFETCH_BYTES // X.strides[0] + LEAST_PREFETCH_ROWS, MOST_PREFETCH_ROWS)
    )


def new_shortlist(block_rows: int) -> Shortlist:
    length = block_rows + 2 * PANEL + 2 * SWEEP
    return Shortlist(*np.zeros((3, length), np.uint32), *np.zeros((2, length), np.float32))
