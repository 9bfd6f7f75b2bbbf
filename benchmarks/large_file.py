"""A 9 GB memory-mapped file against the same rows in memory, and against a tenth of them.

It needs Linux, 9 GB in the user's cache folder, and 16 GB of memory.
"""

import multiprocessing
import re
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from cpu_report import publish, setting, table
from workloads import CACHE

import xpkmeans

N, D, K, ITERATIONS = 17_600_000, 128, 256, 10
PATH = CACHE / "large.npy"
PAGE = Path(__file__).parent.parent / "docs" / "large-data.md"
BLOCK = 100_000


def overlapping_blobs(rng: np.random.Generator, n: int) -> np.ndarray:
    """The spread of their columns falls off, as that of embeddings does."""
    middles = np.random.default_rng(0).standard_normal((1000, D), np.float32)
    rows = middles[rng.integers(1000, size=n)] + rng.standard_normal((n, D), np.float32)
    return rows * (1 + np.arange(D, dtype=np.float32)) ** -0.5


def write_file() -> None:
    rng, unfinished = np.random.default_rng(1), PATH.with_suffix(".part")
    rows = np.lib.format.open_memmap(unfinished, "w+", np.float32, (N, D))
    for start in range(0, N, BLOCK):
        rows[start : start + BLOCK] = overlapping_blobs(rng, BLOCK)
    rows.flush()
    unfinished.replace(PATH)


def anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure(n: int, is_mapped: bool) -> tuple[float, int, np.ndarray]:
    """Seconds, the process's peak of anonymous memory, and the labels."""
    X = np.load(PATH, mmap_mode="r")[:n]
    X = X if is_mapped else np.array(X)
    X.reshape(-1)[::1024].sum()  # brings every page into the cache
    options = {"init": np.array(X[:K]), "tol": 0, "device": "cpu"}
    xpkmeans.kmeans(X[:BLOCK], K, max_iter=2, **options)

    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, anonymous_bytes())

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    result = xpkmeans.kmeans(X, K, max_iter=ITERATIONS, **options)
    seconds = time.perf_counter() - start
    done.set()
    gaps = X[-1000:, None].astype(float) - result.centers
    assert (result.labels[-1000:] == (gaps * gaps).sum(axis=2).argmin(axis=1)).all()
    return seconds, peak, result.labels


def main() -> None:
    if not PATH.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        write_file()
    cases = {"a tenth, mapped": (N // 10, True), "mapped": (N, True), "in memory": (N, False)}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = {name: pool.submit(measure, *case).result() for name, case in cases.items()}
    tenth, mapped, loaded = runs.values()
    assert (mapped[2] == loaded[2]).all()
    slowdown, growth = mapped[0] / loaded[0], mapped[0] / tenth[0]
    rows = [(name, f"{run[0]:.1f}", f"{run[1] / 1e9:.2f}") for name, run in runs.items()]
    publish(
        "file",
        setting("numpy", "numba"),
        table(("rows", "seconds", "peak anonymous memory, GB"), rows),
        f"The mapped file takes {slowdown:.2f}x the in-memory time (target 1.5x), and "
        f"{growth:.1f}x that of a tenth (target 12x). All its labels are the in-memory ones.",
        page=PAGE,
    )
    sys.exit(slowdown > 1.5 or growth > 12 or mapped[1] > 1e9)


if __name__ == "__main__":
    main()
