"""Functions that work on the arrays of any library, where the standard has none that will do."""

import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

# The array API has no common base class to annotate with.
Array: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any

_NUMPY = (np.ndarray, np.generic)
_FUSED_TERMS = 16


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


def ordered_sum(terms: Array) -> Array:
    """Sums along the last axis, in the order that every engine keeps to, so they round alike.

    Term j goes to partial sum j % 8. Those eight are added in pairs, and then the terms that did
    not fill a group of eight. Up to 128 terms, that is NumPy's own order.
    """
    xp, count = namespace(terms), terms.shape[-1]
    whole, is_by_row = count - count % 8, xp is np and terms.flags.c_contiguous
    if xp is np and (count <= 128 and is_by_row if whole else not is_by_row or terms.size < 512):
        return np.add.reduce(terms, axis=-1)
    if not whole:
        return _add_in_turn([terms[..., column] for column in range(count)])
    groups = xp.reshape(terms[..., :whole], (*terms.shape[:-1], whole // 8, 8))
    if xp is np:
        total = np.einsum("...ij->...j", groups)  # in sequence too, and faster than `sum`
    else:
        total = _add_in_turn([groups[..., i, :] for i in range(whole // 8)])
    for _ in range(3):
        total = total[..., 0::2] + total[..., 1::2]
    return _add_in_turn([total[..., 0], *(terms[..., column] for column in range(whole, count))])


def _add_in_turn(terms: list[Array]) -> Array:
    add = _fused_add(sys.modules["cupy"]) if compat.is_cupy_array(terms[0]) else _add
    total = terms[0]
    for start in range(1, len(terms), _FUSED_TERMS):
        total = add(total, *terms[start : start + _FUSED_TERMS])
    return total


def _add(*terms: Array) -> Array:
    return functools.reduce(operator.add, terms)


@functools.cache
def _fused_add(cupy: Namespace) -> Any:
    """One launch for all the terms."""
    return cupy.fuse(_add)


def takes_writes(array: Array) -> bool:
    """Whether it can be written to by an array of indexes, which the standard does not allow."""
    return isinstance(array, np.ndarray) or compat.is_cupy_array(array)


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


def running_totals(values: Array, include_initial: bool = False) -> Array:
    """Cumulative sums of floats along the first axis, with the same bits in every run.

    A parallel scan may group its additions differently in each run, and its totals of values of
    at least 0 may then even fall. So each value is split into two parts on grids so coarse that no
    sum of them rounds (Rump, Ogita and Oishi, "Accurate floating-point summation", 2008).
    """
    xp = namespace(values)
    scan = functools.partial(xp.cumulative_sum, axis=0, include_initial=include_initial)
    if xp is np:  # it adds in sequence
        return scan(values)
    high = _on_grid(values, xp.abs(values))
    low = values - high
    return scan(high) + scan(_on_grid(low, xp.abs(low)))


def rough_totals(values: Array) -> Array:
    """`running_totals` of a few values of at least 0, in a third of the operations.

    Each value may be off by a rounding error of the total.
    """
    xp = namespace(values)
    return values.cumsum() if xp is np else xp.cumulative_sum(_on_grid(values, values))


def _on_grid(values: Array, sizes: Array) -> Array:
    rounder = 4 * namespace(values).sum(sizes, axis=0)
    return (values + rounder) - rounder


def power_of_two(values: Array) -> Array:
    """For each value of at least 0, a normal power of two that is near it if any is.

    It comes from the spacing of floats, since `2.0 ** n` is not exact on CUDA.
    """
    xp = namespace(values)
    limits = xp.finfo(values.dtype)
    least = float(limits.smallest_normal) / float(limits.eps)
    values = xp.where(values > 2 * least, values / 2, least)
    return (xp.nextafter(values, 2 * values) - values) / float(limits.eps)


def chunks(length: int, size: int) -> Iterator[slice]:
    """Slices that cover `length` items, at most `size` (and at least one) at a time."""
    size = max(size, 1)
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def joined(parts: Sequence[Array]) -> Array:
    """The parts end to end. An only part is not copied."""
    return namespace(parts[0]).concat(parts) if len(parts) > 1 else parts[0]


def read_scalars(*scalars: Array) -> list[float]:
    """0-d arrays of one dtype as Python floats. They take one read from a device."""
    xp = namespace(scalars[0])
    return list(map(float, scalars if xp is np else to_host(xp.stack(scalars))))


def share(array: Array, problem: int, n_problems: int) -> Array:
    """One problem's part of an array that holds equal parts of all, end to end."""
    if n_problems == 1:
        return array
    size = array.shape[0] // n_problems
    return array[problem * size : (problem + 1) * size, ...]
