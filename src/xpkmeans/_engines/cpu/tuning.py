"""Sizes and thresholds, with their reasons. None of them can change a label."""

from .simd.target import IS_ARM, VECTOR_BITS

PANEL = 16 if IS_ARM else VECTOR_BITS // 16
"""The width of a tile: two registers of float32, or four of NEON's 32."""
TILE_ROWS = 6
"""Rows against a panel of centres. Twelve sums and their operands fill x86's 16 registers."""

# Work is counted in multiply-adds of a tile, of which a core does some 2^35 a second.
READ_WORK = 16
"""What it costs to fetch and convert one value of X."""
SCORE_WORK = 4
"""What a score costs beyond its product."""
ROW_WORK = 128
"""What a row costs, however short."""
WORK_PER_THREAD = 1 << 23
"""About twice what it costs to wake a thread."""
WORK_PER_PAUSE = 1 << 31
"""The calling thread returns to Python this often, to hear Ctrl-C."""

SCAN_VALUES = 1 << 16
"""Values in a task of a plain pass over X: long enough for the hardware to prefetch."""
PREFETCH_ROWS = 4
"""How far ahead in a list of rows to prefetch."""

MAX_SHARDS = 16
"""More threads than this divide the clusters among them instead."""
SHARD_SUMS = 1 << 15
"""Shards of rows keep their own sums, to work in parallel. Every step adds up this many at most."""
SHARD_ROWS = 1 << 12
"""The fewest rows that repay a shard."""
TYPICAL_MOVES = 0.25
"""The cost of following the rows that moved, as a share of summing them all."""
ROUND_VALUES = 1 << 28
"""Sums take X in rounds of so many values, between which Ctrl-C is heard."""

LANDMARKS = 32
"""Rows by whose distances centres are grouped. Six times as many gain 1%."""
SPLIT_ROUNDS = 3
"""Rounds of 2-means in each bisection of the centres. More do not make tighter panels."""

MAX_BLUR = 1 / 256
"""Rounding to integers may change distances by this share of a typical row's distance from the
origin. With more, so many rows need an exact check that float32 is faster."""
RADIUS_ROWS = 2048
RADIUS_STRIDE = 32
"""Integers span a sample of about this many rows, at least this far apart. The few rows beyond
them go to the exact check, which costs less than a pass to find the farthest."""
HEADROOM = 1.15
"""They span this much more, which takes in nearly all of a light tail."""
SPARE_CHECKS = 3
CENTERS_PER_CHECK = 16
"""A finer frame pays once a row takes more exact costs than these few, and one for so many centres.
Ties need a few in any frame."""

PANEL_WORK = 6000
"""Bounds for each panel cost more than they save while scoring all centres takes less than this."""
GROUP_WORDS = 8
"""Shorter points share a bound among several panels, each of which costs little more than it."""
CACHED_WORDS = 1 << 17
"""Centres beyond this size leave the cache, so even a pass without bounds goes panel by panel."""

BLOCK_ROWS = 4096
"""Rows in a block: enough for the hardware to prefetch their bounds."""
PANEL_BLOCK_ROWS = 512
"""The same when searching by panel: enough to fill tiles, while the lists stay in cache."""
BLOCK_WORDS = 1 << 18
"""The most words of points and bounds in a block."""
PASSING_WORDS = 1 << 14
"""The same where points are packed, searched once and dropped: they should stay near the core."""
ROW_SCRATCH_WORDS = 16 + PANEL
"""What a row of a block takes beyond its point and bounds."""

SPARE_BYTES = 1 << 25
SPARE_ROW_BYTES = 16
"""With no limit given, the engine may take as much memory as X, plus these. Numba takes 200 MB."""
SCRATCH_PARTS = 8
"""The blocks of all threads may take one of so many parts of it, and the shards of sums another."""
