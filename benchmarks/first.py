"""The first call of a process, loops of fits that start with an empty cache, and small jobs."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from numpy.random import default_rng
from sklearn.cluster import KMeans

import xpkmeans

from . import peers
from .data import blobs, load, selected
from .harness import Array, Report, Run, milliseconds, script_output, shape_title, speed_up

FITS = {
    "xpkmeans": "from xpkmeans import kmeans; kmeans(X, {k}, random_state=0)",
    "sklearn.cluster": "from sklearn.cluster import KMeans; KMeans({k}, random_state=0).fit(X)",
}
STORE = "from {module} import KMeans; pickle.dump(KMeans({k}).fit(X), open({path!r}, 'wb'))"
PREDICT = "pickle.load(open({path!r}, 'rb')).predict(X)"
# Python's own bytecode is cached, as it is after `pip install`.
BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}


def _process(code: str, rows: Path) -> None:
    """Run `code` on X in a new process, whose kernel cache is empty."""
    script = f"import pickle, numpy; X = numpy.load({str(rows)!r}); {code}"
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | BYTECODE | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", script], env=variables, check=True)


def _compare(run: Run, X: Array, k: int, runs: int, predicts: bool = False) -> list[float]:
    """The median seconds of our process and of scikit-learn's, which take turns."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(rows := Path(folder, "X.npy"), X)
        calls = []
        for module, fit in FITS.items():
            names = {"k": k, "module": module, "path": str(Path(folder, "model"))}
            _process(STORE.format(**names) if predicts else f"import {module}", rows)
            calls.append(partial(_process, (PREDICT if predicts else fit).format(**names), rows))
        rounds = [[run.time(call).best for call in calls] for _ in range(run.size(runs, 1))]
    return list(map(median, zip(*rounds, strict=True)))


def _table(run: Run, cases: dict[str, tuple], mean_target: float) -> Report:
    yield "whole process, seconds", "xpkmeans", "scikit-learn", "speed"
    ratios = []
    for title, arguments in cases.items():
        ours, theirs = _compare(run, *arguments)
        ratios.append(theirs / ours)
        yield title, f"{ours:.2f}", f"{theirs:.2f}", speed_up(theirs, ours)
    run.at_least("the geometric mean", geometric_mean(ratios), mean_target)
    run.at_least("the worst case", min(ratios), 1)
    yield f"Geometric mean: **{geometric_mean(ratios):.1f}x**."


def first_call(run: Run) -> Report:
    from sklearn.datasets import load_sample_image

    rng = default_rng(0)
    data = {
        "the README's example": (rng.normal(size=(10_000, 16)), 20),
        "a photograph's uint8 pixels": (load_sample_image("china.jpg").reshape(-1, 3), 16),
        "embeddings": (load("embeddings")[:12_000], 50),
        "blobs": (blobs(100_000, 10, 8, rng).astype(float), 8),
        "tiny": (blobs(1000, 2, 5, rng).astype(float), 5),
    }
    cases = {f"{name}, {shape_title(*X.shape, k)}": (X, k, 5) for name, (X, k) in data.items()}
    cases["loading a pickle to predict the first"] = (*data["the README's example"], 15, True)
    yield from _table(run, cases, 2)


def first_workloads(run: Run) -> Report:
    cases = {f"{data}, k={k}": (X, k, 1) for data, X, k in selected(run)}
    yield from _table(run, cases, 1)


LOOP_SCRIPT = """
import time, numpy as np, xpkmeans
rng = np.random.default_rng(0)
rows = rng.normal(size=(5000, 32)) + rng.normal(size=(16, 32))[np.arange(5000) % 16]
def seconds(X):
    start = time.perf_counter()
    xpkmeans.kmeans(X, 16, random_state=0)
    return time.perf_counter() - start
times = [seconds(X) for X in (rows.astype("float32"), rows) for _ in range({count})]
xpkmeans.precompile()
print(*times, np.median([seconds(rows) for _ in range(100)]))
"""


def loop(run: Run) -> Report:
    script = LOOP_SCRIPT.format(count=run.size(1000, 20))
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | BYTECODE | {"NUMBA_CACHE_DIR": cache}
        printed = subprocess.check_output([sys.executable, "-c", script], env=variables)
    *times, full_speed = map(float, printed.split())
    first, last = median(times[:20]), median(times[-20:])
    run.at_most("the slowest call", max(times), 1, " s")
    run.at_most("the time of the last calls over that after precompile()", last / full_speed, 1.2)
    yield "the first fits, ms", "the slowest", "the last", "after `precompile()`", "all, s"
    cells = (milliseconds(seconds, 1) for seconds in (first, max(times), last, full_speed))
    yield *cells, f"{sum(times):.1f}"


TIMED = "import time; {}; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def start_up(run: Run) -> Report:
    def seconds(cache: str, statement: str, before: str = "import xpkmeans") -> float:
        return script_output(TIMED.format(before, statement), NUMBA_CACHE_DIR=cache, **BYTECODE)

    yield "", "seconds"
    with tempfile.TemporaryDirectory() as cache:
        imported = min(seconds(cache, "import xpkmeans", "pass") for _ in range(3))
        run.at_most("the import", imported, 0.3, " s")
        yield "`import xpkmeans`, NumPy included", f"{imported:.2f}"
        for state in ("an empty", "a full"):
            yield (
                f"`precompile()` with {state} cache",
                f"{seconds(cache, 'xpkmeans.precompile()'):.1f}",
            )


SMALL_SHAPES = (
    (100, 2, 3),
    (150, 4, 3),
    (300, 16, 8),
    (600, 2, 8),
    (1000, 8, 10),
    (1000, 64, 16),
    (3000, 3, 16),
    (3000, 32, 20),
)
SMALL_SEEDS = 20


def small(run: Run) -> Report:
    def mean_seconds(fit: object) -> float:
        """Over several seeds, since the number of iterations depends on the start."""
        timing = run.time(lambda: [fit(seed) for seed in range(SMALL_SEEDS)], runs=2, budget=0.5)
        return timing.best / SMALL_SEEDS

    def times(X: Array, k: int) -> list[float]:
        calls = partial(xpkmeans.assign, X, X[:k]), peers.faiss_labelling(X, X[:k])
        return [
            mean_seconds(lambda seed: xpkmeans.kmeans(X, k, random_state=seed)),
            mean_seconds(lambda seed: KMeans(k, random_state=seed).fit(X)),
            *(median(run.time(call, budget=0.2).times) for call in calls),
        ]

    yield "ms", "`kmeans`", "scikit-learn", "speed", "`assign`", "faiss", "speed"
    fits, labellings = [], []
    for n, d, k in SMALL_SHAPES:
        ours, theirs, assigning, searching = times(blobs(n, d, k, default_rng(0)), k)
        fits.append(theirs / ours)
        labellings += [searching / assigning] * (n >= 1000)
        yield (
            shape_title(n, d, k),
            *(milliseconds(ours, 2), milliseconds(theirs, 2), speed_up(theirs, ours)),
            *(
                milliseconds(assigning, 3),
                milliseconds(searching, 3),
                speed_up(searching, assigning),
            ),
        )
    run.at_least("the default call, as a geometric mean", geometric_mean(fits), 3)
    run.at_least("`assign` from 1,000 rows, at worst", min(labellings), 1)
    yield f"The default call's geometric mean: **{geometric_mean(fits):.1f}x**."
