"""Data larger than memory. Dask is imported late, so that it is not in `file`'s memory."""

import contextlib
import math
import pickle
import re
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import default_rng

import xpkmeans

from .data import cached, fixed_blobs, tapered_blobs
from .harness import (
    ITERATIONS,
    Array,
    Report,
    Run,
    check,
    config_value,
    in_new_process,
    lloyd_options,
)

K, FILE_COLUMNS = 256, 128
BLOCK_ROWS = 100_000


def _fit(X: Array, start: Array, iterations: int, **options: object) -> xpkmeans.KMeansResult:
    options |= lloyd_options(start, iterations)
    return xpkmeans.kmeans(X, len(start), device="cpu", **options)


def file(run: Run) -> Report:
    """A memory-mapped file against the same rows in memory, and against a tenth of them."""
    n = run.size(17_600_000, BLOCK_ROWS)

    def write(path: Path) -> None:
        rng = default_rng(1)
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (n, FILE_COLUMNS))
        for start in range(0, n, BLOCK_ROWS):
            rows[start : start + BLOCK_ROWS] = tapered_blobs(BLOCK_ROWS, FILE_COLUMNS, rng)
        rows.flush()

    path = cached(run.size("large", "large-quick"), write)
    cases = {"a tenth, mapped": (n // 10, True), "mapped": (n, True), "in memory": (n, False)}
    fits = [in_new_process(_fit_file, run, path, *case) for case in cases.values()]
    times, peaks, labels = zip(*fits, strict=True)
    check((labels[1] == labels[2]).all(), "the mapped file's labels are not the in-memory ones")
    yield "rows", "seconds", "peak anonymous memory, GB"
    yield from zip(cases, map("{:.1f}".format, times), map("{:.2f}".format, peaks), strict=True)
    slowdown, growth = times[1] / times[2], times[1] / times[0]
    yield f"The mapped file takes {slowdown:.2f}x the in-memory time, and {growth:.1f}x a tenth's."
    run.at_most("the mapped file's time over that in memory", slowdown, 1.5)
    run.at_most("the mapped file's time over that of a tenth", growth, 12)
    run.at_most("the mapped file's peak anonymous memory", peaks[1], 1, " GB")


def _fit_file(run: Run, path: Path, n: int, is_mapped: bool) -> tuple[float, float, Array]:
    """Seconds, the process's peak of anonymous memory in GB, and the labels."""
    X = np.load(path, mmap_mode="r")[:n]
    X = X if is_mapped else np.array(X)
    X.reshape(-1)[::1024].sum()  # brings every page into the cache
    start = np.array(X[:K])
    xpkmeans.precompile()
    _fit(X[:BLOCK_ROWS], start, 2)  # warm up
    kilobytes, done = [], threading.Event()

    def watch() -> None:
        while not kilobytes or not done.wait(0.01):
            status = Path("/proc/self/status").read_text()
            kilobytes.append(int(re.findall(r"RssAnon:\s+(\d+)", status)[0]))

    threading.Thread(target=watch, daemon=True).start()
    timing = run.time(partial(_fit, X, start, 10))
    done.set()
    peak, (centers, labels, _) = max(kilobytes) * 1024 / 1e9, timing.outcome
    nearest = ((X[-1000:, None].astype(float) - centers) ** 2).sum(axis=2).argmin(axis=1)
    check((labels[-1000:] == nearest).all(), "the last rows lack the labels of their centres")
    return timing.best, peak, labels


@contextlib.contextmanager
def _two_workers() -> Iterator[None]:
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        client.run(xpkmeans.precompile)
        yield


def dask(run: Run) -> Report:
    import dask.array as da
    from dask_ml.cluster import KMeans
    from distributed import wait

    n_chunks, chunk_shape = 10, (run.size(500_000, 5000), 32)
    iterations = run.size(ITERATIONS, 2)

    def chunk(block_id: tuple[int, ...]) -> Array:
        return fixed_blobs(*chunk_shape, default_rng(1 + block_id[0]))

    def ours(rows: Array, iterations: int = iterations) -> None:
        np.asarray(_fit(rows, start, iterations).labels)

    def theirs(rows: Array, iterations: int = iterations) -> None:
        np.asarray(KMeans(K, **lloyd_options(start, iterations)).fit(rows).labels_)

    X = np.concatenate([chunk((index,)) for index in range(n_chunks)])
    start, local = X[:K].copy(), da.from_array(X, chunk_shape, name=False)
    ours(X[:BLOCK_ROWS], 2)  # warm up
    times = {
        "xpkmeans, one process on all cores": run.time(partial(ours, X)).best,
        "xpkmeans, Dask's local scheduler": run.time(partial(ours, local)).best,
    }
    with _two_workers():
        rows = da.map_blocks(chunk, chunks=local.chunks, meta=X[:0]).persist()
        wait(rows)
        ours(rows, 1)  # warm up
        theirs(rows[::50], 1)
        times["xpkmeans, two workers"] = run.time(partial(ours, rows)).best
        times["dask-ml, two workers"] = run.time(partial(theirs, rows)).best
    yield "fit", "seconds"
    yield from ((name, f"{value:.1f}") for name, value in times.items())
    single, _, workers, peer = times.values()
    gain, loss = peer / workers, workers / single
    yield f"Two workers are {gain:.1f}x dask-ml, and take {loss:.2f}x the time of one process."
    run.at_least("two workers against dask-ml", gain, 3)
    run.at_most("the time of two workers over that of one process", loss, 1.5)


# What the estimate for a billion rows assumes.
N_CHUNKS, CHUNK_ROWS = 250, 4_000_000
WORKER_CORES, LINK_BYTES_PER_SECOND = 32, 1.25e9
# The default call's passes over all centres, and all its passes.
FULL_PASSES, ALL_PASSES = 2, 12


def billion(run: Run) -> Report:
    from .private import reduction_fan_in

    (n, d, k), rng = run.shape(100_000, FILE_COLUMNS, 65_536), default_rng(1)
    X, centers = tapered_blobs(n, d, rng), tapered_blobs(k, d, rng)
    xpkmeans.assign(X[:1000], centers, device="cpu")  # warm up
    seconds = run.time(partial(xpkmeans.assign, X, centers, device="cpu")).best
    per_row, per_chunk = seconds * int(config_value("threads")) / n, _dask_seconds_per_chunk()
    message = len(pickle.dumps(np.zeros((k, d + 3))))  # the centres are no larger
    fan_in = reduction_fan_in()
    yield (
        "workers",
        "computing, s",
        "traffic, s",
        "scheduling, s",
        f"{ITERATIONS} iterations, min",
        "default call, min",
    )
    for workers in (8, 64):
        computing = math.ceil(N_CHUNKS / workers) * CHUNK_ROWS * per_row / WORKER_CORES
        # One link sends the centres to all workers. Statistics cross one at each level of a tree.
        crossings = workers + fan_in * math.ceil(math.log(N_CHUNKS, fan_in))
        parts = computing, crossings * message / LINK_BYTES_PER_SECOND, N_CHUNKS * per_chunk
        default = FULL_PASSES * computing + ALL_PASSES * sum(parts[1:])
        totals = (ITERATIONS + 1) * sum(parts) / 60, default / 60
        yield workers, *(f"{value:.0f}" for value in (*parts, *totals))
    yield (
        f"Measured: {per_row * 1e6:.0f} µs of a core for a row with nothing skipped, "
        f"{per_chunk * 1e3:.1f} ms of Dask for a chunk, and {message / 1e6:.0f} MB for a chunk's "
        "cluster statistics."
    )


def _dask_seconds_per_chunk() -> float:
    """The median time between iterations on chunks so small that only scheduling counts."""
    import dask.array as da

    X = default_rng(0).normal(size=(6400, 8))
    with _two_workers():
        chunks, moments = da.from_array(X, (200, 8)), [time.perf_counter()]
        _fit(chunks, X[:4], 6, callback=lambda _: moments.append(time.perf_counter()))
    return float(np.median(np.diff(moments))) / chunks.npartitions
