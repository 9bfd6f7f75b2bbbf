"""A filtered pass over X: its set-up, the state kept between passes, and its kernel."""

import math
from typing import NamedTuple

import numpy as np

from ..._ops.namespace import Array
from ..._runtime.cores import serial_blas
from ..._runtime.jit import kernel
from ..._runtime.simd.arithmetic import lane_numbers, minimum
from ..._runtime.simd.memory import LANES, SWEEP, aligned_zeros, store
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import Job, Tasks, bind, claim, run, threads_for
from . import tuning
from .bounds import RowBlock, neighbours_job, new_bounds, new_points, update_bounds
from .codebook import PackedCodebook, blank_codebook, group_centers, write_panels
from .exact import fill_costs
from .quantiser import Calibration, Quantiser, difference_quantiser, pack, word_layout
from .search import (
    PanelScratch,
    SearchList,
    assign_labels,
    new_columns,
    new_panel_scratch,
    new_search_list,
    search_all,
    search_panels,
)
from .sketch import (
    Directions,
    Sketches,
    SketchScratch,
    bound_panels,
    choose_directions,
    keep_bounds,
    new_sketch_scratch,
    new_sketches,
    no_sketches,
)
from .tuning import PANEL

_NO_BOUNDS = np.empty((0, 0, 0), np.float32)


def new_labels(n: int) -> Array:
    """Zeros for n rows, and enough more that kernels can take whole vectors."""
    return np.zeros(n + SWEEP, np.int32)


