"""Prepares the passes of `labelling`, and keeps what each learns for the next."""

import math

import numpy as np

from ..._namespace import Array
from .block import new_bounds, new_points
from .codebook import Codebook, blank_codebook, write_panels
from .filter import Frame, difference_frame, word_layout
from .frames import Frames
from .grouping import group_alike
from .labelling import Pass, Workspace, label_blocks
from .neighbours import neighbours_job
from .plan import plan, reading_work, repays_grouping, repays_neighbours, search_work, spare_checks
from .pool import Job, bind, run, threads_for
from .search_all import new_columns
from .search_panels import new_panel_scratch
from .shortlist import new_shortlist
from .simd.memory import LANES, SWEEP, aligned_zeros
from .tuning import CREDIT_SHARE, VOID_SHARE


def new_labels(n: int) -> Array:
    """Zeros for n rows, and enough more that kernels can take whole vectors."""
    return np.zeros(n + SWEEP, np.int32)


class Labeller:
    """Writes the nearest of k centres to `labels`, and their exact `costs` unless that is empty.

    Unless `previous` is empty, it keeps bounds by which each pass shortens the next, and leaves
    there what the labels were. Both come from `new_labels`.
    """

    jobs: list[Job]
    """While it `is_steady`, these alone make a pass by whatever `centers` then holds.

    The first clears `goes_on[0]` if a centre has left the frame's range. That pass needs `label`.
    """

    def __init__(
        self,
        X: Array,
        k: int,
        frames: Frames,
        spare: int,
        labels: Array,
        previous: Array,
        costs: Array,
    ) -> None:
        self._X, self._frames, self._spare = X, frames, spare
        self._labels, self._previous, self._costs = labels, previous, costs
        self._keeps_bounds = len(previous) > 0
        self.centers, self.goes_on = np.empty((k, X.shape[1])), np.ones(1, bool)
        self.work = search_work(len(X), X.shape[1], k)
        self.credits = np.zeros((threads_for(self.work, self._keeps_bounds), 2 * LANES))
        """A cache line for each thread's `Workspace.credit`."""
        self._has_bounds, self._n_passes = np.zeros(1, bool), 0

    @property
    def is_steady(self) -> bool:
        return self._n_passes > 1 and not self._is_coarse()

    def label(self, centers: Array) -> None:
        self.centers[...] = centers
        if self._is_coarse():
            frame = self._finer_frame()
        elif self._n_passes and self._resume():
            self._pass()
            return
        else:
            frame = self._frames.fastest_for(self.centers)
        if self._n_passes:
            self._previous[:] = self._labels
        # A first pass stops part way if it calls for a finer frame.
        while not (self._set_up(frame) and self._pass()):
            frame = self._finer_frame()

    def drop_bounds(self, rows: Array) -> None:
        """Forget what is known of rows that were given other labels."""
        blocks, rows = np.divmod(rows, self._plan.block_rows)
        self._workspaces[0].lower[blocks, :, rows] = 0
        self._workspaces[0].upper[blocks, rows] = np.inf

    def _is_coarse(self) -> bool:
        return bool(min(self.credits[:, 0].tolist()) < 0)

    def _finer_frame(self) -> Frame:
        floats = self._frames.floats
        return floats if self._frame.blur else difference_frame(floats, self._X.shape[1])

    def _set_up(self, frame: Frame) -> bool:
        """Prepare a first pass. False if a centre lies beyond the frame's range."""
        (n, d), k, keeps_bounds = self._X.shape, len(self.centers), self._keeps_bounds
        self._frame, self._n_passes = frame, 0
        self._workspaces: list[Workspace] = []
        self.jobs = []  # free the last frame's memory first
        self._allowance = spare_checks(d, k) if frame.rounding.factor > 0 else math.inf
        self.credits[:], self._has_bounds[0] = k + self._allowance * n * CREDIT_SHARE, False
        words, threads = word_layout(frame, d)[0], len(self.credits)
        self._plan = plan(n, words, k, threads, keeps_bounds, self._spare)
        self._is_grouped = keeps_bounds and k > self._plan.group_size and repays_grouping(n, d, k)
        book, rows = self._new_book(), self._plan.block_rows
        self._n_blocks, n_groups = -(-n // rows), len(book.panel_drift)
        bounds = new_bounds(self._n_blocks, rows, n_groups) if keeps_bounds else None
        points = new_points(self._n_blocks, rows, d, frame) if self._plan.keeps_points else None
        self._workspaces = [
            Workspace(
                *(bounds or new_bounds(1, rows, n_groups)),
                *(points or new_points(1, rows, d, frame)),
                aligned_zeros((rows,)),
                new_shortlist(rows),
                aligned_zeros((LANES, LANES)),
                new_columns(book),
                new_panel_scratch(rows * self._plan.by_panel, book),
                credit,
            )
            for credit in self.credits
        ]
        return self._use(book)

    def _new_book(self) -> Codebook:
        """Its centres will seem to come from infinitely far away, which voids any bounds."""
        size, centers = self._plan.group_size, self.centers
        earlier, order = centers, np.arange(len(centers))
        if self._keeps_bounds:
            earlier = np.full(centers.shape, np.inf)
        if self._is_grouped:
            order = group_alike(centers, self._frames, size)
        return blank_codebook(centers, earlier, order, self._frame, size)

    def _use(self, book: Codebook) -> bool:
        """Bind the kernels to `book`, and `_move` it."""
        X, frame, chosen, spaces = self._X, self._frame, self._plan, self._workspaces
        self._book, variant = book, (X.dtype, book.points.dtype)
        k, d = self.centers.shape
        work = 4 * reading_work(k, d)  # to measure, pack, copy and transpose
        moving = [
            bind(write_panels, variant, frame, book, self.goes_on, space.found.close, space.squares)
            for space in spaces[: threads_for(work, self._keeps_bounds)]
        ]
        known = chosen.keeps_points, self._has_bounds, self._allowance
        this = Pass(chosen.by_panel, *known, self._labels, self._previous, self._costs)
        passing = [bind(label_blocks, variant, X, frame, book, this, space) for space in spaces]
        self.jobs = [Job(len(book.panels), work, moving), Job(self._n_blocks, self.work, passing)]
        if self._keeps_bounds and len(book.panel_drift) == 1 and repays_neighbours(len(X), d, k):
            self.jobs.insert(1, neighbours_job(frame, book))
        return self._move()

    def _resume(self) -> bool:
        """Prepare a pass that has bounds. False if a centre has left the frame's range."""
        fits = self._move()
        if self._n_passes > 1 or not fits:
            return fits
        # First centres are often rows, and unlike all that follow.
        frame = self._frames.refined(self._frame, self.centers)
        if frame is self._frame and not (self._is_grouped and self._are_bounds_void()):
            return True
        self._frame = frame
        return self._use(self._new_book())

    @np.errstate(invalid="ignore")
    def _are_bounds_void(self) -> bool:
        """Whether the drift leaves so little of several groups' bounds that new groups are free."""
        drift, space = self._book.panel_drift, self._workspaces[0]
        lower, upper = space.lower[:8, :, :8], space.upper[:8, None, :8]
        return bool((lower - drift.max(axis=1)[:, None] <= upper).mean() > VOID_SHARE)

    def _move(self) -> bool:
        """Bring the book up to the centres. False if one lies beyond the frame's range."""
        self.goes_on[0] = True
        run(*self.jobs[:-1])
        return bool(self.goes_on)

    def _pass(self) -> bool:
        """False if the frame has proved too coarse."""
        run(self.jobs[-1])
        self._n_passes, self._has_bounds[0] = self._n_passes + 1, True
        return not self._is_coarse()
