"""What only a real GPU can answer: the peer's call, the card's rates, and its kernels' times."""

import statistics
from collections.abc import Callable
from functools import partial

import cupy
import numpy as np

from .harness import ITERATIONS, Array, Run


def name() -> str:
    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()


def finish(work: Callable[[], object]) -> None:
    work()
    cupy.cuda.Device().synchronize()


def seconds(
    run: Run, call: Callable[[], object], runs: int, warm_up: Callable[[], object] | None = None
) -> float:
    """The median time until the GPU has finished, after `warm_up` or else one call."""
    finish(warm_up or call)
    return statistics.median(run.time(partial(finish, call), runs=run.size(runs, 1), rest=0).times)


def flash(X: Array, centers: Array, iterations: int = ITERATIONS) -> tuple[Array, Array]:
    """flashlib's labels and centres."""
    import flashlib
    import torch

    start = torch.from_dlpack(centers.astype(X.dtype))  # a copy, since it is overwritten
    options = {"max_iters": iterations, "tol": 0.0, "init_centroids": start, "backend": "triton"}
    labels, centers, _ = flashlib.flash_kmeans(torch.from_dlpack(X), centers.shape[-2], **options)
    return cupy.from_dlpack(labels), cupy.from_dlpack(centers)


def peak_rates(run: Run) -> tuple[float, float]:
    """The card's measured bytes a second and float16 operations a second."""
    import torch

    source, side = cupy.ones(run.size(2**28, 2**20), dtype=cupy.float32), run.size(8192, 256)
    target = cupy.empty_like(source)
    square = torch.randn(side, side, dtype=torch.float16, device="cuda")
    bandwidth = 2 * source.nbytes / seconds(run, lambda: cupy.copyto(target, source), 5)
    return bandwidth, 2 * side**3 / seconds(run, lambda: square @ square, 5)


def upload_rate(run: Run) -> float:
    """The bytes a second from pinned memory."""
    size = run.size(2**28, 2**16)
    pinned = cupy.cuda.alloc_pinned_memory(size)
    source, target = np.frombuffer(pinned, np.uint8, size), cupy.empty(size, cupy.uint8)
    return size / seconds(run, lambda: target.set(source), 5)


def kernel_times(call: Callable[[], object]) -> list[tuple[str, float]]:
    """The name and the seconds of each kernel and copy that `call` runs, in graphs too."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        finish(call)
    events = (each for each in profile.events() if each.device_type.name == "CUDA")
    return [(event.name, event.time_range.elapsed_us() / 1e6) for event in events]
