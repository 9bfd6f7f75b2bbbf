"""Explicit SIMD vectors for Numba kernels. Each operation emits its LLVM instructions directly."""
