"""Whole calls on a GPU. They need CuPy, Triton, PyTorch, flashlib and scikit-image."""

import statistics
from collections.abc import Callable
from functools import partial
from itertools import product, starmap

import cupy
import numpy as np

import xpkmeans

from . import card, data, private
from .harness import (
    ITERATIONS,
    Array,
    Report,
    Run,
    check,
    lloyd_options,
    milliseconds,
    script_output,
    shape_title,
)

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
BATCH = 20_000, 8, 256
STREAMED = [(16_000_000, 32, 16), (4_000_000, 128, 1024)]
CHECKED_ROWS = 5000


def spaced_rows(X: Array, k: int) -> Array:
    return X[..., :: X.shape[-2] // k, :][..., :k, :].copy()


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
    """The first rows' labels must be those that the CPU finds."""
    exact, _ = xpkmeans.assign(X[:CHECKED_ROWS], centers, device="cpu", engine="portable")
    check(bool((exact == labels[:CHECKED_ROWS]).all()), "a label is not the nearest centre")


def _race(run: Run, fit: Callable, X: Array, k: int) -> tuple[object, Array, float, float]:
    """Our checked result from k evenly spaced rows, those rows, our seconds and flashlib's."""
    start = spaced_rows(X, k)
    ours, theirs = partial(fit, X, k, **lloyd_options(start)), partial(card.flash, X, start)
    result = ours()
    check(result.engine == "cuda", f"the {result.engine} engine ran, not the CUDA engine")
    arrays = X, result.centers, result.labels
    for problem in zip(*(each[-2:] for each in arrays), strict=True) if X.ndim == 3 else [arrays]:
        _check_labels(*problem)
    return result, start, card.seconds(run, ours, 5), card.seconds(run, theirs, 3)


def _share_mislabelled_by_flashlib(X: Array, centers: Array) -> float:
    exact, exact_costs = xpkmeans.assign(X, centers)
    theirs = card.flash(X, centers, 1)[0].ravel()
    (differ,) = cupy.nonzero(theirs != exact)
    gaps = X[differ].astype(cupy.float64) - centers[theirs[differ]]
    costs = (gaps * gaps).sum(axis=1).astype(cupy.float32)
    return int((costs > exact_costs[differ]).sum()) / len(X)


def gpu_lloyd(run: Run) -> Report:
    (bandwidth, flops), ratios = card.peak_rates(run), []
    header = "n x d, k", "data", "dtype", "iterations", "xpkmeans, ms", "flashlib, ms", "ratio"
    header += "CuPy loop, ms", "portable engine, ms", "flashlib's wrong labels", "share of the card"
    yield header
    for (n, d, k), kind, dtype in product(starmap(run.shape, SHAPES), data.GPU_KINDS, DTYPES):
        X = data.gpu_rows(kind, n, d, k).astype(dtype)
        result, start, ours, theirs = _race(run, xpkmeans.kmeans, X, k)
        ratios.append(theirs / ours)
        times = [f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}"]
        wrong = _share_mislabelled_by_flashlib(X, result.centers.astype(dtype))
        slow = "", ""
        if (kind, dtype) == ("photos", "float32"):  # timed once, after a warm-up
            plain, portable = (
                card.seconds(run, partial(fit, X, start, ITERATIONS), 1, partial(fit, X, start, 3))
                for fit in (_plain_loop, _portable)
            )
            run.at_least(f"the portable engine on {shape_title(n, d, k)}", plain / portable, 1)
            slow = milliseconds(plain), milliseconds(portable)
        floor, limit = max((X.nbytes / bandwidth, "memory"), (2 * n * d * k / flops, "matrix"))
        share = f"{floor * (result.n_iter + 1) / ours:.0%} {limit}"
        yield f"{n:,} x {d}, {k}", kind, dtype, result.n_iter, *times, *slow, f"{wrong:.3%}", share
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    yield f"Geometric mean: **{mean:.2f}x** flashlib. Worst case: {worst:.2f}x."
    rates = f"{bandwidth / 1e12:.2f} TB/s copying, {flops / 1e12:.0f} TFLOP/s multiplying float16"
    yield f"{card.name()}: {rates}."
    run.at_least("the geometric mean against flashlib", mean, 2)
    run.at_least("the worst case against flashlib", worst, 1)


def gpu_default(run: Run) -> Report:
    yield "ms (inertia)", "xpkmeans", "`refine=False`", "flashlib", "ratio"
    for (n, d, k), kind in product(starmap(run.shape, SHAPES), data.GPU_KINDS[:2]):
        X, title = data.gpu_rows(kind, n, d, k), f"{kind}, {shape_title(n, d, k)}"
        start = X[cupy.asarray(np.random.default_rng(0).choice(n, k, replace=False))]
        fit, peer = partial(xpkmeans.kmeans, X, k, random_state=0), partial(card.flash, X, start)
        base = float(xpkmeans.assign(X, peer()[1].reshape(k, d))[1].sum(dtype=np.float64))
        calls = fit, partial(fit, refine=False)
        shares = [*(call().inertia / base for call in calls), 1]
        ours, _, theirs = times = [card.seconds(run, call, 1) for call in (*calls, peer)]
        run.at_least(f"the speed on {title}", theirs / ours, 1)
        run.at_most(f"the inertia on {title}", shares[0], 1)
        cells = (f"{milliseconds(t, 1)} ({s:.4f})" for t, s in zip(times, shares, strict=True))
        yield title, *cells, f"{theirs / ours:.2f}"
    yield f"{card.name()}."


def gpu_stream(run: Run) -> Report:
    rate = card.upload_rate(run)
    yield "noise", "call", "ms", "GB uploaded", "share of the upload rate"
    for n, d, k in starmap(run.shape, STREAMED):
        X = data.noise(n, d, np.random.default_rng(0))
        where = {"device": "cuda", "memory_limit": max(X.nbytes // 2, 1 << 24)}
        calls = {
            "5 iterations": partial(xpkmeans.kmeans, X, k, **lloyd_options(X[:k], 5), **where),
            "`assign`": partial(xpkmeans.assign, X, X[:k], **where),
        }
        for name, call in calls.items():
            with private.uploads() as sizes:
                call()
            seconds, title = card.seconds(run, call, 1), shape_title(n, d, k)
            share = sum(sizes) / seconds / rate
            run.at_least(f"the upload rate of {name} on {title}", 100 * share, 80, "%")
            yield title, name, milliseconds(seconds), f"{sum(sizes) / 1e9:.1f}", f"{share:.0%}"
    yield f"{card.name()}: {rate / 1e9:.0f} GB/s from pinned memory."


def gpu_batch(run: Run) -> Report:
    b, (n, d, k), ratios = run.size(96, 2), run.shape(*BATCH), []
    yield "batch", "data", "dtype", "xpkmeans, ms", "flashlib, ms", "ratio", "problems repaired"
    for kind, dtype in product(data.GPU_KINDS, DTYPES):
        X = data.gpu_rows(kind, b * n, d, k).astype(dtype).reshape(b, n, d)
        result, _, ours, theirs = _race(run, xpkmeans.kmeans_batched, X, k)
        ratios.append(theirs / ours)
        times = f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}"
        repaired = (result.n_relocated > 0).sum()
        yield f"{b} problems of {n:,} x {d}, k={k}", kind, dtype, *times, repaired
    mean = statistics.geometric_mean(ratios)
    yield f"Geometric mean: **{mean:.2f}x** flashlib. {card.name()}."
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
DEVICES = "cpu", "cuda", "auto"
FIRST_CALL_SCRIPT = """
import time, numpy, xpkmeans
X = numpy.random.default_rng(0).random((100_000, 64), dtype="float32")
start = time.perf_counter()
xpkmeans.kmeans(X, 256, init=X[:256], max_iter=1, device={!r})
print(time.perf_counter() - start)
"""


def gpu_placement(run: Run) -> Report:
    xpkmeans.precompile()
    scripts = [FIRST_CALL_SCRIPT.format(device) for device in ("cpu", "cuda")]
    *_, cpu, gpu = map(script_output, 2 * scripts)  # the first round fills the compilers' caches
    yield "n x d, k", "`kmeans`, CPU, ms", "GPU", "auto", "`assign`, CPU, ms", "GPU", "auto"
    for n, d, k in starmap(run.shape, PLACEMENT_SHAPES):
        X, title, cells = data.noise(n, d, np.random.default_rng(0)), shape_title(n, d, k), []
        fit = partial(xpkmeans.kmeans, X, k, **lloyd_options(X[:k]))
        for call in (fit, partial(xpkmeans.assign, X, X[:k])):
            times = [card.seconds(run, partial(call, device=each), 3) for each in DEVICES]
            what = f"auto against the better device for {call.func.__name__} on {title}"
            run.at_most(what, times[-1] / min(times[:-1]), 1.5)
            cells += (milliseconds(each, 1) for each in times)
        yield title, *cells
    yield (
        f"The first call of a process, with kernels cached, takes {cpu:.2f} s on the CPU and "
        f"{gpu:.2f} s on the GPU. {card.name()}."
    )
