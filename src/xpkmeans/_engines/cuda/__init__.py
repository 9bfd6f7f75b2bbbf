"""The CUDA engine: Triton kernels on CuPy memory.

Labels are exact, yet nearly all the arithmetic is in float16. An iteration has five stages:

1. Pruning skips rows by Hamerly's bounds, or centres by their projection on an axis.
2. A filter scores the rest on tensor cores, with a proven bound on its error.
3. A recheck in float64 decides the rows whose two best scores are within that error.
4. An accumulator updates the cluster statistics in fixed point, so their order changes no bit.
5. The means become the next centres, unless the algorithm has something to decide.

The stages are replayed as a CUDA graph. A kernel's upper-case parameters are fixed when it is
compiled, from `tiles`. docs/cuda-engine.md derives the bound.

engine         the engine protocol, and the graph; start here
labeller       launches stages 1 to 3
packing        the float16 copies of rows and centres
pruning        stage 1
search         stages 2 and 3
accumulator    stage 4
means          stage 5
common         Triton functions that these share
tiles          block shapes: every choice that affects only speed
compiler       from a Triton kernel to a cubin
driver         loads and launches cubins through CuPy
"""

from .engine import CudaEngine, self_check

__all__ = ["CudaEngine", "self_check"]
