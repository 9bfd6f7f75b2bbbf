"""The centres as the searches read them: quantised, grouped, and transposed in panels."""

from typing import NamedTuple

import numpy as np

from ..._ops.namespace import Array, squared_lengths
from ..._runtime.jit import inline, kernel
from ..._runtime.simd.arithmetic import Vector, fill, maximum, minimum, to_float32
from ..._runtime.simd.memory import LANES, aligned_zeros, load, round_up, store
from ..._runtime.simd.primitive import keep_rolled
from ..._runtime.threads import Tasks, claim
from .exact import exact_cost
from .quantiser import ZERO, Calibration, Quantiser, distance_bounds, norm_floor, pack, word_layout
from .tuning import LANDMARKS, PANEL, SPLIT_ROUNDS

OWN_DRIFT, NEAR_DRIFT, CLEARANCE = range(3)


class PackedCodebook(NamedTuple):
    """Each centre has a slot in a panel. Slots that pad the last panel have the `worst` floor."""

    centers: Array
    """(k, d) float64, by label."""
    earlier: Array
    """The centres of the previous pass."""
    label_at: Array
    """(slots,): the label in each slot."""
    slot_of: Array
    """(k,): the slot of each label."""
    group_at: Array
    """(slots,): the Yinyang group of each slot."""
    points: Array
    """(slots, padded words): the quantised centres, by label."""
    norms: Array
    panels: Array
    """(panels, words, PANEL): the points by slot, transposed."""
    half_floors: Array
    """Half of each slot's `norm_floor`, so that half a score is this minus a dot product."""
    worst: np.number
    """The largest value of the words' dtype."""
    drift: Array
    """(k, 4), by label: upper bounds on the centre's move since the previous pass and on the moves
    of its neighbours, and a lower bound on its distance to all other centres."""
    panel_drift: Array
    """(groups, panels in a group): the largest move in each panel."""


def blank_codebook(
    centers: Array, earlier: Array, order: Array, quantiser: Quantiser, group_size: int
) -> PackedCodebook:
    """Room for `centers`, whose labels will take the slots in the given order."""
    k, (words, dtype) = len(order), word_layout(quantiser, centers.shape[1])
    n_slots, n_groups = round_up(k, PANEL), -(-k // group_size)
    label_at = np.zeros(n_slots, np.uint32)
    label_at[:k] = order
    worst = dtype(2**31 - 1 if dtype is np.int32 else np.inf)
    return PackedCodebook(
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
    quantiser: Quantiser,
    book: PackedCodebook,
    keep_going: Array,
    labels: Array,
    squares: Array,
    tasks: Tasks,
) -> None:
    """Pack `book.centers` and measure their drift. Clear `keep_going[0]` if any is out of range.

    `labels` and `squares` are scratch for `pack`.
    """
    (k, d), gain = book.centers.shape, quantiser.gain * quantiser.center_scale
    for panel in claim(tasks):
        first, farthest = panel * PANEL, ZERO
        count = minimum(k - first, PANEL)
        store(load(PANEL, book.label_at, first), labels, 0)
        pack(book.centers, labels, count, quantiser, gain, book.points, book.norms, squares)
        for place in range(count):
            label = labels[place]
            if book.norms[label] <= quantiser.max_norm:
                book.half_floors[first + place] = norm_floor(book.norms[label], quantiser) / (
                    2 * quantiser.center_scale
                )
            else:
                keep_going[0] = False
            moved = distance_bounds(
                exact_cost(book.earlier, label, book.centers, label), quantiser
            )[1]
            book.drift[label, OWN_DRIFT], farthest = moved, maximum(moved, farthest)
            for column in range(d):
                keep_rolled()
                store(load(1, book.centers, label, column), book.earlier, label, column)
            for column in range(np.uint64(book.panels.shape[1])):
                keep_rolled()
                book.panels[panel, column, place] = book.points[label, column]
        store(fill(1, farthest), book.panel_drift, panel)


@inline
def doubled(halves: Vector, quantiser: Quantiser) -> Vector:
    """Scores, less the row's floor, from the words `half_floors - products`."""
    return to_float32(halves) * (np.float32(2) / quantiser.center_scale)


@np.errstate(all="ignore")  # any order will do for extreme values
def group_centers(centers: Array, calibration: Calibration, group_size: int) -> Array:
    """An order of the labels in which the centres of a group tend to be ruled out together.

    It groups centres by their distances to sampled rows. With few columns that means neighbours.
    With many, it still separates the centres that are near most rows from those near none.
    """
    landmarks = calibration.sample[:: -(-len(calibration.sample) // LANDMARKS)]
    points, landmarks = (
        calibration.unrounded(each).astype(np.float32) for each in (centers, landmarks)
    )
    # Unlike `@`, einsum wakes no BLAS threads, which would spin on the cores that we need.
    squares = np.einsum("ij,lj", points, -2 * landmarks)
    squares += squared_lengths(points)[:, None]
    squares += squared_lengths(landmarks)
    return bisect(np.nan_to_num(np.sqrt(np.abs(squares)), posinf=0), group_size)


def bisect(profiles: Array, group_size: int) -> Array:
    """Halves every run of rows that is longer than a group by 2-means, all runs at once."""
    labels, edges = np.arange(len(profiles)), np.array([0, len(profiles)])
    while (sizes := edges[1:] - edges[:-1]).max() > group_size:
        runs = np.repeat(np.arange(len(sizes)), sizes)
        middles = edges[:-1] + np.minimum(round_up(sizes // 2, group_size), sizes)
        is_high = np.arange(len(labels)) >= middles[runs]
        weights = np.where(
            is_high, 1 / (edges[1:] - middles)[runs], -1 / (middles - edges[:-1])[runs]
        )
        weights = weights.astype(np.float32)[:, None]
        directions = profiles[edges[:-1]] - profiles[edges[1:] - 1]
        for _ in range(SPLIT_ROUNDS):
            order = np.lexsort(
                (np.einsum("ij,ij->i", profiles, directions.take(runs, axis=0)), runs)
            )
            labels, profiles = labels[order], profiles.take(order, axis=0)
            directions = np.add.reduceat(profiles * weights, edges[:-1])
        edges = np.union1d(edges, middles)
    return labels
