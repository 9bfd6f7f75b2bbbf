"""The centres as the searches take them: in the filter's coordinates, and in panels."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .exact import exact_cost
from .filter import ZERO, Frame, bracket, floor, pack, word_layout
from .jit import inline, kernel
from .simd.arithmetic import Vector, fill, maximum, minimum, to_float32
from .simd.memory import LANES, aligned_zeros, load, round_up, store
from .simd.primitive import keep_rolled
from .tasks import Tasks, claim
from .tuning import PANEL

OWN_DRIFT, NEAR_DRIFT, CLEARANCE = range(3)


class Codebook(NamedTuple):
    """Each centre has a slot. Those that pad the last panel have the `worst` floor."""

    centers: Array
    """(k, d) float64, by label."""
    earlier: Array
    """The same in the last pass."""
    label_at: Array
    slot_of: Array
    """(k,), by label."""
    group_at: Array
    points: Array
    """(slots, padded words), by label."""
    norms: Array
    panels: Array
    """(panels, words, PANEL): the points by slot, transposed."""
    half_floors: Array
    """Words. Halved, so that half a score is one subtraction away from a product."""
    worst: np.number
    """The greatest word."""
    drift: Array
    """(k, 4), by label: how far each centre has moved since the last pass, at most; the same for
    its `neighbours`; and how near it the other centres are, at least."""
    panel_drift: Array
    """(groups, panels in a group)."""


def blank_codebook(
    centers: Array, earlier: Array, order: Array, frame: Frame, group_size: int
) -> Codebook:
    """Room for `centers`, whose labels will take the slots in the given order."""
    k, (words, dtype) = len(order), word_layout(frame, centers.shape[1])
    n_slots, n_groups = round_up(k, PANEL), -(-k // group_size)
    label_at = np.zeros(n_slots, np.uint32)
    label_at[:k] = order
    worst = dtype(2**31 - 1 if dtype is np.int32 else np.inf)
    return Codebook(
        centers,
        earlier,
        label_at,
        slot_of=order.argsort().astype(np.uint32),
        group_at=np.arange(n_slots, dtype=np.uint32) // group_size,
        points=aligned_zeros((n_slots, round_up(words, LANES)), dtype),
        norms=np.zeros(k, np.float32),
        panels=aligned_zeros((n_slots // PANEL, words, PANEL), dtype),
        half_floors=np.array([worst]).repeat(n_slots),
        worst=worst,
        drift=np.zeros((k, 4), np.float32),
        panel_drift=np.zeros((n_groups, group_size // PANEL), np.float32),
    )


@kernel
def write_panels(
    frame: Frame, book: Codebook, goes_on: Array, labels: Array, squares: Array, tasks: Tasks
) -> None:
    """Bring the book up to its `centers`. Clear `goes_on[0]` if any is beyond the frame's range.

    `labels` and `squares` are scratch for `pack`.
    """
    (k, d), gain = book.centers.shape, frame.gain * frame.fineness
    for panel in claim(tasks):
        first, farthest = panel * PANEL, ZERO
        count = minimum(k - first, PANEL)
        store(load(PANEL, book.label_at, first), labels, 0)
        pack(book.centers, labels, count, frame, gain, book.points, book.norms, squares)
        for place in range(count):
            label = labels[place]
            if book.norms[label] <= frame.max_norm:
                book.half_floors[first + place] = floor(book.norms[label], frame) / (
                    2 * frame.fineness
                )
            else:
                goes_on[0] = False
            moved = bracket(exact_cost(book.earlier, label, book.centers, label), frame)[1]
            book.drift[label, OWN_DRIFT], farthest = moved, maximum(moved, farthest)
            for column in range(d):
                keep_rolled()
                store(load(1, book.centers, label, column), book.earlier, label, column)
            for column in range(np.uint64(book.panels.shape[1])):
                keep_rolled()
                book.panels[panel, column, place] = book.points[label, column]
        store(fill(1, farthest), book.panel_drift, panel)


@inline
def doubled(halves: Vector, frame: Frame) -> Vector:
    """Scores, less the row's floor, from the words `half_floors - products`."""
    return to_float32(halves) * (np.float32(2) / frame.fineness)
