"""Whole calls on a GPU. They need CuPy, Triton, PyTorch, flashlib and scikit-image."""

import statistics
from collections.abc import Callable
from functools import partial
from itertools import product, starmap

import cupy
import flashlib
import numpy as np
import torch

import xpkmeans

from .data import GPU_KINDS, gpu_rows, noise
from .harness import ITERATIONS, Array, Report, Run, check, lloyd_options, script_output

SHAPES = [
    (10_000_000, 3, 64),
    (10_000_000, 16, 16),
    (1_000_000, 64, 64),
    (8_192, 128, 1024),
    (1_000_000, 128, 1024),
    (1_000_000, 128, 4096),
    (524_288, 256, 4096),
    (1_000_000, 768, 1024),
]
DTYPES = ("float32", "float16")
CHECKED_ROWS = 20_000


def _seconds(
    run: Run, call: Callable[[], object], runs: int, warm_up: Callable[[], object] | None = None
) -> float:
    """The median time until the GPU has finished, after `warm_up` or else one call."""

    def finish(work: Callable[[], object]) -> None:
        work()
        cupy.cuda.Device().synchronize()

    finish(warm_up or call)
    return statistics.median(run.time(partial(finish, call), runs=runs, rest=0).times)


def _flash(X: Array, centers: Array, iterations: int = ITERATIONS) -> tuple[Array, ...]:
    start = torch.from_dlpack(centers.astype(X.dtype))  # a copy, since it is overwritten
    options = {"max_iters": iterations, "tol": 0.0, "init_centroids": start, "backend": "triton"}
    return flashlib.flash_kmeans(torch.from_dlpack(X), centers.shape[-2], **options)


def _plain_loop(X: Array, centers: Array, iterations: int) -> None:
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


def _portable(X: Array, centers: Array, iterations: int) -> None:
    xpkmeans.kmeans(X, len(centers), engine="portable", **lloyd_options(centers, iterations))


def _check_labels(X: Array, centers: Array, labels: Array) -> None:
    """The first rows' labels must be the nearest centres by float64 differences."""
    rows, centers = (torch.from_dlpack(each).double() for each in (X[:CHECKED_ROWS], centers))
    table = torch.cdist(rows, centers, compute_mode="donot_use_mm_for_euclid_dist")
    own = table.gather(1, torch.from_dlpack(labels[:CHECKED_ROWS]).long()[:, None])[:, 0]
    check(int((own > table.min(dim=1).values).sum()) == 0, "a label is not the nearest centre")


