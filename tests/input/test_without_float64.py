"""On a device that has no float64, centres are float32 and labels are still exact."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column, near_ties

from xpkmeans import assign, kmeans
from xpkmeans._ops.namespace import to_host

pytestmark = pytest.mark.needs("strict")


def put(values, device="no_float64"):
    import array_api_strict as xp

    return xp.asarray(values, device=xp.Device(device))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int16", "uint8"])
@pytest.mark.parametrize("init", ["auto", "random", "nearest-mean"])
def test_a_fit(rng, dtype, init):
    X, weights = (100 + 20 * blobs()).astype(dtype), rng.random(200)
    result = kmeans(put(X), 4, init=init, sample_weight=weights, tol=0, random_state=0)
    centers, labels, _ = result.to_numpy()
    assert (centers.dtype, result.centers.device) == ("float32", put(X).device)
    oracle.assert_nearest(X, centers, labels)
    assert_allclose(centers, oracle.means(X, labels, weights), rtol=3e-7)
    assert result.inertia == pytest.approx(oracle.inertia(X, centers, labels, weights), rel=1e-5)


def test_rows_next_to_a_bisector(rng):
    centers = rng.normal(size=(9, 5)).astype("float32")
    X = near_ties(oracle.wide(centers), 2000, rng).astype("float32")
    labels, costs = assign(put(X), centers)
    oracle.assert_nearest(X, centers, to_host(labels))
    assert to_host(costs).dtype == "float32"


@pytest.mark.parametrize("on_empty", ["farthest", "split"])
def test_empty_clusters(on_empty):
    result = kmeans(put(blobs(dtype="float32")), 4, init=np.zeros((4, 3)), on_empty=on_empty)
    assert to_host(result.counts).all()


@pytest.mark.parametrize("exponent", [-120, -70, 70, 120])
def test_squares_beyond_float32(exponent):
    X = np.ldexp(column(0, 2, 10, 12, dtype="float32"), exponent)
    result = kmeans(put(X), 2, init=X[[0, 3]])
    assert_array_equal(to_host(result.centers), np.ldexp(column(1, 11), exponent))
    assert result.inertia == 4 * 4.0**exponent
    labels, _ = assign(put(X), result.centers, check_finite=False)
    assert to_host(labels).tolist() == [0, 0, 1, 1]


def test_centres_from_a_device_with_float64():
    centers = put(column(0, 10), "device1")
    labels, _ = assign(put(column(9, 1, dtype="float32")), centers)
    assert to_host(labels).tolist() == [1, 0]
