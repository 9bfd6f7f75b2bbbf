"""The first stage of labelling, for data that stretches along an axis.

A centre is at least as far from a row as its shadow on the axis is from the row's. So with the
centres in the order of their shadows, a block of like rows need only meet a window of them.
"""

import triton
import triton.language as tl

from .common import load_rows
from .pack import ROUND_UP

BLOCK = tl.constexpr(1024)


@triton.jit
def cast_shadows(
    table: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    axis: tl.tensor,
    shadows: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    products = tl.zeros((ROWS, COLUMNS), tl.float64)
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        values = load_rows(table, rows, rows < n, columns, d)
        values -= tl.load(origin + columns, mask=columns < d, other=0.0)[None, :]
        products += values * tl.load(axis + columns, mask=columns < d, other=0.0)[None, :]
    tl.store(shadows + rows, (tl.sum(products, 1) * tl.load(scale)).to(tl.float32), mask=rows < n)


@triton.jit
def sort_centers(shadows: tl.tensor, order: tl.tensor, k: tl.tensor, ROWS: tl.constexpr) -> None:
    """By counting, for each centre, those that come before it."""
    centers = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    own = tl.load(shadows + centers, mask=centers < k)[:, None]
    before = tl.zeros((ROWS, BLOCK), tl.int32)
    for first in range(0, k, BLOCK):
        others = (first + tl.arange(0, BLOCK))[None, :]
        theirs = tl.load(shadows + others, mask=others < k, other=float("inf"))
        before += ((theirs < own) | ((theirs == own) & (others < centers[:, None]))).to(tl.int32)
    tl.store(order + tl.sum(before, 1), centers, mask=centers < k)


@triton.jit
def find_windows(
    labels: tl.tensor,
    radii: tl.tensor,
    drifts: tl.tensor,
    norms: tl.tensor,
    row_shadows: tl.tensor,
    center_shadows: tl.tensor,
    active: tl.tensor,
    windows: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """For each of the filter's blocks, the places of the centres that may be nearest to a row.

    `radii` bound the distances to the rows' own centres, as they were before they drifted.
    """
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.load(active + tl.minimum(places, n - 1))
    radius = tl.load(radii + rows) + tl.load(drifts + tl.load(labels + rows))
    radius = radius * ROUND_UP + tl.sqrt(tl.load(norms + rows)) * 2.0**-20  # shadows are rounded
    is_bounded = radius < float("inf")
    shadow = tl.load(row_shadows + rows)
    low = tl.min(tl.where(is_bounded, shadow - radius, -float("inf")), 0)
    high = tl.max(tl.where(is_bounded, shadow + radius, float("inf")), 0)
    below, above = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.int32)
    for first in range(0, k, BLOCK):
        centers = first + tl.arange(0, BLOCK)
        theirs = tl.load(center_shadows + centers, mask=centers < k, other=float("nan"))
        below += (theirs < low).to(tl.int32)
        above += (theirs > high).to(tl.int32)
    tl.store(windows + 2 * tl.program_id(0), tl.sum(below, 0))
    tl.store(windows + 2 * tl.program_id(0) + 1, k - tl.sum(above, 0))
