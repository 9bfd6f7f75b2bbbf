"""How to go about rows of a given shape. No choice here can change a label."""

from typing import NamedTuple

from ..._namespace import Array
from . import tuning
from .simd.memory import SWEEP, round_up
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


def shards_for(n: int, d: int, k: int) -> int:
    return max(1, min(tuning.MAX_SHARDS, tuning.SHARD_SUMS // (k * d), n // tuning.SHARD_ROWS))


def plan(X: Array, words: int, k: int, threads: int, keeps_bounds: bool) -> Plan:
    """`words` is the length of a point."""
    n, n_panels = len(X), -(-k // PANEL)
    if keeps_bounds:
        by_panel = n_panels > 2 and k * (words + tuning.SCORE_WORK) >= tuning.PANEL_WORK
    else:
        by_panel = k * words >= tuning.CACHED_WORDS

    # Bytes a row that may outlive a pass. Points come first, if they leave a fair share.
    budget = (X.nbytes + tuning.SPARE_BYTES) // n + tuning.SPARE_ROW_BYTES
    keeps_points = keeps_bounds and 4 * words <= budget * 2 // 3
    affordable = (budget - 4 * words * keeps_points) // 4 if keeps_bounds else n_panels
    n_groups = min(n_panels * words // tuning.GROUP_WORDS, n_panels, affordable) if by_panel else 1

    # Long blocks fill the tiles. But a block should stay in cache, end soon enough for Ctrl-C,
    # and leave every thread a few.
    block_words = tuning.BLOCK_WORDS if by_panel or keeps_points else tuning.PASSING_WORDS
    block_words = min(block_words, tuning.ALL_BLOCKS_WORDS // threads)
    rows = min(
        tuning.PANEL_BLOCK_ROWS if by_panel else tuning.BLOCK_ROWS,
        block_words // (words + n_groups),
        tuning.WORK_PER_PAUSE // (k * words),
        n // (4 * threads),
    )
    rows = round_up(max(rows, 1), SWEEP)
    return Plan(by_panel, PANEL * -(-n_panels // n_groups), keeps_points, rows)
