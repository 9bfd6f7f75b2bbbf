"""Compiles a Triton kernel for a named architecture. It needs no GPU, PyTorch or C compiler."""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia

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
_settings_lock = threading.Lock()  # Triton's settings are global


Parameter: TypeAlias = tuple[Any, bool, bool | None]
"""What a binary assumes of an argument: an array's dtype, or None for an int32; whether the address
or the integer is a multiple of 16; and for stacked problems, whether an array's stride is."""


class Binary(NamedTuple):
    name: str
    path: str
    """The cubin's file, in Triton's cache."""
    ptx: str
    threads: int
    shared_bytes: int
    n_scratch: int
    """Pointers to scratch memory that Triton appends to the parameters. No kernel here uses any."""


def stride(array: Any, n_problems: int) -> int:
    """The elements from one stacked problem's part of an array to the next."""
    return int(len(array) // n_problems * array.strides[0] // array.itemsize)


def describe(kernel: Any, arguments: tuple[Any, ...], n_problems: int) -> tuple[Parameter, ...]:
    """What a binary may assume of each argument."""
    return tuple(
        (None, name in _STRIDES and argument % 16 == 0, None)
        if isinstance(argument, int)
        else (
            argument.dtype,
            argument.data.ptr % 16 == 0,
            stride(argument, n_problems) % 16 == 0 if n_problems > 1 else None,
        )
        for name, argument in zip(kernel.arg_names, arguments, strict=False)
    )


def entry_values(arguments: tuple[Any, ...], n_problems: int) -> list[Any]:
    """What the compiled entry takes. Each array of stacked problems is followed by its stride."""
    values = []
    for argument in arguments:
        is_integer = isinstance(argument, int)
        values.append(np.int32(argument) if is_integer else argument)
        if n_problems > 1 and not is_integer:
            values.append(np.int64(stride(argument, n_problems)))
    return values


def constants_of(kernel: Any, tile: Tile) -> tuple[int, ...]:
    """The tile's compile-time values, in the order of the kernel's parameters."""
    return tuple(tile[name] for name in kernel.arg_names if name in tile)


def compile_kernel(
    kernel: Any, parameters: tuple[Parameter, ...], tile: Tile, capability: int, cuda_major: int
) -> Binary:
    """Compile for a GPU of that compute capability, whose driver supports that CUDA release."""
    groups = [_group(*parameter) for parameter in parameters]
    options = {name: tile[name] for name in OPTIONS if name in tile}
    with _assembler_for(capability, cuda_major) as ptx_version:
        compiled = triton.compile(
            _source(kernel, groups, tile),
            target=GPUTarget("cuda", capability, 32),
            # A fused multiply-add would round a*a + b*b and b*b + a*a differently, and break ties.
            options=options | {"enable_fp_fusion": False, "ptx_version": ptx_version},
        )
    ptx, metadata = compiled.asm["ptx"], compiled.metadata
    entry = _entry_types(ptx)
    expected = ["u32" if kind == "i32" else "u64" for group in groups for kind, _ in group]
    n_scratch = len(entry) - len(expected)
    if entry != expected + ["u64"] * n_scratch or metadata.global_scratch_size:
        raise RuntimeError(f"{metadata.name} was compiled with unexpected parameters {entry}")
    path = compiled.metadata_group[f"{metadata.name}.cubin"]
    return Binary(metadata.name, path, ptx, 32 * metadata.num_warps, metadata.shared, n_scratch)


@contextlib.contextmanager
def _assembler_for(capability: int, cuda_major: int) -> Iterator[int]:
    """Have Triton use a ptxas whose binaries the driver can load, and yield its PTX version.

    Triton ships two and chooses by architecture alone, so a CUDA 12 driver may get CUDA 13's.
    """
    knobs = triton.knobs.nvidia
    # Triton may memoise the assembler's version, which is part of the key of its cache on disk.
    forget_version = getattr(nvidia.get_ptxas_version, "cache_clear", lambda: None)
    with _settings_lock, knobs.scope():
        offered = nvidia.get_ptxas(capability), knobs.ptxas, knobs.ptxas_blackwell
        usable = [tool for tool in offered if int(tool.version.split(".")[0]) <= cuda_major]
        if not usable:
            raise RuntimeError(
                f"Triton {triton.__version__} has no assembler for a CUDA {cuda_major} driver; "
                f"update the driver, or set TRITON_PTXAS_PATH to CUDA {cuda_major}'s ptxas"
            )
        if usable[0] != offered[0]:
            knobs.ptxas = knobs.ptxas_blackwell = usable[0].path
        forget_version()
        try:
            yield nvidia.ptx_get_version(usable[0].version)
        finally:
            forget_version()


def _group(
    dtype: Any, is_multiple: bool, is_stride_multiple: bool | None
) -> list[tuple[str, bool]]:
    """The Triton type of each of an argument's entry values, and whether it is a multiple of 16."""
    group = [("i32" if dtype is None else "*" + ELEMENT_TYPES[dtype.name], is_multiple)]
    return group if is_stride_multiple is None else [*group, ("i64", is_stride_multiple)]


def _source(kernel: Any, groups: list[list[tuple[str, bool]]], tile: Tile) -> Any:
    """The kernel with its signature and hints, wrapped if problems are stacked.

    Triton names an argument by its path: its index, then those within any tuples.
    """
    kinds = tuple(tuple(kind for kind, _ in group) for group in groups)
    values = constants_of(kernel, tile)
    multiples = [
        (index, place)
        for index, group in enumerate(groups)
        for place, (_, is_multiple) in enumerate(group)
        if is_multiple
    ]
    signature: list[Any]
    constants: dict[tuple[int, ...], Any]
    hints: dict[tuple[int, ...], Any]
    if all(len(group) == 1 for group in groups):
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


@triton.jit
def _own_part(argument: tl.tuple) -> tl.tensor:
    """An integer as it is, or from (array, stride) the part for this program's problem."""
    value = argument[0]
    if len(argument) == 2:
        value += tl.program_id(2).to(tl.int64) * argument[1]
    return value


@triton.jit
def for_each_problem(arguments: tl.tuple, KERNEL: tl.constexpr, constants: tl.tuple) -> None:
    """Run a kernel for stacked problems, which the third axis of the grid counts."""
    KERNEL(*[_own_part(argument) for argument in arguments], *constants)
