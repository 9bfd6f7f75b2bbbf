"""Arithmetic on vectors. A scalar operand stands for a vector full of it.

Nothing is reordered or fused unless it says so, so results have the same bits on every target.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .primitive import INT32, Emitter, NumbaType, Operand, Value, VectorType, define, primitive

Vector: TypeAlias = Any
Combine: TypeAlias = Callable[[Value, Value], Value]


def _common(*operands: NumbaType) -> NumbaType:
    """The type of the first vector among the operands, or else of the first."""
    return next((kind for kind in operands if isinstance(kind, VectorType)), operands[0])


def _is_float(kind: NumbaType) -> bool:
    return isinstance(kind.dtype if isinstance(kind, VectorType) else kind, types.Float)


@primitive(lambda lanes, scalar: VectorType(scalar, lanes.literal_value))
def fill(emit: Emitter, lanes: Operand, scalar: Operand) -> Value:
    return emit.cast(scalar, emit.result)


@primitive(lambda *scalars: VectorType(scalars[0], len(scalars)))
def vector_of(emit: Emitter, *scalars: Operand) -> Value:
    vector = emit.cast(scalars[0], emit.result)
    for number, scalar in enumerate(scalars):
        element = emit.cast(scalar, emit.result.dtype)
        vector = emit.builder.insert_element(vector, element, INT32(number))
    return vector


@primitive(lambda vector, number: vector.dtype)
def lane(emit: Emitter, vector: Operand, number: Operand) -> Value:
    return emit.builder.extract_element(vector.value, number.value)


@primitive(lambda lanes: VectorType(types.int32, lanes.literal_value))
def lane_numbers(emit: Emitter, lanes: Operand) -> Value:
    return ir.VectorType(INT32, emit.result.lanes)(list(range(emit.result.lanes)))


@primitive(lambda vector: VectorType(types.float32, vector.lanes))
def to_float32(emit: Emitter, vector: Operand) -> Value:
    return emit.cast(vector, emit.result)


@primitive(lambda vector: VectorType(types.float64, vector.lanes))
def to_float64(emit: Emitter, vector: Operand) -> Value:
    return emit.cast(vector, emit.result)


@primitive(lambda floats: VectorType(types.int32, floats.lanes))
def to_int32(emit: Emitter, floats: Operand) -> Value:
    return emit.builder.fptosi(floats.value, emit.context.get_value_type(emit.result))


@primitive(_common)
def multiply_add(emit: Emitter, *operands: Operand) -> Value:
    """a * b + c, rounded once where the target can."""
    return emit.call("fmuladd", *(emit.cast(operand, emit.result) for operand in operands))


@primitive(_common)
def sqrt(emit: Emitter, operand: Operand) -> Value:
    return emit.call("sqrt", operand.value)


@primitive(_common)
def magnitude(emit: Emitter, operand: Operand) -> Value:
    return emit.call("fabs", operand.value)


@primitive(lambda mask, *choices: _common(*choices))
def where(emit: Emitter, mask: Operand, *choices: Operand) -> Value:
    return emit.builder.select(mask.value, *(emit.cast(choice, emit.result) for choice in choices))


def _pick(emit: Emitter, relation: str, first: Value, second: Value) -> Value:
    builder, kind = emit.builder, getattr(first.type, "element", first.type)
    compare = builder.icmp_signed if isinstance(kind, ir.IntType) else builder.fcmp_ordered
    return builder.select(compare(relation, first, second), first, second)


def _fold(emit: Emitter, combine: Combine, value: Value) -> Value:
    """Combine the two halves of a vector until one lane is left."""
    while (count := value.type.count) > 1:
        low, high = range(count // 2), range(count // 2, count)
        value = combine(emit.shuffle(value, value, low), emit.shuffle(value, value, high))
    return emit.builder.extract_element(value, INT32(0))


@primitive(_common)
def minimum(emit: Emitter, first: Operand, second: Operand) -> Value:
    """The smaller, or `second` if either is NaN."""
    return _pick(emit, "<", emit.cast(first, emit.result), emit.cast(second, emit.result))


@primitive(_common)
def maximum(emit: Emitter, first: Operand, second: Operand) -> Value:
    """The larger, or `second` if either is NaN."""
    return _pick(emit, ">", emit.cast(first, emit.result), emit.cast(second, emit.result))


@primitive(lambda vector: vector.dtype)
def least(emit: Emitter, vector: Operand) -> Value:
    return _fold(emit, partial(_pick, emit, "<"), vector.value)


def _eight_lanes(width: NumbaType, table: NumbaType, first: NumbaType) -> NumbaType:
    return VectorType(table.dtype, 8)


@primitive(_eight_lanes)
def least_of_rows(emit: Emitter, *operands: Operand) -> Value:
    """`table[first : first + 8].min(axis=1)`, for a third of the cost of eight calls of `least`."""
    return _fold_rows(emit, partial(_pick, emit, "<"), *operands)


@primitive(_eight_lanes)
def total_of_rows(emit: Emitter, *operands: Operand) -> Value:
    """The same for sums."""
    return _fold_rows(emit, emit.builder.fadd, *operands)


def _fold_rows(
    emit: Emitter, combine: Combine, width: Operand, table: Operand, first: Operand
) -> Value:
    vector = emit.context.get_value_type(emit.result)
    start = emit.address(table, emit.index(first), cgutils.intp_t(0))
    parts = [
        emit.load(emit.builder.gep(start, [INT32(offset)]), vector)
        for offset in range(0, 8 * width.type.literal_value, 8)
    ]
    while len(parts) > 8:
        parts = [combine(*parts[i : i + 2]) for i in range(0, len(parts), 2)]
    neighbours = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
    halves = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)
    for rivals in (neighbours, neighbours, halves):
        parts = [
            combine(*(emit.shuffle(parts[i], parts[i + 1], lanes) for lanes in rivals))
            for i in range(0, len(parts), 2)
        ]
    return parts[0]


@primitive(lambda vector: vector.dtype)
def total(emit: Emitter, vector: Operand) -> Value:
    return _fold(emit, emit.builder.fadd, vector.value)


@primitive(lambda vector: vector.dtype)
def pairwise_total(emit: Emitter, vector: Operand) -> Value:
    """The sum of eight lanes in NumPy's order: neighbours first."""
    value = vector.value
    even, odd = (emit.shuffle(value, value, lanes) for lanes in ((0, 4, 2, 6), (1, 5, 3, 7)))
    return _fold(emit, emit.builder.fadd, emit.builder.fadd(even, odd))


