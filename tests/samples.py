"""Data to cluster. The same arguments give the same rows."""

from pathlib import Path

import numpy as np

DATA = Path(__file__).parent / "data"


def blobs(n=200, d=3, k=4, *, spread=0.3, dtype="float64", seed=0):
    """Row i belongs to blob i % k, so the first k rows are a good start.

    At the default spread the blobs overlap, and Lloyd takes several iterations.
    """
    rng = np.random.default_rng(seed)
    return rng.normal(rng.random((k, d))[np.arange(n) % k], spread).astype(dtype)


def column(*values, dtype="float64"):
    return np.array(values, dtype)[:, None]


def near_ties(centers, n, rng):
    """Rows between pairs of centres, off the bisector by anything from 10^-2 to 10^-11."""
    first = rng.integers(len(centers), size=n)
    second = (first + rng.integers(1, len(centers), size=n)) % len(centers)
    shares = 0.5 + rng.choice([-1, 1], n) * 10 ** rng.uniform(-11, -2, n)
    return centers[first] + shares[:, None] * (centers[second] - centers[first])
