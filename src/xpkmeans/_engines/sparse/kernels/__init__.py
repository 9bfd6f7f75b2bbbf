"""Numba kernels over a CSR matrix's three arrays.

Numba's cache watches a kernel's own file and `jit` the CPU engine's, so these share no code.
"""
