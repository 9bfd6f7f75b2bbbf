"""The vector type, and the way to define an operation on it by the instructions that it emits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

NumbaType: TypeAlias = Any
Value: TypeAlias = Any
"""An LLVM value."""
Primitive: TypeAlias = Callable[..., Any]

INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    """Any number of lanes. LLVM splits a vector over as many registers as the target needs."""

    def __init__(self, dtype: NumbaType, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vector({self.dtype}, {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(VectorType)(_VectorModel)


class Operand(NamedTuple):
    type: NumbaType
    value: Value


@dataclass(frozen=True, slots=True)
class Emitter:
    """Where a primitive's instructions go, with the steps that many of them share."""

    context: Any
    builder: Any
    result: NumbaType

    def cast(self, operand: Operand, target: NumbaType) -> Value:
        """`operand` as a `target`. A scalar fills every lane; a vector can become floats."""
        if not isinstance(target, VectorType):
            return self.context.cast(self.builder, operand.value, operand.type, target)
        vector = self.context.get_value_type(target)
        if not isinstance(operand.type, VectorType):
            scalar = self.cast(operand, target.dtype)
            single = self.builder.insert_element(vector(ir.Undefined), scalar, INT32(0))
            return self.shuffle(single, single, [0] * target.lanes)
        if operand.value.type == vector:
            return operand.value
        if isinstance(operand.type.dtype, types.Integer):
            return self.builder.sitofp(operand.value, vector)
        widen = target.dtype == types.float64
        return (self.builder.fpext if widen else self.builder.fptrunc)(operand.value, vector)

    def index(self, operand: Operand) -> Value:
        return self.cast(operand, types.intp)

    def member(self, fields: Operand, name: str) -> Operand:
        """Of a named tuple."""
        place = fields.type.fields.index(name)
        return Operand(fields.type[place], self.builder.extract_value(fields.value, place))

    def field(self, array: Operand, name: str) -> Value:
        """Numba's own accessors copy the whole array structure, which slows the compiler."""
        return self.context.data_model_manager[array.type].get(self.builder, array.value, name)

    def length(self, array: Operand, axis: int) -> Value:
        return self.builder.extract_value(self.field(array, "shape"), axis)

    def address(self, array: Operand, *indexes: Value) -> Value:
        """In a C-contiguous array. A single index counts all its elements."""
        assert array.type.layout == "C"
        offset = indexes[0]
        for axis, index in enumerate(indexes[1:], 1):
            offset = self.builder.add(self.builder.mul(offset, self.length(array, axis)), index)
        return self.builder.gep(self.field(array, "data"), [offset])

    def picks(self, array: Operand, first: Operand, count: int) -> list[Value]:
        """`array[first : first + count]`, which is unsigned, as indexes. None is 0, 1, 2..."""
        if array.type == types.none:
            return [self.builder.add(self.index(first), cgutils.intp_t(i)) for i in range(count)]
        start = self.address(array, self.index(first))
        places = (self.builder.gep(start, [INT32(offset)]) for offset in range(count))
        return [self.builder.zext(self.builder.load(place), cgutils.intp_t) for place in places]

    def load(self, address: Value, vector: Any) -> Value:
        return self.builder.load(self.builder.bitcast(address, vector.as_pointer()), align=1)

    def store(self, value: Value, address: Value) -> None:
        self.builder.store(value, self.builder.bitcast(address, value.type.as_pointer()), align=1)

    def prefetch(self, address: Value) -> None:
        to_read, into_every_level, as_data = INT32(0), INT32(3), INT32(1)
        address = self.builder.bitcast(address, cgutils.voidptr_t)
        self.intrinsic("prefetch.p0", ir.VoidType(), address, to_read, into_every_level, as_data)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        picks = ir.VectorType(INT32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, second, picks)

    def call(self, name: str, *arguments: Value) -> Value:
        """An LLVM intrinsic whose result has the type of its first argument."""
        kind = arguments[0].type
        is_vector = isinstance(kind, ir.VectorType)
        suffix = f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else kind.intrinsic_name
        return self.intrinsic(f"{name}.{suffix}", kind, *arguments)

    def intrinsic(self, name: str, result: Any, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)


def primitive(result: Callable[..., NumbaType]) -> Callable[[Callable[..., Value]], Primitive]:
    """Makes `emit(emitter, *operands)` callable in kernels as `emit(*values)`.

    `result` maps the operands' types to the type of the result.
    """

    def register(emit: Callable[..., Value]) -> Primitive:
        define(emit, result, emit, [(types.VarArg(types.Any),)])
        return emit

    return register


def define(
    function: object,
    result: Callable[..., NumbaType],
    emit: Callable[..., Value],
    patterns: Sequence[tuple[NumbaType, ...]],
) -> None:
    """Teach Numba `function` for operands that match one of `patterns`."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function
        prefer_literal = True  # a lane count must be known when compiling

        def generic(self, operands: tuple[NumbaType, ...], keywords: object) -> Any:
            outcome = result(*operands)
            return None if outcome is None else outcome(*operands)

    def lower(context: Any, builder: Any, signature: Any, values: Sequence[Value]) -> Value:
        emitter = Emitter(context, builder, signature.return_type)
        value = emit(emitter, *map(Operand, signature.args, values))
        return context.get_dummy_value() if value is None else value

    infer_global(function, types.Function(Template))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def nothing(*operands: NumbaType) -> NumbaType:
    return types.none


@primitive(nothing)
def keep_rolled(emit: Emitter) -> None:
    """Keeps LLVM from unrolling the loop around it, which slows short loops and the compiler."""
    emit.intrinsic("sideeffect", ir.VoidType()).attributes.add("convergent")
