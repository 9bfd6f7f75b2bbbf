"""`python -m benchmarks --quick` for the GPU, on tiny cases in Triton's interpreter.

What needs a real card is made up, so the figures mean nothing.
"""

import sys
from unittest import mock

import numpy as np

import xpkmeans
from benchmarks import __main__ as cli
from benchmarks import data
from xpkmeans._input import gpu as probe

from . import cupy_standin
from .interpreter import interpreted_kernels

SHAPES = [(60, 3, 3)]


def rows(kind, n, d, k):
    return sys.modules["cupy"].asarray(data.blobs(n, d, k, np.random.default_rng(0)))


def flash(X, centers, iterations=1):
    return xpkmeans.assign(X, centers, engine="portable")[0], centers


def kernel_times(call):
    from xpkmeans._engines.cuda import driver

    with mock.patch.object(driver, "launch", wraps=driver.launch) as launch:
        call()
    return [(each.args[0].__name__, 1e-6) for each in launch.call_args_list]


def main(arguments):
    with cupy_standin.installed(compute_capability="90"), interpreted_kernels():
        from benchmarks import card, gpu, tuning

        probe.findings.kernels.update({0: None, 1: None})
        with (
            mock.patch.object(cli, "in_new_process", lambda function, *rest: function(*rest)),
            mock.patch.object(xpkmeans, "precompile"),
            mock.patch.multiple(data, gpu_rows=rows, GPU_KINDS=["photos"]),
            mock.patch.multiple(card, flash=flash, kernel_times=kernel_times),
            mock.patch.object(card, "peak_rates", return_value=(1.0, 1.0)),
            mock.patch.object(gpu, "script_output", return_value=1.0),
            mock.patch.multiple(gpu, SHAPES=SHAPES, PLACEMENT_SHAPES=SHAPES, BATCH=SHAPES[0]),
            mock.patch.object(gpu, "STREAMED", SHAPES),
            mock.patch.object(tuning, "SWEPT_ITERATIONS", 1),
        ):
            return cli.main([*arguments, "--quick"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
