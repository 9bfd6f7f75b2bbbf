"""An error names the argument, the value or its place, and the remedy."""

import re

import numpy as np
import pandas as pd
import pytest
from samples import blobs

from xpkmeans import assign, kmeans

X = blobs(10, 2)


def raises(error, *parts):
    """The message has these parts, in this order."""
    return pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, parts)))


BAD_ROWS = {
    "image": (np.zeros((4, 5, 3)), ValueError, "shape (4, 5, 3)", "X.reshape(-1, 3)"),
    "vector": (np.zeros(4), ValueError, "shape (4,)", "X.reshape(-1, 1)"),
    "number": (3.0, ValueError, "shape ()", "must be 2-D"),
    "no columns": (np.zeros((4, 0)), ValueError, "no columns", "at least one"),
    "ragged": ([[1, 2], [3]], ValueError, "not an array", "one length"),
    "masked": (
        np.ma.masked_equal([[1, 2], [3, 4]], 4),
        ValueError,
        "masked value in row 1",
        "fill",
    ),
    "complex": (X + 1j, TypeError, "complex128", "a column for each part"),
    "text": ([["1", "2"]], TypeError, "<U1", "encode text"),
    "dates": (np.zeros((2, 2), "M8[s]"), TypeError, "datetime64", "encode"),
    "records": (np.zeros((2, 2), "f4,f4"), TypeError, "dtype", "a column for each part"),
    "none": ([[1, 2], [3, None]], TypeError, "None in row 1, column 1", "fill"),
    "huge": ([[1, 10**400]], ValueError, "beyond float64", "scale"),
    "missing": (
        pd.DataFrame({"a": [1.0, 2.0], "b": pd.array([True, None])}),
        TypeError,
        "<NA> in row 1",
        "fill",
    ),
}


@pytest.mark.parametrize("case", BAD_ROWS.values(), ids=BAD_ROWS)
def test_rows(case):
    rows, error, *parts = case
    with raises(error, "X ", *parts):
        kmeans(rows, 1)
    if getattr(rows, "ndim", 0) != 3:  # which is a batch
        with raises(error, "X ", *parts):
            assign(rows, X)


def test_a_fit_needs_rows():
    with raises(ValueError, "X ", "no rows", "at least one"):
        kmeans(X[:0], 1)


BAD_OPTIONS = [
    ("k", 0, ValueError, "is 0", "from 1 to 10"),
    ("k", 11, ValueError, "is 11", "the number of rows"),
    ("k", 2.0, TypeError, "2.0", "whole number"),
    ("k", True, TypeError, "True", "whole number"),
    ("k", X[:2], TypeError, "must be an integer"),
    ("init", "kmeans++", ValueError, "'kmeans++'", "'k-means++'", "shape (2, 2)"),
    ("init", None, ValueError, "None", "'auto'"),
    ("init", X[:3], ValueError, "(3, 2)", "must be (2, 2)"),
    ("init", X[0], ValueError, "(2,)", "must be (2, 2)"),
    ("init", X[:2] + 1j, TypeError, "complex128", "real numbers"),
    ("n_init", 0, ValueError, "is 0", "at least 1"),
    ("n_init", "auto", TypeError, "'auto'", "whole number"),
    ("max_iter", -1, ValueError, "is -1", "at least 1"),
    ("tol", -0.1, ValueError, "-0.1", "at least 0"),
    ("tol", np.nan, ValueError, "nan", "finite"),
    ("tol", None, TypeError, "None", "1e-4"),
    ("sample_weight", [1, 2], ValueError, "(2,)", "must be (10,)"),
    ("sample_weight", np.ones((10, 1)), ValueError, "(10, 1)", "must be (10,)"),
    ("sample_weight", ["a"] * 10, TypeError, "real numbers"),
    ("on_empty", "drop", ValueError, "'drop'", "'farthest', 'split'"),
    ("device", "gpu", ValueError, "'gpu'", "'cuda:N'"),
    ("device", "cuda:-1", ValueError, "'cuda:-1'", "'cuda:N'"),
    ("device", None, ValueError, "None", "'auto'"),
    ("engine", "numba", ValueError, "'numba'", "'auto', 'portable'"),
    ("n_threads", 0, ValueError, "is 0", "at least 1"),
    ("n_threads", 1.5, TypeError, "1.5", "whole number"),
    ("random_state", -1, ValueError, "-1", "at least 0"),
    ("random_state", 0.5, TypeError, "0.5", "an integer"),
    ("callback", 3, TypeError, "function", "3"),
    ("progress", "yes", TypeError, "True or False", "'yes'"),
]


@pytest.mark.parametrize("case", BAD_OPTIONS, ids=lambda case: case[0])
def test_options(case):
    name, value, error, *parts = case
    with raises(error, name, *parts):
        kmeans(X, **{"k": 2, name: value})


def test_numpy_scalars_are_good_options():
    assert kmeans(X, np.int8(2), max_iter=np.array(1), tol=np.float32(0.1)).n_iter == 1


def test_arguments_of_assign():
    with raises(ValueError, "centers has shape (2, 3)", "must be (2, 2)", "columns of X"):
        assign(X, np.zeros((2, 3)))
    with raises(ValueError, "centers has shape (0, 2)", "no rows"):
        assign(X, X[:0])
    with raises(TypeError, "check_finite must be True or False"):
        assign(X, X, check_finite=0)


def test_a_list_of_gpu_rows(machine):
    import cupy

    with raises(ValueError, "init is not an array", "stack them"):
        kmeans(X, 2, init=list(cupy.asarray(X[:2])))


def test_gpu_memory_that_only_cupy_could_read(no_cupy):
    class DeviceArray:
        __cuda_array_interface__ = None

    with raises(TypeError, "X is a DeviceArray on a GPU", "cuda12 or cuda13"):
        kmeans(DeviceArray(), 2)
