"""Moving vectors to and from C-contiguous arrays. No index is checked or wraps round."""

import ctypes
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...._namespace import Array, DType
from .primitive import INT32, Emitter, Operand, Value, VectorType, nothing, primitive

LANES = 8
"""The lanes of an ordinary vector."""
SWEEP = 4 * LANES
"""The lanes of a sweep over rows. Longer steps keep `append_lanes` from waiting on itself."""
CACHE_LINE = 64
LINE_WORDS = CACHE_LINE // 4

# For each mask of LANES bits, the numbers of its set bits, in order and padded.
_SET_BITS = bytes(
    lane
    for mask in range(1 << LANES)
    for lane in sorted(range(LANES), key=lambda i: ~mask >> i & 1)
)


def _aligned(
    make: Callable[..., Array], shape: tuple[int, ...], dtype: DType = np.float32
) -> Array:
    """It starts on a cache line, so that no vector straddles two."""
    buffer = make(math.prod(shape) + CACHE_LINE, dtype)
    return np.ndarray(shape, dtype, buffer, -address_of(buffer) % CACHE_LINE)


aligned_zeros, aligned_empty = partial(_aligned, np.zeros), partial(_aligned, np.empty)


def address_of(array: Array) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # `array.ctypes` is slow


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@primitive(lambda lanes, array, *indexes: VectorType(array.dtype, lanes.literal_value))
def load(emit: Emitter, lanes: Operand, array: Operand, *indexes: Operand) -> Value:
    """The elements from `array[indexes]` on."""
    address = emit.address(array, *map(emit.index, indexes))
    return emit.load(address, emit.context.get_value_type(emit.result))


@primitive(nothing)
def store(emit: Emitter, vector: Operand, array: Operand, *indexes: Operand) -> None:
    emit.store(vector.value, emit.address(array, *map(emit.index, indexes)))


def _lanes(emit: Emitter, vector: Operand) -> Iterator[Operand]:
    for lane in range(vector.type.lanes):
        yield Operand(vector.type.dtype, emit.builder.extract_element(vector.value, INT32(lane)))


@primitive(lambda array, indexes: VectorType(array.dtype, indexes.lanes))
def gather(emit: Emitter, array: Operand, indexes: Operand) -> Value:
    """`array[indexes]`."""
    vector = emit.context.get_value_type(emit.result)(ir.Undefined)
    for lane, index in enumerate(_lanes(emit, indexes)):
        element = emit.builder.load(emit.address(array, emit.index(index)))
        vector = emit.builder.insert_element(vector, element, INT32(lane))
    return vector


@primitive(lambda table, indexes: types.UniTuple(VectorType(table.dtype, LANES), 4))
def gather_rows(emit: Emitter, table: Operand, indexes: Operand) -> Value:
    """The four columns of `table[indexes]`, for hardly more than one would cost."""
    line = ir.VectorType(emit.context.get_value_type(table.type.dtype), 4)
    starts = (emit.builder.shl(emit.index(i), cgutils.intp_t(2)) for i in _lanes(emit, indexes))
    rows = [emit.load(emit.address(table, start), line) for start in starts]
    joined = [emit.shuffle(rows[i], rows[i + 4], range(LANES)) for i in range(4)]
    return emit.context.make_tuple(emit.builder, emit.result, _interleave(emit, joined, 2))


@primitive(nothing)
def scatter(emit: Emitter, vector: Operand, array: Operand, indexes: Operand) -> None:
    """`array.flat[indexes] = vector`."""
    for element, index in zip(_lanes(emit, vector), _lanes(emit, indexes), strict=True):
        emit.builder.store(element.value, emit.address(array, emit.index(index)))


@primitive(lambda *operands: types.intp)
def append_lanes(
    emit: Emitter, items: Operand, count: Operand, mask: Operand, first: Operand
) -> Value:
    """Append `first + lane` to `items[:count]` for each lane of `mask`; return the new count.

    It does not branch, but may write an item for every lane whatever the mask.
    """
    builder, length = emit.builder, emit.index(count)
    table = emit.context.insert_const_bytes(builder.module, _SET_BITS)
    numbers = emit.cast(first, VectorType(types.int32, LANES))
    all_bits = builder.bitcast(mask.value, ir.IntType(mask.type.lanes))
    for start in range(0, mask.type.lanes, LANES):
        bits = builder.zext(builder.lshr(all_bits, all_bits.type(start)), length.type)
        bits = builder.and_(bits, bits.type((1 << LANES) - 1))
        entry = builder.gep(table, [builder.mul(bits, bits.type(LANES))])
        lanes = builder.zext(emit.load(entry, ir.VectorType(ir.IntType(8), LANES)), numbers.type)
        emit.store(builder.add(lanes, numbers), emit.address(items, length))
        length = builder.add(length, emit.call("ctpop", bits))
        numbers = builder.add(numbers, numbers.type([LANES] * LANES))
    return length


@primitive(nothing)
def transpose(
    emit: Emitter,
    points: Operand,
    picks: Operand,
    first: Operand,
    column: Operand,
    target: Operand,
    lane: Operand,
) -> None:
    """`target[column:, lane:] = points[picks[first:], column:].T`, for 8 x 8 words of 32 bits."""
    index, vector = cgutils.intp_t, ir.VectorType(ir.FloatType(), LANES)
    rows = [
        emit.load(emit.address(points, pick, emit.index(column)), vector)
        for pick in emit.picks(picks, first, LANES)
    ]
    rows = _interleave(emit, rows, 3)
    for offset, row in enumerate(rows[::2] + rows[1::2]):
        line = emit.builder.add(emit.index(column), index(offset))
        emit.store(row, emit.address(target, line, emit.index(lane)))


def _interleave(emit: Emitter, rows: list[Value], n_stages: int) -> list[Value]:
    """Single lanes, then pairs, then halves: each shuffle is one AVX instruction."""
    for partners, low, high in (
        ((0, 1, 2, 3, 4, 5, 6, 7), (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
        ((0, 2, 1, 3, 4, 6, 5, 7), (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
        ((0, 4, 1, 5, 2, 6, 3, 7), (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
    )[:n_stages]:
        pairs = zip(partners[: len(rows) : 2], partners[1 : len(rows) : 2], strict=True)
        rows = [emit.shuffle(rows[a], rows[b], picks) for a, b in pairs for picks in (low, high)]
    return rows


@primitive(nothing)
def prefetch(emit: Emitter, array: Operand, *indexes: Operand) -> None:
    """Start to bring `array[indexes]` into the cache. Any index is safe."""
    emit.prefetch(emit.address(array, *map(emit.index, indexes)))
