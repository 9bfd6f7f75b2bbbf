"""Sizes and thresholds, with their reasons. None of them can change a label."""

from .simd.target import IS_ARM, VECTOR_BITS

PANEL = 16 if IS_ARM else VECTOR_BITS // 16
"""The width of a tile: two registers of float32, or four of NEON's 32."""
TILE_ROWS = 6
"""Rows against a panel of centres. Twelve sums and their operands fill x86's 16 registers."""
SHORT_POINT = 2
"""Points of this many words have a search of their own, with no loop over words: for up to four
columns, the loop would cost as much as the products."""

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

MAX_SHARDS = 16
SHARD_SUMS = 1 << 15
"""Shards of rows keep their own sums, to work in parallel. Every step adds up this many at most."""
SHARD_ROWS = 1 << 12
"""The fewest rows that repay a shard."""
ROUND_VALUES = 1 << 28
"""Sums take X in rounds of so many values, between which Ctrl-C is heard."""

SPLIT_ROUNDS = 3
"""Rounds of 2-means in each bisection of the centres. More do not make tighter panels."""

MAX_BLUR = 1 / 256
"""Rounding to integers may change distances by this share of a typical row's distance from the
origin. With more, so many rows need an exact check that float32 is faster."""

PANEL_WORK = 6000
CACHED_WORDS = 1 << 17
GROUP_WORDS = 8
BLOCK_ROWS = 4096
PANEL_BLOCK_ROWS = 1024
BLOCK_WORDS = 1 << 18
ALL_BLOCKS_WORDS = 1 << 24
SPARE_BYTES = 1 << 27
SPARE_ROW_BYTES = 16
