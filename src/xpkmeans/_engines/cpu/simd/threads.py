"""What threads need to hand each other work without Python: atomics, and recorded calls."""

import sys

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from .primitive import INT32, Emitter, Operand, Value, nothing, primitive
from .target import IS_X86

CALL_WORDS = 480
"""The int64 that a recorded call may take."""

_REPLAY = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


@primitive(lambda amount, words, *indexes: words.dtype)
def add_atomically(emit: Emitter, amount: Operand, words: Operand, *indexes: Operand) -> Value:
    """Add to `words[indexes]`, and return what it was."""
    address = emit.address(words, *map(emit.index, indexes))
    return emit.builder.atomic_rmw("add", address, emit.cast(amount, emit.result), "seq_cst")


@primitive(lambda words, *indexes: words.dtype)
def watch(emit: Emitter, words: Operand, *indexes: Operand) -> Value:
    """`words[indexes]`, which other threads change."""
    address = emit.address(words, *map(emit.index, indexes))
    return emit.builder.load_atomic(address, "seq_cst", align=8)


@primitive(nothing)
def pause(emit: Emitter) -> None:
    """One turn of a loop that waits."""
    if IS_X86:
        emit.intrinsic("x86.sse2.pause", ir.VoidType())


@primitive(nothing)
def give_way(emit: Emitter) -> None:
    """Let any thread that waits for this core have it."""
    signature = ir.FunctionType(INT32, [])
    emit.builder.call(cgutils.get_or_insert_function(emit.builder.module, signature, _YIELD), [])


@primitive(lambda *operands: types.Array(types.int64, 2, "C"))
def table_at(emit: Emitter, address: Operand, width: Operand) -> Value:
    """The table of int64 at `address`, whose first value is its number of rows."""
    table = emit.context.make_array(emit.result)(emit.context, emit.builder)
    data, word = emit.builder.inttoptr(address.value, table.data.type), cgutils.intp_t(8)
    shape = [emit.builder.load(data), emit.index(width)]
    strides = [emit.builder.mul(shape[1], word), word]
    populate_array(table, data, shape, strides, word, meminfo=None)
    return table._getvalue()


def record_call(emit: Emitter, start: Value) -> None:
    """Unless it is there, write at `start` what `replay` needs to repeat this call of the kernel.

    That is a function that unpacks the kernel's arguments, and then those.
    """
    builder, kernel = emit.builder, emit.builder.function
    arguments = emit.context.call_conv.get_arguments(kernel)
    unpack = ir.Function(builder.module, _REPLAY, builder.module.get_unique_name("unpack"))
    unpack.linkage = "internal"
    for attribute in ("noinline", "optnone"):  # LLVM is slow to optimise so long a call
        unpack.attributes.add(attribute)
    layout = ir.LiteralStructType([unpack.type, *(argument.type for argument in arguments)])
    assert emit.context.get_abi_sizeof(layout) <= 8 * CALL_WORDS

    def fields(within: ir.IRBuilder, start: Value) -> list[Value]:
        record = within.bitcast(start, layout.as_pointer())
        return [within.gep(record, [INT32(0), INT32(i)]) for i in range(len(layout))]

    with builder.if_then(cgutils.is_null(builder, builder.load(start))):
        for value, field in zip([unpack, *arguments], fields(builder, start), strict=True):
            builder.store(value, field)

    inner = ir.IRBuilder(unpack.append_basic_block())
    # Numba's first parameters receive the result and any exception. Kernels have neither.
    outputs = [
        inner.bitcast(inner.alloca(cgutils.voidptr_t), output.type)
        for output in kernel.args[: -len(arguments)]
    ]
    values = map(inner.load, fields(inner, unpack.args[0])[1:])
    inner.call(kernel, [*outputs, *values], attrs=["noinline"])
    inner.ret_void()


@primitive(nothing)
def replay(emit: Emitter, words: Operand, *indexes: Operand) -> None:
    """Make the call that is recorded from `words[indexes]` on. Its arrays must still exist."""
    builder, start = emit.builder, emit.address(words, *map(emit.index, indexes))
    unpack = builder.load(builder.bitcast(start, _REPLAY.as_pointer().as_pointer()))
    builder.call(unpack, [builder.bitcast(start, cgutils.voidptr_t)])
