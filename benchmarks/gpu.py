"""xpkmeans beside flashlib and a plain CuPy loop: whole calls, 25 iterations from the same centres.

Needs a GPU, CuPy, Triton, PyTorch, flashlib and scikit-image. Prints Markdown tables.
"""

import argparse
import itertools
import statistics
import sys
import time

import cupy
import flashlib
import torch
from gpu_data import BATCH, KINDS, SHAPES, batch, problem

from xpkmeans import assign, kmeans, kmeans_batched

ITERATIONS = 25
TARGET_MEAN, TARGET_WORST, TARGET_BATCH = 2.0, 1.0, 2.0


def seconds(call, repeats):
    """The median of `repeats` calls, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        call()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def flash(X, centers, iterations=ITERATIONS):
    start = torch.from_dlpack(centers.astype(X.dtype))  # a copy, since it is overwritten
    return flashlib.flash_kmeans(
        torch.from_dlpack(X),
        centers.shape[-2],
        max_iters=iterations,
        tol=0.0,
        init_centroids=start,
        backend="triton",
    )


def plain_loop(X, centers, iterations=ITERATIONS):
    k, step = len(centers), 2**28 // len(centers)
    for _ in range(iterations):
        norms = (centers * centers).sum(axis=1)
        labels = cupy.concatenate(
            [(norms - X[i : i + step] @ (2 * centers).T).argmin(1) for i in range(0, len(X), step)]
        )
        sums = cupy.zeros(centers.shape, dtype=cupy.float32)
        cupy.add.at(sums, labels, X.astype(cupy.float32, copy=False))
        counts = cupy.bincount(labels, minlength=k)[:, None]
        centers = cupy.where(counts > 0, sums / counts, centers).astype(X.dtype)


def once(call):
    """Slow contestants warm up on one iteration and are timed once."""
    call(1)
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    call(ITERATIONS)
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - start


def ceilings():
    """The card's measured bytes a second and float16 operations a second."""
    source = cupy.ones(2**28, dtype=cupy.float32)
    target = cupy.empty_like(source)
    square = torch.randn(8192, 8192, dtype=torch.float16, device="cuda")
    bandwidth = 2 * source.nbytes / seconds(lambda: cupy.copyto(target, source), 5)
    return bandwidth, 2 * 8192**3 / seconds(lambda: square @ square, 5)


def count_wrong(X, centers, labels):
    """Among the first 20,000 rows, labels that are not the nearest by float64 differences."""
    rows = torch.from_dlpack(X[:20_000]).double()
    table = torch.cdist(
        rows, torch.from_dlpack(centers).double(), compute_mode="donot_use_mm_for_euclid_dist"
    )
    own = table.gather(1, torch.from_dlpack(labels[:20_000]).long()[:, None])[:, 0]
    return int((own > table.min(dim=1).values).sum())


def measure(kind, shape, dtype, limits, slow_peers):
    X, start = problem(kind, shape, dtype)
    n, d, k = shape

    def ours(iterations=ITERATIONS, engine="auto"):
        return kmeans(X, k, init=start, max_iter=iterations, tol=0, engine=engine)

    result = ours()
    assert result.engine == "cuda"
    assert count_wrong(X, result.centers, result.labels) == 0
    our_time, their_time = seconds(ours, 5), seconds(lambda: flash(X, start), 3)

    shared = result.centers.astype(dtype)
    exact, exact_costs = assign(X, shared)
    theirs = cupy.from_dlpack(flash(X, shared, 1)[0]).ravel()
    (differ,) = cupy.nonzero(theirs != exact)
    gaps = X[differ].astype(cupy.float64) - shared[theirs[differ]]
    wrong = int(((gaps * gaps).sum(axis=1).astype(cupy.float32) > exact_costs[differ]).sum())

    floors = X.nbytes / limits[0], 2 * n * d * k / limits[1]
    share = max(floors) * (result.n_iter + 1) / our_time
    slow = ["", ""]
    if slow_peers:
        calls = (lambda count: plain_loop(X, start, count), lambda count: ours(count, "portable"))
        slow = [f"{once(call) * 1e3:.0f}" for call in calls]
    cells = [
        f"{n:,} x {d}, {k}", kind, dtype, result.n_iter, f"{our_time * 1e3:.1f}",
        f"{their_time * 1e3:.1f}", f"{their_time / our_time:.2f}", *slow, f"{wrong / n:.3%}",
        f"{share:.0%} {'memory' if floors[0] > floors[1] else 'matrix'}",
    ]  # fmt: skip
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return their_time / our_time


def measure_batch(kind, dtype):
    X, starts = batch(kind, dtype)

    def ours():
        return kmeans_batched(X, starts.shape[1], init=starts, max_iter=ITERATIONS, tol=0)

    result = ours()
    assert result.engine == "cuda"
    assert not any(map(count_wrong, X, result.centers, result.labels))
    our_time, their_time = seconds(ours, 5), seconds(lambda: flash(X, starts), 3)
    cells = [
        "{} problems of {:,} x {}, k={}".format(*BATCH), kind, dtype, f"{our_time * 1e3:.1f}",
        f"{their_time * 1e3:.1f}", f"{their_time / our_time:.2f}", (result.n_relocated > 0).sum(),
    ]  # fmt: skip
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return their_time / our_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the two slow contestants")
    quick = parser.parse_args().quick
    limits = ceilings()
    print(
        f"{torch.cuda.get_device_name()}: {limits[0] / 1e12:.2f} TB/s copying, "
        f"{limits[1] / 1e12:.0f} TFLOP/s multiplying float16\n\n"
        "| n x d, k | data | dtype | iterations | xpkmeans, ms | flashlib, ms | ratio "
        "| CuPy loop, ms | portable engine, ms | flashlib's wrong labels | share of the card |\n"
        + "|---" * 11
        + "|"
    )
    ratios = [
        measure(kind, shape, dtype, limits, not quick and (kind, dtype) == ("photos", "float32"))
        for shape, kind, dtype in itertools.product(SHAPES, KINDS, ("float32", "float16"))
    ]
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    print(f"\nGeometric mean {mean:.2f} (target {TARGET_MEAN}), worst {worst:.2f} ({TARGET_WORST})")
    print(
        "\n| batch | data | dtype | xpkmeans, ms | flashlib, ms | ratio | problems repaired |\n"
        + "|---" * 7
        + "|"
    )
    batched = statistics.geometric_mean(
        itertools.starmap(measure_batch, itertools.product(KINDS, ("float32", "float16")))
    )
    print(f"\nGeometric mean {batched:.2f} (target {TARGET_BATCH})")
    return mean >= TARGET_MEAN and worst >= TARGET_WORST and batched >= TARGET_BATCH


if __name__ == "__main__":
    sys.exit(not main())
