"""The register tile, in which the engine spends most of its time."""

from numba import types
from numba.core import cgutils

from .primitive import Emitter, NumbaType, Operand, Value, VectorType, primitive


def _products(height: NumbaType, width: NumbaType, *operands: NumbaType) -> NumbaType:
    return types.UniTuple(VectorType(types.float32, width.literal_value), height.literal_value)


@primitive(_products)
def dot_tile(
    emit: Emitter,
    height: Operand,
    width: Operand,
    columns: Operand,
    points: Operand,
    picks: Operand,
    first: Operand,
) -> Value:
    """`points[picks[first : first + height], :d] @ columns`, as a vector for each point.

    `columns` is (d, width). Each of its lines is loaded once and meets one value of every point,
    while all the sums stay in registers.
    """
    builder, index, kind = emit.builder, cgutils.intp_t, emit.result.dtype
    vector = emit.context.get_value_type(kind)
    starts, sums = [], []
    for offset in range(emit.result.count):
        pick = builder.load(emit.address(picks, builder.add(emit.index(first), index(offset))))
        starts.append(emit.address(points, builder.zext(pick, index), index(0)))
        sums.append(cgutils.alloca_once_value(builder, vector(None)))
    lines = emit.array(columns)
    with cgutils.for_range(builder, builder.extract_value(lines.shape, 0)) as loop:
        line = builder.gep(lines.data, [builder.mul(loop.index, index(kind.lanes))])
        line = emit.load(line, vector)
        for start, partial in zip(starts, sums, strict=True):
            value = Operand(kind.dtype, builder.load(builder.gep(start, [loop.index])))
            builder.store(
                emit.call("fmuladd", emit.cast(value, kind), line, builder.load(partial)), partial
            )
    return emit.context.make_tuple(builder, emit.result, [builder.load(each) for each in sums])
