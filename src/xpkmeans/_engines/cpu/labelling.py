"""Labels rows block by block: loosen the bounds, search the rows that they leave, and decide."""

from typing import NamedTuple

from ..._namespace import Array
from .block import Block
from .bounds import loosen
from .codebook import Codebook
from .exact import fill_costs
from .filter import Frame, pack
from .jit import kernel
from .search_all import search_all
from .search_panels import PanelScratch, search_panels
from .shortlist import Shortlist
from .simd.arithmetic import lane_numbers, minimum
from .simd.memory import LANES, store
from .simd.primitive import keep_rolled
from .tasks import Tasks, claim
from .verdict import decide


class Workspace(NamedTuple):
    """What a thread writes to. What is kept between passes covers all blocks; the rest, one."""

    upper: Array
    lower: Array
    points: Array
    norms: Array
    lowest: Array
    found: Shortlist
    squares: Array
    columns: Array
    scratch: PanelScratch
    credit: Array
    """Its first value: the exact costs that may yet be wasted. Below 0, the frame is too coarse."""


class Pass(NamedTuple):
    by_panel: bool
    keeps_points: bool
    has_bounds: Array
    """(1,): whether an earlier pass has left bounds."""
    allowance: float
    """The credit that each row adds."""
    labels: Array
    previous: Array
    """Receives what `labels` were, in a pass that has bounds."""
    costs: Array
    """Receives each row's exact cost, unless it is empty."""


@kernel
def label_blocks(
    X: Array, frame: Frame, book: Codebook, this: Pass, space: Workspace, tasks: Tasks
) -> None:
    """Without bounds, it skips the blocks that are left once its credit is spent."""
    found, size = space.found, len(space.lowest)
    has_bounds = this.has_bounds[0]
    for task in claim(tasks):
        if space.credit[0] < 0 and not has_bounds:
            continue
        first = task * size
        count = minimum(size, len(X) - first)
        bounds, points = task % len(space.upper), task % len(space.points)
        block = Block(
            X[first:],
            this.labels[first:],
            count,
            has_bounds,
            space.upper[bounds],
            space.lower[bounds],
            space.lowest,
            space.points[points],
            space.norms[points],
        )
        if has_bounds:
            count = loosen(block, book, this.previous[first:], found.rows)
        else:
            for place in range(0, count, LANES):
                keep_rolled()
                store(minimum(lane_numbers(LANES) + place, count - 1), found.rows, place)
        if not (has_bounds and this.keeps_points):
            pack(
                block.X,
                found.rows,
                count,
                frame,
                frame.gain,
                block.points,
                block.norms,
                space.squares,
            )
        if this.by_panel:
            count = search_panels(block, frame, book, found, count, space.scratch)
        else:
            search_all(block, frame, book, found, count, space.columns)
        space.credit[0] += this.allowance * block.n_rows - decide(block, frame, book, found, count)
        fill_costs(block.X, book.centers, block.labels, this.costs[first : first + block.n_rows])
