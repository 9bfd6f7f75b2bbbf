"""Triton functions that several kernels use, and the kernel for exact costs."""

import triton
import triton.language as tl


@triton.jit
def append(count: tl.tensor, is_listed: tl.tensor) -> tl.tensor:
    """Places in a shared list for the lanes where `is_listed` holds, in no particular order."""
    ones = is_listed.to(tl.int32)
    total = tl.sum(ones, 0)
    first = tl.atomic_add(count, total, mask=total > 0, sem="relaxed")
    return first + tl.cumsum(ones, 0) - 1


@triton.jit
def power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023).to(tl.int64) << 52).to(tl.float64, bitcast=True)


@triton.jit
def load_rows(
    table: tl.tensor, rows: tl.tensor, is_row: tl.tensor, columns: tl.tensor, d: tl.tensor
) -> tl.tensor:
    """`table[rows, columns]` in float64, and 0 outside the table."""
    cells = table + rows.to(tl.int64)[:, None] * d + columns[None, :]
    inside = is_row[:, None] & (columns < d)[None, :]
    values = tl.load(cells, mask=inside)
    if values.dtype != tl.float64:
        values = values.to(tl.float32)  # exact for every other dtype that rows come in
    return tl.where(inside, values.to(tl.float64), 0.0)


@triton.jit
def exact_costs(
    X: tl.tensor,
    rows: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    is_row: tl.tensor,
    d: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """|X[rows] - centers[labels]|^2 by direct differences in float64."""
    squares = tl.zeros((rows.shape[0], COLUMNS), tl.float64)
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        gaps = load_rows(X, rows, is_row, columns, d)
        gaps -= load_rows(centers, labels, is_row, columns, d)
        squares += gaps * gaps
    return tl.sum(squares, 1)


@triton.jit
def measure_costs(
    X: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    costs: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write each row's exact squared distance to its labelled centre."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = rows < n
    own = tl.load(labels + rows, mask=is_row, other=0)
    tl.store(costs + rows, exact_costs(X, rows, centers, own, is_row, d, COLUMNS), mask=is_row)
