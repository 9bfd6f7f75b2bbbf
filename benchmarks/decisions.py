"""After the fit: several nearest centres, `evaluate` and `choose_k`."""

from functools import partial

import numpy as np
from numpy.random import default_rng
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

import xpkmeans

from . import data
from .data import load, published_rows, starting_centers
from .harness import Array, Report, Run, check, shape_title, speed_up
from .peers import faiss
from .quality import KNOWN_SETS

NEAREST = 16


def several_nearest(run: Run) -> Report:
    yield "seconds", "xpkmeans", "faiss", "speed"
    for name in ("patches4x4", "noise", "embeddings", "fashion"):
        X = load(name)[: run.size(100_000, 3000)]
        centers, index = starting_centers(X, run.size(2048, 64)), faiss.IndexFlatL2(X.shape[1])
        index.add(centers)
        call = partial(xpkmeans.assign, X, centers, n_nearest=NEAREST, device="cpu")
        ours, theirs = (run.time(f, runs=2) for f in (call, partial(index.search, X, NEAREST)))
        check(np.allclose(ours.outcome[1], theirs.outcome[0], 1e-3, 1e-3), "the costs differ")
        title = f"{name}, {shape_title(*X.shape, len(centers))}"
        run.at_least(f"against faiss on {title}", theirs.best / ours.best, 1)
        yield title, f"{ours.best:.2f}", f"{theirs.best:.2f}", speed_up(theirs.best, ours.best)


def evaluate(run: Run) -> Report:
    yield "seconds", "`evaluate`", "scikit-learn's silhouette", "speed", "difference"
    rng, n = default_rng(0), run.size(20_000, 2000)
    cases = {
        "blobs, float64": data.blobs(n, 8, 10, rng).astype(float),
        "blobs": data.blobs(n, 64, 20, rng),
        "patches": load("patches8x8")[:n],
        "embeddings": load("embeddings")[:n],
    }
    for name, X in cases.items():
        result = xpkmeans.kmeans(X, 20, random_state=0)
        ours = run.time(partial(xpkmeans.evaluate, X, result), runs=3)
        theirs = run.time(partial(silhouette_score, X, result.labels))
        gap, title = (
            ours.outcome.silhouette - theirs.outcome,
            f"{name}, {shape_title(*X.shape, 20)}",
        )
        run.at_least(f"against scikit-learn on {title}", theirs.best / ours.best, 8)
        times = f"{ours.best:.2f}", f"{theirs.best:.2f}"
        yield title, *times, speed_up(theirs.best, ours.best), f"{abs(gap):.0e}"
    sentences = []
    for count in run.size((100_000, 1_000_000), (30_000,)):
        X = data.blobs(count, 16, 20, rng)
        timing = run.time(partial(xpkmeans.evaluate, X, xpkmeans.kmeans(X, 20, random_state=0)))
        error = timing.outcome.silhouette_error
        sentences.append(f"{timing.best:.1f} s for {count:,} x 16 (standard error {error:.4f})")
    yield f"An estimate at k=20 takes {' and '.join(sentences)}."


def choose_k(run: Run) -> Report:
    def choose(X: Array, ks: range) -> int | None:
        return xpkmeans.choose_k(X, ks, random_state=0).k

    yield "data", "right", "of"
    rng, hits = default_rng(run.options.seed), {"known sets": [], "mixtures": [], "noise": []}
    for name in run.size(KNOWN_SETS, KNOWN_SETS[:1]):
        k = len(published_rows(run, name, "centers"))
        hits["known sets"].append(choose(published_rows(run, name), range(2, k + 11)) == k)
    for _ in range(run.size(100, 2)):
        d, k = int(rng.choice(data.MIXTURE_COLUMNS[:-1])), int(rng.integers(2, 21))
        sizes = rng.choice([40, 100]) * rng.choice([1, 4]) ** rng.random(k)
        X, _ = data.mixture(d, sizes.astype(int), rng, rng.random() < 0.7)
        hits["mixtures"].append(choose(X, range(2, 26)) == k)
    for _ in range(run.size(40, 2)):
        shape = int(rng.choice([300, 3000])), int(rng.choice(data.MIXTURE_COLUMNS[:-1]))
        X = getattr(rng, rng.choice(["uniform", "normal"]))(size=shape)
        hits["noise"].append(choose(X, range(2, 16)) is None)
    for (name, each), target in zip(hits.items(), (100, 95, 95), strict=True):
        run.at_least(f"right on {name}", 100 * np.mean(each), target, "%")
        yield name, sum(each), len(each)

    X, ks = data.blobs(run.size(20_000, 1000), 64, 10, rng), range(2, run.size(51, 5))
    ours = run.time(partial(choose, X, ks)).best
    theirs = run.time(lambda: [silhouette_score(X, KMeans(k).fit_predict(X)) for k in ks]).best
    run.at_least("against a loop in scikit-learn", theirs / ours, 30)
    yield (
        f"For k from 2 to {ks[-1]} on {len(X):,} x 64 blobs it takes {ours:.1f} s, and a loop of "
        f"scikit-learn's fits and silhouettes {theirs:.0f} s: {speed_up(theirs, ours)}. "
        f"Seed {run.options.seed}."
    )
