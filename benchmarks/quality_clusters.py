"""How often the default call finds every true cluster, against scikit-learn's default."""

from pathlib import Path
from typing import Any

import numpy as np
from cpu_report import setting, table
from quality_report import data_folder, load, timed
from sklearn.cluster import KMeans

import xpkmeans

SETS = ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2")
N_SEEDS = 50


def finds_all(centers: Any, truth: Any) -> bool:
    """A centroid index of 0: each centre, found or true, is the nearest to one of the others."""
    distances = ((centers[:, None] - truth) ** 2).sum(axis=2)
    return all(len(np.unique(distances.argmin(axis))) == len(truth) for axis in (0, 1))


def measure(folder: Path, name: str) -> list[object]:
    X, truth = load(folder, name), load(folder, name, "centers")
    k = len(truth)

    def ours(seed: int) -> Any:
        return xpkmeans.kmeans(X, k, random_state=seed).centers

    def theirs(seed: int) -> Any:
        return KMeans(k, random_state=seed).fit(X).cluster_centers_

    timed(ours, 2), timed(theirs, 2)  # warm up
    both = timed(ours, N_SEEDS), timed(theirs, N_SEEDS)
    return [
        f"{name}, {len(X):,} x {X.shape[1]}, k={k}",
        *(sum(finds_all(centers, truth) for centers in runs.outcomes) for runs in both),
        *(f"{runs.seconds * 1e3:.1f}" for runs in both),
        f"{both[1].seconds / both[0].seconds:.2f}x",
    ]


def main() -> None:
    folder = data_folder(__doc__)
    header = ["data", f"found, of {N_SEEDS}", "scikit-learn", "ms", "scikit-learn", "speed"]
    print(table(header, [measure(folder, name) for name in SETS]))
    print(setting("numpy", "numba", "scikit-learn"))


if __name__ == "__main__":
    main()
