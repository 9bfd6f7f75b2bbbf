"""Block shapes for the kernels, measured on an H100. Other cards get ones that fit 99 KB."""

from typing import TypeAlias

Tile: TypeAlias = dict[str, int]
"""A kernel's compile-time parameters, with Triton's `num_warps` and `num_stages`."""

_HOPPER = 90
CENTER_PADDING = 256
"""Packed centres come in multiples of the widest tile of them."""

PER_ROW: Tile = {"ROWS": 2048, "num_warps": 4}
"""For passes that read a few bytes a row."""


def packed_width(d: int) -> int:
    """Tensor cores take 16 columns or more, and a tile that stays resident a power of two."""
    return max(16, _power_of_two(d)) if d <= 128 else -(-d // 64) * 64


def streaming(d: int) -> Tile:
    """For passes that read whole rows in float64."""
    columns = min(max(_power_of_two(d), 2), 64)
    return {"ROWS": min(1024 // columns, 256), "COLUMNS": columns, "num_warps": 4}


def packing(d: int) -> Tile:
    return streaming(packed_width(d))


def filtering(d: int, k: int, capability: int) -> Tile:
    width = packed_width(d)
    centers = 16 if k <= 16 else 64 if k <= 256 else 128
    tile = _product(width) | {"ROWS": 128, "CENTERS": centers, "num_warps": 4, "num_stages": 3}
    if capability != _HOPPER:
        return tile | {"ROWS": 64, "CENTERS": min(centers, 64), "num_stages": 2}
    if width >= 128:
        tile |= {"num_stages": 2}
    if width == 256:
        tile |= {"CENTERS": min(centers, 64), "ROWS": 256, "num_warps": 8}
    if tile["STREAM"]:
        tile |= {"num_stages": 3}
    return tile


def rechecking(d: int, k: int) -> Tile:
    return _product(packed_width(d)) | {
        "ROWS": 64,
        "WORDS": 4 if k <= 256 else 16,
        "COLUMNS": min(streaming(d)["COLUMNS"], 32),
        "num_warps": 4,
        "num_stages": 2,
    }


def ledger_copies(k: int, d: int) -> int:
    """Atomics on few addresses queue up, so small accounts are kept in several copies."""
    return 32 if k * d <= 4096 else 1


def balancing(copies: int) -> Tile:
    return {"CELLS": 1024 // copies, "COPIES": copies, "num_warps": 4}


def _product(width: int) -> Tile:
    is_resident = width in (16, 32, 64, 128, 256)
    return {"DEPTH": width if is_resident else 64, "STREAM": not is_resident}


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
