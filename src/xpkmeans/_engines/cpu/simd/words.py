"""Products of points that are stored as 32-bit words.

In a float32 array a word is one coordinate. In an int32 array it is two, as 16-bit integers: one
x86 instruction multiplies both pairs and adds them, which nearly doubles the rate of a product.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .primitive import INT32, Emitter, NumbaType, Operand, Value, VectorType, keep_rolled, primitive
from .target import VECTOR_BITS


@primitive(lambda values, *operands: values)
def encode(
    emit: Emitter, values: Operand, gain: Operand, points: Operand, row: Operand, column: Operand
) -> Value:
    """Store the coordinates of `points[row]` from `column` on, and return them as stored.

    Integers take the nearest to `values * gain`, which must be in range. Floats take `values`.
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
        for start, partial in zip(starts, sums, strict=True):
            word = Operand(words.dtype, builder.load(builder.gep(start, [number])))
            pair = emit.cast(word, words), line
            pair = (builder.fsub(*pair),) * 2 if subtracts else pair
            builder.store(_add_products(emit, *pair, builder.load(partial)), partial)

    def accumulate(subtracts: bool) -> None:
        add_line(index(0), subtracts)  # apart, it need not be added to anything
        with cgutils.for_range(builder, emit.length(columns, 0), index(1)) as loop:
            add_line(loop.index, subtracts)
            keep_rolled(emit)
        for partial in sums if subtracts else ():
            builder.store(builder.fmul(builder.load(partial), emit.cast(factor, words)), partial)

    if words.dtype == types.int32:
        accumulate(subtracts=False)
    else:
        is_negative = builder.fcmp_ordered("<", factor.value, factor.value.type(0))
        with builder.if_else(is_negative) as branches:
            for branch, subtracts in zip(branches, (True, False), strict=True):
                with branch:
                    accumulate(subtracts)
    return emit.context.make_tuple(builder, emit.result, [builder.load(each) for each in sums])
