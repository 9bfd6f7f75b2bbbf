"""Upper estimates of the memory that the algorithm holds beside its engine."""

from .._ops.csr import row_values
from .._ops.grouping import COPY_ELEMENTS
from .._ops.pairwise import TABLE_ELEMENTS
from .balancing import stage_sizes
from .limits import MOST_POOL
from .refinement.breathing import misfit_shape, most_added
from .refinement.merging import MOST_MERGED
from .restarts import FitOptions
from .seeding.greedy import pool_size
from .seeding.thinning import count_seeds
from .silhouette import SUMS

# Bytes for each row: labels, costs and running totals, of which a phase holds a few at a time.
_ASSIGN_ROW = 20
_RANK_ROW = 28
_LLOYD_ROW = 28
_SEEDING_ROW = 44
_DEEP_ROW = 72
_LINE_ROW = 320
_LIMITS_ROW = 56
_POOL_ROW = 640
_EVALUATION_ROW = 80
_SAMPLED_ROW = 96
WEIGHT_ROW = 24
# Bytes for each of the k x d values: centres, statistics and their temporaries.
_CENTER_VALUE = 96
# The same for a centre that a breath adds, with what the engine holds for it.
_ADDED_VALUE = 300
# Bytes for each value of a table of distances, or of rows that are taken out of X.
_TABLE_VALUE = 48


def assign_bytes(n: int, d: int, k: int, is_weighted: bool = False, n_nearest: int = 1) -> int:
    row = _ASSIGN_ROW + WEIGHT_ROW * is_weighted + _RANK_ROW * (n_nearest - 1)
    return row * n + _CENTER_VALUE * k * d


def limits_bytes(n: int) -> int:
    """Beside what `balancing` holds for each row, and its samples."""
    return _POOL_ROW * min(n, MOST_POOL)


def limited_assign_bytes(n: int, d: int, k: int) -> int:
    samples = _sample_bytes(max([0, *stage_sizes(n, d, k)[:-1]]), d, is_single=False)
    return _LIMITS_ROW * n + _CENTER_VALUE * k * d + limits_bytes(n) + samples


def evaluation_bytes(n: int, d: int, k: int) -> int:
    sums = min(SUMS, n * max(k + 1, d))
    return _EVALUATION_ROW * n + _CENTER_VALUE * k * d + _TABLE_VALUE * (sums + min(n, 512) ** 2)


def fit_bytes(
    n: int,
    d: int,
    options: FitOptions,
    is_weighted: bool,
    is_single: bool,
    n_stored: int | None = None,
) -> int:
    k, init, is_deep = options.k, options.seeding, options.refine is True
    width = row_values(n, d, n_stored)
    row, values, extra = _LLOYD_ROW, min(COPY_ELEMENTS // 2, n * width), 0
    if init == "auto" and (count := count_seeds(n, d, n_stored, k)) > k:
        k, values = count, max(values, count * count)
    if init is not None:
        row = _SEEDING_ROW
    if init in ("auto", "k-means++", "k-means||"):
        size = pool_size(n, d, n_stored, k)
        values = max(values, size * (width + 2) + min(TABLE_ELEMENTS, (k + 12) * size))
    if init == "auto" or is_deep:  # samples of the clusters to split, and the table of merges
        values = max(
            values, min(TABLE_ELEMENTS, max(max(96 * width, 2 * d) * (k // 2 + 3), 3 * k * k))
        )
        n_misfits, n_seeds = misfit_shape(n, d, options.k)
        extra = _ADDED_VALUE * max(most_added(options.k), n_seeds) * d
        extra += _sample_bytes(n_misfits, width, is_single)
    starts = (options.head_start(n, d, n_stored, has_seeds) for has_seeds in (False, True))
    n_sampled = max((start.n_rows for start in starts if start), default=0)
    if options.limits is not None:
        n_sampled = max([n_sampled, *stage_sizes(n, d, k)[:-1]])
        row, extra = _LIMITS_ROW, extra + limits_bytes(n)
    extra += _sample_bytes(n_sampled, width, is_single)
    if is_deep:
        row, k = _LINE_ROW if d == 1 else _DEEP_ROW, 2 * k
        values = max(values, min(TABLE_ELEMENTS // 2, n * (k + d)), min(k, MOST_MERGED) ** 2 // 2)
    if init == "k-means||":
        # A round's candidates are dense, and all are in the form of a sample.
        k = max(k, 32) * (1 + -(-7 * width // d))
    return (
        (row + WEIGHT_ROW * is_weighted) * n + _CENTER_VALUE * k * d + _TABLE_VALUE * values + extra
    )


def _sample_bytes(n_rows: int, width: int, is_single: bool) -> int:
    """Rows that are gathered from shards are copied twice."""
    return n_rows * (2 * width * (4 if is_single else 8) + _SAMPLED_ROW)
