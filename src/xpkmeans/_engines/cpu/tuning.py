"""Sizes, thresholds and the cost model that uses them. Nothing here can change a label."""

from typing import NamedTuple

from ..._ops.data import Data
from ..._runtime.simd.memory import LANES, SWEEP, round_up
from ..._runtime.simd.primitive import IS_ARM, VECTOR_BITS
from ..._runtime.threads import TYPICAL_PASSES, WORK_PER_PAUSE, Call, Job, threads_for

PANEL = 16 if IS_ARM else VECTOR_BITS // 16
"""The centres in a panel, and the width of a tile: two registers of float32, or four on NEON."""
TILE_ROWS = 6
"""The rows in a tile. Its twelve sums and their operands fill x86's 16 registers."""

# Work is counted in multiply-adds of a tile, of which a core does some 2^35 a second.
READ_WORK = 16
"""The work to fetch and convert one value of X."""
SCORE_WORK = 4
"""The work of a score beyond its dot product."""
ROW_WORK = 128
"""The fixed work of a row, however short."""
EXACT_WORK = 4
"""The work of one column of a float64 distance."""
FILTER_SHARE = 0.5
"""The share of a score's work that remains with integer coordinates, or with bounds."""
SKIPPING_SHARE = 0.25
"""The share of the work of reading that remains once rows are packed and some are skipped."""
SET_UP_WORK = 20 << 20
"""The time that Python takes to prepare the filter, as work."""
MOST_TASK_WORK = WORK_PER_PAUSE // 8
"""Keeps tasks short, since at a pause the threads wait for each other's last task."""
OVERLAP_WORK = 1 << 22
"""Fits with shorter passes, on a thread each, would spend them waiting for each other's Python."""
MAX_FUSED_ITERATIONS = 255
"""The most iterations between two returns to Python, however small they are."""

SCAN_VALUES = 1 << 16
"""Values in a task of a plain pass over X: long enough for the hardware to prefetch."""

SHARDS_PER_THREAD = 8
"""Enough for a thread that is late to leave its work to the others."""
SHARD_SUMS = 1 << 17
"""The most sums in all shards together, since every iteration adds them up."""
SHARD_ROWS = 1 << 12
"""The fewest rows in a shard."""
PARTED_COLUMNS = 16
"""Where shards are too few, threads divide the clusters, if rows are at least this long."""
BATCH_CLUSTERS = 16
"""Clusters that a thread updates at a time: enough for their outputs to fill cache lines."""
ROUND_VALUES = 1 << 28
"""The accumulator reads X in rounds of this many values. Ctrl-C is handled between them."""

GROUPING_WORK = 1 << 25
"""Smaller passes gain less from grouping the centres than Python takes to do it."""
LANDMARKS = 32
"""Centres are grouped by their distances to this many rows. Six times as many gain 1%."""
SPLIT_ROUNDS = 3
"""Rounds of 2-means in each bisection of the centres. More do not make tighter panels."""

MAX_QUANTISATION_ERROR = 1 / 256
"""The largest quantisation error, as a share of a typical row's distance from the origin. With
more, so many rows need a recheck that float32 is faster."""
ROWS_PER_SAMPLE = 128
FEWEST_SAMPLES = 9
MOST_SAMPLES = 63
"""The size of the sample for the filter's origin. Sorting a row costs as much as labelling 20."""
RADIUS_THRIFT = 32
RADIUS_STRIDE = 8
RADIUS_VALUES = 1 << 18
"""The integer range covers a sample of the rows, and each row beyond it takes k exact distances. A
sample of sqrt(n k / thrift) rows balances the two costs; the other two limit its memory."""
HEADROOM = 1.15
"""The range exceeds the sample's by this factor, which takes in nearly all of a light tail."""
CENTER_SCALE_COLUMNS = 32
CENTER_HEADROOM = 1.4
MAX_CENTER_SCALE = 32
"""From this many columns on, centres may lie much nearer the origin than rows, and get a larger
scale. It leaves them this much headroom, and gains nothing beyond the maximum."""
BASE_RECHECKS = 0.2
SCORES_PER_RECHECK = 100
RECHECK_COLUMNS = 64
"""What a more precise quantiser adds to a row's time, in exact distances: the base, one for the
longer points, and one per so many scores. A distance has the overhead of so many columns."""
INITIAL_BUDGET_SHARE = 1 / 16
"""A pass starts with the recheck budget of this share of its rows."""
REGROUP_SHARE = 0.8
"""Centres are regrouped if their first move makes this share of the bounds fail."""

