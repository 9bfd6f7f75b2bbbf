"""Lower bounds for a first pass over many centres, from their leading principal directions.

A point's sketch is its coordinates along those directions, followed by the length of what they
leave. By Cauchy and Schwarz, the product of two sketches is at least that of their points, so it
gives a lower bound on the distance at a fraction of the work (the SVD bound of FEXIPRO: Li et al.,
2017). Sketches are made of integer points, and are integers too. docs/cpu-engine.md has the error.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._ops.namespace import Array, chunks, squared_lengths
from ..._runtime.jit import routine
from ..._runtime.simd.arithmetic import (
    dot_tile,
    encode,
    fill,
    maximum,
    minimum,
    multiply_add,
    to_float32,
    total,
)
from ..._runtime.simd.memory import LANES, aligned_zeros, load, round_up, store, transpose
from ..._runtime.simd.primitive import keep_rolled
from . import tuning
from .bounds import RowBlock
from .codebook import PackedCodebook, bisect, doubled
from .quantiser import INFINITY, ONE, ZERO, Calibration, Quantiser, distance_below, norm_floor
from .tuning import PANEL, TILE_ROWS

_LARGEST = 2**15 - 1
_EDGE = np.float32(_LARGEST)


class Directions(NamedTuple):
    axes: Array
    """(d, coordinates of a sketch - 1), orthonormal."""
    order: Array
    """The labels, so that the centres of a panel have similar sketches."""


class Sketches(NamedTuple):
    """What a pass needs of them. Without `centers`, it uses none."""

    axes: Array
    """(panels, words, PANEL): the directions in integers, laid out as centres are."""
    scale: np.float32
    """Times this, `axes` lengthen no vector."""
    stretch: np.float32
    """A packed row's norm times this covers the rounding of both sums of squares."""
    slack: np.int32
    """The most that rounding the sketches takes from their product."""
    centers: Array
    """(slots, words of a sketch)."""


class SketchScratch(NamedTuple):
    coordinates: Array
    points: Array
    """The sketches of a block's rows."""
    columns: Array
    """Those of a panel of rows, transposed."""


