"""JAX arrays on the CPU, with and without its 64-bit types."""

import fresh
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import xpkmeans

pytestmark = pytest.mark.needs("jax")
X = 100 + 20 * blobs(dtype="float32")


@pytest.fixture
def jax():
    import jax

    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("x64", "dtype", "center_dtype"),
    [
        (False, "float32", "float32"),
        (False, "float16", "float32"),
        (False, "bfloat16", "float32"),
        (False, "int32", "float32"),
        (True, "float32", "float32"),
        (True, "int32", "float64"),
        (True, "float64", "float64"),
    ],
)
def test_arrays_in_and_out(backend, jax, x64, dtype, center_dtype):
    values = X.astype(dtype)
    with jax.enable_x64(x64):
        rows = jax.numpy.asarray(values)
        result = backend.native_kmeans(rows, 4, init=rows[:4], sample_weight=rows[:, 0], tol=0)
        labels, costs = backend.native_assign(rows, result.centers)
        arrays = result.centers, result.labels, result.counts, result.membership(), labels, costs
    assert {(type(array), array.device) for array in arrays} == {(type(rows), rows.device)}
    assert result.centers.dtype == costs.dtype == center_dtype
    assert_array_equal(labels, result.labels)
    result = result.to_numpy()
    oracle.assert_sound(values, result, values[:, 0])
    oracle.assert_means(values, result.labels, result.centers, values[:, 0])


def test_a_gpu_array_without_cupy_is_clustered_by_jax(jax, no_cupy, monkeypatch):
    rows = jax.numpy.asarray(X)
    monkeypatch.setattr(type(rows), "__dlpack_device__", lambda self: (2, 0))
    result = xpkmeans.kmeans(rows, 4, init=X[:4], max_iter=3)
    assert (result.device, result.engine, type(result.labels)) == ("cuda:0", "portable", type(rows))
    centers, labels, _ = oracle.lloyd(X, X[:4], max_iter=3)
    assert_array_equal(np.asarray(result.labels), labels)
    assert_allclose(np.asarray(result.centers), centers, rtol=3e-7)


def test_jax_multiplies_at_full_precision_and_keeps_its_setting(jax, no_cupy, monkeypatch):
    rows, precisions = jax.numpy.asarray(X), set()
    multiply = type(rows).__matmul__

    def spy(left, right):
        precisions.add(jax.config.jax_default_matmul_precision)
        return multiply(left, right)

    monkeypatch.setattr(type(rows), "__dlpack_device__", lambda self: (2, 0))
    monkeypatch.setattr(type(rows), "__matmul__", spy)
    with jax.default_matmul_precision("bfloat16"):
        xpkmeans.KMeans(4, max_iter=2, random_state=0).fit_transform(rows)
        assert jax.config.jax_default_matmul_precision == "bfloat16"
    assert precisions == {"highest"}


def test_a_traced_array_is_refused(jax):
    with pytest.raises(TypeError, match=r"X is being traced.*outside jax\.jit"):
        jax.jit(lambda rows: xpkmeans.kmeans(rows, 2).labels)(X)


def test_a_second_device_and_an_array_that_spans_both():
    script = """
        import jax, numpy, xpkmeans
        X, devices = numpy.eye(4, dtype="float32"), jax.devices()
        print(xpkmeans.kmeans(jax.device_put(X, devices[1]), 2).labels.device.id)
        mesh = jax.sharding.Mesh(devices, ["rows"])
        xpkmeans.kmeans(jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows"))), 2)
    """
    run = fresh.python("-c", script, check=False, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert run.stdout == "1\n"
    assert "ValueError: X spans several devices; gather it" in run.stderr
