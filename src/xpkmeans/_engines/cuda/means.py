"""The update rule and the stopping test as kernels, so that iterations follow without the host."""

from collections.abc import Sequence

import cupy
import triton
import triton.language as tl

from ..._ops.data import Data
from ..._ops.namespace import Array
from ..base import ClusterStats, IterationStats, Lookahead, Update, read_figures
from . import driver, tiles
from .common import formula, load_rows, ordered_total

mean, direction = formula("mean"), formula("direction")
scatter_change, is_imprecise = formula("scatter_change"), formula("is_imprecise")
is_uneventful = formula("is_uneventful")

# A problem's line of `plan` is a `Lookahead`, which counts down.
N_LEFT, TOL, DISTORTION = map(tl.constexpr, range(len(Lookahead._fields)))
# Its line of `progress`: whether it waits for the host, and how many iterations it has fused.
IS_IDLE, N_DONE = map(tl.constexpr, range(2))
# Its line of `log`: `IterationStats`, the number of iterations before those, and their distortions.
N_MOVED = tl.constexpr(IterationStats._fields.index("n_moved"))
N_FIGURES = tl.constexpr(len(IterationStats._fields))


class CudaMeans:
    """Turns `stats` into the centres that follow `before`. Its arrays never move.

    A problem goes on to its means for as long as its plan allows and nothing happens that the
    algorithm must see. Then it is idle: further iterations change nothing.
    """

    def __init__(self, data: Data, stats: ClusterStats, before: Array, n_fixed: int = 0) -> None:
        """`before` is C-contiguous float64. It is written to only under a plan."""
        b = data.n_problems
        self._data, self._stats, self._n_fixed, self.before = data, stats, n_fixed, before
        self._means = cupy.empty_like(before)
        self._errors, self._flags = (cupy.empty(len(before), cupy.float64) for _ in range(2))
        self._plan = cupy.zeros((b, len(Lookahead._fields)), cupy.float64)
        self._log = cupy.empty((b, N_FIGURES.value + 1 + tiles.MOST_FUSED), cupy.float64)
        self.progress = cupy.zeros((b, 2), cupy.int32)

    def plan(self, centers: Array, ahead: Sequence[Lookahead]) -> int:
        """Start anew from `centers`. Returns how many iterations may be fused."""
        self.before[...] = centers
        self.progress.fill(0)
        lines = [one._replace(n_fused=min(one.n_fused, tiles.MOST_FUSED)) for one in ahead]
        if n_fused := max(one.n_fused for one in lines):
            self._plan[...] = self._data.put(lines, cupy.float64)
        return n_fused

    def measure(self) -> None:
        """Queue the means and the stopping test."""
        data, (anchors, offsets, scatter, weights, members, moved) = self._data, self._stats
        b, d = data.n_problems, anchors.shape[1]
        k = len(anchors) // b
        tile = tiles.AVERAGING | {
            "IS_SINGLE": data.dtype != data.wide,
            "HAS_UNIT_LENGTH": data.metric.has_unit_length,
        }
        driver.launch(
            write_means, driver.covering(k, tile, b), tile,
            anchors, offsets, scatter, weights, members, self.before,
            self._means, self._errors, self._flags, self._n_fixed, k, d,
        )  # fmt: skip
        driver.launch(
            finish_iteration, (1, 1, b), tiles.PER_ROW,
            self._errors, scatter, self._flags, members, moved.reshape(b),
            self._plan, self.progress, self._log, self._n_fixed, k,
        )  # fmt: skip

    def advance(self) -> None:
        """Queue the step to the means, for the problems that are not idle."""
        b, d = self._data.n_problems, self.before.shape[1]
        k = len(self.before) // b
        driver.launch(
            take_means, driver.covering(k * d, tiles.PER_ROW, b), tiles.PER_ROW,
            self._means, self.before, self.progress, k, d,
        )  # fmt: skip

    def read(self, centers: Array, n_fused: int = 0) -> Update:
        """The iteration at which each problem fell idle, on its way from `centers`."""
        means, first = self._means.astype(self._data.dtype), N_FIGURES.value + 1
        before = self.before.astype(centers.dtype) if n_fused else centers
        log = self._log[:, : first + n_fused].get()
        problems = read_figures(log[:, : N_FIGURES.value].T)
        fused = [line[first : first + int(line[N_FIGURES.value])] for line in log.tolist()]
        return Update(before, self._stats, means, self._errors, problems, fused, self._n_fixed)


@triton.jit
def _where(condition: tl.tensor, chosen: tl.tensor, other: tl.tensor) -> tl.tensor:
    return tl.where(condition, chosen, other)


