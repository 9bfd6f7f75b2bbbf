"""Labels rows block by block: loosen the bounds, search the rows that they leave, and decide."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ..._namespace import Array
from .block import Block, new_bounds, new_points
from .bounds import Drift, loosen
from .codebook import Codebook, blank_codebook, write_panels
from .filter import Frame, pack, word_layout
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
from .tuning import PANEL, PREFETCH_ROWS
from .verdict import decide


class _Workspace(NamedTuple):
    """What a thread writes to. What is kept between passes covers all blocks; the rest, one."""

    upper: Array
    lower: Array
    points: Array
    norms: Array
    lowest: Array
    found: Shortlist
    scratch: AllScratch | PanelScratch


class Labeller:
    """Finds nearest centres for one k. With `keeps_bounds`, each pass shortens the next."""

    def __init__(self, X: Array, frames: Frames, centers: Array, keeps_bounds: bool) -> None:
        (n, d), k = X.shape, len(centers)
        frame = frames.suited_to(centers)
        self._X, self._frame, self._keeps_bounds = X, frame, keeps_bounds
        self._has_bounds = False
        self._work = search_work(n, d, k)
        threads = threads_for(self._work)
        chosen = plan(X, word_layout(frame, d)[0], k, threads, keeps_bounds)
        rows, n_groups = chosen.block_rows, -(-k // chosen.group_size)
        self._block_rows, self._n_blocks = rows, -(-n // rows)
        order = np.arange(k)
        if keeps_bounds and n_groups > 1:
            order = group_alike(centers, frames.sample, frame, chosen.group_size)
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
            )
            for _ in range(threads)
        ]
        self._keeps_points = chosen.keeps_points

    def label(self, centers: Array, labels: Array, previous: Array) -> None:
        """Update `labels`, and leave in `previous` what they were. Both come from `new_labels`."""
        self._move_to(centers)
        if not self._has_bounds and previous is not labels:
            previous[:] = labels
        known = self._has_bounds, self._has_bounds and self._keeps_points
        shared = self._X, self._frame, self._book, self._drift, *known, labels, previous
        jobs = [partial(_label_blocks, *shared, workspace) for workspace in self._workspaces]
        share(self._n_blocks, self._work, jobs)
        self._has_bounds = self._keeps_bounds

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
    space: _Workspace,
    tasks: Tasks,
) -> None:
    found, size = space.found, len(space.lowest)
    for task in claim(tasks):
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
        decide(block, frame, book, found, count)


def _search(*arguments: object) -> int:
    """The search that the scratch memory is for. Only that one is compiled."""
    raise NotImplementedError


def _choose_search(*kinds: Any) -> Any:
    search: Any = search_panels if kinds[-1].instance_class is PanelScratch else search_all
    return search.py_func


overload(_search, jit_options=ROUTINE_OPTIONS, strict=False)(_choose_search)
