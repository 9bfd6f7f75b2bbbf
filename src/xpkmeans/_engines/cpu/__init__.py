"""The CPU engine: Numba kernels over NumPy arrays.

To read it, start at `engine`. `labelling` finds nearest centres and `moments` keeps the sums.
"""

from .engine import CpuEngine, describe

__all__ = ["CpuEngine", "describe"]
