"""An array's namespace and device, and the way from any array to a NumPy one."""

import functools
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

# The array API has no common base class to annotate with.
Array: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any

_NUMPY = (np.ndarray, np.generic)


def namespace(array: Array) -> Namespace:
    # NumPy conforms by itself, and its wrapper takes longer to import than a small fit to run.
    return np if isinstance(array, _NUMPY) else compat.array_namespace(array)


@functools.lru_cache(typed=True)  # NumPy is slow to spell a name
def dtype_name(dtype: DType) -> str:
    """A name such as "float32", the same in every library."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def widest_float(array: Array) -> DType:
    """float64, or float32 where the array's namespace or device has nothing wider."""
    xp = namespace(array)
    if xp is np or compat.is_cupy_array(array):
        return xp.float64
    floats = xp.__array_namespace_info__().dtypes(device=compat.device(array), kind="real floating")
    return xp.float64 if "float64" in floats else xp.float32


def squared_lengths(values: Array) -> Array:
    """Along the last axis. NumPy needs no array of the squares for it."""
    xp = namespace(values)
    return np.einsum("...j,...j", values, values) if xp is np else xp.sum(values * values, axis=-1)


def is_sparse(value: Any) -> bool:
    """Whether `value` is a sparse matrix of SciPy or CuPy."""
    return hasattr(type(value), "tocsr")  # a data frame may have a column of that name


def on_device_of(place: Any) -> AbstractContextManager[object]:
    """For an array or a device. CuPy computes on the current device; others follow operands."""
    device = place.device if compat.is_cupy_array(place) else place
    cupy = sys.modules.get("cupy")
    return device if cupy and isinstance(device, cupy.cuda.Device) else nullcontext()


def to_host(array: Array) -> Array:
    """The array as NumPy sees it: a view of host memory, a copy of device memory."""
    if isinstance(array, _NUMPY) or compat.is_jax_array(array):
        return np.asarray(array)
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_dask_array(array):
        return to_host(array.compute())
    if compat.is_torch_array(array):
        array, xp = array.cpu(), namespace(array)
        if array.dtype != xp.bfloat16:
            return array.numpy()
        from ml_dtypes import bfloat16

        return array.view(xp.int16).numpy().view(bfloat16)
    return np.from_dlpack(array, device="cpu")
