"""Run the demo, eight clusters in four blobs; or compile the CPU's kernels into the cache."""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np

from . import Iteration, KMeansResult, kmeans, precompile
from ._algorithm.monitor import Callback
from ._kernels.loader import loader
from ._ops.namespace import Array
from ._runtime import cache


def main() -> None:
    parser = argparse.ArgumentParser("python -m xpkmeans", description=__doc__)
    parser.add_argument("command", nargs="?", choices=("demo", "precompile"), default="demo")
    parser.add_argument("--plot", action="store_true", help="show the demo's centres moving")
    options = parser.parse_args()
    if options.command == "precompile":
        _precompile()
    elif options.plot and importlib.util.find_spec("matplotlib") is None:
        parser.error("--plot needs matplotlib: install xpkmeans with the extra 'plot'")
    else:
        _demo(options.plot)


def _precompile() -> None:
    if not (folder := cache.writable_folder()):
        sys.exit("no cache folder is writable; set NUMBA_CACHE_DIR to one")
    precompile()
    if loader.problem:
        sys.exit(f"nothing was compiled: {loader.problem}")
    print(f"the kernels are cached in {folder}")


def _demo(has_pictures: bool) -> None:
    corners = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 150, axis=0)
    X = np.random.default_rng().normal(corners, 0.2)
    if has_pictures:
        _cluster_with_pictures(X)
    else:
        _cluster(X, lambda step: None)


def _cluster(X: Array, watch: Callback) -> KMeansResult:
    def show(step: Iteration) -> None:
        print(f"iteration {step.iteration + 1:3}: distortion {step.distortion:.6f}")
        watch(step)

    result = kmeans(X, 8, init="nearest-mean", max_iter=100, tol=0, callback=show)
    print(f"8 clusters of {result.counts.tolist()} rows, inertia {result.inertia:.6f}")
    print(f"device: {result.device} ({result.engine} engine)")
    return result


def _cluster_with_pictures(X: Array) -> None:
    import matplotlib.pyplot as plt

    from . import plot

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
    plot.clusters(X, _cluster(X, plot.Live(X, ax=left)), ax=right)
    if figure.canvas.required_interactive_framework:
        plt.show()
    else:
        path = Path(tempfile.mkdtemp(prefix="xpkmeans-"), "demo.png")
        figure.savefig(path)
        print(f"there is no display, so the picture is in {path}")


if __name__ == "__main__":
    main()
