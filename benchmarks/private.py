"""The two things that the benchmarks need and the public API does not offer."""

from contextlib import AbstractContextManager
from unittest import mock

import numpy as np

from xpkmeans._algorithm.seeding import SEEDINGS
from xpkmeans._engines.cpu import CpuEngine
from xpkmeans._ops.data import Data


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
