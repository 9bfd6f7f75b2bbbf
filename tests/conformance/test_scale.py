"""The unit of measurement does not matter, even where squares overflow or underflow."""

import math

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column

SCALES = [
    *(("float32", exponent) for exponent in (-100, -20, 20, 120)),
    *(("float64", exponent) for exponent in (-1000, -540, -200, -20, 20, 400, 540, 1020)),
]


def times_two_to(exponent, values):
    with np.errstate(over="ignore"):
        return np.ldexp(values, exponent)


@pytest.mark.parametrize(("dtype", "exponent"), SCALES)
def test_a_power_of_two_changes_only_the_units_of_a_fit(backend, dtype, exponent):
    X = blobs(100, dtype=dtype)
    plain = backend.kmeans(X, 3, tol=0.05)
    scaled = backend.kmeans(times_two_to(exponent, X), 3, tol=0.05)
    assert_array_equal(scaled.labels, plain.labels)
    assert scaled.n_iter == plain.n_iter
    assert_allclose(scaled.centers, times_two_to(exponent, plain.centers), rtol=1e-12)
    assert_allclose(scaled.inertia, times_two_to(2 * exponent, plain.inertia), 1e-12, 1e-323)
    assert_allclose(scaled.distortion, times_two_to(2 * exponent, plain.distortion), 1e-11, 1e-323)


@pytest.mark.parametrize(("dtype", "exponent"), SCALES)
@pytest.mark.parametrize("check_finite", [True, False])
def test_a_power_of_two_changes_only_the_units_of_costs(backend, dtype, exponent, check_finite):
    X = blobs(100, dtype=dtype)
    scaled = times_two_to(exponent, X)
    labels, costs = backend.assign(scaled, scaled[:5], check_finite=check_finite)
    assert_array_equal(labels, oracle.nearest(X, X[:5]))
    expected = times_two_to(2 * exponent, oracle.costs(X, X[:5], labels).astype(dtype))
    assert_allclose(costs, expected, rtol=1e-6, atol=2 * np.finfo(dtype).smallest_subnormal)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_largest_values_of_a_dtype(backend, dtype):
    X = column(-1, -1, 1, 1, dtype=dtype) * np.finfo(dtype).max
    result = backend.kmeans(X, 2)
    assert_array_equal(result.centers[result.labels], X)
    assert result.inertia == 0


def test_subnormal_float64(backend):
    X = column(0, 2, 10, 12) * 5e-324
    result = backend.kmeans(X, 2, init=X[[0, 3]])
    assert_array_equal(result.centers, column(1, 11) * 5e-324)


def test_all_zeros(backend):
    result = backend.kmeans(np.zeros((5, 2)), 1)
    assert (result.centers.tolist(), result.inertia) == ([[0, 0]], 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_a_start_whose_square_overflows(backend, dtype, scale):
    X = (blobs(50, 2) * scale).astype(dtype)
    result = backend.kmeans(X, 3, init=[X[0], X[1], [1e300, -1e300]])
    oracle.assert_sound(X, result)


def test_tiny_rows_from_starts_of_ordinary_size(backend):
    X = column(0, 2, 10, 12) * 2.0**-900
    result = backend.kmeans(X, 2, init=column(1, 2), tol=0)
    assert_array_equal(np.sort(result.centers, axis=0), column(1, 11) * 2.0**-900)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("check_finite", [True, False])
def test_centres_whose_squares_overflow(backend, dtype, check_finite):
    X = column(-1, 1, dtype=dtype)
    labels, costs = backend.assign(X, column(1e300, 2, -2), check_finite=check_finite)
    assert (labels.tolist(), costs.tolist()) == ([2, 1], [1, 1])
    labels, costs = backend.assign(X, column(3e200, -1e200, 2e200), check_finite=check_finite)
    assert (labels.tolist(), costs.tolist()) == ([1, 1], [math.inf, math.inf])


@pytest.mark.parametrize("exponent", [-1070, -600, 600, 1020])
def test_a_power_of_two_on_the_weights_changes_only_the_inertia(backend, exponent):
    weights = np.ldexp([1.0, 1, 3, 3], exponent)
    result = backend.kmeans(column(0, 2, 10, 12), 2, init=column(0, 12), sample_weight=weights)
    assert result.centers.tolist() == [[1], [11]]
    assert result.inertia == math.ldexp(8, exponent)
