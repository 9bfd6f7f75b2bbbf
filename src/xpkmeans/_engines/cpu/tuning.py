"""Sizes and thresholds, with their reasons. None of them can change a label."""

from typing import NamedTuple

from .simd.memory import LANES, round_up
from .simd.target import IS_ARM, VECTOR_BITS

PANEL = 16 if IS_ARM else VECTOR_BITS // 16
"""The width of a tile: two registers of float32, or four of NEON's 32."""
TILE_ROWS = 6
"""Rows against a panel of centres. Twelve sums and their operands fill x86's 16 registers."""
TILE_CENTERS = 4
"""Centres against a panel of rows. Eight sums hide the latency, and leave room for the minima."""

# Work is counted in multiply-adds of a tile, of which a core does some 2^35 a second.
READ_WORK = 16
"""What it costs to fetch and convert one value of X."""
SCORE_WORK = 4
"""What a score costs beyond its product."""
ROW_WORK = 128
"""What a row costs, however short."""
WORK_PER_THREAD = 1 << 22
"""About twice what it costs to wake a thread."""
WORK_PER_PAUSE = 1 << 31
"""The calling thread returns to Python this often, to hear Ctrl-C."""

SCAN_VALUES = 1 << 16
"""Values in a task of a plain pass over X: long enough for the hardware to prefetch."""
PREFETCH_ROWS = 4
"""How far ahead in a list of rows to prefetch."""

MAX_SHARDS = 64
SHARD_SUMS = 1 << 15
"""Shards of rows keep their own sums, to work in parallel. Every step adds up this many at most."""
SHARD_ROWS = 1 << 12
"""The fewest rows that repay a shard."""
ROUND_VALUES = 1 << 28
"""Sums take X in rounds of so many values, between which Ctrl-C is heard."""

SPLIT_ROUNDS = 3
"""Rounds of 2-means in each bisection of the centres. More do not make tighter panels."""

_BLOCK_ROWS = 1024
_BLOCK_VALUES = 1 << 19
_ALL_BLOCKS_VALUES = 1 << 24
_SPARE_BOUND_BYTES = 1 << 27


class Plan(NamedTuple):
    """How to label the rows of one shape."""

    by_panel: bool
    """Whether to search only the panels that a row's bounds leave, or else all centres."""
    group_size: int
    """Centres under one lower bound: 1, or a multiple of PANEL."""
    block_rows: int
    """Rows in a task."""


def reading_work(n: int, d: int) -> int:
    return n * (ROW_WORK + READ_WORK * d)


def plan(n: int, d: int, itemsize: int, k: int, threads: int, keeps_bounds: bool) -> Plan:
    n_panels = -(-k // PANEL)
    by_panel = (k > 64 and k * d > 2048) if keeps_bounds else (d > 48 and k > 64)
    if by_panel:
        # Bounds may take as much memory as X, and a little more.
        affordable = (d * itemsize + _SPARE_BOUND_BYTES // n) // 4 if keeps_bounds else n_panels
        group_size = PANEL * -(-n_panels // max(affordable, 1))
    else:
        # A bound for each centre pays when it is small beside the row that it saves reading.
        group_size = 1 if keeps_bounds and 16 * k <= d * itemsize else PANEL * n_panels

    # Long blocks fill the tiles. But a block should stay in cache, end soon enough for Ctrl-C,
    # and leave every thread a few.
    values = min(_BLOCK_VALUES, _ALL_BLOCKS_VALUES // threads)
    rows = min(_BLOCK_ROWS, values // (d + n_panels), WORK_PER_PAUSE // (k * d), n // (4 * threads))
    return Plan(by_panel, group_size, round_up(max(rows, 1), max(PANEL, TILE_ROWS * LANES)))
