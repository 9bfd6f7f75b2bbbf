"""What a search is asked and what it answers."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .jit import inline
from .simd.arithmetic import fill
from .simd.memory import aligned_zeros, store
from .tuning import PANEL


class Shortlist(NamedTuple):
    """Rows of a block that need a search, and at the same places what the search found."""

    rows: Array
    slots: Array
    """The centre of lowest score."""
    best: Array
    """That score, less the row's floor."""
    second: Array
    """The same for the runner-up."""
    norms: Array


def new_shortlist(block_rows: int) -> Shortlist:
    length = block_rows + 3 * PANEL  # room to pad, and to look ahead
    return Shortlist(*aligned_zeros((2, length), np.uint32), *aligned_zeros((3, length)))


@inline
def pad(rows: Array, count: int) -> None:
    """Repeat the last of `count` rows, so that whole vectors can be taken from the list."""
    store(fill(PANEL, rows[max(count - 1, 0)]), rows, count)
