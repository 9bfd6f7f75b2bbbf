"""`refine=True` against proven optima, and against the best of 100 scikit-learn starts."""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from cpu_report import setting, table
from numpy.typing import NDArray
from quality_report import Runs, data_folder, load, timed
from sklearn.cluster import KMeans

import xpkmeans

N_SEEDS = 10
HIT = 1e-4
"""A run within this share of the optimum has reached it: some optima have only six digits."""
HARD_SETS = ("u1060", "pcb3038", "pendigits", "letters")
HARD_SEEDS = 5


def search(X: NDArray[np.float64], k: int, n_seeds: int) -> Runs:
    xpkmeans.kmeans(X, k, random_state=0)  # warm up
    return timed(
        lambda seed: xpkmeans.kmeans(X, k, refine=True, random_state=seed).inertia, n_seeds
    )


def against_optima(folder: Path) -> str:
    results = defaultdict(list)
    with (folder / "optima.csv").open() as lines:
        for case in csv.DictReader(lines):
            runs = search(load(folder, case["dataset"]), int(case["k"]), N_SEEDS)
            gaps = np.array(runs.outcomes) / float(case["inertia"]) - 1
            results[case["dataset"]].append((gaps.mean(), (gaps < HIT).mean(), runs.seconds))
    results["all"] = [case for cases in results.values() for case in cases]
    rows = []
    for name, cases in results.items():
        gap, hits, seconds = np.mean(cases, axis=0)
        rows.append([name, len(cases), f"{gap:z.4%}", f"{hits:.1%}", f"{seconds:.2f}"])
    return table(["data", "cases", "mean gap", "runs within 1e-4", "seconds"], rows)


def against_restarts(folder: Path, name: str, k: int) -> list[object]:
    X = load(folder, name)
    ours = search(X, k, HARD_SEEDS)
    theirs = timed(lambda seed: KMeans(k, n_init=100, random_state=seed).fit(X).inertia_, 1)
    (inertia,) = theirs.outcomes
    return [
        f"{name}, {len(X):,} x {X.shape[1]}, k={k}",
        *(f"{summary(ours.outcomes) / inertia - 1:+.2%}" for summary in (fmean, max)),
        *(f"{runs.seconds:.2f}" for runs in (ours, theirs)),
    ]


RESTARTS_HEADER = ["data", "mean inertia", "worst inertia", "seconds", "scikit-learn"]


def main() -> None:
    folder = data_folder(__doc__)
    print(against_optima(folder), end="\n\n")
    rows = [against_restarts(folder, name, k) for name in HARD_SETS for k in (25, 100)]
    print(table(RESTARTS_HEADER, rows))
    print(setting("numpy", "numba", "scikit-learn"))


if __name__ == "__main__":
    main()
