"""How good the clusters of the default call, the seedings and `refine=True` are, and how fast."""

import csv
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import fmean, geometric_mean

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus

import xpkmeans

from .data import REAL_WORKLOADS, published, published_rows, selected, starting_centers
from .harness import Array, Report, Run, check, inertia, milliseconds, shape_title

Method = Callable[[Array, int, int], Array]
"""(X, k, seed) -> centres."""

DEFAULT_CALLS: dict[str, Method] = {
    "xpkmeans": lambda X, k, seed: xpkmeans.kmeans(X, k, device="cpu", random_state=seed).centers,
    "scikit-learn": lambda X, k, seed: KMeans(k, random_state=seed).fit(X).cluster_centers_,
}
KNOWN_SETS = ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2")
HARD_SETS = ("u1060", "pcb3038", "pendigits", "letters")
HIT = 1e-4
"""A run within this share of the optimum has reached it: some optima have only six digits."""
TOL_CANDIDATES = (2e-4, 1e-4, 5e-5, 2e-5, 1e-5, 5e-6, 2e-6, 1e-6)
TOL_ALLOWANCE = 0.002


def clusters(run: Run) -> Report:
    n_seeds = run.size(50, 2)
    yield "data", f"found, of {n_seeds}", "scikit-learn", "ms", "scikit-learn", "speed"
    for name in run.size(KNOWN_SETS, KNOWN_SETS[:2]):
        X, truth = published_rows(run, name), published_rows(run, name, "centers")
        calls = [partial(method, X, len(truth)) for method in DEFAULT_CALLS.values()]
        for call in calls:
            run.time_seeds(call, 2)  # warm up
        times, outcomes = zip(*(run.time_seeds(call, n_seeds) for call in calls), strict=True)
        hits = (sum(_finds_all(centers, truth) for centers in found) for found in outcomes)
        cells = *hits, *(milliseconds(time, 1) for time in times), f"{times[1] / times[0]:.2f}x"
        yield f"{name}, {shape_title(*X.shape, len(truth))}", *cells


def _finds_all(centers: Array, truth: Array) -> bool:
    """A centroid index of 0: each centre, found or true, is the nearest to one of the others."""
    distances = ((centers[:, None] - truth) ** 2).sum(axis=2)
    return all(len(np.unique(distances.argmin(axis))) == len(truth) for axis in (0, 1))


def default_call(run: Run) -> Report:
    return _compare(run, DEFAULT_CALLS, inertia, (20, 1.002))


def seeding(run: Run) -> Report:
    import fastkmeanspp

    from .private import seed_centers

    def fast_seeds(X: Array, k: int, seed: int) -> Array:
        return fastkmeanspp.KMeans(k, random_state=seed)._init_centroids(X)

    def inertia_after_lloyd(X: Array, start: Array) -> float:
        return xpkmeans.kmeans(X, len(start), init=start, device="cpu").inertia

    methods = {
        "k-means++": partial(seed_centers, "k-means++"),
        "scikit-learn": lambda X, k, seed: kmeans_plusplus(X, k, random_state=seed)[0],
        "fastkmeanspp": fast_seeds,
        r"k-means\|\|": partial(seed_centers, "k-means||"),
    }
    return _compare(run, methods, inertia_after_lloyd)


