"""Run benchmarks, and write their tables into docs/benchmarks.md.

Without a name, list them. The exit status is 1 if a target is missed or a check fails.
"""

import argparse
import os
import sys
import traceback
from pathlib import Path

from .data import WORKLOADS
from .harness import Run, execute, in_new_process

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"

# By module. A benchmark is the function of its name there, with "_" for "-".
GROUPS = {
    "cpu": {
        "lloyd": "25 iterations on the seven workloads, against scikit-learn, Intel and faiss",
        "approximate": "against the approximate SuperKMeans, in all its modes",
        "awkward": "data that is hard on the low-precision filter",
        "assign": "labelling alone, by shape",
        "rate": "operations a second, against the machine's matrix product",
        "batches": "kmeans_batched against loops over its problems",
        "memory": "peak memory (Linux)",
    },
    "first": {
        "first-call": "whole short programs with an empty cache, against scikit-learn's",
        "first-workloads": "the same for the seven workloads",
        "loop": "2,000 fits from an empty cache: the slowest and the last",
        "start-up": "importing, compiling and loading",
        "small": "100 to 3,000 rows after precompile(), against scikit-learn and faiss",
    },
    "sweep": {"sweep": "random shapes and options, each against the fastest peer"},
    "alone": {"alone": "the seven workloads without peers, to compare source trees; only prints"},
    "quality": {
        "clusters": "how often the default call finds every true cluster (needs --data)",
        "default-call": "the default call on the seven workloads",
        "seeding": "seeding alone on the seven workloads",
        "optima": "refine=True against proven optima (needs --data)",
        "restarts": "refine=True against 100 starts of scikit-learn (needs --data)",
        "tol": "the largest tol that keeps scikit-learn's inertia",
    },
    "defaults": {
        "mixtures": "how often the default call finds the true clusters of fresh mixtures",
        "ten-starts": "the default call against ten starts of scikit-learn, on real data",
        "many-rows": "500,000 to 20 million rows, against faiss's default",
        "huge-k": "thousands of centres, against SuperKMeans, QGKMeans and two-level faiss",
        "huge-assign": "assign at such k, with and without the bounds from principal directions",
        "vast-k": "5 million rows and 262,144 centres (Linux; 8 GB of memory)",
    },
    "decisions": {
        "several-nearest": "assign with n_nearest=16, against faiss",
        "evaluate": "evaluate against scikit-learn's silhouette",
        "choose-k": "how often choose_k is right, and its speed (needs --data)",
    },
    "limits": {
        "limited": "size limits, against k-means-constrained",
        "limited-large": "size limits on a million rows, against free iterations",
    },
    "estimators": {
        "fit": "KMeans.fit against kmeans",
        "predict": "predict and assign on the real workloads",
        "serve": "predict on one row, and transform",
        "cosine": "spherical k-means against faiss",
        "mini-batch": "MiniBatchKMeans.fit: the time to reach scikit-learn's inertia",
        "partial-fit": "MiniBatchKMeans.partial_fit on one batch",
    },
    "sparse": {
        "sparse-lloyd": "25 iterations on sparse rows",
        "sparse-default": "the default call on sparse rows",
    },
    "large": {
        "file": "a memory-mapped file (Linux; 9 GB of disk and 16 GB of memory)",
        "dask": "two Dask workers, against dask-ml and against one process",
        "billion": "an estimate for a billion rows, from one worker's measured costs",
    },
    "gpu": {
        "gpu-lloyd": "25 iterations on a GPU, against flashlib and a plain CuPy loop",
        "gpu-default": "the default call on a GPU, against flashlib's 25 iterations",
        "gpu-stream": "host rows streamed through a GPU, against its upload rate",
        "gpu-batch": "kmeans_batched on a GPU, against flashlib",
        "gpu-placement": "host data on the CPU and on a GPU: the basis of device='auto'",
    },
    "tuning": {
        "gpu-profile": "a GPU's time by kernel; only prints",
        "gpu-tiles": "each kernel's time with other block shapes; only prints",
    },
}
ONLY_PRINTED = ("alone", *GROUPS["tuning"])


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a benchmark, or a group of them")
    add("--quick", action="store_true", help="small sizes; write nothing and judge no target")
    add("--print", action="store_true", help="print the tables, but leave the page as it is")
    names, text = [each.name for each in WORKLOADS], "only this one; repeatable; implies --print"
    add("--workload", action="append", choices=names, help=text)
    add("--data", type=Path, metavar="FOLDER", help="the published sets that the page lists")
    add("--seed", type=int, default=0, help="the seed that draws the cases (default 0)")
    add("--cells", type=int, default=100, help="sweep: how many cells (default 100)")
    add("--large", action="store_true", help="sweep: draw the largest shapes too")
    options = parser.parse_args(arguments)
    if unknown := set(options.names).difference(GROUPS, *GROUPS.values()):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; run without a name for the list")
    return options


def unpin_blas() -> None:
    """Let OpenBLAS choose its kernel in the processes to come: a pinned one slows the peers."""
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    if not options.names:
        for group, summaries in GROUPS.items():
            print(group, *(f"  {name:16}{text}" for name, text in summaries.items()), sep="\n")
    failures = []
    for group, summaries in GROUPS.items():
        for name in (name for name in summaries if {name, group} & set(options.names)):
            if group != "gpu":
                unpin_blas()
            only_prints = options.quick or options.print or options.workload or name in ONLY_PRINTED
            run = Run(options, page=None if only_prints else PAGE)
            try:
                # No benchmark inherits another's threads, memory or environment.
                failures += in_new_process(execute, f"{__package__}.{group}", name, run)
            except Exception as error:
                traceback.print_exc()
                failures.append(f"{name} crashed: {error!r}")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
