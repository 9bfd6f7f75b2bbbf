"""Results have the input's array type and device, and a dtype that follows from the input's."""

import array_api_compat as compat
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans
from xpkmeans._ops.namespace import namespace, to_host

CENTER_DTYPES = {
    **dict.fromkeys(["float32", "float16", "bfloat16", "int8", "uint8", "bool"], "float32"),
    **dict.fromkeys(
        ["float64", "int16", "uint16", "int32", "uint32", "int64", "uint64"], "float64"
    ),
}


def rows_of(dtype, rng):
    """Integers span their dtype's whole range."""
    if dtype == "bool":
        return rng.random((30, 5)) < 0.5
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, (30, 5), dtype, endpoint=True)
    return blobs(30, 5, dtype=dtype)


@pytest.mark.parametrize("dtype", CENTER_DTYPES)
def test_every_dtype(backend, rng, dtype):
    X = rows_of(dtype, rng)
    result = backend.kmeans(X, 3, tol=0)
    assert (result.centers.dtype, result.labels.dtype) == (CENTER_DTYPES[dtype], "int32")
    oracle.assert_sound(X, result)
    oracle.assert_means(X, result.labels, result.centers)

    labels, costs = backend.assign(X, result.centers)
    assert (costs.dtype, labels.dtype) == (CENTER_DTYPES[dtype], "int32")
    assert_array_equal(labels, result.labels)
    assert_allclose(
        costs, oracle.costs(X, result.centers, labels), rtol=4 * np.finfo(costs.dtype).eps
    )


def test_arrays_come_back_where_they_came_from(backend):
    X, steps = backend.put(blobs()), []
    result = backend.native_kmeans(X, 4, max_iter=2, callback=steps.append)
    assigned = backend.native_assign(X, result.centers)
    fitted = result.centers, result.labels, result.counts, result.membership(), steps[0].centers
    for array in (*fitted, *assigned):
        is_small = compat.is_dask_array(X) and X.shape[0] not in array.shape
        model = X._meta if is_small else X
        assert (type(array), compat.device(array)) == (type(model), compat.device(model))
    assert type(result.inertia) is float
    assert type(result.distortion) is np.ndarray


@pytest.mark.parametrize("form", ["list", "numpy", "native"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int64", "uint8"])
def test_centres_and_weights_in_any_form(backend, form, dtype):
    def convert(values):
        values = np.asarray(values).astype(dtype)
        return {"list": values.tolist(), "numpy": values, "native": backend.put(values)}[form]

    X = blobs(60, 2) * 4
    init, weights = np.array([[0, 1], [3, 2]]), np.arange(60) % 5
    centers, labels, _ = oracle.lloyd(X, init, 2, weights)
    result = backend.kmeans(X, 2, init=convert(init), sample_weight=convert(weights), max_iter=2)
    assert_array_equal(result.labels, labels)
    assert_allclose(result.centers, centers, atol=1e-13)
    assert_array_equal(backend.assign(X, convert(init))[0], oracle.nearest(X, init))


def test_host_rows_with_centres_and_weights_from_the_backend(backend, rng):
    X, weights = blobs(), rng.random(200)
    result = xpkmeans.kmeans(X, 4, init=backend.put(X[:4]), sample_weight=backend.put(weights))
    oracle.assert_same_bits(result, xpkmeans.kmeans(X, 4, init=X[:4], sample_weight=weights))


@pytest.mark.parametrize("layout", ["transposed", "strided"])
def test_rows_centres_and_weights_that_are_views(backend, rng, layout):
    def view(values):
        if layout == "strided" or values.ndim == 1:
            return backend.put(np.repeat(values, 2, axis=-1))[..., ::2]
        return backend.put(values.T.copy()).T

    X, weights = blobs(dtype="float32"), rng.random(200)
    result = backend.native_kmeans(
        view(X), 4, init=view(oracle.wide(X[:4])), sample_weight=view(weights)
    )
    expected = backend.kmeans(X, 4, init=X[:4], sample_weight=weights)
    assert_array_equal(to_host(result.labels), expected.labels)
    assert_allclose(to_host(result.centers), expected.centers, rtol=1e-6)


def test_membership_is_the_originals_matrix(backend):
    X = backend.put(blobs(30))
    result = backend.native_kmeans(X, 3, max_iter=1)
    U = result.membership()
    assert U.dtype == namespace(X).float64
    assert_array_equal(to_host(U), np.eye(3)[:, to_host(result.labels)])
