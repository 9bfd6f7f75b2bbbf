"""Compiling kernels and running them on threads. Only this package imports Numba and llvmlite.

cache           where compiled kernels are kept
cores           how many threads a call may use
jit             decorators that compile kernels, and save and load them
threads         the thread pool, and how a kernel claims its tasks
simd            vector types and operations

The first two can be imported without Numba.
"""
