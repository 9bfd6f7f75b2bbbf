"""`cupy` and its submodules, as far as xpkmeans and array-api-compat use them."""

from types import ModuleType, SimpleNamespace

import numpy as np

from . import machine
from .array import adopt, cumsum, lift, ndarray, power
from .machine import machines

_PLAIN = """
    bool_ complex64 complex128 dtype e finfo float16 float32 float64 iinfo inf int8 int16 int32
    int64 integer intp issubdtype nan newaxis pi uint8 uint16 uint32 uint64 broadcast_shapes
    floating complexfloating signedinteger unsignedinteger
"""
_FUNCTIONS = """
    all any arange argmax argmin argsort bincount broadcast_arrays broadcast_to clip concatenate
    copy copyto diff expand_dims eye flatnonzero flip full full_like linspace max mean min
    nonzero ones ones_like ravel repeat reshape roll round searchsorted sort squeeze stack sum
    swapaxes take take_along_axis tile transpose unique where zeros zeros_like
"""
_UFUNCS = """
    abs add arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil divide equal exp exp2 floor
    fmax fmin frexp invert isfinite isinf isnan ldexp left_shift log log2 logical_and logical_not
    logical_or matmul maximum minimum multiply negative nextafter not_equal right_shift rint
    sign sqrt square subtract
"""


def array(values, dtype=None, copy=True, order="K"):
    if isinstance(values, ndarray):
        host = np.asarray(values._host, dtype, order)
        if host is values._host and not copy and values.device == machine.Device():
            return values
    else:
        host = np.asarray(values, dtype, order)
        if host.dtype.kind not in "biufcV" or not host.dtype.isnative:
            raise ValueError(f"Unsupported dtype {host.dtype}")
        machines[-1].uploads.append(host.size)
        machines[-1].staged = max(machines[-1].staged, 1 << (host.nbytes - 1).bit_length())
    return adopt(host.copy("K"))


def asarray(values, dtype=None, order="K"):
    return array(values, dtype, False, order)


def ascontiguousarray(values, dtype=None):
    return lift(np.ascontiguousarray)(values, dtype)


def empty(shape, dtype=float):
    """Filled with rubbish, as memory from a pool is."""
    host = np.empty(shape, dtype)
    host.reshape(-1).view(np.uint8).fill(0x7F)
    return adopt(host)


def empty_like(model, dtype=None):
    return empty(model.shape, dtype or model.dtype)


def count_nonzero(values, axis=None):
    return (values != 0).sum(axis=axis)


def fuse(function):
    """A function of operators, as one operation."""

    def fused(*arguments):
        return function(*arguments)

    fused.source = function
    return lift(fused)


def _ufunc(name):
    function = lift(getattr(np, name))
    function.at = lift(getattr(np, name).at)
    return function


def _properties(index):
    major, minor = divmod(int(machines[-1].compute_capability), 10)
    memory = machines[-1].capacity
    return {"name": b"Stand-in GPU", "major": major, "minor": minor, "totalGlobalMem": memory}


MODULES = {}


def _module(name, /, **members):
    module = MODULES[name] = ModuleType(name)
    vars(module).update(members, __path__=[])
    if "." in name:
        parent, _, child = name.rpartition(".")
        setattr(MODULES[parent], child, module)


_module(
    "cupy",
    __version__="14.2.0",
    **{name: getattr(np, name) for name in _PLAIN.split()},
    **{name: lift(getattr(np, name)) for name in _FUNCTIONS.split()},
    **{name: _ufunc(name) for name in _UFUNCS.split()},
    array=array,
    asarray=asarray,
    ascontiguousarray=ascontiguousarray,
    count_nonzero=count_nonzero,
    cumsum=cumsum,
    empty=empty,
    empty_like=empty_like,
    from_dlpack=lambda tensor: tensor.__dlpack__(),
    fuse=fuse,
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    ndarray=ndarray,
    power=power,
)
_module("cupy.fft")
_module("cupy.linalg", lstsq=lift(np.linalg.lstsq))
_module(
    "cupy.cuda",
    Device=machine.Device,
    alloc_pinned_memory=machine.PinnedMemory,
    Stream=machine.Stream,
    get_current_stream=machine.get_current_stream,
)
_module("cupy.cuda.device", Device=machine.Device)
_module("cupy.cuda.memory", OutOfMemoryError=machine.OutOfMemoryError)
_module(
    "cupy.cuda.runtime",
    CUDARuntimeError=machine.CUDARuntimeError,
    getDevice=machine.get_device,
    getDeviceCount=machine.get_device_count,
    getDeviceProperties=_properties,
)
