"""Properties of any fit, on seeded random problems that mix every hard feature."""

import numpy as np
import oracle
import pytest


def problem(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(2, 120), rng.choice([1, 2, 3, 8, 21])
    X = [
        rng.normal(size=(n, d)),
        rng.integers(4, size=(n, d)),  # ties and copies
        rng.standard_cauchy((n, d)) ** 3,  # outliers
        rng.normal(size=(n, d)) * 10.0 ** rng.integers(-6, 6, d),
    ][rng.integers(4)]
    X = (X * 10.0 ** rng.integers(-8, 8) + rng.choice([0, 0, 1e4])).astype(rng.choice(["f4", "f8"]))
    weights = np.append(1, rng.lognormal(0, 3, n - 1) * (rng.random(n - 1) < 0.7))
    weights = weights if rng.random() < 0.5 else None
    n_distinct = len(np.unique(X if weights is None else X[weights > 0], axis=0))
    k = rng.integers(1, min(n_distinct, 20) + 1)
    inits = ["auto", "random", "nearest-mean", "farthest-mean", X[rng.integers(n, size=k)] * 2]
    options = {
        "init": inits[rng.integers(5)],
        "on_empty": str(rng.choice(["farthest", "split"])),
        "max_iter": rng.choice([1, 2, 300]),
        "sample_weight": weights,
    }
    return X, k, options


@pytest.mark.parametrize(
    "seed", [pytest.param(i, marks=[pytest.mark.large] * (i >= 8)) for i in range(40)]
)
def test_a_random_problem(backend, seed):
    X, k, options = problem(seed)
    result = backend.kmeans(X, k, tol=0, random_state=seed, **options)
    oracle.assert_sound(X, result, options["sample_weight"])
    assert (result.distortion[1:] <= result.distortion[:-1] * (1 + 1e-9)).all()
    assert result.inertia <= result.distortion[-1] * (1 + 1e-9)
    if options["max_iter"] == 300:
        assert result.converged
        oracle.assert_means(X, result.labels, result.centers, options["sample_weight"])
