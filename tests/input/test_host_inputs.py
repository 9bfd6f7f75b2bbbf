"""However rows are held on the host, they cluster as a clean array of them does."""

import decimal

import ml_dtypes
import numpy as np
import oracle
import pandas as pd
import pytest
from samples import blobs

X = np.round(8 * blobs(60)).clip(-15, 15)  # whole numbers that every dtype below holds


def read_only(X):
    return np.frombuffer(X.tobytes()).reshape(X.shape)


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


class OnDisk:
    """As in h5py and zarr: not an array, but it can give one."""

    def __init__(self, X):
        self.X = X

    def __array__(self, dtype=None, copy=None):
        return self.X


FORMS = {
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "negative strides": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda X: X.astype(">f8"),
    "byte-swapped integers": lambda X: X.astype(">i2"),
    "long double": lambda X: X.astype(np.longdouble),
    "8-bit floats": lambda X: X.astype(ml_dtypes.float8_e4m3fn),
    "matrix": lambda X: X.view(np.matrix),
    "masked, with nothing masked": np.ma.masked_invalid,
    "lists": np.ndarray.tolist,
    "tuples": lambda X: tuple(map(tuple, X)),
    "decimals": lambda X: [[decimal.Decimal(value) for value in row] for row in X],
    "data frame": pd.DataFrame,
    "data frame of mixed columns": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32"}),
    "data frame with a column nnz": lambda X: pd.DataFrame(X, columns=["rows", "cols", "nnz"]),
    "on disk": OnDisk,
}

pytestmark = pytest.mark.only("cpu", "numpy")


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_rows_and_centres(backend, form):
    result = backend.native_kmeans(form(X), 4, init=form(X[:4]))
    assert {type(result.centers), type(result.labels), type(result.counts)} == {np.ndarray}
    oracle.assert_same_bits(result, backend.kmeans(X, 4, init=X[:4]))


def test_a_memory_mapped_file(backend, tmp_path):
    np.save(tmp_path / "X.npy", X)
    result = backend.native_kmeans(np.load(tmp_path / "X.npy", mmap_mode="r"), 4, random_state=0)
    assert type(result.centers) is np.ndarray
    oracle.assert_same_bits(result, backend.kmeans(X, 4))


def test_weights_in_a_series_count_by_position(backend, rng):
    weights = rng.random(60)
    series = pd.Series(weights, index=range(60, 0, -1))
    oracle.assert_same_bits(
        backend.kmeans(X, 4, sample_weight=series), backend.kmeans(X, 4, sample_weight=weights)
    )
