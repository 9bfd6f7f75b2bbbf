"""Arithmetic on vectors. A scalar operand stands for a vector full of it.

Nothing is reordered or fused unless it says so, so results have the same bits on every target.

Dot products take points as 32-bit words. In a float32 array a word is one coordinate. In an int32
array it is two 16-bit ones, which x86 multiplies and adds in one instruction.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .primitive import (
    INT32,
    VECTOR_BITS,
    Emitter,
    NumbaType,
    Operand,
    Value,
    VectorType,
    define,
    keep_rolled,
    primitive,
)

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
    """`table[first : first + 8].sum(axis=1)`."""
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


@primitive(lambda values, *operands: values)
def encode(
    emit: Emitter, values: Operand, gain: Operand, points: Operand, row: Operand, column: Operand
) -> Value:
    """Store the coordinates of `points[row]` from `column` on, and return them as stored.

    int32 points take `values * gain`, rounded, which must fit 16 bits. Floats take `values`.
    """
    builder, place = emit.builder, emit.index(column)
    stored = exact = values.value
    if points.type.dtype == types.int32:
        exact = emit.call("rint", builder.fmul(exact, emit.cast(gain, emit.result)))
        stored = builder.fptosi(exact, ir.VectorType(ir.IntType(16), emit.result.lanes))
        place = builder.lshr(place, place.type(1))
    emit.store(stored, emit.address(points, emit.index(row), place))
    return exact


def _add_products(emit: Emitter, first: Value, second: Value, sums: Value) -> Value:
    if sums.type.element != INT32:
        return emit.call("fmuladd", first, second, sums)
    return emit.builder.add(sums, _multiply_pairs(emit, first, second))


def _multiply_pairs(emit: Emitter, first: Value, second: Value) -> Value:
    """pmaddwd. LLVM can find it in plain arithmetic too, but loses it when it hoists an operand."""
    count = first.type.count
    if 32 * count > VECTOR_BITS:
        low, high = (
            _multiply_pairs(
                emit, emit.shuffle(first, first, half), emit.shuffle(second, second, half)
            )
            for half in (range(count // 2), range(count // 2, count))
        )
        return emit.shuffle(low, high, range(count))
    name = "x86.avx512.pmaddw.d.512" if count == 16 else "x86.avx2.pmadd.wd"
    shorts = ir.VectorType(ir.IntType(16), 2 * count)
    return emit.intrinsic(
        name, first.type, *(emit.builder.bitcast(v, shorts) for v in (first, second))
    )


@primitive(lambda first, second, sums: sums)
def add_products(emit: Emitter, first: Operand, second: Operand, sums: Operand) -> Value:
    """`sums` plus the products of two vectors of words, lane by lane."""
    return _add_products(emit, first.value, second.value, sums.value)


def _tile(height: NumbaType, width: NumbaType, columns: NumbaType, *_: NumbaType) -> NumbaType:
    return types.UniTuple(VectorType(columns.dtype, width.literal_value), height.literal_value)


@primitive(_tile)
def dot_tile(
    emit: Emitter,
    height: Operand,
    width: Operand,
    columns: Operand,
    points: Operand,
    picks: Operand,
    first: Operand,
    factor: Operand,
) -> Value:
    """`points[picks[first : first + height]] @ columns`, as a vector of words for each point.

    This is where the engine spends most of its time. Each line of `columns`, which is `width` wide,
    is loaded once and meets one word of every point, while all the sums stay in registers. With
    `picks=None` the points are consecutive. A negative `factor` asks for that multiple of the
    squared differences of floats, in place of their products.
    """
    builder, index, words = emit.builder, cgutils.intp_t, emit.result.dtype
    vector = emit.context.get_value_type(words)
    starts = [
        emit.address(points, pick, index(0)) for pick in emit.picks(picks, first, emit.result.count)
    ]
    sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in starts]

    def add_line(number: Value, subtracts: bool) -> None:
        line = emit.load(emit.address(columns, number, index(0)), vector)
        for start, cell in zip(starts, sums, strict=True):
            word = Operand(words.dtype, builder.load(builder.gep(start, [number])))
            pair = emit.cast(word, words), line
            pair = (builder.fsub(*pair),) * 2 if subtracts else pair
            builder.store(_add_products(emit, *pair, builder.load(cell)), cell)

    def accumulate(subtracts: bool) -> None:
        add_line(index(0), subtracts)  # apart, it need not be added to anything
        with cgutils.for_range(builder, emit.length(columns, 0), index(1)) as loop:
            add_line(loop.index, subtracts)
            keep_rolled(emit)
        for cell in sums if subtracts else ():
            builder.store(builder.fmul(builder.load(cell), emit.cast(factor, words)), cell)

    if words.dtype == types.int32:
        accumulate(subtracts=False)
    else:
        is_negative = builder.fcmp_ordered("<", factor.value, factor.value.type(0))
        with builder.if_else(is_negative) as branches:
            for branch, subtracts in zip(branches, (True, False), strict=True):
                with branch:
                    accumulate(subtracts)
    return emit.context.make_tuple(builder, emit.result, [builder.load(each) for each in sums])
