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
EXACT_WORK = 4
"""What a column of an exact cost takes."""
FILTER_SHARE = 0.5
"""What a score takes in the filter's integers, or on average with bounds."""
SKIPPING_SHARE = 0.25
"""What a value takes to read once it is packed, and some rows are skipped."""
SET_UP_WORK = 20 << 20
"""What Python takes to prepare a filter, while the other threads wait."""
TYPICAL_PASSES = 16
"""The passes of a run of Lloyd's iteration, which share that."""
WORK_PER_THREAD = 3 << 19
"""What it costs to prepare a thread's scratch and call, and to wake it."""
LINGERING_SPINS = 1 << 13
"""How long a helper waits before it sleeps: on x86, some 0.2 ms, or Python's share of a pass."""
SELFISH_SPINS = 1 << 10
"""How long a thread waits before it offers its core to another."""
WORK_PER_PAUSE = 1 << 33
"""The threads stop this often, so that Python hears Ctrl-C."""
MOST_TASK_WORK = WORK_PER_PAUSE // 8
"""At a pause they wait for each other's last task."""
MOST_STRIDE = 255
"""The iterations between two visits to Python, however small they are."""

SCAN_VALUES = 1 << 16
"""Values in a task of a plain pass over X: long enough for the hardware to prefetch."""
PREFETCH_BYTES = 1 << 11
LEAST_PREFETCH_ROWS = 4
MOST_PREFETCH_ROWS = 16
"""How far ahead in a list of rows to prefetch."""

MAX_SHARDS = 16
"""More threads than this divide the clusters among them instead."""
SHARD_SUMS = 1 << 15
"""Shards of rows keep their own sums, to work in parallel. Every step adds up this many at most."""
SHARD_ROWS = 1 << 12
"""The fewest rows that repay a shard."""
PARTED_COLUMNS = 16
"""Where shards are too few, threads divide the clusters, if rows are at least this long."""
BATCH_CLUSTERS = 16
"""Clusters that a thread updates at a time: enough for their figures to fill cache lines."""
ROUND_VALUES = 1 << 28
"""Sums take X in rounds of so many values, between which Ctrl-C is heard."""

GROUPING_WORK = 1 << 25
"""Smaller passes gain less from grouping the centres than Python takes to do it."""
LANDMARKS = 32
"""Rows by whose distances centres are grouped. Six times as many gain 1%."""
SPLIT_ROUNDS = 3
"""Rounds of 2-means in each bisection of the centres. More do not make tighter panels."""

MAX_BLUR = 1 / 256
"""Rounding to integers may change distances by this share of a typical row's distance from the
origin. With more, so many rows need an exact check that float32 is faster."""
ROWS_PER_SAMPLE = 128
FEWEST_SAMPLES = 9
MOST_SAMPLES = 63
"""The rows that place the filter's origin. Sorting one costs as much as labelling twenty."""
RADIUS_THRIFT = 32
RADIUS_STRIDE = 8
RADIUS_VALUES = 1 << 18
"""Integers span a sample of the rows, and the few beyond it take k exact costs each. A sample of
sqrt(n k / thrift) rows balances the two costs; the stride and the values limit its memory."""
HEADROOM = 1.15
"""They span this much more, which takes in nearly all of a light tail."""
FINE_COLUMNS = 32
FINE_HEADROOM = 1.4
MOST_FINENESS = 32
"""From so many columns on, centres may lie much nearer the origin than rows, and get finer
integers. They have this much room to spread, and gain nothing from being finer than that."""
SPARE_CHECKS = 0.2
SCORES_PER_CHECK = 100
CHECK_COLUMNS = 64
"""A finer frame costs a row as much as the first number of exact costs, one more for its longer
points, and one for so many scores. An exact cost has the overhead of this many columns."""
CREDIT_SHARE = 1 / 16
"""A pass may waste ahead of time the exact costs that this share of its rows allow."""
VOID_SHARE = 0.8
"""Centres are grouped anew if their first move makes this share of the bounds fail."""

NEIGHBOUR_COLUMNS = 64
NEIGHBOUR_ROWS = 256
"""Centres with more columns have no near neighbours. Finding them takes k exact costs for each,
which clusters of so many rows repay."""
PANEL_WORK = 3000
"""Bounds for each panel cost more than they save while scoring all centres takes less than this."""
GROUP_WORDS = 4
"""Shorter points share a bound among several panels, each of which costs little more than it."""
CACHED_WORDS = 1 << 17
"""Centres beyond this size leave the cache, so even a pass without bounds goes panel by panel."""
LONG_WORDS = 128
"""So it does for points this long: they have many close calls, which then rescore few panels."""

UNFILTERED_VALUES = 1 << 12
"""The rows that `unfiltered` takes at a time, times their length plus the number of centres."""
TRANSPOSED_COLUMNS = 128
TRANSPOSED_COLUMNS_PER_CENTER = 12
"""It gives each lane a row of at most these lengths. Longer ones would not stay in the cache, or
take longer to transpose than the sums across lanes that this spares."""
BLOCK_ROWS = 2048
"""Rows in a block: enough for the hardware to prefetch their bounds."""
PANEL_BLOCK_ROWS = 512
"""The same when searching by panel: enough to fill tiles, while the lists stay in cache."""
BLOCK_WORDS = 1 << 18
"""The most words of points and bounds in a block."""
PASSING_WORDS = 1 << 13
"""The same where points are packed, searched once and dropped: they should stay near the core."""
ROW_SCRATCH_WORDS = 16 + PANEL
"""What a row of a block takes beyond its point and bounds."""

SPARE_BYTES = 1 << 25
SPARE_ROW_BYTES = 16
"""With no limit given, the engine may take as much memory as X, plus these. Numba takes 200 MB."""
SCRATCH_PARTS = 8
"""The blocks of all threads may take one of so many parts of it, and the shards of sums another."""
