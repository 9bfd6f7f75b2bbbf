"""An array's namespace and device, and the way from any array to a NumPy one."""

from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

# The array API has no common base class to annotate with.
Array: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any


def namespace(array: Array) -> Namespace:
    # NumPy conforms by itself, and its wrapper takes longer to import than a small fit to run.
    return np if isinstance(array, np.ndarray | np.generic) else compat.array_namespace(array)


def widest_float(array: Array) -> DType:
    """float64, or float32 where the array's namespace or device has nothing wider."""
    xp = namespace(array)
    if xp is np or compat.is_cupy_array(array):
        return xp.float64
    floats = xp.__array_namespace_info__().dtypes(device=compat.device(array), kind="real floating")
    return floats.get("float64", xp.float32)


def to_host(array: Array) -> Array:
    """The array as NumPy sees it: a view of host memory, a copy of device memory."""
    if isinstance(array, np.ndarray | np.generic) or compat.is_jax_array(array):
        return np.asarray(array)
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        array, xp = array.cpu().resolve_neg(), namespace(array)
        if array.dtype != xp.bfloat16:
            return array.numpy()
        from ml_dtypes import bfloat16

        return array.view(xp.int16).numpy().view(bfloat16)
    return np.from_dlpack(array, device="cpu")
