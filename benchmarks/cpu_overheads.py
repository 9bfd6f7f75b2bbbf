"""Start-up, compiling, tiny fits and memory: `python benchmarks/cpu_overheads.py` (Linux)."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
from cpu_report import best_time, publish, setting, table
from sklearn.cluster import KMeans

import xpkmeans

TINY_STARTS = 20
IMPORT = """
import sys, time
start = time.perf_counter()
import xpkmeans
seconds = time.perf_counter() - start
xpkmeans.kmeans([[0.0], [1.0], [5.0]], 2)
assert not {"numba", "cupy", "sklearn", "matplotlib"} & set(sys.modules)
print(seconds)
"""
FIRST_FIT = """
import time, numpy as np, xpkmeans
X = np.random.default_rng(0).random((20_000, 64), np.float32)
def seconds():
    start = time.perf_counter()
    xpkmeans.kmeans(X, 256, max_iter=3, random_state=0)
    return time.perf_counter() - start
print(seconds() - seconds())
"""
# From before Numba is imported, so that the compiler's own memory counts.
PEAK_BYTES = """
import re, numpy as np, xpkmeans
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
rng, X = np.random.default_rng(0), np.empty(({n}, {d}), "{dtype}")
for part in np.array_split(X, 100):
    part[:] = rng.random(part.shape) * 255
before = status("VmRSS")
xpkmeans.kmeans(X, {k}, init=X[:{k}], max_iter=3)
print(status("VmHWM") - before)
"""
MEMORY_CASES = [
    (100_000, 64, 10_000, "float32"),
    (2_000_000, 64, 1_024, "float32"),
    (2_000_000, 64, 1_024, "uint8"),
    (20_000_000, 3, 64, "float32"),
]


def in_new_process(script: str, **variables: str) -> float:
    return float(
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables)
    )


def start_up() -> list[list[str]]:
    with tempfile.TemporaryDirectory() as cache:
        # Have Python's bytecode cached, as it is after `pip install`.
        run = partial(in_new_process, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=cache)
        run(FIRST_FIT)
        cold, *warm = (run(FIRST_FIT, NUMBA_CACHE_DIR=cache) for _ in range(3))
        imported = min(run(IMPORT) for _ in range(3))
    return [
        ["`import xpkmeans`, NumPy included", f"{imported:.2f} s", "0.3 s"],
        ["the first large fit ever: compiling", f"{cold:.1f} s", "10 s"],
        ["the first large fit of a later process: loading", f"{min(warm):.2f} s", "1 s"],
    ]


def tiny_fits(n: int, d: int, k: int) -> list[list[str]]:
    """The mean over several starts, since the number of iterations depends on the start."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + 3 * rng.normal(size=(k, d))[rng.integers(k, size=n)]
    given = [{"init": rng.permutation(X)[:k], "max_iter": 25, "tol": 0} for _ in range(TINY_STARTS)]
    seeded = [{"random_state": seed} for seed in range(TINY_STARTS)]

    def mean_ms(fit: Callable[..., object], starts: list[dict]) -> str:
        seconds, _ = best_time(lambda: [fit(**options) for options in starts], 1)
        return f"{seconds / len(starts) * 1e3:.2f} ms"

    return [
        [
            f"{title} on {n} x {d}, k={k}",
            mean_ms(partial(xpkmeans.kmeans, X, k), starts),
            "scikit-learn's " + mean_ms(lambda **options: KMeans(k, **options).fit(X), starts),
        ]
        for title, starts in (("up to 25 iterations", given), ("the default call", seeded))
    ]


def memory(n: int, d: int, k: int, dtype: str) -> list[str]:
    script = PEAK_BYTES.format(n=n, d=d, k=k, dtype=dtype)
    peak, limit = in_new_process(script), n * (d * np.dtype(dtype).itemsize + 64) + 256e6
    title = f"memory beyond X, {n:,} x {d} {dtype}, k={k:,}"
    return [title, f"{peak / 1e6:.0f} MB", f"{limit / 1e6:.0f} MB"]


def main() -> None:
    rows = [*start_up(), *tiny_fits(150, 4, 3), *tiny_fits(600, 2, 8)]
    rows += [memory(*case) for case in MEMORY_CASES]
    publish("overheads", table(["", "measured", "limit"], rows), setting("numba", "scikit-learn"))


if __name__ == "__main__":
    main()
