"""What all benchmarks share: the timer, the targets, and writing their sections of the page."""

import contextlib
import importlib
import io
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

import xpkmeans

Array = Any
Report = Iterator[Sequence[object] | str]
"""What a benchmark yields: the header of its table, the rows, and then any sentences."""

ITERATIONS = 25
# Seconds before a timing. BLAS and OpenMP threads spin after a call, and slow the next library.
REST = 0.2
QUICK_ROWS, QUICK_K = 4000, 32
# A footer gives the version of each of these modules that its benchmark has loaded.
REPORTED_MODULES = (
    *("numpy", "numba", "scipy", "sklearn", "sklearnex", "faiss", "superkmeans", "fastkmeanspp"),
    *("rabitqlib", "k_means_constrained", "dask", "dask_ml", "cupy", "triton", "torch", "flashlib"),
)


class BenchmarkError(Exception):
    """A benchmark lacks its input, or got a wrong result. Its table is not written."""


class Timing(NamedTuple):
    times: list[float]
    """The seconds of each run."""
    outcome: Any
    """What the last run returned."""

    @property
    def best(self) -> float:
        return min(self.times)


@dataclass
class Run:
    """One benchmark's options, and the targets that it has missed."""

    options: Namespace
    """Those of the command line."""
    page: Path | None
    """The page to write to, or None to print only."""
    missed: dict[str, str] = field(default_factory=dict)
    """The measured value of each missed target."""

    def size(self, full: Any, quick: Any) -> Any:
        """`full`, or `quick` under --quick."""
        return quick if self.options.quick else full

    def shape(self, n: int, d: int, k: int) -> tuple[int, int, int]:
        """The shape itself, or a small one under --quick."""
        return self.size((n, d, k), (min(n, QUICK_ROWS), d, min(k, QUICK_K)))

    def time(
        self, call: Callable[[], Any], *, runs: int = 1, budget: float = 0, rest: float = REST
    ) -> Timing:
        """Time at least `runs` calls, and as many more as start within `budget` seconds."""
        time.sleep(self.size(rest, 0))
        times, deadline = [], time.perf_counter() + self.size(budget, 0)
        while len(times) < runs or time.perf_counter() < deadline:
            start = time.perf_counter()
            outcome = call()
            times.append(time.perf_counter() - start)
        return Timing(times, outcome)

    def time_seeds(self, call: Callable[[int], Any], n_seeds: int) -> tuple[float, list[Any]]:
        """The mean seconds, and the outcomes, of `call(0)`, `call(1)` and so on."""
        runs = [self.time(partial(call, seed), rest=0 if seed else REST) for seed in range(n_seeds)]
        return fmean(each.best for each in runs), [each.outcome for each in runs]

    def at_least(self, what: str, value: float, target: float, unit: str = "x") -> None:
        self._judge(value >= target, f"{what}, at least {target:g}{unit}", f"{value:.4g}{unit}")

    def at_most(self, what: str, value: float, target: float, unit: str = "x") -> None:
        self._judge(value <= target, f"{what}, at most {target:g}{unit}", f"{value:.4g}{unit}")

    def _judge(self, is_met: bool, target: str, measured: str) -> None:
        if not is_met and not self.options.quick:
            self.missed[target] = measured


def execute(module: str, name: str, run: Run) -> list[str]:
    """Run a benchmark and write its section. Returns a line for each failure or missed target."""
    print(f"\n## {name}\n", flush=True)
    if not name.startswith("gpu-"):
        xpkmeans.precompile()
    machine = describe_machine()  # before a Dask cluster limits this process's threads
    try:
        text = markdown(getattr(importlib.import_module(module), name.replace("-", "_"))(run))
    except (BenchmarkError, ModuleNotFoundError, FileNotFoundError) as error:
        return [f"{name} failed: {error}"]
    missed = [f"**Missed target:** {target}." for target in run.missed]
    text += markdown([*missed, f"{machine}; {describe_libraries()}."])
    if run.page:
        write_section(run.page, name, text)
    return [f"{name} missed a target: {what}; measured {got}" for what, got in run.missed.items()]


def markdown(report: Report) -> str:
    """The text of a report. Each line is printed as soon as it has been measured."""
    text = ""
    for item in report:
        if isinstance(item, str):
            lines = f"\n{item}\n"
        else:
            rows = [item] if text else [item, ["---"] * len(item)]
            lines = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
        print(lines, end="", flush=True)
        text += lines
    return text


def write_section(page: Path, name: str, text: str) -> None:
    """Replace what stands between the lines `<!-- name -->` and `<!-- /name -->`."""
    before, start, rest = page.read_text("utf-8").partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    if not end:
        raise ValueError(f"{page} lacks the lines <!-- {name} --> and <!-- /{name} -->")
    page.write_text(f"{before}{start}{text}{end}{after}", "utf-8")


def config_value(name: str) -> str:
    """The value that `xpkmeans.show_config` prints for `name`."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        xpkmeans.show_config()
    return dict(re.findall(r"^ +(.+?): (.*)", printed.getvalue(), re.MULTILINE))[name]


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    model = models[0] if models else platform.processor()
    threads, width = config_value("threads"), config_value("vector width")
    return f"{model}, {threads} of {os.cpu_count()} cores, vectors of {width}"


def describe_libraries() -> str:
    """The versions of the loaded libraries, and the kernel that each copy of the BLAS runs."""
    installed = metadata.packages_distributions()
    loaded = installed.keys() & sys.modules.keys()
    packages = [installed[name][0] for name in REPORTED_MODULES if name in loaded]
    versions = [f"{name} {metadata.version(name)}" for name in packages]
    kernels = [f"{kernel} in {owner}" for owner, kernel in sorted(blas_kernels().items())]
    ours = f"xpkmeans {xpkmeans.__version__}"
    return f"{', '.join([ours, *versions])}; BLAS kernels: {', '.join(kernels) or 'unknown'}"


def blas_kernels() -> dict[str, str]:
    """The kernel of each loaded BLAS, by the package that ships it."""
    return {
        Path(pool["filepath"]).parent.stem: pool.get("architecture", pool["internal_api"])
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    }


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def script_output(script: str, **variables: str) -> float:
    """The number that `script` prints in a new interpreter, where nothing is imported yet."""
    command = [sys.executable, "-c", script]
    return float(subprocess.check_output(command, env=os.environ | variables))


def check(is_right: bool, problem: str) -> None:
    """Unlike a target, a check also holds under --quick."""
    if not is_right:
        raise BenchmarkError(problem)


def inertia(X: Array, centers: Array, **options: Any) -> float:
    """Measured in one way for every library's centres."""
    return float(xpkmeans.assign(X, centers, device="cpu", **options)[1].sum(dtype=np.float64))


def lloyd_options(start: Array, iterations: int = ITERATIONS) -> dict[str, Any]:
    """The options of a fixed number of iterations, in xpkmeans, scikit-learn and dask-ml."""
    return {"init": start, "max_iter": iterations, "tol": 0}


def shape_title(n: int, d: int, k: int) -> str:
    return f"{n:,} x {d}, k={k}"


def milliseconds(seconds: float, decimals: int = 0) -> str:
    return f"{seconds * 1e3:.{decimals}f}"


def speed_up(theirs: float, ours: float) -> str:
    return f"**{theirs / ours:.1f}x**"
