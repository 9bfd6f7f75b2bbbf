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
from .plan import plan, reading_work, search_work, spare_checks
from .pool import Job, bind, share, threads_for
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

    def __init__(
        self, X: Array, frames: Frames, spare: int, labels: Array, previous: Array, costs: Array
    ) -> None:
        self._X, self._frames, self._spare = X, frames, spare
        self._keeps_bounds = len(previous) > 0
        self._labels, self._previous = labels, previous
        self._costs, self._fits = costs, np.ones(1, bool)
        self._n_passes = 0
        self._finer: Frame | None = None
        """The frame for the next pass, if the last one's proved too coarse."""

    def label(self, centers: Array) -> None:
        if self._n_passes and not self._finer and self._resume(centers):
            self._pass()
            return
        if self._keeps_bounds:
            self._previous[:] = self._labels
        self._finer = self._finer or self._frames.fastest_for(centers)
        while self._finer:
            self._set_up(self._finer, centers)
            self._finer = self._frames.floats  # in case the centres do not fit
            if self._move_to(centers):
                self._pass()

    def drop_bounds(self, rows: Array) -> None:
        """Forget what is known of rows that were given other labels."""
        blocks, rows = np.divmod(rows, self._plan.block_rows)
        self._workspaces[0].lower[blocks, :, rows] = 0
        self._workspaces[0].upper[blocks, rows] = np.inf

    def _set_up(self, frame: Frame, centers: Array) -> None:
        (n, d), k, keeps_bounds = self._X.shape, len(centers), self._keeps_bounds
        self._frame, self._n_passes = self._frames.refined(frame, centers), 0
        self._workspaces: list[Workspace] = []
        self._passing: list[Job] = []  # free the last frame's memory first
        self._work = search_work(n, d, k)
        self._moving_work = 4 * reading_work(k, d)  # to measure, pack, copy and transpose
        self._allowance = spare_checks(d, k) if frame.rounding.factor > 0 else math.inf
        threads = threads_for(self._work)
        self._plan = plan(n, word_layout(frame, d)[0], k, threads, keeps_bounds, self._spare)
        book, rows = self._new_book(centers), self._plan.block_rows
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
                np.array([k + self._allowance * n * CREDIT_SHARE]),
            )
            for _ in range(threads)
        ]
        self._use(book, has_bounds=False)

    def _new_book(self, centers: Array) -> Codebook:
        """Its centres will seem to come from infinitely far away, which voids any bounds."""
        size, own = self._plan.group_size, np.empty(centers.shape)
        earlier, order = own, np.arange(len(centers))
        if self._keeps_bounds:
            earlier = np.full(centers.shape, np.inf)
            order = group_alike(centers, self._frames, size) if len(centers) > size else order
        return blank_codebook(own, earlier, order, self._frame, size)

    def _use(self, book: Codebook, has_bounds: bool) -> None:
        """Bind the kernels to `book`, with a job for each thread."""
        X, frame, chosen, spaces = self._X, self._frame, self._plan, self._workspaces
        self._book, variant = book, (X.dtype, book.points.dtype)
        self._moving = [
            bind(write_panels, variant, frame, book, self._fits, space.found.close, space.squares)
            for space in spaces[: threads_for(self._moving_work)]
        ]
        known = has_bounds, has_bounds and chosen.keeps_points
        outputs = self._labels, self._previous, self._costs
        this = Pass(chosen.by_panel, *known, self._allowance, *outputs)
        self._passing = [bind(label_blocks, variant, X, frame, book, this, each) for each in spaces]

    def _resume(self, centers: Array) -> bool:
        """Prepare a pass that has bounds. False if a centre has left the frame's range."""
        fits = self._move_to(centers)
        if self._n_passes > 1 or not fits:
            return fits
        # First centres are often rows, and unlike all that follow.
        frame = self._frames.refined(self._frame, centers)
        if frame is self._frame and not self._are_bounds_void():
            self._use(self._book, has_bounds=True)
            return True
        self._frame = frame
        self._use(self._new_book(centers), has_bounds=True)
        return self._move_to(centers)

    @np.errstate(invalid="ignore")
    def _are_bounds_void(self) -> bool:
        """Whether the drift leaves so little of several groups' bounds that new groups are free."""
        drift, space = self._book.panel_drift, self._workspaces[0]
        if len(drift) == 1:
            return False
        lower, upper = space.lower[:8, :, :8], space.upper[:8, None, :8]
        return bool((lower - drift.max(axis=1)[:, None] <= upper).mean() > VOID_SHARE)

    def _move_to(self, centers: Array) -> bool:
        """False if a centre lies beyond the frame's range."""
        self._book.centers[...], self._fits[0] = centers, True
        share(len(self._book.panels), self._moving_work, self._moving)
        return bool(self._fits)

    def _pass(self) -> None:
        """A first pass stops part way if it calls for a finer frame."""
        share(self._n_blocks, self._work, self._passing)
        self._n_passes, self._finer = self._n_passes + 1, None
        for space in self._workspaces:
            if space.credit.item() < 0:
                floats, d = self._frames.floats, self._X.shape[1]
                self._finer = floats if self._frame.blur else difference_frame(floats, d)
