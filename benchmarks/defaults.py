"""The default call against the peers' defaults: on mixtures, on many rows and at a huge k."""

import resource
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import fmean, geometric_mean

import numpy as np
from numpy.random import default_rng
from sklearn.cluster import KMeans

import xpkmeans

from . import data
from .data import load
from .harness import Array, Report, Run, check, inertia, shape_title, speed_up
from .peers import faiss
from .private import without_sketches
from .quality import HIT

MOST_MIXTURE_WORK = 4e9
RECALL_QUERIES, RECALL_NEIGHBOURS, PROBED_SHARE = 500, 10, 1 / 256

fit = partial(xpkmeans.kmeans, device="cpu")


def mixtures(run: Run) -> Report:
    rng, results = default_rng(run.options.seed), defaultdict(list)
    while sum(map(len, results.values())) < run.size(300, 3):
        d, k = int(rng.choice(data.MIXTURE_COLUMNS)), int(10 * 100 ** rng.random())
        sizes = rng.choice([20, 30, 60, 200]) * rng.choice([1, 5, 10, 50]) ** rng.random(k)
        if sizes.sum() * (d + 4) * (k + 60) > MOST_MIXTURE_WORK:
            continue
        kind = rng.choice(["round", "round", "anisotropic", "cosine" if d >= 8 else "round"])
        X, means = data.mixture(d, sizes.astype(int), rng, kind != "anisotropic")
        own = partial(fit, X, k, metric="cosine" if kind == "cosine" else "euclidean")
        goal = own(init=means).inertia * (1 + HIT)
        hits = [own(refine=refine, random_state=0).inertia <= goal for refine in ("auto", False)]
        results["2 to 16" if d <= 16 else "32 to 128" if d <= 128 else "384 to 1,536"].append(hits)
    results["all"] = [hits for each in results.values() for hits in each]
    yield "columns", "mixtures", "default call", "`refine=False`"
    for name, each in sorted(results.items()):
        yield name, len(each), *(f"{share:.1%}" for share in np.mean(each, axis=0))
    run.at_least("runs that reach the true inertia", 100 * np.mean(results["all"], 0)[0], 98, "%")
    yield f"Seed {run.options.seed}."


def ten_starts(run: Run) -> Report:
    yield "data", "seconds", "scikit-learn", "inertia"
    for name, k in ("fashion", 10), ("fashion", 50), ("embeddings", 20), ("embeddings", 100):
        X = load(name)[: run.size(20_000, 2000)]
        ours, results = run.time_seeds(lambda seed, X=X, k=k: fit(X, k, random_state=seed), 10)
        theirs = run.time(partial(KMeans(k, n_init=10, random_state=0).fit, X))
        ratio = fmean(each.inertia for each in results) / theirs.outcome.inertia_
        title = f"{name}, {shape_title(*X.shape, k)}"
        run.at_most(f"the inertia on {title}", ratio, 1)
        yield title, f"{ours:.2f}", f"{theirs.best:.2f}", f"{ratio:.4f}"


def many_rows(run: Run) -> Report:
    rng = default_rng(run.options.seed)
    cases: list[tuple[str, Callable[[int], Array], int, int]] = [
        ("pixels", partial(data.dithered_pixels, rng=rng), 20_000_000, 8),
        ("pixels", partial(data.dithered_pixels, rng=rng), 4_000_000, 32),
        ("patches", lambda n: load("patches11x11")[:n], 650_000, 128),
        ("blobs", partial(data.blobs, d=48, k=100, rng=rng), 2_000_000, 100),
        ("tapered", partial(data.tapered_blobs, d=96, rng=rng), 1_000_000, 512),
        ("tapered", partial(data.tapered_blobs, d=16, rng=rng), 5_000_000, 1024),
        ("tapered", partial(data.tapered_blobs, d=256, rng=rng), 500_000, 20),
        ("log-normal", lambda n: np.exp(1.5 * data.noise(n, 8, rng)), 2_000_000, 50),
    ]
    yield "seconds (inertia)", "xpkmeans", "faiss", "speed", "`refine=False`"
    ratios = []
    for name, make, n, k in cases:
        X = make(run.size(n, 50_000))
        ours = run.time(partial(fit, X, k, random_state=0), runs=3)
        theirs = run.time(partial(_faiss_default, X, k), budget=1)
        plain = run.time(partial(fit, X, k, refine=False, random_state=0))
        base, title = plain.outcome.inertia, f"{name}, {shape_title(*X.shape, k)}"
        our_share, their_share = ours.outcome.inertia / base, inertia(X, theirs.outcome) / base
        run.at_most(f"the inertia against faiss's on {title}", our_share / their_share, 1)
        ratios.append((theirs.best / ours.best, our_share))
        cells = f"{ours.best:.2f} ({our_share:.4f})", f"{theirs.best:.2f} ({their_share:.4f})"
        yield title, *cells, speed_up(theirs.best, ours.best), f"{plain.best:.2f}"
    speeds, shares = np.transpose(ratios)
    yield f"Geometric mean: **{geometric_mean(speeds):.1f}x**. Mean share: {shares.mean():.4f}."
    run.at_least("against faiss, as a geometric mean", geometric_mean(speeds), 1.5)
    run.at_least("against faiss, at worst", speeds.min(), 1)
    run.at_most("the mean inertia", shares.mean(), 1.005)


