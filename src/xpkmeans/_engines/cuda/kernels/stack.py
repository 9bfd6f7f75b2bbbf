"""Any kernel, for stacked problems at once. The kernels themselves know of one problem only."""

import triton
import triton.language as tl


@triton.jit
def _share(argument: tl.tuple) -> tl.tensor:
    """An integer as it is; of an array with its stride, the part of this program's problem."""
    value = argument[0]
    if len(argument) == 2:
        value += tl.program_id(2).to(tl.int64) * argument[1]
    return value


@triton.jit
def for_each_problem(arguments: tl.tuple, KERNEL: tl.constexpr, constants: tl.tuple) -> None:
    """The third axis of the grid counts the problems."""
    KERNEL(*[_share(argument) for argument in arguments], *constants)
