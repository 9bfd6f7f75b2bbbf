"""Moves arrays between libraries and devices: by DLPack, with no copy, wherever that can be."""

import sys

import array_api_compat as compat
import numpy as np

from .._ops.data import Data
from .._ops.namespace import Array, dtype_name, namespace, to_host
from .._ops.upload import upload
from .._runtime.cores import thread_limit

_DLPACK_HOST = (1, 3)  # DLPack's device types: plain and pinned
_DLPACK_CUDA = (2, 13)  # plain and managed


def location(array: Array) -> str:
    """Where the array is: "cpu", "cuda:N", or its library's name for another kind of device."""
    if isinstance(array, np.ndarray):
        return "cpu"
    try:
        kind, index = array.__dlpack_device__()
    except (AttributeError, BufferError, ValueError):  # a device that DLPack has no name for
        kind = index = None
    if kind in _DLPACK_CUDA:
        return f"cuda:{index}"
    return "cpu" if kind in _DLPACK_HOST else str(compat.device(array))


def gpu_index(place: str) -> int | None:
    """N, of "cuda:N"."""
    return int(place[5:]) if place.startswith("cuda:") else None


def to_cupy(array: Array) -> Array:
    """The array on CuPy's current device, ordered after the work that its library has queued."""
    import cupy

    if compat.is_cupy_array(array):
        return cupy.asarray(array)
    index = gpu_index(location(array))
    if index is None:
        return upload(to_host(array), thread_limit())
    if dtype_name(array.dtype) == "bfloat16":
        import ml_dtypes  # noqa: F401  # CuPy knows bfloat16 through it
    with cupy.cuda.Device(index):  # PyTorch exports from the current device only
        array = cupy.from_dlpack(array)
    return cupy.asarray(array)


def like(array: Array, model: Array) -> Array:
    """A result in the library of `model` and on its device. It may share memory with `array`."""
    if isinstance(model, np.ndarray):
        return to_host(array)
    index = gpu_index(location(model))
    if index is not None and (compat.is_cupy_array(model) or compat.is_cupy_array(array)):
        with sys.modules["cupy"].cuda.Device(index):
            array = to_cupy(array)
            return array if compat.is_cupy_array(model) else namespace(model).from_dlpack(array)
    xp, device = namespace(model), compat.device(model)
    if namespace(array) is xp:
        return array
    if compat.is_jax_array(model):  # it narrows the dtypes that JAX is set not to have
        return sys.modules["jax"].device_put(to_host(array), device)
    return xp.asarray(to_host(array), device=device)


def to_device(data: Data, array: Array) -> Array:
    """Centres or weights from anywhere, on the data's device, contiguous, of dtype `data.wide`."""
    xp = data.xp
    if compat.is_cupy_namespace(xp) and gpu_index(location(array)) is not None:
        return xp.ascontiguousarray(to_cupy(array), dtype=data.wide)
    if xp is not np and namespace(array) is xp and compat.device(array) == data.device:
        return xp.astype(array, data.wide, copy=False)
    precision = np.float64 if data.wide == xp.float64 else np.float32
    with np.errstate(over="ignore"):  # what is out of range is reported as infinite
        return data.put(np.array(to_host(array), dtype=precision, order="C"))
