"""The centres as the searches take them: in the filter's coordinates, and in panels."""

from typing import NamedTuple

import numpy as np

from ..._namespace import Array
from .bounds import Drift
from .exact import exact_cost
from .filter import ZERO, Frame, bracket, floor, pack, word_layout
from .jit import inline, kernel
from .pool import Tasks, claim
from .simd.arithmetic import Vector, maximum
from .simd.memory import LANES, aligned_zeros, load, round_up
from .tuning import PANEL


class Codebook(NamedTuple):
    """Each centre has a slot. Those that pad the last panel have infinite floors, so never win."""

    centers: Array
    """(k, d) float64, by label."""
    label_at: Array
    slot_of: Array
    """(k,), by label."""
    group_at: Array
    points: Array
    """(slots, padded words)."""
    panels: Array
    """(panels, words, PANEL): the same, transposed."""
    half_floors: Array
    """Halved, so that half a score is one subtraction away from a product."""
    group_size: int


def blank_codebook(order: Array, d: int, frame: Frame, group_size: int) -> Codebook:
    """Room for centres, whose labels will take the slots in the given order."""
    k, (words, dtype) = len(order), word_layout(frame, d)
    slots = np.arange(round_up(k, PANEL), dtype=np.uint32)
    return Codebook(
        centers=np.zeros((k, d)),
        label_at=order.astype(np.uint32),
        slot_of=np.argsort(order).astype(np.uint32),
        group_at=slots // np.uint32(group_size),
        points=aligned_zeros((len(slots), round_up(words, LANES)), dtype),
        panels=aligned_zeros((len(slots) // PANEL, words, PANEL), dtype),
        half_floors=np.full(len(slots), np.inf, np.float32),
        group_size=group_size,
    )


@kernel
def write_panels(centers: Array, frame: Frame, book: Codebook, drift: Drift, tasks: Tasks) -> None:
    """Put `centers` in the book, and in `drift` how far each is from the one that it replaces."""
    k, d = centers.shape
    for panel in claim(tasks):
        farthest = ZERO
        for slot in range(panel * PANEL, min((panel + 1) * PANEL, k)):
            label = book.label_at[slot]
            moved = exact_cost(centers, label, book.centers, label)
            drift.of_center[label] = bracket(moved, frame)[1]
            farthest = maximum(drift.of_center[label], farthest)
            norm = pack(centers, label, frame, book.points, slot)
            book.half_floors[slot] = floor(norm, frame) / 2
            for column in range(d):
                book.centers[label, column] = centers[label, column]
            for column in range(book.panels.shape[1]):
                book.panels[panel, column, slot % PANEL] = book.points[slot, column]
        drift.of_panel[divmod(panel, drift.of_panel.shape[1])] = farthest


@inline
def scores_of(products: Vector, book: Codebook, first_slot: int) -> Vector:
    """A row's scores in a panel, less the row's floor."""
    halves = load(PANEL, book.half_floors, first_slot) - products
    return halves + halves
