"""The real CuPy wheel on a make-believe driver, which records every call and computes nothing.

Device memory is only addresses, so arrays may have any size. Numbers read as 0, and a single
flag as true. Thrust, CUB, cuBLAS and cuSPARSE bring a CUDA runtime of their own, and do not run.
This module must be imported before CuPy is, and then holds for the whole process.
"""

import contextlib
import ctypes
import itertools
import os
import re
import sys

assert "cupy" not in sys.modules, "CuPy is already bound to the real driver"
os.environ["CUPY_ACCELERATORS"] = ""

from cupy_backends.cuda.api import driver, runtime  # noqa: E402

MULTIPROCESSORS = 132
_ATTRIBUTES = {16: MULTIPROCESSORS, 75: 9, 76: 0}  # and compute capability 9.0
_TO_HOST = 2

pinned = {}
"""The buffers of pinned host memory, by address."""
_logs, _capturing, _keep_alive = [], set(), []
_addresses = itertools.count(1 << 44, 1 << 40)


@contextlib.contextmanager
def recording():
    """Yields the list of (name, arguments, whether a stream is being captured) of the calls."""
    _logs.append([])
    try:
        yield _logs[-1]
    finally:
        _logs.pop()


def _handle(*_):
    return next(_addresses)


def _pin(size, flags):
    buffer = ctypes.create_string_buffer(size)
    pinned[ctypes.addressof(buffer)] = buffer
    return ctypes.addressof(buffer)


def _unpin(address):
    del pinned[address]


def _copy(target, source, size, kind, *stream):
    if kind == _TO_HOST:
        ctypes.memset(target, size == 1, size)


def _end_capture(stream):
    _capturing.remove(stream)
    return _handle()


_ANSWERS = {
    **dict.fromkeys(("malloc", "streamCreate", "streamCreateWithFlags"), _handle),
    **dict.fromkeys(("streamCreateWithPriority", "graphInstantiate"), _handle),
    **dict.fromkeys(("runtimeGetVersion", "driverGetVersion"), lambda: 13_000),
    "hostAlloc": _pin,
    "freeHost": _unpin,
    "memcpy": _copy,
    "memcpyAsync": _copy,
    "getDeviceCount": lambda: 1,
    "memGetInfo": lambda: (80 << 30, 80 << 30),
    "deviceGetAttribute": lambda attribute, device: _ATTRIBUTES.get(attribute, 1024),
    "getDeviceProperties": lambda device: {"warpSize": 32},
    "funcGetAttribute": lambda *_: 1024,
    "streamBeginCapture": lambda stream, *_: _capturing.add(stream),
    "streamIsCapturing": lambda stream: stream in _capturing,
    "streamEndCapture": _end_capture,
}


def _answering(name, default):
    def answer(*arguments):
        for log in _logs:
            log.append((name, arguments, bool(_capturing)))
        value = _ANSWERS[name](*arguments) if name in _ANSWERS else None
        return default if value is None else value

    return answer


def _python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_signature_of = _python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_new_capsule = _python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)


def _c_type(declaration):
    is_narrow = re.fullmatch(r"\s*(unsigned )?int\s*", declaration)
    return ctypes.c_int if is_narrow else ctypes.c_ssize_t


def _take_over(module, *untouched):
    """Cython modules call each other through capsules, which are read as the caller is imported."""
    for name, capsule in module.__pyx_capi__.items():
        signature = _signature_of(capsule)
        parts = re.fullmatch(r"([^(]*)\((.*)\)", signature.decode())
        if name in untouched or not parts or "struct" in parts[1]:
            continue
        types = [_c_type(each) for each in parts[2].split(",") if each.strip() != "void"]
        gives_object = parts[1].startswith("PyObject")
        answer = _answering(name, None if gives_object else 0)
        is_cpdef = hasattr(module, name)  # C callers then append a flag of Cython's

        def from_c(*arguments, answer=answer, is_cpdef=is_cpdef):
            return answer(*(arguments[:-1] if is_cpdef else arguments))

        result = ctypes.py_object if gives_object else ctypes.c_ssize_t
        pointer = ctypes.PYFUNCTYPE(result, *types)(from_c)
        _keep_alive.append((pointer, signature))
        module.__pyx_capi__[name] = _new_capsule(pointer, signature, None)
        if is_cpdef:
            setattr(module, name, answer)


_take_over(runtime, "check_status", "pointerGetAttributes")
_take_over(driver, "get_build_version")

import cupy  # noqa: E402
import cupyx.scipy.special  # noqa: E402, F401  # else a ufunc imports it, beside the stand-in

cupy.cuda.compiler._compile_module_with_cache = lambda *_, **__: cupy.cuda.function.Module()
