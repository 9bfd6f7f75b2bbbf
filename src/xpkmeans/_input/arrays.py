"""Turns what users hold into arrays of real numbers, or says why it cannot."""

import math
import os
import sys
from collections.abc import Iterator, Mapping, Set
from typing import Any

import array_api_compat as compat
import numpy as np

from .._ops.namespace import Array, chunks, dtype_name, is_sparse, namespace, widest_float
from .frames import as_frame, frame_values
from .gpu import INSTALL
from .objects import describe, from_objects

# Others, such as long double and 8-bit floats, cannot pass from one library to another.
_COMMON_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def as_real_array(name: str, value: Any, first_row: int = 0) -> Array:
    """`value` as an array of its own library, or of NumPy if it has none, on its own device.

    Errors number its rows from `first_row`.
    """
    if type(value) is not np.ndarray:
        value = _as_array(name, value, first_row)
    kind = dtype_name(value.dtype)
    if kind in _COMMON_DTYPES:
        is_swapped = isinstance(value, np.ndarray) and not value.dtype.isnative
        return value.astype(value.dtype.newbyteorder("=")) if is_swapped else value
    if kind == "object":
        return from_objects(name, value, first_row)
    if not kind.startswith(("float", "int", "uint")):
        raise TypeError(
            f"{name} has dtype {value.dtype}; k-means needs real numbers: encode text and dates "
            "as numbers, and give complex values or fields a column for each part"
        )
    with np.errstate(over="ignore"):  # what is out of range is reported as infinite, with its row
        return namespace(value).astype(value, widest_float(value))


def as_matrix(name: str, value: Any, may_be_empty: bool = False) -> Array:
    """`value` as a real array with rows and columns."""
    array = as_real_array(name, value)
    check_matrix(name, tuple(array.shape), may_be_empty, value)
    return array


def check_matrix(
    name: str, shape: tuple[int, ...], may_be_empty: bool = False, given: Any = None
) -> None:
    """With `may_be_empty`, it need have no rows. The remedy suits the value that was `given`."""
    if len(shape) != 2:
        rows = name if given is None or hasattr(given, "reshape") else f"numpy.asarray({name})"
        if hasattr(type(given), "to_frame"):
            remedy = f"{name}.to_frame() makes one column"
        elif len(shape) < 2:
            remedy = f"{rows}.reshape(-1, 1) makes one column, {rows}.reshape(1, -1) one row"
        else:
            remedy = (
                f"{rows}.reshape(-1, {shape[-1]}) makes a row of each pixel, "
                f"{rows}.reshape({shape[0]}, -1) a row of each item"
            )
            remedy += ", and kmeans_batched clusters each item by itself" * (len(shape) == 3)
        raise ValueError(f"{name} has shape {shape}, but must be 2-D (rows, columns); {remedy}")
    if 0 in shape[may_be_empty:]:
        missing = "columns" if shape[1] == 0 else "rows"
        raise ValueError(f"{name} has shape {shape}: no {missing}; pass at least one")


def shaped(name: str, value: Any, shape: tuple[int, ...], meaning: str) -> Array:
    """`value` as a real array of that shape, which `meaning` explains."""
    array = as_real_array(name, value)
    check_shape(name, array, shape, meaning)
    return array


def check_shape(name: str, array: Array, shape: tuple[int, ...], meaning: str) -> None:
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} has shape {tuple(array.shape)}; it must be {shape}: {meaning}")


def _as_array(name: str, value: Any, first_row: int) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        row = first_row + np.argwhere(np.atleast_1d(value.mask))[0, 0]
        raise ValueError(f"{name} has a masked value in row {row}; drop or fill the masked values")
    if is_sparse(value):  # centres or weights, which are dense anyway
        return value.toarray()
    if compat.is_dask_array(value):
        return as_real_array(name, value.compute())
    if _is_other_sparse(value):
        raise TypeError(
            f"{name} is sparse, but not of SciPy or CuPy; convert it, or use .to_dense()"
        )
    if compat.is_torch_array(value):
        return value.detach().resolve_neg()
    if compat.is_jax_array(value):
        _check_concrete(name, value)
    if compat.is_cupy_array(value) or (
        hasattr(value, "__array_namespace__") and not isinstance(value, np.ndarray | np.generic)
    ):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        return _from_gpu_memory(name, value)
    if (frame := as_frame(name, value)) is not None:
        return frame_values(name, frame)
    _refuse_other_things(name, value)
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{name} is not an array; give all rows one length, or stack them into one array "
            f"({error})"
        ) from None


def _refuse_other_things(name: str, value: Any) -> None:
    if isinstance(value, str | os.PathLike):
        raise TypeError(
            f"{name} is a path or a text, not an array; read the file first, such as with "
            "numpy.load(path, mmap_mode='r'), pandas.read_parquet or dask.dataframe.read_parquet"
        )
    if isinstance(value, Iterator):
        raise TypeError(
            f"{name} is a {type(value).__name__}, which can be read only once; collect its rows "
            f"with list({name}), or pass its batches to MiniBatchKMeans.partial_fit"
        )
    if isinstance(value, Mapping | Set):
        raise TypeError(
            f"{name} is a {type(value).__name__}, not an array; make a data frame of its columns, "
            "or a list of its rows"
        )


def _check_concrete(name: str, array: Array) -> None:
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise TypeError(
            f"{name} is being traced by JAX; call xpkmeans outside jax.jit and jax.grad"
        )
    if len(array.devices()) > 1:
        raise ValueError(f"{name} spans several devices; gather it on one with jax.device_put")


def _from_gpu_memory(name: str, value: Any) -> Array:
    try:
        import cupy
    except ImportError as error:
        raise TypeError(
            f"{name} is a {type(value).__name__} on a GPU, which only CuPy can read; {INSTALL}"
        ) from error
    return cupy.asarray(value)


def _is_other_sparse(value: Any) -> bool:
    if compat.is_torch_array(value):
        return bool(value.layout != sys.modules["torch"].strided)
    return hasattr(type(value), "nnz")  # a data frame may have a column of that name


def not_finite(
    name: str, array: Any, first_row: int = 0, columns: tuple[str, ...] | None = None
) -> ValueError:
    """The error for rows, maybe on disk, known to hold NaN or infinity. It names the first."""
    width = math.prod(array.shape[1:])
    for rows in chunks(array.shape[0], (1 << 16) // width):
        block = as_real_array(name, array[(rows, slice(None))[: len(array.shape)]])
        xp = namespace(block)
        values = xp.reshape(xp.astype(block, widest_float(block)), (-1,))
        (bad,) = xp.nonzero(~xp.isfinite(values))
        if bad.shape[0]:
            row, column = divmod(int(bad[0]), width)
            place = (first_row + rows.start + row, column)[: block.ndim]
            return holds(name, float(values[bad[0]]), place, columns)
    raise AssertionError(f"{name} is finite")


def holds(
    name: str, value: float, place: tuple[int, ...], columns: tuple[str, ...] | None = None
) -> ValueError:
    return ValueError(
        f"{name} holds {value} in {describe(place, columns)}; "
        "drop or fill the values that are NaN or infinite"
    )