@primitive(lambda *rows: types.UniTuple(rows[0], 4))
def transposed(emit: Emitter, *rows: Operand) -> Value:
    """The columns of four vectors of four lanes."""
    a, b, c, d = (row.value for row in rows)
    pairs = [
        [emit.shuffle(x, y, (i, i + 4, i + 2, i + 6)) for x, y in ((a, b), (c, d))] for i in (0, 1)
    ]
    columns = [emit.shuffle(x, y, (i, i + 1, i + 4, i + 5)) for i in (0, 2) for x, y in pairs]
    return emit.context.make_tuple(emit.builder, emit.result, columns)


@primitive(lambda mask: types.int64)
def to_bits(emit: Emitter, mask: Operand) -> Value:
    """A mask as an integer, with lane 0 in the lowest bit."""
    bits = emit.builder.bitcast(mask.value, ir.IntType(mask.type.lanes))
    return emit.builder.zext(bits, ir.IntType(64))


@primitive(lambda bits: types.int64)
def lowest_bit(emit: Emitter, bits: Operand) -> Value:
    return emit.call("cttz", bits.value, ir.IntType(1)(0))


def _combine(floats: str, integers: str, emit: Emitter, *operands: Operand) -> Value:
    instruction = getattr(emit.builder, floats if _is_float(emit.result) else integers)
    return instruction(*(emit.cast(operand, emit.result) for operand in operands))


def _compare(relation: str, emit: Emitter, *operands: Operand) -> Value:
    kind = _common(*(operand.type for operand in operands))
    instruction = emit.builder.fcmp_ordered if _is_float(kind) else emit.builder.icmp_signed
    return instruction(relation, *(emit.cast(operand, kind) for operand in operands))


def _define_operator(function: object, emit: Callable[..., Value], dtype: NumbaType = None) -> None:
    def result(*operands: NumbaType) -> NumbaType:
        kind = _common(*operands)
        return VectorType(dtype or kind.dtype, kind.lanes) if isinstance(kind, VectorType) else None

    patterns = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    define(function, result, emit, patterns)


for _name in ("add", "sub", "mul"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_operator(_function, partial(_combine, f"f{_name}", _name))
_define_operator(operator.truediv, partial(_combine, "fdiv", "sdiv"))
_define_operator(operator.and_, partial(_combine, "and_", "and_"))
_define_operator(operator.lt, partial(_compare, "<"), types.boolean)
_define_operator(operator.le, partial(_compare, "<="), types.boolean)
_define_operator(operator.eq, partial(_compare, "=="), types.boolean)
_define_operator(operator.ne, partial(_compare, "!="), types.boolean)
