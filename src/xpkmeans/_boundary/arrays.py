"""Turns what users hold into arrays of real numbers, or says why it cannot."""

import decimal
import numbers
import sys
from typing import Any

import array_api_compat as compat
import numpy as np

from .._namespace import Array, namespace


def as_real_array(name: str, value: Any) -> Array:
    """`value` as an array of its own library, or of NumPy if it has none. Nothing is moved."""
    if type(value) is not np.ndarray:
        value = _as_array(name, value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _from_objects(name, value)
    xp = namespace(value)
    if hasattr(value.dtype, "kind") and isinstance(value.dtype, np.dtype):
        # ml_dtypes' floats have the kind of a structure, but no fields.
        kind = value.dtype.kind
        is_real = kind in "biuf" or (kind == "V" and "float" in value.dtype.name)
    else:
        is_real = not xp.isdtype(value.dtype, "complex floating")
    if not is_real:
        raise TypeError(
            f"{name} has dtype {value.dtype}; k-means needs real numbers: encode text and dates "
            "as numbers, and give complex values or fields a column for each part"
        )
    return value


def as_matrix(name: str, value: Any) -> Array:
    """`value` as a real array with rows and columns."""
    array = as_real_array(name, value)
    shape = tuple(array.shape)
    if len(shape) != 2:
        if len(shape) < 2:
            remedy = f"{name}.reshape(-1, 1) makes one column, {name}.reshape(1, -1) one row"
        else:
            remedy = (
                f"{name}.reshape(-1, {shape[-1]}) makes a row of each pixel, "
                f"{name}.reshape({shape[0]}, -1) a row of each item"
            )
        raise ValueError(f"{name} has shape {shape}, but must be 2-D (rows, columns); {remedy}")
    if 0 in shape:
        missing = "rows" if shape[0] == 0 else "columns"
        raise ValueError(f"{name} has shape {shape}: no {missing}; pass at least one")
    return array


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        row = np.argwhere(np.atleast_1d(value.mask))[0, 0]
        raise ValueError(f"{name} has a masked value in row {row}; drop or fill the masked values")
    if _is_sparse(value):
        raise TypeError(f"{name} is sparse; make it dense with .toarray() or .to_dense()")
    if compat.is_torch_array(value):
        return value.detach()
    if compat.is_cupy_array(value) or (
        hasattr(value, "__array_namespace__") and not isinstance(value, np.ndarray | np.generic)
    ):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        import cupy

        return cupy.asarray(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array; give all rows one length ({error})") from None


def _is_sparse(value: Any) -> bool:
    if compat.is_torch_array(value):
        return bool(value.layout != sys.modules["torch"].strided)
    return hasattr(value, "nnz")


def _from_objects(name: str, array: Array) -> Array:
    """Data frames of mixed or nullable columns arrive as objects. NumPy would parse text too."""
    real = numbers.Real | np.bool_ | decimal.Decimal
    if not all(issubclass(kind, real) for kind in set(map(type, array.flat))):
        place, item = next(
            entry
            for entry in np.ndenumerate(np.atleast_1d(array))
            if not isinstance(entry[1], real)
        )
        raise TypeError(
            f"{name} holds {item!r} in {describe_place(place)}, which is not a real number; "
            "drop or fill missing values, and drop or encode other columns"
        )
    return array.astype(np.float64)


def describe_place(index: tuple[int, ...]) -> str:
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
