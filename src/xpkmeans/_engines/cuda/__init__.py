"""The CUDA engine: Triton kernels on CuPy memory."""

from .engine import CudaEngine

__all__ = ["CudaEngine"]
