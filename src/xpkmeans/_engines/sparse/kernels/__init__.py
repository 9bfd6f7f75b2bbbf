"""Numba kernels over a CSR matrix's three arrays."""
