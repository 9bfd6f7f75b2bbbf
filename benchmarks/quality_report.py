"""What the quality benchmarks share: the published data sets, and runs that are timed in turn."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# BLAS and OpenMP threads spin for a while after a call, and would slow the next library.
_PAUSE = 0.2


class Runs(NamedTuple):
    seconds: float
    """The mean time of a run."""
    outcomes: list[Any]


def timed(run: Callable[[int], Any], n_seeds: int) -> Runs:
    """`run(seed)` for the seeds from 0."""
    time.sleep(_PAUSE)
    seconds, outcomes = [], []
    for seed in range(n_seeds):
        start = time.perf_counter()
        outcomes.append(run(seed))
        seconds.append(time.perf_counter() - start)
    return Runs(fmean(seconds), outcomes)


def data_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="see docs/benchmarks-quality.md for its files")
    folder: Path = parser.parse_args().folder
    return folder


def load(folder: Path, name: str, key: str = "X") -> NDArray[np.float64]:
    with np.load(folder / f"{name}.npz") as arrays:
        return np.asarray(arrays[key], np.float64)