def _compare(
    run: Run,
    methods: dict[str, Method],
    score: Callable[..., float],
    targets: tuple[float, float] = (0, np.inf),
) -> Report:
    """Times are set against the first method's, and `score(X, centres)` against the second's.

    `targets` are the first's least speed against the second's, and its highest score.
    """
    yield "seconds (inertia)", "seeds", *methods
    relative_times = []
    for data, X, k in selected(run):
        # The inertia varies less from seed to seed as k grows, and the peers take far longer.
        n_seeds, results = run.size(max(min(320 // k, 10), 1), 1), []
        for method in methods.values():
            method(X[:10_000], min(k, 256), 0)  # warm up
            seconds, found = run.time_seeds(partial(method, X, k), n_seeds)
            results.append((seconds, fmean(score(X, centers) for centers in found)))
        relative_times.append([seconds / results[0][0] for seconds, _ in results])
        run.at_most(f"the inertia on {data}, k={k}", results[0][1] / results[1][1], targets[1])
        cells = (f"{seconds:.2f} ({value / results[1][1]:.4f})" for seconds, value in results)
        yield f"{data}, k={k}", n_seeds, *cells
    for title, summary in (("geometric mean", geometric_mean), ("least", min)):
        cells = (f"{summary(column):.1f}x" for column in np.transpose(relative_times))
        yield f"relative time, {title}", "", *cells
    run.at_least("the geometric mean", geometric_mean(np.transpose(relative_times)[1]), targets[0])


def _refine(run: Run, X: Array, k: int, n_seeds: int) -> tuple[float, Array]:
    """The mean seconds of `refine=True`, and each seed's inertia."""
    xpkmeans.kmeans(X, k, random_state=0)  # warm up
    fit = partial(xpkmeans.kmeans, X, k, refine=True)
    seconds, results = run.time_seeds(lambda seed: fit(random_state=seed), run.size(n_seeds, 1))
    return seconds, np.array([result.inertia for result in results])


def optima(run: Run) -> Report:
    cases = list(csv.DictReader(published(run, "optima.csv").read_text().splitlines()))
    results = defaultdict(list)
    for case in run.size(cases, cases[::10]):
        seconds, inertias = _refine(run, published_rows(run, case["dataset"]), int(case["k"]), 10)
        gaps = inertias / float(case["inertia"]) - 1
        results[case["dataset"]].append((gaps.mean(), (gaps < HIT).mean(), seconds))
    results["all"] = [result for each in results.values() for result in each]
    yield "data", "cases", "mean gap", "runs within 1e-4", "seconds"
    for name, each in results.items():
        gap, hits, seconds = np.mean(each, axis=0)
        yield name, len(each), f"{gap:z.4%}", f"{hits:.1%}", f"{seconds:.2f}"


def restarts(run: Run) -> Report:
    yield "data", "mean inertia", "worst inertia", "seconds", "scikit-learn"
    for name, k in product(run.size(HARD_SETS, HARD_SETS[:1]), (25, 100)):
        X = published_rows(run, name)
        seconds, inertias = _refine(run, X, k, 5)
        theirs = run.time(partial(KMeans(k, n_init=run.size(100, 2), random_state=0).fit, X))
        gaps = inertias / theirs.outcome.inertia_ - 1
        cells = f"{gaps.mean():+.2%}", f"{gaps.max():+.2%}", f"{seconds:.2f}", f"{theirs.best:.2f}"
        yield f"{name}, {shape_title(*X.shape, k)}", *cells


def tol(run: Run) -> Report:
    """Finds the default `tol`: the largest that always ends close to scikit-learn's inertia."""
    yield "`tol`", *(f"{candidate:.0e}" for candidate in TOL_CANDIDATES)
    worst = []
    for data, X, k in selected(run, REAL_WORKLOADS):
        worst.append(np.max([_excesses(X, k, seed) for seed in range(3)], axis=0))
        yield f"{data}-k{k}", *(f"{excess:.2%}" for excess in worst[-1])
    within = np.compress(np.max(worst, axis=0) <= TOL_ALLOWANCE, TOL_CANDIDATES)
    check(len(within) > 0, f"no candidate stays within {TOL_ALLOWANCE:.1%} everywhere")
    yield f"The largest that stays within {TOL_ALLOWANCE:.1%} everywhere is **{max(within):.0e}**."


def _excesses(X: Array, k: int, seed: int) -> list[float]:
    """For each candidate, the share by which our inertia exceeds scikit-learn's."""
    start = starting_centers(X, k, seed)
    theirs = inertia(X, KMeans(k, init=start).fit(X).cluster_centers_)
    # One long run holds all the shorter ones. Its distortions bound their inertias from above.
    history = xpkmeans.kmeans(X, k, init=start, tol=min(TOL_CANDIDATES)).distortion
    falls = np.append(1 - history[1:-1] / history[:-2], 0)
    return [history[1 + np.argmax(falls < each)] / theirs - 1 for each in TOL_CANDIDATES]
