"""Labels rows block by block: loosen the bounds, search the rows that they leave, and decide."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ..._namespace import Array
from .block import Block, new_bounds, new_points
from .bounds import Drift, loosen
from .codebook import Codebook, blank_codebook, write_panels
from .exact import exact_cost
from .filter import HUGE, Frame, pack, word_layout
from .frames import Frames
from .grouping import group_alike
from .jit import ROUTINE_OPTIONS, kernel
from .plan import plan, reading_work, search_work
from .pool import Tasks, claim, share, threads_for
from .search_all import AllScratch, new_all_scratch, search_all
from .search_panels import PanelScratch, new_panel_scratch, search_panels
from .shortlist import Shortlist, new_shortlist
from .simd.memory import SWEEP, aligned_zeros
from .simd.rows import prefetch_row
from .tuning import CENTERS_PER_CHECK, PANEL, PREFETCH_ROWS, SPARE_CHECKS
from .verdict import decide

_NO_COSTS = np.empty(0)


class _Workspace(NamedTuple):
    """What a thread writes to. What is kept between passes covers all blocks; the rest, one."""

    upper: Array
    lower: Array
    points: Array
    norms: Array
    lowest: Array
    found: Shortlist
    scratch: AllScratch | PanelScratch
    credit: Array
    """(1,): the exact costs that this pass may yet take. Below 0, the frame is too coarse."""


class Labeller:
    """Finds nearest centres for one k. With `keeps_bounds`, each pass shortens the next."""

    def __init__(self, X: Array, frames: Frames, keeps_bounds: bool, spare: int) -> None:
        self._X, self._frames, self._keeps_bounds, self._spare = X, frames, keeps_bounds, spare
        self._untried: list[Frame] = []
        self._workspaces: list[_Workspace] = []
        self._has_bounds = False

    def label(
        self, centers: Array, labels: Array, previous: Array, costs: Array = _NO_COSTS
    ) -> None:
        """Update `labels`, and leave in `previous` what they were. Both come from `new_labels`."""
        if self._has_bounds:
            self._move_to(centers)
            # A centre that has left the frame's range would be a candidate for every row.
            has_left = self._untried and self._book.half_floors.min() < -HUGE / 4
            if not has_left:
                if not self._pass(labels, previous, costs) and self._untried:
                    self._has_bounds = False
                return
            self._untried = []
        if previous is not labels:
            previous[:] = labels
        self._untried = self._untried or self._frames.suited_to(centers)
        while True:
            self._set_up(self._untried.pop(0), centers)
            self._move_to(centers)
            if self._pass(labels, previous, costs) or not self._untried:
                break
        self._has_bounds = self._keeps_bounds

    def _set_up(self, frame: Frame, centers: Array) -> None:
        (n, d), k, keeps_bounds = self._X.shape, len(centers), self._keeps_bounds
        self._frame, self._has_bounds, self._workspaces = frame, False, []
        self._work = search_work(n, d, k)
        threads = threads_for(self._work)
        chosen = plan(n, word_layout(frame, d)[0], k, threads, keeps_bounds, self._spare)
        rows, n_groups = chosen.block_rows, -(-k // chosen.group_size)
        self._block_rows, self._n_blocks = rows, -(-n // rows)
        order = np.arange(k)
        if keeps_bounds and n_groups > 1:
            order = group_alike(centers, self._frames.sample, frame, chosen.group_size)
        self._book = blank_codebook(order, d, frame, chosen.group_size)
        by_group = n_groups, chosen.group_size // PANEL
        self._drift = Drift(np.zeros(k, np.float32), np.zeros(by_group, np.float32))

        bounds = new_bounds(self._n_blocks, rows, n_groups) if keeps_bounds else None
        points = new_points(self._n_blocks, rows, d, frame) if chosen.keeps_points else None
        self._workspaces = [
            _Workspace(
                *(bounds or new_bounds(1, rows, n_groups)),
                *(points or new_points(1, rows, d, frame)),
                aligned_zeros((rows,)),
                new_shortlist(rows),
                new_panel_scratch(rows) if chosen.by_panel else new_all_scratch(self._book),
                np.zeros(1),
            )
            for _ in range(threads)
        ]
        self._keeps_points = chosen.keeps_points

    def _pass(self, labels: Array, previous: Array, costs: Array) -> bool:
        """False if the frame proves too coarse. A pass without bounds then stops part way."""
        allowance = SPARE_CHECKS + len(self._book.centers) / CENTERS_PER_CHECK
        known = self._has_bounds, self._has_bounds and self._keeps_points
        shared = self._X, self._frame, self._book, self._drift, *known, labels, previous, costs
        job = partial(_label_blocks, *shared, allowance if self._untried else np.inf)
        for workspace in self._workspaces:
            workspace.credit[0] = allowance * self._block_rows
        share(self._n_blocks, self._work, [partial(job, each) for each in self._workspaces])
        return all(workspace.credit[0] >= 0 for workspace in self._workspaces)

    def drop_bounds(self, rows: Array) -> None:
        """Forget what is known of rows that were given other labels."""
        blocks, rows = np.divmod(rows, self._block_rows)
        self._workspaces[0].lower[blocks, :, rows] = 0
        self._workspaces[0].upper[blocks, rows] = np.inf

    def _move_to(self, centers: Array) -> None:
        work = 4 * reading_work(*centers.shape)  # to measure, pack, copy and transpose
        job = partial(write_panels, centers, self._frame, self._book, self._drift)
        share(len(self._book.panels), work, [job] * threads_for(work))


def new_labels(n: int) -> Array:
    """Zeros for n rows, and enough more that kernels can take whole vectors."""
    return np.zeros(n + SWEEP, np.int32)


@kernel
def _label_blocks(
    X: Array,
    frame: Frame,
    book: Codebook,
    drift: Drift,
    has_bounds: bool,
    has_points: bool,
    labels: Array,
    previous: Array,
    costs: Array,
    allowance: float,
    space: _Workspace,
    tasks: Tasks,
) -> None:
    found, size = space.found, len(space.lowest)
    for task in claim(tasks):
        if space.credit[0] < 0 and not has_bounds:
            continue
        first = task * size
        count = min(size, len(X) - first)
        bounds, points = task % len(space.upper), task % len(space.points)
        block = Block(
            X[first:],
            labels[first:],
            count,
            has_bounds,
            space.upper[bounds],
            space.lower[bounds],
            space.lowest,
            space.points[points],
            space.norms[points],
        )
        if has_bounds:
            count = loosen(block, drift, previous[first:], found.rows)
        else:
            for row in range(count):
                found.rows[row] = row
        for place in range(0 if has_points else count):
            prefetch_row(block.X, found.rows[place + PREFETCH_ROWS])
            row = found.rows[place]
            block.norms[row] = pack(block.X, row, frame, block.points, row)
        count = _search(block, frame, book, found, count, space.scratch)
        space.credit[0] += allowance * block.n_rows - decide(block, frame, book, found, count)
        for row in range(first, first + block.n_rows if len(costs) else 0):
            costs[row] = exact_cost(X, row, book.centers, labels[row])


def _search(*arguments: object) -> int:
    """The search that the scratch memory is for. Only that one is compiled."""
    raise NotImplementedError


def _choose_search(*kinds: Any) -> Any:
    search: Any = search_panels if kinds[-1].instance_class is PanelScratch else search_all
    return search.py_func


overload(_search, jit_options=ROUTINE_OPTIONS, strict=False)(_choose_search)
