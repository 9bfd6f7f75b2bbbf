"""Moves arrays between libraries and devices: by DLPack, with no copy, wherever that can be."""

import sys

import array_api_compat as compat
import numpy as np

from .._namespace import Array, namespace, to_host

_DLPACK_HOST = (1, 3)  # plain and pinned
_DLPACK_CUDA = (2, 13)  # plain and managed


def location(array: Array) -> str:
    """ "cpu", "cuda:N", or the library's own name for another kind of device."""
    if isinstance(array, np.ndarray):
        return "cpu"
    kind, index = array.__dlpack_device__()
    if kind in _DLPACK_CUDA:
        return f"cuda:{index}"
    return "cpu" if kind in _DLPACK_HOST else str(compat.device(array))


def to_cupy(array: Array) -> Array:
    """The array on CuPy's current device, ordered after the work that its library has queued."""
    import cupy

    if not location(array).startswith("cuda"):
        return cupy.asarray(np.ascontiguousarray(to_host(array)))
    if not compat.is_cupy_array(array):
        if "bfloat16" in str(array.dtype):
            import ml_dtypes  # noqa: F401  # CuPy knows bfloat16 through it
        array = cupy.from_dlpack(array)
    return cupy.asarray(array)


def like(array: Array, model: Array) -> Array:
    """`array` in the library of `model` and on its device. It may share memory with `array`."""
    if isinstance(model, np.ndarray):
        return to_host(array)
    if compat.is_cupy_array(model):
        with model.device:
            return to_cupy(array)
    xp, device = namespace(model), compat.device(model)
    if namespace(array) is xp:
        return compat.to_device(array, device)
    if location(model).startswith("cuda") and location(array) == location(model):
        return xp.from_dlpack(array)
    if compat.is_jax_array(model):
        return sys.modules["jax"].device_put(to_host(array), device)
    return xp.asarray(np.array(to_host(array), order="C"), device=device)