def _faiss_default(X: Array, k: int) -> Array:
    model = faiss.Kmeans(X.shape[1], k)
    model.train(X)
    model.assign(X)
    return model.centroids


def huge_k(run: Run) -> Report:
    methods = {
        "xpkmeans": lambda X, k: fit(X, k, random_state=0).centers,
        "SuperKMeans": _super_kmeans,
        "QGKMeans": _graph_kmeans,
        "faiss, two levels": _two_levels,
    }
    cases = ("patches8x8", 4096), ("fashion", 4096), ("embeddings", 4096)
    cases += ("patches11x11", 16_384), ("multilingual", 8192)
    yield "seconds (inertia, recall, imbalance)", *methods, "against SuperKMeans"
    speeds = []
    for name, k in cases:
        rows, k = default_rng(0).permutation(load(name)[: run.size(None, 9000)]), run.size(k, 64)
        X, queries = rows[RECALL_QUERIES:], rows[:RECALL_QUERIES]
        timings = [run.time(partial(method, X, k)) for method in methods.values()]
        neighbours = faiss.knn(queries, X, RECALL_NEIGHBOURS)[1]
        timings = [each for each in timings if each.outcome is not None]
        scores = [_index_scores(X, queries, neighbours, each.outcome) for each in timings]
        cells = (
            f"{each.best:.1f} ({total / scores[0][0]:.3f}, {recall:.2f}, {imbalance:.1f})"
            for each, (total, recall, imbalance) in zip(timings, scores, strict=True)
        )
        title = f"{name}, {shape_title(*X.shape, k)}"
        run.at_most(f"the inertia against SuperKMeans' on {title}", scores[0][0] / scores[1][0], 1)
        speeds.append(timings[1].best / timings[0].best)
        yield (
            title,
            *cells,
            *["fails"] * (len(methods) - len(timings)),
            speed_up(timings[1].best, timings[0].best),
        )
    yield f"Geometric mean: **{geometric_mean(speeds):.1f}x**."
    run.at_least("against SuperKMeans, at worst", min(speeds), 1.5)


def _super_kmeans(X: Array, k: int) -> Array:
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1])
    model.assign(X, centers := model.train(X))
    return centers


def _graph_kmeans(X: Array, k: int) -> Array:
    from rabitqlib import QGKMeans

    model = QGKMeans(X.shape[1], k, min_points_per_centroid=1)
    model.train(X)  # it labels all rows, approximately
    return np.asarray(model.centroids)


def _two_levels(X: Array, k: int) -> Array | None:
    from faiss.contrib.clustering import two_level_clustering

    try:
        centers = two_level_clustering(X, round(k**0.5), k, min_points_per_centroid=1)[0]
    except RuntimeError:  # a cell of few rows got no centre
        return None
    faiss.knn(X, centers, 1)
    return centers


def _index_scores(X: Array, queries: Array, neighbours: Array, centers: Array) -> tuple[float, ...]:
    """The inertia, the share of the true neighbours in the probed lists, and the imbalance."""
    (labels, costs), k = xpkmeans.assign(X, centers, device="cpu"), len(centers)
    probed = faiss.knn(queries, centers, max(int(PROBED_SHARE * k), 1))[1]
    recall = (labels[neighbours][:, :, None] == probed[:, None, :]).any(axis=2).mean()
    return costs.sum(dtype=float), recall, k * ((np.bincount(labels) / len(X)) ** 2).sum()


def huge_assign(run: Run) -> Report:
    yield "seconds", "xpkmeans", "without principal directions", "gain", "faiss"
    for name, k, target in (
        ("patches8x8", 4096, 3), ("patches11x11", 16_384, 3), ("fashion", 4096, 3),
        ("embeddings", 4096, 0.95), ("noise", 4096, 0.95),
    ):  # fmt: skip
        X = load(name)[: run.size(None, 9000)]
        centers = fit(X, run.size(k, 1024), random_state=0).centers
        call = partial(xpkmeans.assign, X, centers, device="cpu")
        ours = run.time(call, budget=1)
        with without_sketches():
            plain = run.time(call, budget=1)
        check(np.array_equal(ours.outcome, plain.outcome), "the labels differ")
        theirs, title = run.time(partial(faiss.knn, X, centers, 1)), shape_title(*X.shape, k)
        run.at_least(f"the gain on {name}, {title}", plain.best / ours.best, target)
        times = f"{ours.best:.2f}", f"{plain.best:.2f}"
        yield f"{name}, {title}", *times, speed_up(plain.best, ours.best), f"{theirs.best:.2f}"


def vast_k(run: Run) -> Report:
    n, d, k = run.shape(5_000_000, 64, 262_144)
    X, rng = np.empty((n, d), np.float32), default_rng(0)
    for part in np.array_split(X, 100):
        part[:] = data.tapered_blobs(len(part), d, rng)
    timing = run.time(partial(fit, X, k, random_state=0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - X.nbytes
    promised = X.nbytes + 64 * n + 256e6 + 300 * k * d
    run.at_most("the time", timing.best, 600, " s")
    run.at_most("memory beyond X", peak / 1e9, promised / 1e9, " GB")
    yield "tapered blobs", "seconds", "memory beyond X", "promised"
    yield (
        shape_title(n, d, k),
        f"{timing.best:.0f}",
        *(f"{b / 1e9:.1f} GB" for b in (peak, promised)),
    )
