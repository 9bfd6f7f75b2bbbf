"""The CPU engine: Numba kernels over NumPy arrays. docs/cpu-engine.md explains it.

engine                       the protocol; start here
labeller, labelling          a pass over blocks of rows, in these stages:
  bounds, neighbours           skip the rows and panels that cannot change
  filter, frames               cheap coordinates, and their rounding bound
  search_all, search_panels    score the rest against the `codebook`
  verdict                      settle close calls by `exact` costs
unfiltered                   takes their place where exact costs alone are faster
moments, sums                running sums, changed by the rows that moved
stride                       the means, and from them the next iteration
table                        all the distances, for `transform`
plan, tuning                 every choice that affects only speed
pool, tasks                  threads
jit, simd                    compiling and explicit vectors
"""

from .engine import CpuEngine, describe, self_check

__all__ = ["CpuEngine", "describe", "self_check"]
