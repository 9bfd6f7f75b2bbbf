"""When a GPU repays the transfer and its start-up for host data: the basis of `device="auto"`."""

import subprocess
import sys

import numpy as np
from gpu import ITERATIONS, seconds

from xpkmeans import assign, kmeans

SHAPES = [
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
FIRST_CALL = """
import time, numpy, xpkmeans
X = numpy.random.default_rng(0).random((100_000, 64), dtype="float32")
start = time.perf_counter()
xpkmeans.kmeans(X, 256, init=X[:256], max_iter=1, device={!r})
print(time.perf_counter() - start)
"""


def first_call(device):
    """Seconds in a new process, with the compile caches filled by the one before."""
    command = [sys.executable, "-c", FIRST_CALL.format(device)]
    return [float(subprocess.check_output(command)) for _ in range(2)][1]


def row(n, d, k):
    X = np.random.default_rng(0).standard_normal((n, d), dtype=np.float32)
    calls = (
        lambda device: kmeans(X, k, init=X[:k], max_iter=ITERATIONS, tol=0, device=device),
        lambda device: assign(X, X[:k], device=device),
    )
    times = [
        seconds(lambda call=call, device=device: call(device), 1)
        for call in calls
        for device in ("cpu", "cuda")
    ]
    return " | ".join([f"| {n:,} x {d}, {k}", *(f"{time * 1e3:.1f}" for time in times)]) + " |"


def main():
    print(
        f"First call: {first_call('cpu'):.2f} s on the CPU, {first_call('cuda'):.2f} s on the GPU"
    )
    print("\n| n x d, k | kmeans, CPU, ms | kmeans, GPU | assign, CPU | assign, GPU |")
    print("|---" * 5 + "|")
    for shape in SHAPES:
        print(row(*shape), flush=True)


if __name__ == "__main__":
    main()