class FilteredLabeller:
    """Writes the nearest of k centres to `labels`, and the exact `costs` unless that is empty.

    Unless `previous` is empty, it keeps bounds between passes and leaves the old labels there.
    `labels` and `previous` must come from `new_labels`.
    """

    jobs: list[Job]
    """While `is_steady`, these jobs make a whole pass for the current `centers`.

    The first clears `keep_going[0]` if a centre is out of the quantiser's range. Call `label` then.
    """

    def __init__(
        self,
        X: Array,
        k: int,
        calibration: Calibration,
        spare: int,
        labels: Array,
        previous: Array,
        costs: Array,
    ) -> None:
        self._X, self._calibration, self._spare = X, calibration, spare
        self._labels, self._previous, self._costs = labels, previous, costs
        self._keeps_bounds = len(previous) > 0
        self.centers, self.keep_going = np.empty((k, X.shape[1])), np.ones(1, bool)
        self.work = tuning.search_work(len(X), X.shape[1], k)
        self.budgets = np.zeros((threads_for(self.work, self._keeps_bounds), 2 * LANES))
        """A cache line for each thread's `Workspace.budget`."""
        self._has_bounds, self._n_passes = np.zeros(1, bool), 0

    @property
    def is_steady(self) -> bool:
        """Whether the next pass needs no set-up in Python."""
        return self._n_passes > 1 and not self._is_coarse()

    def label(self, centers: Array) -> None:
        self.centers[...] = centers
        if self._is_coarse():
            quantiser = self._finer_quantiser()
        elif self._n_passes and self._resume():
            self._pass()
            return
        else:
            quantiser = self._calibration.fastest_for(self.centers)
        if self._n_passes:
            self._previous[:] = self._labels
        # A first pass stops part way if it needs a more precise quantiser.
        while not (self._set_up(quantiser) and self._pass()):
            quantiser = self._finer_quantiser()

    def drop_bounds(self, rows: Array) -> None:
        """Forget what is known of rows that were given other labels."""
        blocks, rows = np.divmod(rows, self._layout.block_rows)
        self._workspaces[0].lower[blocks, :, rows] = 0
        self._workspaces[0].upper[blocks, rows] = np.inf

    def _is_coarse(self) -> bool:
        """Whether rechecks have used up a thread's budget."""
        return bool(min(self.budgets[:, 0].tolist()) < 0)

    def _finer_quantiser(self) -> Quantiser:
        floats = self._calibration.floats
        return floats if self._quantiser.error else difference_quantiser(floats, self._X.shape[1])

    def _set_up(self, quantiser: Quantiser) -> bool:
        """Prepare a first pass. False if a centre is out of the quantiser's range."""
        (n, d), k, keeps_bounds = self._X.shape, len(self.centers), self._keeps_bounds
        self._quantiser, self._n_passes = quantiser, 0
        self._workspaces: list[Workspace] = []
        self.jobs = []  # free the last quantiser's memory first
        self._allowance = tuning.recheck_allowance(d, k) if quantiser.bound.factor > 0 else math.inf
        self.budgets[:] = k + self._allowance * n * tuning.INITIAL_BUDGET_SHARE
        self._has_bounds[0] = False
        words, threads, spare = word_layout(quantiser, d)[0], len(self.budgets), self._spare
        directions = None
        if quantiser.error and tuning.may_sketch(n, d, k):
            with serial_blas():
                directions = choose_directions(self.centers, self._calibration)
        layout = tuning.choose_layout(n, words, k, threads, keeps_bounds, spare, bool(directions))
        self._layout = layout
        self._is_grouped = keeps_bounds and k > layout.group_size and tuning.should_group(n, d, k)
        book, rows = self._new_book(directions), layout.block_rows
        self._n_blocks, n_groups = -(-n // rows), len(book.panel_drift)
        bounds = new_bounds(self._n_blocks, rows, n_groups) if keeps_bounds else None
        points = new_points(self._n_blocks, rows, d, quantiser) if layout.keeps_points else None
        self._workspaces = [
            Workspace(
                *(bounds or new_bounds(1, rows, n_groups)),
                *(points or new_points(1, rows, d, quantiser)),
                aligned_zeros((rows,)),
                new_search_list(rows),
                aligned_zeros((LANES, LANES)),
                new_columns(book),
                new_panel_scratch(rows * layout.by_panel, book),
                new_sketch_scratch(0, no_sketches(book)),
                _NO_BOUNDS,
                budget,
            )
            for budget in self.budgets
        ]
        fits = self._use(book)
        self._next_pass = self._sketched_pass(directions) if fits and directions else None
        return fits

    def _sketched_pass(self, directions: Directions) -> Job:
        """A first pass in which each panel has its own bounds, whatever the groups that follow."""
        book, rows = self._book, self._layout.block_rows
        with serial_blas():
            sketches = new_sketches(directions, book)
        spaces = [
            space._replace(
                lower=new_bounds(1, rows, len(book.panels))[1],
                sketching=new_sketch_scratch(rows, sketches),
                kept=space.lower if self._keeps_bounds else _NO_BOUNDS,
            )
            for space in self._workspaces
        ]
        by_panel = book._replace(group_at=np.arange(len(book.group_at), dtype=np.uint32) // PANEL)
        return self._pass_job(by_panel, sketches, spaces)

    def _pass_job(
        self, book: PackedCodebook, sketches: Sketches | None, spaces: list["Workspace"]
    ) -> Job:
        known = self._layout.by_panel, self._layout.keeps_points, self._has_bounds, self._allowance
        shared = PassArguments(*known, self._labels, self._previous, self._costs)
        arguments = (self._X.dtype, book.points.dtype), self._X, self._quantiser, book, sketches
        return Job(
            self._n_blocks,
            self.work,
            [bind(label_blocks, *arguments, shared, own) for own in spaces],
        )

    def _new_book(self, directions: Directions | None = None) -> PackedCodebook:
        """A codebook whose previous centres are at infinity, which voids any bounds."""
        size, centers = self._layout.group_size, self.centers
        earlier, order = centers, np.arange(len(centers))
        if self._keeps_bounds:
            earlier = np.full(centers.shape, np.inf)
        if directions:
            order = directions.order
        elif self._is_grouped:
            order = group_centers(centers, self._calibration, size)
        return blank_codebook(centers, earlier, order, self._quantiser, size)

    def _use(self, book: PackedCodebook) -> bool:
        """Bind the kernels to `book`, and return `_pack_centers()`."""
        X, quantiser, spaces = self._X, self._quantiser, self._workspaces
        self._book, variant = book, (X.dtype, book.points.dtype)
        k, d = self.centers.shape
        work = 4 * tuning.reading_work(k, d)  # to measure, pack, copy and transpose
        outputs = book, self.keep_going
        packing = [
            bind(write_panels, variant, quantiser, *outputs, space.found.close, space.squares)
            for space in spaces[: threads_for(work, self._keeps_bounds)]
        ]
        labelling = self._pass_job(book, no_sketches(book) if quantiser.error else None, spaces)
        self.jobs = [Job(len(book.panels), work, packing), labelling]
        is_hamerly = self._keeps_bounds and len(book.panel_drift) == 1
        if is_hamerly and tuning.should_find_neighbours(len(X), d, k):
            self.jobs.insert(1, neighbours_job(quantiser, book))
        return self._pack_centers()

    def _resume(self) -> bool:
        """Prepare a pass that has bounds. False if a centre is out of the quantiser's range."""
        fits = self._pack_centers()
        if self._n_passes > 1 or not fits:
            return fits
        # Initial centres are often rows, and unlike the means that follow, so choose again.
        quantiser = self._calibration.refined(self._quantiser, self.centers)
        if quantiser is self._quantiser and not (self._is_grouped and self._are_bounds_void()):
            return True
        self._quantiser = quantiser
        return self._use(self._new_book())

    @np.errstate(invalid="ignore")
    def _are_bounds_void(self) -> bool:
        """Whether the drift makes so many bounds fail that regrouping the centres loses little."""
        drift, space = self._book.panel_drift, self._workspaces[0]
        lower, upper = space.lower[:8, :, :8], space.upper[:8, None, :8]
        return bool((lower - drift.max(axis=1)[:, None] <= upper).mean() > tuning.REGROUP_SHARE)

    def _pack_centers(self) -> bool:
        """Update the codebook. False if a centre is out of the quantiser's range."""
        self.keep_going[0] = True
        run(*self.jobs[:-1])
        return bool(self.keep_going)

    def _pass(self) -> bool:
        """Label all rows. False if the quantiser has proved too coarse."""
        job, self._next_pass = self._next_pass or self.jobs[-1], None
        run(job)
        self._n_passes, self._has_bounds[0] = self._n_passes + 1, True
        return not self._is_coarse()


class Workspace(NamedTuple):
    """A thread's arrays. Those kept between passes cover all blocks, and the rest one block."""

    upper: Array
    lower: Array
    points: Array
    norms: Array
    lowest: Array
    found: SearchList
    squares: Array
    columns: Array
    scratch: PanelScratch
    sketching: SketchScratch
    kept: Array
    """Receives the bounds by group, where `lower` is only scratch for those by panel."""
    budget: Array
    """`[0]`: the exact distances left for rechecks. Below 0 the quantiser is too coarse."""


class PassArguments(NamedTuple):
    """What all threads of a pass share."""

    by_panel: bool
    keeps_points: bool
    has_bounds: Array
    """(1,): whether an earlier pass has left bounds."""
    allowance: float
    """What each row adds to the recheck budget."""
    labels: Array
    previous: Array
    """Receives what `labels` were, in a pass that has bounds."""
    costs: Array
    """Receives each row's exact cost, unless it is empty."""


@kernel
def label_blocks(
    X: Array,
    quantiser: Quantiser,
    book: PackedCodebook,
    sketches: Sketches | None,
    shared: PassArguments,
    space: Workspace,
    tasks: Tasks,
) -> None:
    """A task is one block. A first pass skips the remaining blocks once its budget is spent."""
    found, size = space.found, len(space.lowest)
    has_bounds, is_sketched = shared.has_bounds[0], len(space.sketching.columns) > 0
    for task in claim(tasks):
        if space.budget[0] < 0 and not has_bounds:
            continue
        first = task * size
        count = minimum(size, len(X) - first)
        bounds, points = task % len(space.upper), task % len(space.points)
        block = RowBlock(
            X[first:],
            shared.labels[first:],
            count,
            has_bounds,
            space.upper[bounds],
            space.lower[task % len(space.lower)],
            space.lowest,
            space.points[points],
            space.norms[points],
        )
        if has_bounds:
            count = update_bounds(block, book, shared.previous[first:], found.rows)
        else:
            for place in range(0, count, LANES):
                keep_rolled()
                store(minimum(lane_numbers(LANES) + place, count - 1), found.rows, place)
        if not (has_bounds and shared.keeps_points):
            pack(
                block.X,
                found.rows,
                count,
                quantiser,
                quantiser.gain,
                block.points,
                block.norms,
                space.squares,
            )
        if sketches is not None:  # noqa: SIM102  # so Numba leaves this out for floats
            if is_sketched:
                bound_panels(block, quantiser, book, sketches, found.rows, space.sketching)
        if shared.by_panel:
            count = search_panels(block, quantiser, book, found, count, space.scratch, is_sketched)
        else:
            search_all(block, quantiser, book, found, count, space.columns)
        n_rechecks = assign_labels(block, quantiser, book, found, count, shared.by_panel)
        if len(space.kept):
            keep_bounds(block, space.kept[task], book.panel_drift.shape[1])
        space.budget[0] += shared.allowance * block.n_rows - n_rechecks
        fill_costs(block.X, book.centers, block.labels, shared.costs[first : first + block.n_rows])
