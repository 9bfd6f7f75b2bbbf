"""Compiles a Triton kernel for a named architecture. It needs no GPU, PyTorch or C compiler."""

import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from ..._namespace import dtype_name
from .kernels.stack import for_each_problem
from .tiles import Tile

ELEMENT_TYPES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "uint16": "u16",
}
OPTIONS = ("num_warps", "num_stages", "maxnreg")
# Row lengths: knowing them as multiples of 16 lets loads be vectors. Other integers are left
# unknown, so that they cause no recompilation.
_STRIDES = ("d", "width")
_MULTIPLE_OF_16 = [["tt.divisibility", 16]]


Group: TypeAlias = tuple[Any, ...]
"""An argument, and if it is an array of stacked problems, the stride from one to the next."""
Parameters: TypeAlias = tuple[tuple[tuple[str, bool], ...], ...]
"""What a binary assumes of each value of each group: its type, and whether the address or the
integer is a multiple of 16."""


class Binary(NamedTuple):
    name: str
    path: str
    """Of the cubin, in Triton's cache."""
    ptx: str
    threads: int
    shared_bytes: int
    n_scratch: int
    """Pointers to scratch memory that Triton appends to the parameters. No kernel here uses any."""


def with_strides(arguments: tuple[Any, ...], n_problems: int) -> list[Group]:
    def group(argument: Any) -> Group:
        if isinstance(argument, int):
            return (np.int32(argument),)
        if n_problems == 1:
            return (argument,)
        stride = len(argument) // n_problems * argument.strides[0] // argument.itemsize
        return argument, np.int64(stride)

    return [group(argument) for argument in arguments]


def describe(kernel: Any, groups: list[Group]) -> Parameters:
    def parameter(name: str, value: Any) -> tuple[str, bool]:
        kind = ELEMENT_TYPES[dtype_name(value.dtype)]
        if isinstance(value, np.integer):
            return kind, (name in _STRIDES or kind == "i64") and int(value) % 16 == 0
        return f"*{kind}", value.data.ptr % 16 == 0

    return tuple(
        tuple(parameter(name, value) for value in group)
        for name, group in zip(kernel.arg_names, groups, strict=False)
    )


def constants_of(kernel: Any, tile: Tile) -> tuple[int, ...]:
    """In the order of the kernel's parameters."""
    return tuple(tile[name] for name in kernel.arg_names if name in tile)


def compile_kernel(kernel: Any, parameters: Parameters, tile: Tile, capability: int) -> Binary:
    options = {name: tile[name] for name in OPTIONS if name in tile}
    compiled = triton.compile(
        _source(kernel, parameters, tile),
        target=GPUTarget("cuda", capability, 32),
        # A fused multiply-add would round a*a + b*b and b*b + a*a differently, and break ties.
        options=options | {"enable_fp_fusion": False},
    )
    ptx, metadata = compiled.asm["ptx"], compiled.metadata
    entry = _entry_types(ptx)
    expected = ["u32" if kind == "i32" else "u64" for group in parameters for kind, _ in group]
    n_scratch = len(entry) - len(expected)
    if entry != expected + ["u64"] * n_scratch or metadata.global_scratch_size:
        raise RuntimeError(f"{metadata.name} was compiled with unexpected parameters {entry}")
    path = compiled.metadata_group[f"{metadata.name}.cubin"]
    return Binary(metadata.name, path, ptx, 32 * metadata.num_warps, metadata.shared, n_scratch)


def _source(kernel: Any, parameters: Parameters, tile: Tile) -> Any:
    """Triton names an argument by its path: its index, then those within any tuples."""
    kinds = tuple(tuple(kind for kind, _ in group) for group in parameters)
    values = constants_of(kernel, tile)
    multiples = [
        (index, place)
        for index, group in enumerate(parameters)
        for place, (_, is_multiple) in enumerate(group)
        if is_multiple
    ]
    signature: list[Any]
    constants: dict[tuple[int, ...], Any]
    hints: dict[tuple[int, ...], Any]
    if all(len(group) == 1 for group in parameters):
        signature = [kind for (kind,) in kinds] + ["constexpr"] * len(values)
        constants = {(index,): value for index, value in enumerate(values, len(kinds))}
        hints = {path[:1]: _MULTIPLE_OF_16 for path in multiples}
    else:
        signature = [kinds, "constexpr", ("constexpr",) * len(values)]
        constants = {(2, index): value for index, value in enumerate(values)}
        constants[1,] = kernel
        hints = {(0, *path): _MULTIPLE_OF_16 for path in multiples}
        kernel = for_each_problem
    named = dict(zip(kernel.arg_names, signature, strict=True))
    return triton.compiler.ASTSource(kernel, named, constants, hints)


def _entry_types(ptx: str) -> list[str]:
    start = ptx.index(".entry")
    declared = re.findall(r"\.param \.[a-z](\d+)", ptx[start : ptx.index(")", start)])
    return [f"u{size}" for size in declared]
