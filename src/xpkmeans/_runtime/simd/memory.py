"""Moving vectors to and from C-contiguous arrays, and reading X in place whatever its dtype.

No index is checked or wraps round.
"""

import ctypes
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..._ops.namespace import Array, DType
from ..jit import Index, inline
from .arithmetic import fill, maximum, minimum
from .primitive import (
    CONVERTS_FLOAT16,
    INT32,
    Emitter,
    NumbaType,
    Operand,
    Value,
    VectorType,
    keep_rolled,
    nothing,
    primitive,
)

LANES = 8
"""The lanes of an ordinary vector."""
SWEEP = 4 * LANES
"""The lanes of a wide vector for scans over rows, which hides the latency of `append_lanes`."""
CACHE_LINE = 64
LINE_WORDS = CACHE_LINE // 4
_PREFETCH_BYTES, _LEAST_PREFETCH_ROWS, _MOST_PREFETCH_ROWS = 1 << 11, 4, 16

# For each mask of LANES bits, the numbers of its set bits, in order and padded.
_SET_BITS = bytes(
    lane
    for mask in range(1 << LANES)
    for lane in sorted(range(LANES), key=lambda i: ~mask >> i & 1)
)


def _aligned(
    make: Callable[..., Array], shape: tuple[int, ...], dtype: DType = np.float32
) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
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


def readable(array: Array) -> Array:
    """A view for `read`. It is always read-only, so that one compiled kernel serves every array."""
    # Numba has no 16-bit floats, so they travel as records whose field names the format.
    is_half = array.dtype.itemsize == 2 and array.dtype.kind not in "iu"
    view = array.view(np.dtype([(array.dtype.name, np.uint16)]) if is_half else array.dtype)
    view.flags.writeable = False
    return view


def _exact_floats(lanes: NumbaType, X: NumbaType, row: NumbaType, column: NumbaType) -> NumbaType:
    return VectorType(
        types.float64 if X.dtype == types.float64 else types.float32, lanes.literal_value
    )


@primitive(_exact_floats)
def read(emit: Emitter, lanes: Operand, X: Operand, row: Operand, column: Operand) -> Value:
    """The values from `X[row, column]` on, exactly: float64 as it is, all else as float32.

    Lanes past the end of a row hold the next row's values, and past the end of X zeros.
    """
    return _read(emit, X, row, column, partial(_load_within, emit, X))


@primitive(_exact_floats)
def read_inside(emit: Emitter, lanes: Operand, X: Operand, row: Operand, column: Operand) -> Value:
    """A faster `read`, for where no lane passes the end of X."""
    return _read(emit, X, row, column, emit.load)


def _read(
    emit: Emitter, X: Operand, row: Operand, column: Operand, load: Callable[..., Value]
) -> Value:
    builder, dtype, count = emit.builder, X.type.dtype, emit.result.lanes
    floats = emit.context.get_value_type(emit.result)
    is_half = isinstance(dtype, types.Record)
    stored = ir.VectorType(ir.IntType(16) if is_half else emit.context.get_data_type(dtype), count)
    address = emit.address(X, emit.index(row), emit.index(column))
    values = load(address, stored)
    if is_half:
        return (_from_bfloat16 if "bfloat16" in dtype.fields else _from_float16)(emit, values)
    if isinstance(dtype, types.Integer):
        return (builder.sitofp if dtype.signed else builder.uitofp)(values, floats)
    return values


@primitive(nothing)
def prefetch_row(emit: Emitter, X: Operand, row: Operand) -> None:
    """Start to bring `X[row]` into the cache. Any row is safe."""
    index = cgutils.intp_t
    step = CACHE_LINE // emit.context.get_abi_sizeof(emit.context.get_data_type(X.type.dtype))
    d = emit.length(X, 1)
    with cgutils.for_range_slice(emit.builder, index(0), d, index(step)) as (column, _):
        emit.prefetch(emit.address(X, emit.index(row), column))
        keep_rolled(emit)


def _load_within(emit: Emitter, X: Operand, address: Value, stored: ir.VectorType) -> Value:
    """The vector at `address`, with zeros in the lanes that pass the end of X."""
    builder, size = emit.builder, cgutils.intp_t
    end, count = emit.address(X, emit.field(X, "nitems")), stored.count
    is_whole = builder.icmp_unsigned("<=", address, builder.gep(end, [size(-count)]))
    values = cgutils.alloca_once(builder, stored)
    with builder.if_else(is_whole, likely=True) as (whole, cut):
        with whole:
            builder.store(emit.load(address, stored), values)
        with cut:
            left = builder.sub(builder.ptrtoint(end, INT32), builder.ptrtoint(address, INT32))
            lanes, step = (
                VectorType(types.int32, count),
                emit.context.get_abi_sizeof(stored.element),
            )
            offsets = ir.VectorType(INT32, count)(list(range(0, count * step, step)))
            mask = builder.icmp_signed("<", offsets, emit.cast(Operand(types.int32, left), lanes))
            arguments = builder.bitcast(address, stored.as_pointer()), INT32(1), mask, stored(None)
            name = f"masked.load.v{count}{stored.element.intrinsic_name}.p0"
            builder.store(emit.intrinsic(name, stored, *arguments), values)
    return builder.load(values)


def _from_bfloat16(emit: Emitter, halves: Value) -> Value:
    words = ir.VectorType(INT32, halves.type.count)
    bits = emit.builder.shl(emit.builder.zext(halves, words), words([16] * words.count))
    return emit.builder.bitcast(bits, ir.VectorType(ir.FloatType(), words.count))


def _from_float16(emit: Emitter, halves: Value) -> Value:
    builder, count = emit.builder, halves.type.count
    words, floats = ir.VectorType(INT32, count), ir.VectorType(ir.FloatType(), count)
    if CONVERTS_FLOAT16:
        return builder.fpext(builder.bitcast(halves, ir.VectorType(ir.HalfType(), count)), floats)
    # Move the fields into place, then correct the exponent's bias, which also fixes subnormals.
    bits = builder.shl(builder.sext(halves, words), words([13] * count))
    bits = builder.and_(bits, words([~0x7000_0000] * count))
    values = builder.fmul(builder.bitcast(bits, floats), floats([2.0**112] * count))
    is_finite = builder.fcmp_ordered("<", emit.call("fabs", values), floats([2.0**16] * count))
    special = builder.bitcast(builder.or_(bits, words([0x7000_0000] * count)), floats)
    return builder.select(is_finite, values, special)


@inline
def pad(items: Array, count: int) -> None:
    """Repeat the last of `count` items, so that a whole vector of them is safe to scatter."""
    store(fill(LANES, items[maximum(count - 1, 0)]), items, count)


@inline
def rows_ahead(X: Array) -> Index:
    """How far ahead in a list of these rows to prefetch."""
    rows = _PREFETCH_BYTES // X.strides[0] + _LEAST_PREFETCH_ROWS
    return np.intp(minimum(rows, _MOST_PREFETCH_ROWS))
