"""Compiles a Triton kernel for a named architecture. It needs no GPU, PyTorch or C compiler."""

import re
from typing import Any, NamedTuple, TypeAlias

import triton
from triton.backends.compiler import GPUTarget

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


Parameter: TypeAlias = tuple[Any, bool]
"""What a binary assumes of an argument: an array's dtype, or None for an int32; and whether the
address or the integer is a multiple of 16."""


class Binary(NamedTuple):
    name: str
    path: str
    """Of the cubin, in Triton's cache."""
    ptx: str
    threads: int
    shared_bytes: int
    n_scratch: int
    """Pointers to scratch memory that Triton appends to the parameters. No kernel here uses any."""


def describe(kernel: Any, arguments: tuple[Any, ...]) -> tuple[Parameter, ...]:
    return tuple(
        (None, name in _STRIDES and argument % 16 == 0)
        if isinstance(argument, int)
        else (argument.dtype, argument.data.ptr % 16 == 0)
        for name, argument in zip(kernel.arg_names, arguments, strict=False)
    )


def compile_kernel(
    kernel: Any, parameters: tuple[Parameter, ...], tile: Tile, capability: int
) -> Binary:
    constants = {name: value for name, value in tile.items() if name not in OPTIONS}
    types = ["i32" if dtype is None else "*" + ELEMENT_TYPES[dtype.name] for dtype, _ in parameters]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    hints = {
        (index,): [["tt.divisibility", 16]]
        for index, (_, is_multiple) in enumerate(parameters)
        if is_multiple
    }
    options = {name: tile[name] for name in OPTIONS if name in tile}
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, hints),
        target=GPUTarget("cuda", capability, 32),
        # A fused multiply-add would round a*a + b*b and b*b + a*a differently, and break ties.
        options=options | {"enable_fp_fusion": False},
    )
    ptx, metadata = compiled.asm["ptx"], compiled.metadata
    entry = _entry_types(ptx)
    expected = ["u32" if dtype is None else "u64" for dtype, _ in parameters]
    n_scratch = len(entry) - len(expected)
    if entry != expected + ["u64"] * n_scratch or metadata.global_scratch_size:
        raise RuntimeError(f"{metadata.name} was compiled with unexpected parameters {entry}")
    path = compiled.metadata_group[f"{metadata.name}.cubin"]
    return Binary(metadata.name, path, ptx, 32 * metadata.num_warps, metadata.shared, n_scratch)


def _entry_types(ptx: str) -> list[str]:
    start = ptx.index(".entry")
    declared = re.findall(r"\.param \.[a-z](\d+)", ptx[start : ptx.index(")", start)])
    return [f"u{size}" for size in declared]