@np.errstate(all="ignore")
def choose_directions(centers: Array, calibration: Calibration) -> Directions | None:
    """The directions that would speed up the calibration's sample most, or None if none would."""
    (k, d), rng = centers.shape, np.random.default_rng(0)
    widths = [width for width in tuning.SKETCH_WIDTHS if width <= d // tuning.SKETCH_THRIFT]
    some = calibration.unrounded(centers[:: -(-k // tuning.AXIS_SAMPLES)]).astype(np.float32)
    if not widths or not np.isfinite(variance := float(squared_lengths(some).sum())):
        return None
    axes = rng.standard_normal((d, widths[-1]), np.float32)
    for _ in range(2):  # block power iteration
        axes = np.linalg.qr(some.T @ (some @ axes))[0]
    flat = some @ axes
    variances, turn = np.linalg.eigh(flat.T @ flat)
    if not variances.sum() > tuning.LEAST_SKETCHED_SHARE * variance:
        return None

    axes = axes @ turn[:, ::-1]
    rows, points = (
        calibration.unrounded(each).astype(np.float32) for each in (calibration.sample, centers)
    )
    squares = squared_lengths(points)
    best = (squares - 2 * rows @ points.T).min(axis=1, keepdims=True)
    of_rows, of_points = rows @ axes, points @ axes
    order = bisect(np.nan_to_num(_sketch(of_points, squares, widths[:2][-1])), PANEL)
    works = []
    for width in widths:
        own = _sketch(of_rows, squared_lengths(rows), width)
        is_open = squares - 2 * own @ _sketch(of_points, squares, width).T <= best
        share = np.logical_or.reduceat(is_open[:, order], range(0, k, PANEL), axis=1).mean()
        works.append(tuning.sketched_work(d, k, width, share))
    if min(works) >= k * d:
        return None
    return Directions(axes[:, : widths[int(np.argmin(works))] - 1], order)


def _sketch(coordinates: Array, squares: Array, width: int) -> Array:
    """From the points' coordinates along the directions, and their squared lengths."""
    leading = coordinates[:, : width - 1]
    return np.column_stack((leading, np.sqrt(np.maximum(squares - squared_lengths(leading), 0))))


def no_sketches(book: PackedCodebook) -> Sketches:
    return Sketches(book.panels[:0], ONE, ONE, np.int32(0), book.points[:0])


def new_sketches(directions: Directions, book: PackedCodebook) -> Sketches:
    """For the centres as `book` has them packed."""
    (d, width), words = np.add(directions.axes.shape, (0, 1)), book.panels.shape[1]
    axes = np.zeros((round_up(width, PANEL), 2 * words), np.int16)
    axes[: width - 1, :d] = np.rint(directions.axes.T * (_LARGEST - 1))
    exact = axes[: width - 1, :d].astype(np.float64)
    scale = np.float32((1 - 2.0**-20) / math.sqrt(np.linalg.eigvalsh(exact @ exact.T)[-1]))
    stretch = np.float32(1 + (d / LANES + 2 * width + 64) * 2.0**-24)

    centers = aligned_zeros((len(book.label_at), width), np.int16)
    for part in chunks(len(book.centers), tuning.SCAN_VALUES // d):
        points = book.points[book.label_at[part]].view(np.int16)[:, :d].astype(np.float64)
        squares = squared_lengths(points) * float(stretch)
        centers[part] = np.rint(_sketch(points @ exact.T * float(scale), squares, width))
    panels = aligned_zeros((len(axes) // PANEL, words, PANEL), np.int32)
    panels[...] = axes.view(np.int32).reshape(-1, PANEL, words).swapaxes(1, 2)
    slack = np.int32(2 * _LARGEST * 0.51 * math.sqrt(width) + 1)
    return Sketches(panels, scale, stretch, slack, centers.view(np.int32))


def new_sketch_scratch(block_rows: int, sketches: Sketches) -> SketchScratch:
    words, dtype = sketches.centers.shape[1] * (len(sketches.centers) > 0), sketches.centers.dtype
    return SketchScratch(
        aligned_zeros((TILE_ROWS, len(sketches.axes) * PANEL)),
        aligned_zeros((block_rows + LANES, words), dtype),
        aligned_zeros((round_up(words, LANES), PANEL), dtype),
    )


@routine
def bound_panels(
    block: RowBlock,
    quantiser: Quantiser,
    book: PackedCodebook,
    sketches: Sketches,
    rows: Array,
    scratch: SketchScratch,
) -> None:
    """Fill in the block's lower bounds, one for each panel, and the `lowest` of each row.

    `rows` lists all of the block's. The search has a row in each lane.
    """
    _sketch_rows(block, sketches, scratch)
    columns, floors = scratch.columns[: scratch.points.shape[1]], book.half_floors
    for first in range(0, block.n_rows, PANEL):
        for word in range(0, len(columns), LANES):
            for lane in range(0, PANEL, LANES):
                transpose(scratch.points, rows, first + lane, word, columns, lane)
        own, lowest = norm_floor(load(PANEL, block.norms, first), quantiser), fill(PANEL, INFINITY)
        for panel in range(len(book.panels)):
            low = fill(PANEL, book.worst)
            for slot in range(panel * PANEL, minimum((panel + 1) * PANEL, len(book.centers)), 4):
                keep_rolled()
                tile, at = (
                    dot_tile(4, PANEL, columns, sketches.centers, None, slot, ONE),
                    np.uint32(slot),
                )
                a, b = floors[at] - tile[0], floors[at + 1] - tile[1]
                c, d = floors[at + 2] - tile[2], floors[at + 3] - tile[3]
                low = minimum(minimum(minimum(a, b), minimum(c, d)), low)
            lower = distance_below(doubled(low - sketches.slack, quantiser) + own, quantiser)
            store(lower, block.lower, panel, first)
            lowest = minimum(lower, lowest)
        store(lowest, block.lowest, first)


@routine
def _sketch_rows(block: RowBlock, sketches: Sketches, scratch: SketchScratch) -> None:
    coordinates, width = scratch.coordinates, 2 * scratch.points.shape[1]
    for first in range(0, block.n_rows, TILE_ROWS):
        for panel in range(len(sketches.axes)):
            tile = dot_tile(TILE_ROWS, PANEL, sketches.axes[panel], block.points, None, first, ONE)
            for place, products in enumerate(tile):
                store(to_float32(products) * sketches.scale, coordinates, place, panel * PANEL)
        for place in range(TILE_ROWS):
            keep_rolled()
            squares = fill(LANES, ZERO)
            for column in range(0, width, LANES):
                keep_rolled()
                values = load(LANES, coordinates, place, column)
                squares = multiply_add(values, values, squares)
            rest = block.norms[first + place] * sketches.stretch - total(squares)
            coordinates[place, width - 1] = math.sqrt(maximum(rest, ZERO))
        for place in range(TILE_ROWS):
            keep_rolled()
            for column in range(0, width, LANES):
                keep_rolled()
                # A row out of the quantiser's range gets no bounds, but must still fit 16 bits.
                values = minimum(maximum(load(LANES, coordinates, place, column), -_EDGE), _EDGE)
                encode(values, ONE, scratch.points, first + place, column)


@routine
def keep_bounds(block: RowBlock, kept: Array, group_panels: int) -> None:
    """Write the least of each group's lower bounds by panel into `kept`."""
    for group in range(len(kept)):
        first = group * group_panels
        for row in range(0, block.n_rows, LANES):
            keep_rolled()
            lower = fill(LANES, INFINITY)
            for panel in range(first, minimum(first + group_panels, len(block.lower))):
                keep_rolled()
                lower = minimum(load(LANES, block.lower, panel, row), lower)
            store(lower, kept, group, row)
