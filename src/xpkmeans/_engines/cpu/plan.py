"""How to go about rows of a given shape. No choice here can change a label."""

from typing import NamedTuple

from ..._data import Data
from . import tuning
from .pool import Call, Job, threads_for
from .simd.memory import LANES, SWEEP, round_up
from .tuning import PANEL


class Plan(NamedTuple):
    by_panel: bool
    """Whether to search only the panels that a row's bounds leave, or else all centres."""
    group_size: int
    """Centres under one lower bound: a multiple of PANEL."""
    keeps_points: bool
    """Whether the rows' coordinates are kept, or else packed again by every pass."""
    block_rows: int


def reading_work(n: int, d: int) -> int:
    return n * (tuning.ROW_WORK + tuning.READ_WORK * d)


def search_work(n: int, d: int, k: int) -> int:
    return reading_work(n, d) + n * k * (d + tuning.SCORE_WORK)


def repays_transposing(d: int, k: int) -> bool:
    return d <= min(tuning.TRANSPOSED_COLUMNS, tuning.TRANSPOSED_COLUMNS_PER_CENTER * k)


def unfiltered_work(n: int, d: int, k: int) -> int:
    if repays_transposing(d, k):
        columns = d + (2 if d < LANES else 6)  # to compare, and to add up eight partial sums
        return reading_work(n, 3 * d // 2) // 2 + n * k * columns * tuning.EXACT_WORK
    return n * k * (tuning.ROW_WORK + tuning.EXACT_WORK * d)


def repays_filter(n: int, d: int, k: int, keeps_bounds: bool) -> bool:
    scoring = tuning.FILTER_SHARE * (search_work(n, d, k) - reading_work(n, d))
    if keeps_bounds:
        reading = reading_work(n, int(tuning.SKIPPING_SHARE * d))
        filtered = tuning.SET_UP_WORK / tuning.TYPICAL_PASSES + reading + scoring
    else:  # it packs the rows and the centres, and reads the rows again for their costs
        filtered = tuning.SET_UP_WORK + 2 * reading_work(n + 2 * k, d) + scoring
    return filtered < unfiltered_work(n, d, k)


def repays_grouping(n: int, d: int, k: int) -> bool:
    return search_work(n, d, k) > tuning.GROUPING_WORK


def repays_neighbours(n: int, d: int, k: int) -> bool:
    return d <= tuning.NEIGHBOUR_COLUMNS and n >= tuning.NEIGHBOUR_ROWS * k


def spare_checks(d: int, k: int) -> float:
    """The exact costs for each row that take as long as a finer frame would add."""
    return tuning.SPARE_CHECKS + (1 + k / tuning.SCORES_PER_CHECK) * d / (d + tuning.CHECK_COLUMNS)


def spare_bytes(data: Data) -> int:
    """The memory for what only speeds the engine up."""
    plenty = data.X.nbytes + tuning.SPARE_BYTES + tuning.SPARE_ROW_BYTES * len(data.X)
    return int(plenty if data.spare_bytes is None else min(plenty, data.spare_bytes))


def cost_rows(d: int) -> int:
    """The rows in a task of `write_costs`."""
    return round_up(min(tuning.SCAN_VALUES // d + 1, tuning.BLOCK_ROWS), LANES)


def shards_for(n: int, d: int, k: int, spare: int) -> int:
    affordable = 1 + spare // tuning.SCRATCH_PARTS // (16 * k * (d + 9))
    repaid = min(tuning.SHARD_SUMS // (k * d), n // tuning.SHARD_ROWS)
    return max(1, min(tuning.MAX_SHARDS, repaid, affordable))


def parts_for(d: int, k: int, shards: int, threads: int) -> int:
    """Into how many parts the clusters of each shard are divided, to keep the threads busy."""
    return min(k, -(-(2 * threads - 1) // shards)) if d >= tuning.PARTED_COLUMNS else 1


def cluster_job(k: int, values: int, call: Call) -> Job:
    """For a kernel whose tasks are clusters, and read so many values."""
    work = reading_work(k, values)
    return Job(k, work, [call] * threads_for(work, is_repeated=True), tuning.BATCH_CLUSTERS)


def plan(n: int, words: int, k: int, threads: int, keeps_bounds: bool, spare: int) -> Plan:
    """`words` is the length of a point."""
    n_panels = -(-k // PANEL)
    if keeps_bounds:
        by_panel = n_panels > 2 and k * (words + tuning.SCORE_WORK) >= tuning.PANEL_WORK
    else:
        by_panel = k * words >= tuning.CACHED_WORDS or (n_panels > 2 and words >= tuning.LONG_WORDS)

    # Words a row that may outlive a pass. Points come first, if they leave a fair share.
    scratch = spare // tuning.SCRATCH_PARTS
    budget = (spare - 2 * scratch) // (4 * n)
    keeps_points = keeps_bounds and words + 1 <= budget * 2 // 3
    affordable = 1 + budget - (words + 1) * keeps_points if keeps_bounds else n_panels
    n_groups = min(n_panels * words // tuning.GROUP_WORDS, n_panels, affordable) if by_panel else 1

    # Long blocks fill the tiles. But a block should stay in cache, end soon enough for Ctrl-C,
    # and leave every thread a few.
    block_words = tuning.BLOCK_WORDS if by_panel or keeps_points else tuning.PASSING_WORDS
    allowed_words = max(scratch // (4 * threads), 4 * tuning.PASSING_WORDS)
    rows = min(
        tuning.PANEL_BLOCK_ROWS if by_panel else tuning.BLOCK_ROWS,
        block_words // (words + n_groups),
        allowed_words // (words + n_groups + tuning.ROW_SCRATCH_WORDS),
        tuning.MOST_TASK_WORK // (k * words),
        n // (4 * threads),
    )
    rows = round_up(max(rows, 1), SWEEP)
    # Each block has a few spare rows.
    if keeps_bounds:
        room = 1 + budget * rows // (rows + LANES) - (words + 1) * keeps_points
        n_groups = max(min(n_groups, room), 1)
    return Plan(by_panel, PANEL * -(-n_panels // n_groups), keeps_points, rows)
