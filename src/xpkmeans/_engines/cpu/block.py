"""A block: the consecutive rows that one thread labels together, and what is known about them."""

from typing import NamedTuple

from ..._namespace import Array
from .filter import Frame, word_layout
from .simd.memory import LANES, aligned_empty, aligned_zeros


class Block(NamedTuple):
    X: Array
    labels: Array
    n_rows: int
    has_bounds: bool
    """False in a first pass, when labels and bounds mean nothing yet."""
    upper: Array
    lower: Array
    """(groups, rows), so that vectors run across rows."""
    lowest: Array
    """The least of each row's lower bounds, as `loosen` left them."""
    points: Array
    """The rows in the filter's coordinates."""
    norms: Array


def new_bounds(n_blocks: int, rows: int, n_groups: int) -> tuple[Array, Array]:
    """`upper` and `lower` by block. Here and below, spare rows take the overrun of vectors."""
    spacious = rows + LANES
    return aligned_zeros((n_blocks, spacious)), aligned_zeros((n_blocks, n_groups, spacious))


def new_points(n_blocks: int, rows: int, d: int, frame: Frame) -> tuple[Array, Array]:
    """`points` and `norms` by block."""
    words, dtype = word_layout(frame, d)
    spacious = rows + LANES
    # What is read past a point is multiplied by 0, which any integer survives.
    points = (aligned_empty if frame.blur else aligned_zeros)((n_blocks, spacious, words), dtype)
    return points, aligned_zeros((n_blocks, spacious))
