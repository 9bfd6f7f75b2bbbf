"""xpkmeans' column of `lloyd`, with no peer loaded. PYTHONPATH chooses the source tree."""

import hashlib
from functools import partial
from pathlib import Path

import xpkmeans

from .data import selected, starting_centers
from .harness import Array, Report, Run, Timing, lloyd_options

BUDGET = 1.5


def time_lloyd(run: Run, X: Array, start: Array) -> Timing:
    fit = partial(xpkmeans.kmeans, X, len(start), **lloyd_options(start))
    fit()  # warm up
    return run.time(fit, budget=BUDGET)


def alone(run: Run) -> Report:
    yield "workload", "best, ms", "runs", "inertia", "hash of centres and labels"
    for data, X, k in selected(run):
        times, result = time_lloyd(run, X, starting_centers(X, k))
        digest = hashlib.sha256(result.centers.tobytes() + result.labels.tobytes()).hexdigest()
        yield f"{data}-k{k}", f"{min(times) * 1e3:.1f}", len(times), result.inertia, digest[:12]
    yield f"Source: {Path(xpkmeans.__file__).parent}"
