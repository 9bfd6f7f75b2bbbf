"""Runs the real kernels on the CPU, in Triton's interpreter, for arrays of the CuPy stand-in.

`TRITON_INTERPRET=1` would do so for the whole process; here kernels can still be compiled too.
"""

import contextlib
import dataclasses
import functools
import itertools
import threading
from unittest import mock

import numpy as np
import triton
import triton.language as tl
from triton.language import core
from triton.runtime import interpreter

from .cupy_standin.machine import machines

HOPPER = 90
_one_at_a_time = threading.Lock()  # the interpreter's state is global


@contextlib.contextmanager
def interpreted_kernels(capability=HOPPER):
    """Swap the CUDA engine's driver for the interpreter. The stand-in must be `cupy` by now."""
    from xpkmeans._engines.cuda import driver, tiles

    def with_many_rows(choose):
        # The interpreter's time goes by the number of programs, hardly by their size.
        return lambda d: choose(d) | {"ROWS": 128}

    with (
        mock.patch.multiple(
            driver,
            launch=_launch,
            Graph=_Graph,
            hardware=lambda: driver.Hardware(capability, multiprocessors=1),
        ),
        mock.patch.multiple(
            tiles,
            streaming=with_many_rows(tiles.streaming),
            accumulating=with_many_rows(tiles.accumulating),
            rechecking=with_many_rows(tiles.rechecking),
            AVERAGING=tiles.AVERAGING | {"ROWS": 128},
            SORTING=tiles.SORTING | {"ROWS": 128},
        ),
    ):
        yield


class _Graph:
    """Does its work anew at every launch, at once. A replay counts as one launch."""

    def __init__(self, work):
        self.work, self.n_launches = work, 0

    def launch(self):
        machine = machines[-1]
        before = machine.launches
        self.work()
        machine.launches = before + 1 if self.n_launches > 1 else machine.launches
        self.n_launches += 1


def _launch(kernel, grid, tile, *arguments):
    from xpkmeans._engines.cuda.compiler import constants_of, entry_values, for_each_problem

    machines[-1].launches += 1
    constants = tuple(map(tl.constexpr, constants_of(kernel, tile)))
    builder = interpreter.interpreter_builder
    with _one_at_a_time, _interpreted_language(), np.errstate(all="ignore"):
        groups = [tuple(map(_as_tensor, entry_values([one], grid[2]))) for one in arguments]
        builder.options = dataclasses.replace(
            builder.options, sanitize_overflow=False
        )  # as compiled
        builder.set_grid_dim(*grid)
        # Backwards, so that nothing can come to rely on the order of programs.
        for index in reversed(list(itertools.product(*map(range, grid)))):
            builder.set_grid_idx(*index)
            if grid[2] == 1:
                kernel(*(value for (value,) in groups), *constants)
            else:
                for_each_problem(groups, kernel, constants)


def _as_tensor(argument):
    from xpkmeans._engines.cuda.compiler import ELEMENT_TYPES

    kind = ELEMENT_TYPES[argument.dtype.name]
    if isinstance(argument, np.integer):
        value, kind = np.array([argument]), tl.str_to_ty(kind, None)
    else:
        host = argument._host
        assert host.flags.c_contiguous or (host.ndim in (1, 3) and host[:1].flags.c_contiguous)
        value, kind = np.array([host.ctypes.data], np.uint64), tl.str_to_ty(f"*{kind}", None)
    return tl.tensor(interpreter.TensorHandle(value, kind), kind)


@contextlib.contextmanager
def _interpreted_language():
    scope = interpreter._patch_lang(_uses_the_language)
    try:
        with (
            mock.patch.object(triton.JITFunction, "__call__", _call),
            mock.patch.object(type(interpreter.interpreter_builder), "create_dot", _tensor_core),
            # Triton 3.6 calls int() on a 1-D array here, which NumPy 2.4 refuses.
            mock.patch.object(tl.tensor, "__index__", lambda self: int(self.handle.data.item())),
        ):
            yield
    finally:
        scope.restore()


def _uses_the_language():
    """The interpreter patches the language modules that it finds among a function's globals."""
    return tl, core


def _call(function, *args, **kwargs):
    return _rewritten(function.fn)(*args, **kwargs)


@functools.cache
def _rewritten(function):
    return interpreter.InterpretedFunction(function).rewrite()


def _tensor_core(builder, a, b, total, *_):
    """A product as wrong as a tensor core's may be: each addition truncates, in float32."""
    left, right = a.data.astype(np.float64), b.data.astype(np.float64)
    exact = left @ right + total.data
    largest = np.abs(left) @ np.abs(right) + np.abs(total.data)
    n_terms = np.count_nonzero(left, axis=1, keepdims=True)
    signs = np.random.default_rng(0).choice([-1, 1], exact.shape)
    result = exact + signs * largest * n_terms * 1.4 * 2.0**-24
    return interpreter.TensorHandle(result.astype(np.float32), total.dtype.scalar)
