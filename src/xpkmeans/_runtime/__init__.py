"""Compiling kernels and running them on threads. Only this package uses Numba's internals."""
