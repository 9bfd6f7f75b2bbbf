"""What the benchmarks need and the public API does not offer."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest import mock

import numpy as np

from xpkmeans._algorithm.seeding import SEEDINGS
from xpkmeans._engines.cpu import CpuEngine
from xpkmeans._ops.data import Data
from xpkmeans._ops.upload import Uploader


def seed_centers(init: str, X: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The starting centres for float32 rows on the CPU engine, with no iteration after them."""
    engine = CpuEngine(Data(X, None, np, "cpu", np.float32, np.float64))
    return SEEDINGS[init](engine, k, np.random.default_rng(seed))


def reduction_fan_in() -> int:
    """How many chunks' statistics one Dask task adds up."""
    from xpkmeans._engines.sharded.cluster import BRANCHES

    return BRANCHES


def without_sketches() -> AbstractContextManager[object]:
    """A context in which the CPU engine uses no principal directions."""
    return mock.patch("xpkmeans._engines.cpu.tuning.may_sketch", return_value=False)


@contextmanager
def tiles_in_use(table: str, change: dict[str, int] | None = None) -> Iterator[list[dict]]:
    """Apply `change` to an entry of `cuda/tiles.py`. Yields the tiles that the entry gives."""
    from xpkmeans._engines.cuda import tiles

    entry, used = getattr(tiles, table), []

    def changed(*shape: int) -> dict[str, int]:
        used.append((entry(*shape) if shape else entry) | (change or {}))
        return used[-1]

    with mock.patch.object(tiles, table, changed if callable(entry) else changed()):
        yield used


@contextmanager
def uploads() -> Iterator[list[int]]:
    """Yields the bytes of each block of rows that goes to the GPU."""
    sizes, send = [], Uploader.__call__

    def count(uploader: Uploader, block: np.ndarray) -> object:
        sizes.append(block.nbytes)
        return send(uploader, block)

    with mock.patch.object(Uploader, "__call__", count):
        yield sizes
