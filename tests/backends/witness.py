"""Repeats each operation of the stand-in on the real CuPy, which must agree in all but values."""

import functools
import threading
from contextvars import ContextVar
from types import ModuleType

import numpy as np

from . import driverless
from .cupy_standin import MODULES, array
from .driverless import cupy

# These call Thrust, cuBLAS or cuSOLVER.
_NEED_A_GPU = {"sort", "argsort", "unique", "matmul", "__matmul__", "__rmatmul__", "lstsq"}
_WAITS = {"streamSynchronize", "deviceSynchronize", "memcpy"}
_fused = functools.cache(cupy.fuse)
_is_real, _one_at_a_time = ContextVar("is_real", default=False), threading.Lock()


def install():
    array.witnesses.append(_witness)
    MODULES["cupy"].__class__ = _StandIn


class _StandIn(ModuleType):
    """The real CuPy imports itself within some functions, and must then not get the stand-in."""

    def __getattribute__(self, name):
        return getattr(cupy, name) if _is_real.get() else super().__getattribute__(name)


def _witness(function, arguments, options, outcome, is_read):
    """`function` of NumPy gave `outcome`. `is_read` says if the stand-in waited for the GPU."""
    name = function.__name__
    if name in _NEED_A_GPU or (is_read and name == "__setitem__"):  # a mask would select nothing
        return
    arguments, values = _on_device(arguments), _on_device(tuple(options.values()))
    token = _is_real.set(True)
    try:
        with _one_at_a_time, driverless.recording() as calls:
            real = _counterpart(function)(*arguments, **dict(zip(options, values, strict=True)))
    finally:
        _is_real.reset(token)
    assert is_read or not _WAITS & {call[0] for call in calls}, f"{name} waits for the GPU"
    pairs = zip(outcome, real, strict=True) if type(outcome) in (list, tuple) else [(outcome, real)]
    for ours, theirs in pairs:
        if ours is not None:
            _compare(name, np.asarray(ours), theirs, is_read)


def _compare(name, ours, theirs, is_read):
    assert (ours.dtype, ours.ndim) == (theirs.dtype, theirs.ndim), f"{name} gives another type"
    if is_read or not ours.size:  # the shape may depend on the values
        return
    assert ours.shape == theirs.shape, f"{name} gives another shape"
    assert theirs.flags.c_contiguous or not ours.flags.c_contiguous, f"{name} loses C order"


def _counterpart(function):
    name = function.__name__
    if name == "fused":
        return _fused(function.source)
    if getattr(function, "__objclass__", None) is np.ndarray:
        return getattr(cupy.ndarray, name)
    return getattr(getattr(cupy, function.__self__.__name__) if name == "at" else cupy, name)


def _on_device(value):
    """Arrays with the same addresses and strides."""
    if type(value) in (list, tuple):
        return type(value)(map(_on_device, value))
    if not isinstance(value, np.ndarray):
        return value
    low, high = np.lib.array_utils.byte_bounds(value)
    memory = cupy.cuda.UnownedMemory(low, high - low, value, device_id=0)
    pointer = cupy.cuda.MemoryPointer(memory, value.ctypes.data - low)
    return cupy.ndarray(value.shape, value.dtype, pointer, value.strides)