NEIGHBOUR_COLUMNS = 64
NEIGHBOUR_ROWS = 256
"""Centres with more columns have no near neighbours. The search for them takes k exact distances a
centre, so clusters must have this many rows."""
PANEL_WORK = 3000
"""Below this much work a row, Yinyang's bounds cost more than they save."""
GROUP_WORDS = 4
"""Shorter points share a bound among several panels, since a panel costs hardly more than one."""
CACHED_WORDS = 1 << 17
"""Centres beyond this size leave the cache, so even a pass without bounds goes panel by panel."""
LONG_WORDS = 128
"""Points this long also go panel by panel: their many rechecks then rescore few panels."""

SKETCH_WIDTHS = 8, 16, 32, 64
SKETCH_THRIFT = 3
"""The coordinates that a sketch may have, up to 1 / this of a row's."""
SKETCHED_CENTERS = 1024
SKETCHED_ROWS = 1 << 13
SKETCHED_COLUMNS = 1 << 14
"""Sketches repay their set-up from so many centres and rows on, and fit 16 bits up to so many
columns."""
AXIS_SAMPLES = 512
"""The centres from which the principal directions are found."""
LEAST_SKETCHED_SHARE = 0.6
"""Directions that hold less of the variance rule out too few centres to be worth a trial."""
SCATTERED_WORK = 2
"""How much longer a panel takes for a few rows here and there than for all."""
SKETCH_BLOCK_WORDS = 1 << 20
"""The most bounds in a block that has one for each panel."""

RANKED_ROWS = 48
RANKED_SCORES = 1 << 16
"""A block of `ranking` has up to this many rows, or as many as have this many scores."""
MINIMA_PER_RANK = 3
"""Among this many sets for each wanted centre, few of the nearest share a set."""

UNFILTERED_VALUES = 1 << 12
"""The rows in a task of `ExactLabeller`, times (d + k)."""
TRANSPOSED_COLUMNS = 128
TRANSPOSED_COLUMNS_PER_CENTER = 12
"""`ExactLabeller` transposes rows up to these lengths. Longer ones would not stay in the cache, or
take longer to transpose than the sums across lanes that this saves."""
BLOCK_ROWS = 2048
"""Rows in a block: enough for the hardware to prefetch their bounds."""
PANEL_BLOCK_ROWS = 512
"""The same when searching by panel: enough to fill tiles, while the lists stay in cache."""
BLOCK_WORDS = 1 << 18
"""The most words of points and bounds in a block."""
PASSING_WORDS = 1 << 13
"""The same where points are packed, searched once and dropped: they should stay in L1 or L2."""
ROW_SCRATCH_WORDS = 16 + PANEL
"""The scratch words for each row of a block, beyond its point and bounds."""

SPARE_BYTES = 1 << 25
SPARE_ROW_BYTES = 16
"""With no limit given, the engine may take as much memory as X, plus these. Numba takes 200 MB."""
SCRATCH_PARTS = 8
"""The threads' blocks may take 1 / this of that memory, and the accumulator's shards as much."""


class SearchLayout(NamedTuple):
    """How the filter's passes are laid out."""

    by_panel: bool
    """Whether to search only the panels whose bounds fail (Yinyang), or all centres (Hamerly)."""
    group_size: int
    """Centres under one lower bound: a multiple of PANEL."""
    keeps_points: bool
    """Whether the rows' coordinates are kept, or else packed again by every pass."""
    block_rows: int


def reading_work(n: int, d: int) -> int:
    return n * (ROW_WORK + READ_WORK * d)


def search_work(n: int, d: int, k: int) -> int:
    return reading_work(n, d) + n * k * (d + SCORE_WORK)


def should_transpose(d: int, k: int) -> bool:
    return d <= min(TRANSPOSED_COLUMNS, TRANSPOSED_COLUMNS_PER_CENTER * k)


