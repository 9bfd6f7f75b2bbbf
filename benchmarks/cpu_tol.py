"""Finds the default `tol`: `python benchmarks/cpu_tol.py`.

It is the largest that ends, on every real workload and from every start, within 0.2% of the
inertia that scikit-learn reaches with its own default from the same start.
"""

import numpy as np
from cpu_report import publish, table
from sklearn.cluster import KMeans
from workloads import WORKLOADS, Rows, starting_centers

import xpkmeans

CANDIDATES = (2e-4, 1e-4, 5e-5, 2e-5, 1e-5, 5e-6, 2e-6, 1e-6)
ALLOWANCE = 0.002
SEEDS = range(3)


def excesses(X: Rows, k: int, seed: int) -> list[float]:
    """For each candidate, the share by which our inertia exceeds scikit-learn's."""
    start = starting_centers(X, k, seed)
    centers = KMeans(k, init=start).fit(X).cluster_centers_
    theirs = float(xpkmeans.assign(X, centers)[1].sum(dtype=np.float64))
    # One long run holds all the shorter ones. Its distortions bound their inertias from above.
    history = xpkmeans.kmeans(X, k, init=start, tol=min(CANDIDATES)).distortion
    falls = np.append(1 - history[1:-1] / history[:-2], 0)
    return [history[1 + np.argmax(falls < tol)] / theirs - 1 for tol in CANDIDATES]


def main() -> None:
    worst = {}
    for workload in WORKLOADS:
        if workload.is_real:
            X = workload.load()
            worst[workload.name] = np.max([excesses(X, workload.k, seed) for seed in SEEDS], axis=0)
    overall = np.max(list(worst.values()), axis=0)
    best = max(tol for tol, excess in zip(CANDIDATES, overall, strict=True) if excess <= ALLOWANCE)
    rows = ([name, *(f"{excess:.2%}" for excess in row)] for name, row in worst.items())
    publish(
        "tol",
        table(["`tol`", *(f"{tol:.0e}" for tol in CANDIDATES)], rows),
        f"The largest that stays within {ALLOWANCE:.1%} everywhere is **{best:.0e}**.",
    )


if __name__ == "__main__":
    main()
