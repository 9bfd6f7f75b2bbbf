"""Turns what users hold into arrays of real numbers, or says why it cannot."""

import decimal
import math
import numbers
import sys
from typing import Any

import array_api_compat as compat
import numpy as np

from .._ops.namespace import Array, chunks, dtype_name, is_sparse, namespace, widest_float
from .gpu import INSTALL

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
        return _from_objects(name, value, first_row)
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
    check_matrix(name, tuple(array.shape), may_be_empty)
    return array


def check_matrix(name: str, shape: tuple[int, ...], may_be_empty: bool = False) -> None:
    """With `may_be_empty`, it need have no rows."""
    if len(shape) != 2:
        if len(shape) < 2:
            remedy = f"{name}.reshape(-1, 1) makes one column, {name}.reshape(1, -1) one row"
        else:
            remedy = (
                f"{name}.reshape(-1, {shape[-1]}) makes a row of each pixel, "
                f"{name}.reshape({shape[0]}, -1) a row of each item"
            )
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
    check_columns(name, value)
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{name} is not an array; give all rows one length, or stack them into one array "
            f"({error})"
        ) from None


def check_columns(name: str, value: Any) -> None:
    """If `value` is a data frame, refuse a column that is not numeric.

    Some libraries would quietly turn dates and categories into numbers.
    """
    if not hasattr(type(value), "columns"):
        return
    import narwhals as nw

    try:
        frame = nw.from_native(value, pass_through=True)
    except nw.exceptions.DuplicateError:  # only pandas allows that, and it converts no dates
        return
    if not isinstance(frame, nw.DataFrame):
        return
    for column, dtype in frame.schema.items():
        if dtype.is_numeric() or dtype == nw.Boolean:
            continue
        # Objects and categories may yet be numbers.
        values, found = frame.get_column(column).to_numpy(), f"has dtype {dtype}"
        if values.dtype.kind in "fiub":
            continue
        if values.dtype == object and values.size:
            if (entry := _first_non_real(values)) is None:
                continue
            found = f"holds {entry[1]!r} in row {entry[0][0]}"
        raise TypeError(
            f"column {column!r} of {name} {found}, but k-means needs real numbers; "
            "drop the column, or encode it as numbers"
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


def _from_objects(name: str, array: Array, first_row: int) -> Array:
    """Data frames of mixed or nullable columns arrive as objects. NumPy would parse text too."""
    if entry := _first_non_real(array):
        place, item = entry
        place = first_row + place[0], *place[1:]
        raise TypeError(
            f"{name} holds {item!r} in {_describe(place)}, which is not a real number; "
            "drop or fill missing values, and drop or encode other columns"
        )
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds an integer beyond float64; scale the values down") from None


def _first_non_real(objects: Array) -> tuple[tuple[int, ...], Any] | None:
    """Its index and the object."""
    real = numbers.Real | np.bool_ | decimal.Decimal
    kinds: set[type] = set(map(type, objects.flat))
    others = {kind for kind in kinds if kind is np.timedelta64 or not issubclass(kind, real)}
    entries = np.ndenumerate(np.atleast_1d(objects))
    return next(entry for entry in entries if type(entry[1]) in others) if others else None


def not_finite(name: str, array: Any, first_row: int = 0) -> ValueError:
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
            return holds(name, float(values[bad[0]]), place)
    raise AssertionError(f"{name} is finite")


def holds(name: str, value: float, place: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{name} holds {value} in {_describe(place)}; "
        "drop or fill the values that are NaN or infinite"
    )


def _describe(index: tuple[int, ...]) -> str:
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
