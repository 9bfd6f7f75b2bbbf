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
) -> tl.tensor:
    """|X[rows] - centers[labels]|^2 by direct differences, in the order of `ordered_sum`."""
    n: tl.constexpr = rows.shape[0]
    squares, whole = tl.zeros((n, 8), tl.float64), d // 8 * 8
    for first in tl.range(0, whole, 8, loop_unroll_factor=4):
        columns = first + tl.arange(0, 8)
        gaps = load_rows(X, rows, is_row, columns, d)
        gaps -= load_rows(centers, labels, is_row, columns, d)
        squares += gaps * gaps
    # A sum of two has only one order.
    pairs = tl.sum(tl.reshape(squares, (n, 4, 2)), 2)
    cost = tl.sum(tl.sum(tl.reshape(pairs, (n, 2, 2)), 2), 1)
    for last in range(whole, d):
        column = last + tl.arange(0, 1)
        gap = load_rows(X, rows, is_row, column, d) - load_rows(centers, labels, is_row, column, d)
        cost += tl.reshape(gap * gap, (n,))
    return cost


@triton.jit
def measure_costs(
    X: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    costs: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Write each row's exact squared distance to its labelled centre."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = rows < n
    own = tl.load(labels + rows, mask=is_row, other=0)
    tl.store(costs + rows, exact_costs(X, rows, centers, own, is_row, d), mask=is_row)
