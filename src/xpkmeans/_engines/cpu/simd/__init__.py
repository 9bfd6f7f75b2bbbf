"""Explicit vectors for Numba: the only code here that writes LLVM instructions."""
