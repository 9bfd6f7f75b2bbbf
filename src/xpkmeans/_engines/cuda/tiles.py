"""Block shapes for the kernels, measured on an H100. Other cards get ones that fit 99 KB."""

from typing import TypeAlias

Tile: TypeAlias = dict[str, int]
"""A kernel's compile-time parameters, with Triton's `num_warps` and `num_stages`."""

_HOPPER = 90
_TENSOR_MEMORY = range(100, 120)  # Blackwell's data-centre GPUs
CENTER_PADDING = 256
"""Packed centres come in multiples of the widest tile of them."""

# packed width: (rows, centres, warps, stages, registers). Fewer registers than the compiler would
# take let another block share the multiprocessor, and multiply while this one compares.
_HOPPER_FILTERS = {
    16: (128, 64, 4, 2, 168),
    32: (128, 64, 4, 3, 168),
    64: (128, 64, 4, 3, 168),
    128: (128, 64, 8, 3, 128),
    256: (256, 64, 16, 3, 128),
}
_HOPPER_STREAMING_FILTER = (128, 256, 8, 3)
_HOPPER_NARROW_STREAMING_FILTER = (128, 128, 8, 4)  # where the wider tile would be half wasted
LEAST_BLOCK = 64
"""The fewest rows in a block of the filter."""

MOST_FUSED = 8  # not yet measured
"""Iterations that are queued beyond one. After the first that needs the host, the rest run idle."""

SORTING: Tile = {"ROWS": 8, "num_warps": 4}
SCALING: Tile = {"num_warps": 4}
COSTS: Tile = {"ROWS": 64, "num_warps": 4}
AVERAGING: Tile = {"ROWS": 8, "COLUMNS": 64, "num_warps": 2}  # not yet measured
PER_ROW: Tile = {"ROWS": 1024, "num_warps": 4}
"""For passes that read a few bytes a row."""


def packed_width(d: int) -> int:
    """Tensor cores take 16 columns or more, and a tile that stays resident a power of two."""
    return max(16, _power_of_two(d)) if d <= 128 else -(-d // 64) * 64


def streaming(d: int) -> Tile:
    """The tile for passes that read whole rows in float64."""
    columns = 4 if d <= 4 else 16 if d <= 48 else 64
    return {"ROWS": 512 // columns, "COLUMNS": columns, "num_warps": 4}


def accumulating(d: int) -> Tile:
    """The tile of `apply_moves`: few threads a row, since each repeats the row's bookkeeping."""
    columns = 4 if d <= 4 else 8 if d <= 64 else 16
    return {"ROWS": 256 // columns, "COLUMNS": columns, "num_warps": 4}


def packing(d: int) -> Tile:
    return streaming(packed_width(d))


def filtering(d: int, k: int, capability: int, windowed: bool) -> Tile:
    """The tile of `filter_rows`. Up to 64 centres are one tile, which needs no loop."""
    width = packed_width(d)
    if capability != _HOPPER:
        tile = _product(width, 64, 64, 4, 2)
    elif k <= 64 and width <= 256:
        tile = _product(width, 128, 64, 4, 1)
    else:
        streamed = (
            _HOPPER_NARROW_STREAMING_FILTER if windowed or k <= 128 else _HOPPER_STREAMING_FILTER
        )
        tile = _product(width, *_HOPPER_FILTERS.get(width, streamed))
    # Triton 3.6 and 3.7 fail to compile the form with no loop for tensor memory.
    is_one_tile = k <= 64 and capability not in _TENSOR_MEMORY
    if is_one_tile:
        tile["CENTERS"] = 16 if k <= 16 else 64
    return tile | {"ONE_TILE": is_one_tile, "WINDOWED": windowed}


def marking(d: int, k: int, capability: int) -> Tile:
    if capability != _HOPPER or k <= 64:
        return _product(packed_width(d), 64, 64, 4, 2)
    return _product(packed_width(d), 128, 128, 8, 3 if d > 256 else 2)


def marks_shape(n: int, width: int, k: int) -> tuple[int, int]:
    """(rows, words) of a recheck's batch: as many as fit the packed rows' memory, or 64 MB."""
    n_words = 2 if k <= 64 else -(-k // 128) * 4
    return min(n, max(n * width // 2, 1 << 24) // n_words + 1), n_words


def rechecking(d: int) -> Tile:
    """The tile of `recheck_rows`: one warp, since rows differ in their number of candidates."""
    words = 4 if d <= 4 else 16 if d <= 48 else 32
    return {"ROWS": 128 // words, "WORDS": words, "num_warps": 1}


def should_project(n: int, width: int, k: int) -> bool:
    """Windows take half a millisecond to set up, and need several tiles of centres."""
    return k >= 256 and k * width >= 1 << 14 and n * k * width >= 1 << 34


def sum_copies(k: int, d: int) -> int:
    """Atomics on few addresses queue up, so small tables of sums are kept in several copies."""
    return 32 if k * d <= 4096 else 1


def totalling(copies: int) -> Tile:
    return {"CELLS": 1024 // copies, "COPIES": copies, "num_warps": 4}


def _product(
    width: int, rows: int, centers: int, warps: int, stages: int, registers: int = 0
) -> Tile:
    is_resident = width in (16, 32, 64, 128, 256)
    return {
        "ROWS": rows,
        "CENTERS": centers,
        "DEPTH": width if is_resident else 64,
        "STREAM": not is_resident,
        "num_warps": warps,
        "num_stages": stages,
    } | ({"maxnreg": registers} if registers else {})


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
