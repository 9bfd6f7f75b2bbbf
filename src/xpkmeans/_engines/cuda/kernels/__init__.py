"""Triton kernels. Upper-case parameters are fixed at compile time, from `tiles.py`."""