@triton.jit
def _load_sums(sums: tl.tuple, columns: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Those columns of the anchors and the offsets. `write_means` puts `sums` together."""
    anchors, offsets, _, _, clusters, is_row, d = sums
    anchor = load_rows(anchors, clusters, is_row, columns, d)
    return anchor, load_rows(offsets, clusters, is_row, columns, d)


@triton.jit
def _mean(sums: tl.tuple, columns: tl.tensor) -> tl.tensor:
    _, _, weight, _, _, _, _ = sums
    anchor, offset = _load_sums(sums, columns)
    return mean(anchor, offset, tl.where(weight > 0, weight, 1.0))


@triton.jit
def _squared_mean(sums: tl.tuple, columns: tl.tensor) -> tl.tensor:
    center = _mean(sums, columns)
    return center * center


@triton.jit
def _scatter_change(sums: tl.tuple, columns: tl.tensor) -> tl.tensor:
    _, _, weight, means, clusters, is_row, d = sums
    anchor, offset = _load_sums(sums, columns)
    return scatter_change(load_rows(means, clusters, is_row, columns, d) - anchor, offset, weight)


@triton.jit
def write_means(
    anchors: tl.tensor,
    offsets: tl.tensor,
    scatter: tl.tensor,
    weights: tl.tensor,
    members: tl.tensor,
    before: tl.tensor,
    means: tl.tensor,
    errors: tl.tensor,
    flags: tl.tensor,
    n_fixed: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    IS_SINGLE: tl.constexpr,
    HAS_UNIT_LENGTH: tl.constexpr,
) -> None:
    """Write each cluster's rounded mean, its error about that, and whether it is imprecise."""
    clusters = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_row = clusters < k
    weight = tl.load(weights + clusters, mask=is_row, other=0.0)
    moves = (tl.load(members + clusters, mask=is_row, other=0.0) > 0) & (clusters >= n_fixed)
    sums = anchors, offsets, weight[:, None], means, clusters, is_row, d
    if HAS_UNIT_LENGTH:
        length = tl.sqrt(ordered_total(_squared_mean, sums, ROWS, d))[:, None]
    squares = tl.zeros((ROWS, COLUMNS), tl.float64)
    for first in range(0, d, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        center, old = _mean(sums, columns), load_rows(before, clusters, is_row, columns, d)
        if HAS_UNIT_LENGTH:
            epsilons = 2.0**-52, 2.0**-23 if IS_SINGLE else 2.0**-52
            center = direction(_where, center, length, old, epsilons)
        center = tl.where(moves[:, None], center, old)
        if IS_SINGLE:
            center = center.to(tl.float32).to(tl.float64)
        cells = means + clusters.to(tl.int64)[:, None] * d + columns[None, :]
        tl.store(cells, center, mask=is_row[:, None] & (columns < d)[None, :])
        squares += center * center
    tl.debug_barrier()  # other threads read those means next
    own = tl.load(scatter + clusters, mask=is_row, other=0.0)
    error = own + ordered_total(_scatter_change, sums, ROWS, d)
    tl.store(errors + clusters, error, mask=is_row)
    flag = is_imprecise(own, error, weight, tl.sum(squares, 1))
    tl.store(flags + clusters, flag.to(tl.float64), mask=is_row)


@triton.jit
def finish_iteration(
    errors: tl.tensor,
    scatter: tl.tensor,
    flags: tl.tensor,
    members: tl.tensor,
    moved: tl.tensor,
    plan: tl.tensor,
    progress: tl.tensor,
    log: tl.tensor,
    n_fixed: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Log the iteration, and let the problem fall idle unless the next may follow."""
    distortions = tl.zeros((ROWS,), tl.float64)
    scatters, imprecise, empty = distortions, distortions, distortions
    for first in range(0, k, ROWS):
        clusters = first + tl.arange(0, ROWS)
        is_row = clusters < k
        distortions += tl.load(errors + clusters, mask=is_row, other=0.0)
        scatters += tl.load(scatter + clusters, mask=is_row, other=0.0)
        imprecise += tl.load(flags + clusters, mask=is_row, other=0.0)
        count = tl.load(members + clusters, mask=is_row & (clusters >= n_fixed), other=1.0)
        empty += (count == 0).to(tl.float64)
    figures = (
        tl.sum(distortions, 0), tl.sum(scatters, 0), tl.sum(imprecise, 0), tl.sum(empty, 0),
        tl.load(moved),
    )  # fmt: skip
    was_idle, n_done = tl.load(progress + IS_IDLE) != 0, tl.load(progress + N_DONE)
    n_left = tl.load(plan + N_LEFT)
    goes_on = n_left > 0 and is_uneventful(tl.load(plan + DISTORTION), figures, tl.load(plan + TOL))
    tl.debug_barrier()  # every thread has read what one of them now writes
    if was_idle:
        tl.store(moved, tl.load(log + N_MOVED))
    elif goes_on:
        tl.store(log + N_FIGURES + 1 + n_done, figures[0])
        tl.store(plan + DISTORTION, figures[0])
        tl.store(plan + N_LEFT, n_left - 1)
        tl.store(progress + N_DONE, n_done + 1)
    else:
        for field in tl.static_range(N_FIGURES):
            tl.store(log + field, figures[field])
        tl.store(log + N_FIGURES, n_done.to(tl.float64))
        tl.store(plan + N_LEFT, 0.0)
        tl.store(progress + IS_IDLE, 1)


@triton.jit
def take_means(
    means: tl.tensor,
    before: tl.tensor,
    progress: tl.tensor,
    k: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Copy the means to `before`, as the next centres, unless the problem is idle."""
    cells = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    is_due = cells < tl.where(tl.load(progress + IS_IDLE) == 0, k.to(tl.int64) * d, 0)
    tl.store(before + cells, tl.load(means + cells, mask=is_due), mask=is_due)
