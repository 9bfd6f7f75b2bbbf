"""Triton functions that several kernels use, and the kernel for exact costs."""

import functools
from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from ..._ops import formulas


@triton.jit
def _abs(values: tl.tensor) -> tl.tensor:
    return tl.abs(values)


@functools.cache
def formula(name: str) -> Any:
    """The function of this name in `_ops/formulas.py`, compiled so that kernels can call it."""
    code = getattr(formulas, name).__code__
    # Triton looks up the names in annotations too, and takes globals only of its own kinds.
    scope = {"__name__": formulas.__name__, "abs": _abs, "Values": tl.tensor, "Where": tl.tensor}
    for used in vars(formulas).keys() & code.co_names:
        value = getattr(formulas, used)
        scope[used] = formula(used) if callable(value) else tl.constexpr(value)
    return triton.jit(FunctionType(code, scope))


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
def ordered_total(
    TERMS: tl.constexpr, arguments: tl.tuple, ROWS: tl.constexpr, d: tl.tensor
) -> tl.tensor:
    """For each row, the `ordered_sum` of `TERMS(arguments, columns)` over d columns."""
    partial, whole = tl.zeros((ROWS, 8), tl.float64), d // 8 * 8
    for first in tl.range(0, whole, 8, loop_unroll_factor=4):
        partial += TERMS(arguments, first + tl.arange(0, 8))
    # A sum of two has only one order.
    pairs = tl.sum(tl.reshape(partial, (ROWS, 4, 2)), 2)
    total = tl.sum(tl.sum(tl.reshape(pairs, (ROWS, 2, 2)), 2), 1)
    for last in range(whole, d):
        total += tl.reshape(TERMS(arguments, last + tl.arange(0, 1)), (ROWS,))
    return total


@triton.jit
def _squared_gaps(pairs: tl.tuple, columns: tl.tensor) -> tl.tensor:
    X, rows, centers, labels, is_row, d = pairs
    gaps = load_rows(X, rows, is_row, columns, d) - load_rows(centers, labels, is_row, columns, d)
    return gaps * gaps


@triton.jit
def exact_costs(
    X: tl.tensor,
    rows: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    is_row: tl.tensor,
    d: tl.tensor,
) -> tl.tensor:
    """|X[rows] - centers[labels]|^2 by direct differences."""
    return ordered_total(_squared_gaps, (X, rows, centers, labels, is_row, d), rows.shape[0], d)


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
