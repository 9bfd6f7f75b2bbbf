"""Sums in fixed point. Integer additions commute, so atomics give the same bits in any order,
and a row that leaves a cluster takes out exactly what it put in.

An account is an int64 array (limbs, copies, cells). Limb i counts in units of
2^(top - (i + 1) * bits), and the copies spread the atomics over more addresses.
"""

import triton
import triton.language as tl

from .common import append, load_rows, power_of_two


@triton.jit
def _deposit(
    cells: tl.tensor,
    limb_size: tl.tensor,
    values: tl.tensor,
    top: tl.tensor,
    limbs: tl.tensor,
    bits: tl.tensor,
) -> None:
    for limb in range(limbs):
        exponent = top - bits * (limb + 1)
        units = (values * power_of_two(-exponent)).to(tl.int64)
        # A value spans few limbs, and most float32 values fit the first alone.
        tl.atomic_add(cells + limb * limb_size, units, mask=units != 0, sem="relaxed")
        values -= units.to(tl.float64) * power_of_two(exponent)


@triton.jit
def list_moves(
    labels: tl.tensor,
    booked: tl.tensor,
    movers: tl.tensor,
    sources: tl.tensor,
    n_movers: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """List the rows whose label is not the one they are booked under, and book them anew."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    label = tl.load(labels + rows, mask=rows < n, other=0)
    source = tl.load(booked + rows, mask=rows < n, other=0)
    has_moved = label != source
    places = append(n_movers, has_moved)
    tl.store(movers + places, rows, mask=has_moved)
    tl.store(sources + places, source, mask=has_moved)
    tl.store(booked + rows, label, mask=has_moved)


@triton.jit
def post_moves(
    X: tl.tensor,
    weights: tl.tensor,
    anchors: tl.tensor,
    labels: tl.tensor,
    movers: tl.tensor,
    sources: tl.tensor,
    n_movers: tl.tensor,
    offsets: tl.tensor,
    offsets_top: tl.tensor,
    offsets_limbs: tl.tensor,
    scatter: tl.tensor,
    scatter_top: tl.tensor,
    scatter_limbs: tl.tensor,
    mass: tl.tensor,
    mass_top: tl.tensor,
    mass_limbs: tl.tensor,
    members: tl.tensor,
    bits: tl.tensor,
    copies: tl.tensor,
    k: tl.tensor,
    n_columns: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add the listed rows to their clusters, and, with the same code, take them from their last.

    Without weights, `mass` has no limbs.
    """
    # Under another name, d is not known as a multiple of 16. Neighbouring threads then take
    # neighbouring cells, and four atomics share each transaction.
    d = n_columns
    is_leaving = tl.program_id(1) == 1
    # Either all rows are booked somewhere or none is.
    count = tl.where(is_leaving & (tl.load(sources) < 0), 0, tl.load(n_movers))
    n_weighted = tl.where(mass_limbs > 0, count, 0)
    sign = tl.where(is_leaving, -1, 1)
    limb_size = k.to(tl.int64) * copies
    for block in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        places = block * ROWS + tl.arange(0, ROWS)
        is_row = places < count
        rows = tl.load(movers + places, mask=is_row, other=0)
        source = tl.load(sources + places, mask=is_row, other=0)
        cluster = tl.where(is_leaving, source, tl.load(labels + rows))
        weight = tl.load(weights + rows, mask=places < n_weighted, other=1.0)
        weight = tl.where(is_row, weight * sign, 0.0)
        cell = ((places & (copies - 1)) * k + cluster).to(tl.int64)
        squares = tl.zeros((ROWS, COLUMNS), tl.float64)
        for first in range(0, d, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)
            gaps = load_rows(X, rows, is_row, columns, d)
            gaps -= load_rows(anchors, cluster, is_row, columns, d)
            squares += gaps * gaps
            cells = offsets + cell[:, None] * d + columns[None, :]
            _deposit(cells, limb_size * d, gaps * weight[:, None], offsets_top, offsets_limbs, bits)
        cost = tl.sum(squares, 1) * weight
        _deposit(scatter + cell, limb_size, cost, scatter_top, scatter_limbs, bits)
        _deposit(mass + cell, limb_size, weight, mass_top, mass_limbs, bits)
        tl.atomic_add(members + cell, sign.to(tl.int64), mask=weight != 0, sem="relaxed")


@triton.jit
def _balance(
    account: tl.tensor,
    totals: tl.tensor,
    size: tl.tensor,
    top: tl.tensor,
    limbs: tl.tensor,
    bits: tl.tensor,
    CELLS: tl.constexpr,
    COPIES: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * CELLS
    if start < size:
        cells = start + tl.arange(0, CELLS)
        total = tl.zeros((CELLS,), tl.float64)
        for limb in range(limbs):
            starts = (tl.arange(0, COPIES).to(tl.int64) + limb * COPIES) * size
            units = tl.load(account + starts[:, None] + cells, mask=cells < size, other=0)
            total += tl.sum(units, 0).to(tl.float64) * power_of_two(top - bits * (limb + 1))
        tl.store(totals + cells, total, mask=cells < size)


@triton.jit
def balance(
    offsets: tl.tensor,
    offsets_top: tl.tensor,
    offsets_limbs: tl.tensor,
    scatter: tl.tensor,
    scatter_top: tl.tensor,
    scatter_limbs: tl.tensor,
    mass: tl.tensor,
    mass_top: tl.tensor,
    mass_limbs: tl.tensor,
    members: tl.tensor,
    n_movers: tl.tensor,
    offset_totals: tl.tensor,
    totals: tl.tensor,
    bits: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    CELLS: tl.constexpr,
    COPIES: tl.constexpr,
) -> None:
    """The accounts in float64. `totals` takes scatter, mass, members and the count of movers."""
    size = k.to(tl.int64) * d
    _balance(offsets, offset_totals, size, offsets_top, offsets_limbs, bits, CELLS, COPIES)
    _balance(scatter, totals, k, scatter_top, scatter_limbs, bits, CELLS, COPIES)
    _balance(mass, totals + k, k, mass_top, mass_limbs, bits, CELLS, COPIES)
    _balance(members, totals + 2 * k, k, bits, 1, bits, CELLS, COPIES)
    if tl.program_id(0) == 0:
        tl.store(totals + 3 * k, tl.load(n_movers).to(tl.float64))
        tl.debug_barrier()
        tl.store(n_movers, 0)
