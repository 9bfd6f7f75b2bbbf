"""A stand-in for CuPy that needs no GPU.

Its arrays keep their values in a NumPy array, `._host`. Like CuPy's, they never turn into NumPy
arrays implicitly, never mix with them, and compute on the current device only.
"""

import contextlib
import sys
from unittest import mock

from xpkmeans._input import gpu

from .machine import Machine, machines
from .modules import MODULES

# These import CuPy as they load, so the stand-in needs copies of its own.
_BOUND_TO_CUPY = ("cupy", "array_api_compat.cupy", "xpkmeans._engines.cuda")
_own_modules = dict(MODULES)


@contextlib.contextmanager
def installed(**hardware):
    """Make `import cupy` give the stand-in, on a new `Machine`, which is yielded."""
    outer_modules = _swap_modules(_own_modules)
    machines.append(Machine(**hardware))
    try:
        with mock.patch.object(gpu, "findings", gpu.Findings()):
            yield machines[-1]
    finally:
        machines.pop()
        _own_modules.update(_swap_modules(outer_modules))


def _swap_modules(incoming):
    prefixes = tuple(f"{name}." for name in _BOUND_TO_CUPY)
    names = [name for name in sys.modules if name in _BOUND_TO_CUPY or name.startswith(prefixes)]
    outgoing = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(incoming)
    for name in _BOUND_TO_CUPY[1:]:
        parent, _, child = name.rpartition(".")
        vars(sys.modules[parent]).pop(child, None)
        if name in incoming:
            setattr(sys.modules[parent], child, incoming[name])
    return outgoing
