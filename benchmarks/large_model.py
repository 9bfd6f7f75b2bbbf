"""An estimate for 1B x 128 at k=65,536, from one worker's measured costs."""

import math
import pickle
import time
from pathlib import Path

import dask.array as da
import numpy as np
from cpu_report import publish, setting, table
from distributed import Client, LocalCluster
from large_file import D, overlapping_blobs

import xpkmeans
from xpkmeans._engines.cpu import describe
from xpkmeans._engines.shards.cluster import BRANCHES

K, ITERATIONS = 65_536, 25
SAMPLE_ROWS = 100_000
ROWS, CHUNK_ROWS = 1_000_000_000, 4_000_000
WORKER_CORES, LINK_BYTES_PER_SECOND = 32, 1.25e9
PAGE = Path(__file__).parent.parent / "docs" / "large-data.md"


def iteration_seconds(X: object, centers: np.ndarray, count: int) -> np.ndarray:
    times = [time.perf_counter()]

    def note(step: xpkmeans.Iteration) -> None:
        times.append(time.perf_counter())

    options = {"init": centers, "max_iter": count, "tol": 0, "device": "cpu"}
    xpkmeans.kmeans(X, len(centers), callback=note, **options)
    return np.diff(times)


def core_seconds_a_row() -> float:
    """With nothing skipped."""
    rng = np.random.default_rng(1)
    X, centers = overlapping_blobs(rng, SAMPLE_ROWS), overlapping_blobs(rng, K)
    xpkmeans.assign(X[:1000], centers, device="cpu")
    start = time.perf_counter()
    xpkmeans.assign(X, centers, device="cpu")
    return (time.perf_counter() - start) * int(describe()["threads"]) / SAMPLE_ROWS


def scheduler_seconds_a_chunk() -> float:
    X = np.random.default_rng(0).normal(size=(6400, 8))
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster):
        return float(np.median(iteration_seconds(da.from_array(X, (200, 8)), X[:4], 6))) / 32


def main() -> None:
    hardware = setting("dask")  # before a cluster limits this process's threads
    row, chunk = core_seconds_a_row(), scheduler_seconds_a_chunk()
    message = len(pickle.dumps(np.zeros((K, D + 3))))  # a tally; the centres are no larger
    chunks, lines = ROWS // CHUNK_ROWS, []
    for workers in (8, 64):
        computing = math.ceil(chunks / workers) * CHUNK_ROWS * row / WORKER_CORES
        # One link sends the centres to all workers; the tallies cross one a level of the tree.
        crossings = workers + BRANCHES * math.ceil(math.log(chunks, BRANCHES))
        sending = crossings * message / LINK_BYTES_PER_SECOND
        parts = computing, sending, chunks * chunk
        whole = (ITERATIONS + 1) * sum(parts) / 60
        lines.append((workers, *(f"{part:.0f}" for part in parts), f"{whole:.0f}"))
    header = (
        "workers",
        "computing, s",
        "traffic, s",
        "scheduling, s",
        f"{ITERATIONS} iterations, min",
    )
    publish(
        "model",
        hardware,
        f"Measured: {row * 1e6:.0f} µs of a core for a row with nothing skipped, "
        f"{chunk * 1e3:.1f} ms of Dask for a chunk, and {message / 1e6:.0f} MB for a tally. "
        f"Assumed: {chunks} chunks in memory, {WORKER_CORES} such cores a worker that scale "
        "perfectly, and links of 10 Gbit/s. The first three times are for one iteration. "
        "Bounds would shorten the later iterations; seeding is not counted.",
        table(header, lines),
        page=PAGE,
    )


if __name__ == "__main__":
    main()
