"""Values that cannot be clustered are found on the device, and named with their place."""

import numpy as np
import pytest
from samples import blobs

not_finite = pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])


@not_finite
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(("row", "column"), [(0, 0), (198, 2)])
def test_rows(backend, value, dtype, row, column):
    X = blobs(199, dtype=dtype)
    X[row, column] = value
    message = f"X holds {value} in row {row}, column {column}; drop or fill"
    with pytest.raises(ValueError, match=message):
        backend.kmeans(X, 2)
    with pytest.raises(ValueError, match=message):
        backend.assign(X, blobs(2))


@not_finite
def test_centres(backend, value):
    centers = blobs(3)
    centers[2, 1] = value
    with pytest.raises(ValueError, match=f"init holds {value} in row 2, column 1"):
        backend.kmeans(blobs(), 3, init=centers)
    with pytest.raises(ValueError, match=f"centers holds {value} in row 2, column 1"):
        backend.assign(blobs(), backend.put(centers))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, np.nan, 1], "sample_weight holds nan in row 1; drop or fill"),
        ([1, 1, np.inf], "sample_weight holds inf in row 2"),
        ([1, -2, 1], "sample_weight is -2.0 in row 1; weights must be at least 0"),
        ([0, 0, 0], "sample_weight is zero in every row; give at least one"),
    ],
)
def test_weights(backend, weights, message):
    with pytest.raises(ValueError, match=message):
        backend.kmeans(blobs(3), 2, sample_weight=backend.put(weights))


def test_complex_rows(backend):
    with pytest.raises(TypeError, match=r"X has dtype .*complex128; k-means needs real numbers"):
        backend.kmeans(blobs() + 1j, 2)
