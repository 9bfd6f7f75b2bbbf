"""Dask on two single-thread workers, against dask-ml and against one process of our own."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import dask.array as da
import dask_ml.cluster
import numpy as np
from cpu_report import publish, setting, table
from distributed import Client, LocalCluster, wait

import xpkmeans

N, D, K, ITERATIONS, CHUNKS = 5_000_000, 32, 256, 25, 10
PAGE = Path(__file__).parent.parent / "docs" / "large-data.md"


def blobs(index: int) -> np.ndarray:
    middles = np.random.default_rng(0).standard_normal((1000, D), np.float32)
    rng, n = np.random.default_rng(1 + index), N // CHUNKS
    return middles[rng.integers(1000, size=n)] + rng.standard_normal((n, D), np.float32)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    hardware = setting("dask", "dask-ml")  # before a cluster limits this process's threads
    X = np.concatenate([blobs(index) for index in range(CHUNKS)])
    start = X[:K].copy()

    def ours(rows: object, iterations: int = ITERATIONS) -> np.ndarray:
        result = xpkmeans.kmeans(rows, K, init=start, max_iter=iterations, tol=0, device="cpu")
        return np.asarray(result.labels)

    def theirs(rows: object, iterations: int) -> None:
        model = dask_ml.cluster.KMeans(K, init=start, max_iter=iterations, tol=0)
        np.asarray(model.fit(rows).labels_)

    ours(X[:100_000], 2)
    times = {"xpkmeans, one process on both cores": seconds(lambda: ours(X))}
    local = da.from_array(X, (N // CHUNKS, D), name=False)
    times["xpkmeans, Dask's local scheduler"] = seconds(lambda: ours(local))
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster):
        rows = da.map_blocks(
            lambda block_id: blobs(block_id[0]), chunks=local.chunks, meta=X[:0]
        ).persist()
        wait(rows)
        ours(rows, 1)
        theirs(rows[::50], 1)
        times["xpkmeans, two workers"] = seconds(lambda: ours(rows))
        times["dask-ml, two workers"] = seconds(lambda: theirs(rows, ITERATIONS))
    single, _, workers, peer = times.values()
    publish(
        "dask",
        hardware,
        table(("fit", "seconds"), [(name, f"{value:.1f}") for name, value in times.items()]),
        f"Two workers are {peer / workers:.1f}x dask-ml (target 3x), and take "
        f"{workers / single:.2f}x the time of one process (target 1.5x).",
        page=PAGE,
    )
    sys.exit(peer / workers < 3 or workers / single > 1.5)


if __name__ == "__main__":
    main()
