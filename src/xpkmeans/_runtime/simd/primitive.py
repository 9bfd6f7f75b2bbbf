"""The target processor, the vector type, and how to define an operation by the LLVM it emits."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

# The processor that Numba compiles for: the host, unless NUMBA_CPU_NAME names another.
_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")

IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
CONVERTS_FLOAT16 = IS_ARM or "+f16c" in _FEATURES
MULTIPLIES_PAIRS = "+avx2" in _FEATURES
"""Whether products of 16-bit integers are faster than those of float32."""
VECTOR_BITS = 512 if "+avx512bw" in _FEATURES else 256 if "+avx" in _FEATURES else 128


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
        """A field of a named tuple."""
        place = fields.type.fields.index(name)
        return Operand(fields.type[place], self.builder.extract_value(fields.value, place))

    def field(self, array: Operand, name: str) -> Value:
        """A field of an array. Numba's accessors copy them all, which slows the compiler."""
        return self.context.data_model_manager[array.type].get(self.builder, array.value, name)

    def length(self, array: Operand, axis: int) -> Value:
        return self.builder.extract_value(self.field(array, "shape"), axis)

    def address(self, array: Operand, *indexes: Value) -> Value:
        """The address of an element of a C-contiguous array. A single index is a flat one."""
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
        """Call an LLVM intrinsic whose result has the type of its first argument."""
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


class CallIterator(types.SimpleIteratorType):  # type: ignore[misc]
    """An iterator that calls `routine(state)` for each integer, and ends at a negative one.

    Numba's generators would double the time to compile a short kernel.
    """

    def __init__(self, routine: Callable[[Any], int], state: NumbaType) -> None:
        self.routine, self.state = routine, state
        super().__init__(f"Calling({routine.__name__}, {state})", types.intp)


class _CallIteratorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, calling: CallIterator) -> None:
        super().__init__(manager, calling, manager.lookup(calling.state).get_value_type())


def _next(context: Any, builder: Any, signature: Any, values: Sequence[Value], result: Any) -> None:
    (calling,) = signature.args
    routine = types.Dispatcher(calling.routine)
    call = routine.get_call_type(context.typing_context, (calling.state,), {})
    number = context.get_function(routine, call)(builder, values)
    result.set_valid(builder.icmp_signed(">=", number, number.type(0)))
    result.yield_(number)


register_model(CallIterator)(_CallIteratorModel)
lower_builtin("iternext", CallIterator)(iternext_impl(RefType.UNTRACKED)(_next))
