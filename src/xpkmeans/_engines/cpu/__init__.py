"""The CPU engine: Numba kernels over NumPy arrays.

Labels are exact, yet few distances are computed exactly. A pass takes the rows in blocks:

1. Bounds (Hamerly, or Yinyang for many centres) skip what the centres' moves cannot have changed.
2. A filter scores the rest in 16-bit integers or float32, with a proven bound on its error.
3. A recheck in float64 decides the rows whose two best scores are within that error.

An accumulator then updates the cluster statistics from the rows that moved. Kernels allocate
nothing, and the number of threads never changes a bit. docs/cpu-engine.md derives the bounds.

engine         the engine protocol; start here
labeller       a pass over X, built from the next five
bounds         stage 1
quantiser      the filter's coordinates and error bounds
codebook       the centres, packed for the filter
sketch         stage 1 in a first pass over many centres
search         stages 2 and 3
exact          float64 distances, and labels without the filter for small jobs
ranking        each row's few nearest centres
accumulator    the cluster statistics
fused          whole iterations without Python
tuning         every choice that affects only speed
"""

from .engine import CpuEngine

__all__ = ["CpuEngine"]