def _race(run: Run, fit: Callable, X: Array, k: int) -> tuple[object, Array, float, float]:
    """Our checked result from k evenly spaced rows, those rows, our seconds and flashlib's."""
    start = X[..., :: X.shape[-2] // k, :][..., :k, :].copy()
    ours = partial(fit, X, k, **lloyd_options(start))
    result = ours()
    check(result.engine == "cuda", f"the {result.engine} engine ran, not the CUDA engine")
    arrays = X, result.centers, result.labels
    for problem in zip(*arrays, strict=True) if X.ndim == 3 else [arrays]:
        _check_labels(*problem)
    return result, start, _seconds(run, ours, 5), _seconds(run, partial(_flash, X, start), 3)


def _share_mislabelled_by_flashlib(X: Array, centers: Array) -> float:
    exact, exact_costs = xpkmeans.assign(X, centers)
    theirs = cupy.from_dlpack(_flash(X, centers, 1)[0]).ravel()
    (differ,) = cupy.nonzero(theirs != exact)
    gaps = X[differ].astype(cupy.float64) - centers[theirs[differ]]
    costs = (gaps * gaps).sum(axis=1).astype(cupy.float32)
    return int((costs > exact_costs[differ]).sum()) / len(X)


def _peak_rates(run: Run) -> tuple[float, float]:
    """The card's measured bytes a second and float16 operations a second."""
    source, side = cupy.ones(run.size(2**28, 2**20), dtype=cupy.float32), run.size(8192, 256)
    target = cupy.empty_like(source)
    square = torch.randn(side, side, dtype=torch.float16, device="cuda")
    bandwidth = 2 * source.nbytes / _seconds(run, lambda: cupy.copyto(target, source), 5)
    return bandwidth, 2 * side**3 / _seconds(run, lambda: square @ square, 5)


def gpu_lloyd(run: Run) -> Report:
    (bandwidth, flops), ratios = _peak_rates(run), []
    header = "n x d, k", "data", "dtype", "iterations", "xpkmeans, ms", "flashlib, ms", "ratio"
    header += "CuPy loop, ms", "portable engine, ms", "flashlib's wrong labels", "share of the card"
    yield header
    for (n, d, k), kind, dtype in product(starmap(run.shape, SHAPES), GPU_KINDS, DTYPES):
        X = gpu_rows(kind, n, d, k).astype(dtype)
        result, start, ours, theirs = _race(run, xpkmeans.kmeans, X, k)
        ratios.append(theirs / ours)
        times = [f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}"]
        wrong = _share_mislabelled_by_flashlib(X, result.centers.astype(dtype))
        for fit in (_plain_loop, _portable):  # slow: timed once, after a warm-up of one iteration
            whole, warm_up = partial(fit, X, start, ITERATIONS), partial(fit, X, start, 1)
            is_timed = (kind, dtype) == ("photos", "float32")
            times.append(f"{_seconds(run, whole, 1, warm_up) * 1e3:.0f}" if is_timed else "")
        floor, limit = max((X.nbytes / bandwidth, "memory"), (2 * n * d * k / flops, "matrix"))
        share = f"{floor * (result.n_iter + 1) / ours:.0%} {limit}"
        yield f"{n:,} x {d}, {k}", kind, dtype, result.n_iter, *times, f"{wrong:.3%}", share
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    yield f"Geometric mean: **{mean:.2f}x** flashlib. Worst case: {worst:.2f}x."
    rates = f"{bandwidth / 1e12:.2f} TB/s copying, {flops / 1e12:.0f} TFLOP/s multiplying float16"
    yield f"{torch.cuda.get_device_name()}: {rates}."
    run.at_least("the geometric mean against flashlib", mean, 2)
    run.at_least("the worst case against flashlib", worst, 1)


def gpu_batch(run: Run) -> Report:
    b, (n, d, k), ratios = run.size(96, 4), run.shape(20_000, 8, 256), []
    yield "batch", "data", "dtype", "xpkmeans, ms", "flashlib, ms", "ratio", "problems repaired"
    for kind, dtype in product(GPU_KINDS, DTYPES):
        X = gpu_rows(kind, b * n, d, k).astype(dtype).reshape(b, n, d)
        result, _, ours, theirs = _race(run, xpkmeans.kmeans_batched, X, k)
        ratios.append(theirs / ours)
        times = f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}"
        repaired = (result.n_relocated > 0).sum()
        yield f"{b} problems of {n:,} x {d}, k={k}", kind, dtype, *times, repaired
    mean = statistics.geometric_mean(ratios)
    yield f"Geometric mean: **{mean:.2f}x** flashlib. {torch.cuda.get_device_name()}."
    run.at_least("the geometric mean against flashlib", mean, 2)


PLACEMENT_SHAPES = [
    (10_000, 16, 16),
    (100_000, 16, 16),
    (100_000, 64, 256),
    (1_000_000, 3, 64),
    (60_000, 784, 10),
    (1_000_000, 64, 64),
    (10_000_000, 16, 16),
    (100_000, 128, 1024),
    (1_000_000, 128, 1024),
]
FIRST_CALL_SCRIPT = """
import time, numpy, xpkmeans
X = numpy.random.default_rng(0).random((100_000, 64), dtype="float32")
start = time.perf_counter()
xpkmeans.kmeans(X, 256, init=X[:256], max_iter=1, device={!r})
print(time.perf_counter() - start)
"""


def gpu_placement(run: Run) -> Report:
    scripts = [FIRST_CALL_SCRIPT.format(device) for device in ("cpu", "cuda")]
    *_, cpu, gpu = map(script_output, 2 * scripts)  # the first round fills the compilers' caches
    yield "n x d, k", "`kmeans`, CPU, ms", "GPU", "`assign`, CPU, ms", "GPU"
    for n, d, k in starmap(run.shape, PLACEMENT_SHAPES):
        X = noise(n, d, np.random.default_rng(0))
        fit = partial(xpkmeans.kmeans, X, k, **lloyd_options(X[:k]))
        cases = product((fit, partial(xpkmeans.assign, X, X[:k])), ("cpu", "cuda"))
        times = (_seconds(run, partial(call, device=device), 1) for call, device in cases)
        yield f"{n:,} x {d}, {k}", *(f"{time * 1e3:.1f}" for time in times)
    yield (
        f"The first call of a process, with kernels cached, takes {cpu:.2f} s on the CPU and "
        f"{gpu:.2f} s on the GPU. {torch.cuda.get_device_name()}."
    )
