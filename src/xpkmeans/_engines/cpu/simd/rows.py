"""Reading X where it lies, whatever its dtype."""

from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils

from ...._namespace import Array
from .memory import CACHE_LINE
from .primitive import (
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
from .target import CONVERTS_FLOAT16

DOUBLE_DTYPES = np.dtype(np.float64), np.dtype(np.int16), np.dtype(np.uint16)
"""Rows whose centres are float64."""


def readable(array: Array) -> Array:
    """A view for `read`. It is always read-only, so that one compiled kernel serves every array."""
    # Numba has no 16-bit floats, so they travel as records that bear their name.
    is_half = array.dtype.itemsize == 2 and array.dtype.kind not in "iu"
    view = array.view(np.dtype([(array.dtype.name, np.uint16)]) if is_half else array.dtype)
    view.flags.writeable = False
    return view


@primitive(lambda X: types.boolean)
def has_double_centers(emit: Emitter, X: Operand) -> Value:
    """A constant, so that only one of the branches on it is kept."""
    return ir.IntType(1)(X.type.dtype in map(from_dtype, DOUBLE_DTYPES))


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
    """The same, and faster, where no lane passes the end of X."""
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
    # Move the fields into place, then correct the exponent's bias, which also mends subnormals.
    bits = builder.shl(builder.sext(halves, words), words([13] * count))
    bits = builder.and_(bits, words([~0x7000_0000] * count))
    values = builder.fmul(builder.bitcast(bits, floats), floats([2.0**112] * count))
    is_finite = builder.fcmp_ordered("<", emit.call("fabs", values), floats([2.0**16] * count))
    special = builder.bitcast(builder.or_(bits, words([0x7000_0000] * count)), floats)
    return builder.select(is_finite, values, special)
