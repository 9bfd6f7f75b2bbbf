"""Whether the Numba kernels can run in this process. Importing this does not import Numba."""

import functools
from typing import NamedTuple


class KernelProblem(NamedTuple):
    """Why the kernels cannot run."""

    cause: str
    is_surprising: bool
    """False if the user turned compilation off, and so needs no warning."""


@functools.cache
def kernel_problem() -> KernelProblem | None:
    """None if the kernels work. The first call imports Numba and runs one small kernel.

    The kernels rely on Numba's internals, so another release may fail at import or when compiling.
    """
    failure = "Numba cannot be imported"
    try:
        import numba

        if numba.config.DISABLE_JIT:
            return KernelProblem("NUMBA_DISABLE_JIT is set", is_surprising=False)
        failure = f"the CPU kernels do not work with Numba {numba.__version__}"
        from .._engines.cpu import self_check

        self_check()
    except MemoryError:
        raise  # it may pass, so it is not remembered
    except Exception as error:
        detail = " ".join(str(error).split())[:300]
        return KernelProblem(f"{failure} ({type(error).__name__}: {detail})", is_surprising=True)
    return None
