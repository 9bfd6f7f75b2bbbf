"""Labels rows block by block: loosen the bounds, search the rows that they leave, and decide."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ..._namespace import Array
from . import tuning
from .bounds import Block, Drift, loosen
from .codebook import Codebook, blank_codebook, order_by_nearness, write_panels
from .filter import Frame
from .jit import kernel
from .pool import Tasks, claim, share, threads_for
from .search_all import AllScratch, new_all_scratch, search_all
from .search_panels import PanelScratch, new_panel_scratch, search_panels
from .shortlist import Shortlist, new_shortlist
from .simd.memory import LANES, aligned_zeros, round_up
from .verdict import decide


class _Workspace(NamedTuple):
    """What one thread writes to."""

    upper: Array
    lower: Array
    """Bounds by block, shared by all threads; or one block's, if they are not kept."""
    lowest: Array
    point: Array
    found: Shortlist
    scratch: AllScratch | PanelScratch


class Labeller:
    """Finds nearest centres for one k. With `keeps_bounds`, each pass shortens the next."""

    def __init__(self, X: Array, frame: Frame, centers: Array, keeps_bounds: bool) -> None:
        (n, d), k = X.shape, len(centers)
        self._X, self._frame, self._keeps_bounds = X, frame, keeps_bounds
        self._has_bounds = False
        self._work = tuning.reading_work(n, d) + n * k * (d + tuning.SCORE_WORK)
        threads = threads_for(self._work)
        by_panel, group_size, rows = tuning.plan(n, d, X.itemsize, k, threads, keeps_bounds)
        self._block_rows, self._n_blocks = rows, -(-n // rows)
        is_ordered = by_panel and keeps_bounds
        order = order_by_nearness(centers, frame, group_size) if is_ordered else np.arange(k)
        self._book = blank_codebook(order, d, group_size)

        def new_bounds(n_blocks: int) -> tuple[Array, Array]:
            lower = aligned_zeros((n_blocks, -(-k // group_size), rows + LANES))  # a spare row
            return aligned_zeros((n_blocks, rows)), lower

        kept = new_bounds(self._n_blocks) if keeps_bounds else None
        self._workspaces = [
            _Workspace(
                *(kept or new_bounds(1)),
                aligned_zeros((rows,)),
                aligned_zeros((1, round_up(d, LANES))),
                new_shortlist(rows),
                new_panel_scratch(d, rows) if by_panel else new_all_scratch(d, k, group_size),
            )
            for _ in range(threads)
        ]

    def label(self, centers: Array, labels: Array, previous: Array) -> None:
        """Update `labels`, and leave in `previous` what they were. Both come from `new_labels`."""
        drift = self._move_to(centers)
        if not self._has_bounds and previous is not labels:
            previous[:] = labels
        shared = (self._X, self._frame, self._book, drift, self._has_bounds, labels, previous)
        jobs = [partial(_label_blocks, *shared, workspace) for workspace in self._workspaces]
        share(self._n_blocks, self._work, jobs)
        self._has_bounds = self._keeps_bounds

    def drop_bounds(self, rows: Array) -> None:
        """Forget what is known of rows that were given other labels."""
        blocks, rows = np.divmod(rows, self._block_rows)
        self._workspaces[0].lower[blocks, :, rows] = 0
        self._workspaces[0].upper[blocks, rows] = np.inf

    def _move_to(self, centers: Array) -> Drift:
        book, drifts = self._book, np.empty(len(centers), np.float32)
        work = 4 * tuning.reading_work(*centers.shape)
        job = partial(write_panels, centers, self._frame, book, drifts)
        share(len(book.panels), work, [job] * threads_for(work))
        group_starts = np.arange(0, len(centers), book.group_size)
        return Drift(drifts, np.maximum.reduceat(drifts[book.label_at], group_starts))


def new_labels(n: int) -> Array:
    """Zeros for n rows, and enough more that kernels can take whole vectors."""
    return np.zeros(n + LANES, np.int32)


@kernel
def _label_blocks(
    X: Array,
    frame: Frame,
    book: Codebook,
    drift: Drift,
    has_bounds: bool,
    labels: Array,
    previous: Array,
    space: _Workspace,
    tasks: Tasks,
) -> None:
    found, size = space.found, space.upper.shape[1]
    for task in claim(tasks):
        first, own = task * size, task % len(space.upper)
        count = min(size, len(X) - first)
        upper, lower = space.upper[own], space.lower[own]
        block = Block(X[first:], labels[first:], upper, lower, space.lowest, count, has_bounds)
        if has_bounds:
            count = loosen(block, drift, previous[first:], found.rows)
        else:
            for row in range(count):
                found.rows[row] = row
        count = _search(block, frame, book, found, count, space.scratch)
        decide(block, frame, book, found, count, space.point)


def _search(*arguments: object) -> int:
    """The search that the scratch memory is for. Only that one is compiled."""
    raise NotImplementedError


@overload(_search, jit_options={"_nrt": False, "no_cpython_wrapper": True}, strict=False)  # type: ignore[untyped-decorator]
def _choose_search(*kinds: Any) -> Callable[..., int]:
    search = search_panels if kinds[-1].instance_class is PanelScratch else search_all
    return search.py_func
