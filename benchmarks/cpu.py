"""The speed of dense fits and labelling on the CPU, and what they cost to start and in memory."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from itertools import starmap
from statistics import geometric_mean

import numpy as np
from numpy.random import default_rng
from sklearn.cluster import KMeans

import xpkmeans

from . import peers
from .alone import BUDGET, time_lloyd
from .data import Workload, blobs, load, selected, starting_centers, subvectors
from .harness import (
    ITERATIONS,
    Array,
    Report,
    Run,
    check,
    inertia,
    lloyd_options,
    milliseconds,
    script_output,
    shape_title,
    speed_up,
)

SHORT_BUDGET = 0.3
AGREEMENT = 2e-3
"""Of inertias from the same start. The peers round differently, and faiss has its own repair."""


def _check_agreement(title: str, X: Array, found: list[Array]) -> float:
    """Returns the widest relative gap to the inertia of the first centres, which are ours."""
    inertias = np.array([inertia(X, centers) for centers in found])
    gap = np.abs(inertias / inertias[0] - 1).max()
    check(gap <= AGREEMENT, f"the inertias of {title} disagree: {inertias}")
    return gap


def lloyd(run: Run) -> Report:
    def estimator_centers(kind: type, algorithm: str, X: Array, start: Array) -> Array:
        model = kind(len(start), algorithm=algorithm, n_init=1, **lloyd_options(start))
        return model.fit(X).cluster_centers_

    fits = {
        "scikit-learn Lloyd": partial(estimator_centers, KMeans, "lloyd"),
        "scikit-learn Elkan": partial(estimator_centers, KMeans, "elkan"),
        "Intel extension": partial(estimator_centers, peers.intel_kmeans(), "lloyd"),
        "faiss": peers.faiss_centers,
    }
    yield "seconds", "xpkmeans", *fits, "against the fastest"
    ratios, gap = {}, 0
    for data, X, k in selected(run):
        start = starting_centers(X, k)
        ours = time_lloyd(run, X, start)
        times, found = [ours.best], [ours.outcome.centers]
        for fit in fits.values():
            fit(X[: 4 * k], start)  # warm up
            theirs = run.time(partial(fit, X, start), budget=BUDGET)
            times.append(theirs.best)
            found.append(theirs.outcome)
        title = f"{data}, {shape_title(*X.shape, k)}"
        gap = max(gap, _check_agreement(title, X, found))
        ratios[title] = [time / ours.best for time in times]
        yield title, *(f"{time:.2f}" for time in times), speed_up(min(times[1:]), ours.best)
    mean = geometric_mean(min(each[1:]) for each in ratios.values())
    yield f"Geometric mean: **{mean:.1f}x** the fastest peer. The inertias agree within {gap:.3%}."
    _draw(run, ["xpkmeans", *fits], ratios)


def _draw(run: Run, libraries: list[str], ratios: dict[str, list[float]]) -> None:
    """Plot each workload's times, relative to that of the first library."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes, rows, table = figure.subplots(), range(len(ratios)), np.array(list(ratios.values()))
    for name, marker, column in zip(libraries, "osD^v", table.T, strict=True):
        axes.plot(column, rows, marker, label=name, markersize=8, alpha=0.85)
    for row, ratio in enumerate(table[:, 1:].min(axis=1)):
        axes.plot([1, ratio], [row, row], color="0.75", zorder=0)
        axes.text(ratio**0.5, row - 0.1, f"{ratio:.1f}x", ha="center")
    ticks = [1, 2, 5, 10, 20, 50]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(rows, list(ratios))
    axes.set_ylim(len(ratios) - 0.5, -0.7)
    axes.set_xlabel(f"time for {ITERATIONS} iterations, relative to xpkmeans (lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(libraries), frameon=False)
    figure.savefig(run.page.with_suffix(".png") if run.page else io.BytesIO(), dpi=110)


CLOSE_ENOUGH = 0.005
"""An approximate peer counts if its inertia is no more than this share above ours."""


def approximate(run: Run) -> Report:
    from superkmeans import SuperKMeans

    def fit_ours(X: Array, k: int) -> Array:
        return xpkmeans.kmeans(X, k, random_state=0, **lloyd_options("random")).centers

    def fit_super(quantizer: str, X: Array, k: int) -> Array:
        every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
        plain = {"hierarchical": False, "early_termination": False, "iters": ITERATIONS}
        return SuperKMeans(k, X.shape[1], quantizer=quantizer, **every_row, **plain).train(X)

    def fit_faiss(X: Array, k: int) -> Array:
        model = peers.faiss_model(X, k, kind=peers.faiss.SuperKmeans)
        model.train(X)
        return model.centroids

    modes = ("f32", "sq8", "lvq4", "rabitq")
    fits = {f"SuperKMeans {mode}": partial(fit_super, mode) for mode in modes}
    fits["faiss.SuperKmeans"] = fit_faiss
    yield "seconds (inertia)", "xpkmeans", *fits, f"against the fastest within {CLOSE_ENOUGH:.1%}"
    for data, X, k in selected(run, [Workload("embeddings", 1024), Workload("fashion", 1024)]):
        fit_ours(X, k)  # warm up
        ours = run.time(partial(fit_ours, X, k), budget=BUDGET)
        goal = inertia(X, ours.outcome)
        timings = [run.time(partial(fit, X, k), budget=BUDGET) for fit in fits.values()]
        theirs = [(each.best, inertia(X, each.outcome) / goal - 1) for each in timings]
        rivals = [seconds for seconds, excess in theirs if excess <= CLOSE_ENOUGH]
        cells = (f"{seconds:.2f} ({excess:+.1%})" for seconds, excess in theirs)
        verdict = speed_up(min(rivals), ours.best) if rivals else "none"
        yield f"{data}, {shape_title(*X.shape, k)}", f"{ours.best:.2f}", *cells, verdict


AWKWARD_VARIANTS: dict[str, Callable[[Array], Array]] = {
    "as drawn": lambda X: X,
    "values 0 and 1": lambda X: (X > 0).astype(np.float32),
    "each row 50 times": lambda X: np.tile(X[: len(X) // 50], (50, 1)),
    "offset 10,000": lambda X: X + 10_000,
    "halves 20,000 apart": lambda X: X + np.sign(X[:, :1]) * 10_000,
    "one row at 1e6": lambda X: np.concatenate((X, np.full_like(X[:1], 1e6))),
    "columns from 0.001 to 1000": lambda X: X * np.geomspace(1e-3, 1e3, X.shape[1], dtype="f4"),
}


def awkward(run: Run) -> Report:
    warnings.simplefilter("ignore")  # scikit-learn's, of clusters that its rounding leaves empty
    n, d, k = run.shape(100_000, 33, 100)
    yield "ms (iterations)", "xpkmeans", "scikit-learn Lloyd", "per iteration"
    for variant, alter in AWKWARD_VARIANTS.items():
        X = alter(blobs(n, d, k, default_rng(0)))
        start = starting_centers(X, k)
        xpkmeans.kmeans(X, k, **lloyd_options(start))  # warm up
        *times, ratio = peers.compare_iterations(run, X, start, SHORT_BUDGET, milliseconds)
        yield variant, *times, f"{ratio:.1f}x"


def assign(run: Run) -> Report:
    shapes = [(1_000_000, d, k) for d in (3, 16, 32) for k in (8, 64, 256)]
    shapes += (1_000_000, 128, 16), (100_000, 128, 1024), (100_000, 768, 16), (100_000, 768, 256)
    yield "ms", "`assign`", "`predict`", "scikit-learn", "faiss", "against the faster"
    for n, d, k in starmap(run.shape, shapes):
        X = blobs(n, d, k, default_rng(0))
        centers = xpkmeans.KMeans(k, init=X[:k], max_iter=3).fit(X).cluster_centers_
        times = peers.time_labelling(run, X, centers, budget=SHORT_BUDGET, rest=0.05)
        ratios = (f"{min(times[2:]) / time:.1f}x" for time in times[:2])
        yield shape_title(n, d, k), *(milliseconds(time, 1) for time in times), ", ".join(ratios)


def rate(run: Run) -> Report:
    """`assign` skips nothing. Its operations are counted as those of the matrix product."""
    shapes = (100_000, 64, 256), (50_000, 64, 1024), (50_000, 256, 1024), (20_000, 1024, 1024)
    side = run.size(2048, 256)
    square = np.ones((side, side), np.float32)
    sgemm = 2 * side**3 / run.time(lambda: square @ square, budget=1).best
    yield "", "billion operations a second", "share"
    yield f"NumPy's float32 product, {side:,} square", f"{sgemm / 1e9:.0f}", ""
    for n, d, k in starmap(run.shape, shapes):
        X = blobs(n, d, k, default_rng(0))
        timing = run.time(partial(xpkmeans.assign, X, X[:k]), runs=2, budget=SHORT_BUDGET)
        ours = 2 * n * d * k / timing.best
        yield shape_title(n, d, k), f"{ours / 1e9:.0f}", f"{ours / sgemm:.0%}"


def batches(run: Run) -> Report:
    def single(rows: Array, start: Array) -> Array:
        return xpkmeans.kmeans(rows, len(start), **lloyd_options(start)).centers

    fits = (
        lambda X, inits: xpkmeans.kmeans_batched(X, inits.shape[1], **lloyd_options(inits)).centers,
        lambda X, inits: list(map(single, X, inits)),
        lambda X, inits: list(map(peers.faiss_centers, X, inits)),
    )
    patches = load("patches4x4")
    yield "seconds", "data", "`kmeans_batched`", "`kmeans` loop", "faiss loop", "against faiss"
    for data, X, k, target in (
        ("slices of embeddings", subvectors(), 256, 3),
        ("patches", patches.reshape(200, 2000, 16), 32, None),
        ("patches", patches[: 2000 * 64].reshape(2000, 64, 16), 4, None),
    ):
        X = run.size(X, X[:8])
        inits = np.stack([starting_centers(rows, k) for rows in X])
        timings = [run.time(partial(fit, X, inits), runs=4) for fit in fits]
        title = f"{len(X):,} problems of {shape_title(*X.shape[1:], k)}"
        _check_agreement(title, X, [each.outcome for each in timings])
        times = [each.best for each in timings]
        if target:
            run.at_least(f"{title} against faiss", times[2] / times[0], target)
        yield title, data, *(f"{time:.2f}" for time in times), speed_up(times[2], times[0])


# From before Numba is imported, so that the compiler's own memory counts.
PEAK_BYTES_SCRIPT = """
import re, numpy as np, xpkmeans
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
rng, X = np.random.default_rng(0), np.empty(({n}, {d}), "{dtype}")
for part in np.array_split(X, 100):
    part[:] = rng.random(part.shape) * 255
before = status("VmRSS")
xpkmeans.kmeans(X, {k}, init=X[:{k}], max_iter=3)
print(status("VmHWM") - before)
"""


def memory(run: Run) -> Report:
    yield "", "measured", "target, at most"
    yield _peak_memory(run, *run.shape(100_000, 64, 10_000), "float32")
    yield _peak_memory(run, *run.shape(2_000_000, 64, 1_024), "float32")
    yield _peak_memory(run, *run.shape(2_000_000, 64, 1_024), "uint8")
    yield _peak_memory(run, *run.shape(20_000_000, 3, 64), "float32")


def _peak_memory(run: Run, n: int, d: int, k: int, dtype: str) -> tuple[str, ...]:
    peak = script_output(PEAK_BYTES_SCRIPT.format(n=n, d=d, k=k, dtype=dtype)) / 1e6
    target = n * (d * np.dtype(dtype).itemsize + 64) / 1e6 + 256
    title = f"memory beyond X, {n:,} x {d} {dtype}, k={k:,}"
    run.at_most(title, peak, target, " MB")
    return title, f"{peak:.0f} MB", f"{target:.0f} MB"