def unfiltered_work(n: int, d: int, k: int) -> int:
    if should_transpose(d, k):
        columns = d + (2 if d < LANES else 6)  # to compare, and to add up eight partial sums
        return reading_work(n, 3 * d // 2) // 2 + n * k * columns * EXACT_WORK
    return n * k * (ROW_WORK + EXACT_WORK * d)


def should_filter(n: int, d: int, k: int, keeps_bounds: bool) -> bool:
    scoring = FILTER_SHARE * (search_work(n, d, k) - reading_work(n, d))
    if keeps_bounds:
        reading = reading_work(n, int(SKIPPING_SHARE * d))
        filtered = SET_UP_WORK / TYPICAL_PASSES + reading + scoring
    else:  # it packs the rows and the centres, and reads the rows again for their costs
        filtered = SET_UP_WORK + 2 * reading_work(n + 2 * k, d) + scoring
    return filtered < unfiltered_work(n, d, k)


def should_group(n: int, d: int, k: int) -> bool:
    return search_work(n, d, k) > GROUPING_WORK


def should_find_neighbours(n: int, d: int, k: int) -> bool:
    return d <= NEIGHBOUR_COLUMNS and n >= NEIGHBOUR_ROWS * k


def may_sketch(n: int, d: int, k: int) -> bool:
    return k >= SKETCHED_CENTERS and n >= SKETCHED_ROWS and d <= SKETCHED_COLUMNS


def sketched_work(d: int, k: int, width: int, open_share: float) -> float:
    """A row's work with sketches of that width, which leave that share of the panels open."""
    return (k + d) * (width + SCORE_WORK) + SCATTERED_WORK * (open_share * k + PANEL) * d


def recheck_allowance(d: int, k: int) -> float:
    """The exact distances a row that take as long as a more precise quantiser would add."""
    return BASE_RECHECKS + (1 + k / SCORES_PER_RECHECK) * d / (d + RECHECK_COLUMNS)


def spare_bytes(data: Data) -> int:
    """The memory that may go to what is optional: packed rows, extra bounds and shards."""
    plenty = data.X.nbytes + SPARE_BYTES + SPARE_ROW_BYTES * len(data.X)
    return int(plenty if data.spare_bytes is None else min(plenty, data.spare_bytes))


def cost_rows(d: int) -> int:
    """The rows in a task of `write_costs`."""
    return round_up(min(SCAN_VALUES // d + 1, BLOCK_ROWS), LANES)


def shards_for(n: int, n_sums: int, threads: int, spare: int) -> int:
    affordable = 1 + spare // SCRATCH_PARTS // (8 * n_sums)
    useful = min(SHARD_SUMS // n_sums, n // SHARD_ROWS)
    return max(1, min(SHARDS_PER_THREAD * threads if threads > 1 else 1, useful, affordable))


def parts_for(d: int, k: int, shards: int, threads: int) -> int:
    """Into how many parts the clusters of each shard are divided, to keep the threads busy."""
    return min(k, -(-(2 * threads - 1) // shards)) if d >= PARTED_COLUMNS else 1


def cluster_job(k: int, values: int, call: Call) -> Job:
    """A job with a task for each cluster, which reads that many values."""
    work = reading_work(k, values)
    return Job(k, work, [call] * threads_for(work, is_repeated=True), BATCH_CLUSTERS)


def choose_layout(
    n: int, words: int, k: int, threads: int, keeps_bounds: bool, spare: int, is_sketched: bool
) -> SearchLayout:
    """The fastest layout that fits `spare` bytes. `words` is the length of a packed row."""
    n_panels = -(-k // PANEL)
    if keeps_bounds:
        by_panel = n_panels > 2 and k * (words + SCORE_WORK) >= PANEL_WORK
    else:
        by_panel = k * words >= CACHED_WORDS or (n_panels > 2 and words >= LONG_WORDS)

    by_panel |= is_sketched

    # The words a row that may be kept between passes. Points get them first, up to two thirds.
    scratch = spare // SCRATCH_PARTS
    budget = (spare - 2 * scratch) // (4 * n)
    keeps_points = keeps_bounds and words + 1 <= budget * 2 // 3
    affordable = 1 + budget - (words + 1) * keeps_points if keeps_bounds else n_panels
    n_groups = min(n_panels * words // GROUP_WORDS, n_panels, affordable) if by_panel else 1

    # Long blocks fill the tiles. But a block should stay in cache, end soon enough for Ctrl-C,
    # and leave every thread a few.
    block_words = BLOCK_WORDS if by_panel or keeps_points else PASSING_WORDS
    allowed_words = max(scratch // (4 * threads), 4 * PASSING_WORDS)
    row_words = words + (n_panels if is_sketched else n_groups)
    rows = min(
        PANEL_BLOCK_ROWS if by_panel else BLOCK_ROWS,
        (SKETCH_BLOCK_WORDS if is_sketched else block_words) // row_words,
        allowed_words // (row_words + ROW_SCRATCH_WORDS),
        MOST_TASK_WORK // (k * (SKETCH_WIDTHS[1] if is_sketched else words)),
        n // (4 * threads),
    )
    rows = round_up(max(rows, 1), SWEEP)
    # Each block has a few spare rows.
    if keeps_bounds:
        room = 1 + budget * rows // (rows + LANES) - (words + 1) * keeps_points
        n_groups = max(min(n_groups, room), 1)
    return SearchLayout(by_panel, PANEL * -(-n_panels // n_groups), keeps_points, rows)
