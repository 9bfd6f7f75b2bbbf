"""Copies host arrays to a GPU through two small pinned buffers."""

import itertools
from typing import Any

import numpy as np

from .namespace import Array, chunks

# Enough for a transfer to reach the bus's rate.
_BUFFER_BYTES = 1 << 23


def upload(array: Array) -> Array:
    """A NumPy array on CuPy's current device.

    CuPy would stage all of it in pinned memory, rounded up to a power of two, and keep that.
    """
    import cupy

    is_small = array.nbytes <= _BUFFER_BYTES
    return cupy.asarray(array, order="C") if is_small else Uploader(array.nbytes)(array)


class Uploader:
    """For the current device and stream. It may be called on another thread.

    One pinned buffer is filled while the other is sent, each on a stream of its own.
    """

    def __init__(self, block_bytes: int) -> None:
        import cupy

        self._cupy, cuda = cupy, cupy.cuda
        self._device, self._main = cuda.Device(), cuda.get_current_stream()
        self._size = size = min(_BUFFER_BYTES, block_bytes + -block_bytes % 8)
        # Not from CuPy's pool, which would keep them pinned afterwards.
        pinned = (cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0) for _ in range(2))
        self._lanes: list[tuple[Array, Any]] = [
            (np.frombuffer(memory, np.uint8, size), cuda.Stream(non_blocking=True))
            for memory in pinned
        ]

    def __call__(self, block: Array) -> Array:
        values = np.ascontiguousarray(block).reshape(-1)
        with self._device, self._main:
            rows = self._cupy.empty(values.size, values.dtype)
            # Work that is already queued may still use that memory.
            queued = self._main.record()
            parts = chunks(values.size, self._size // values.itemsize)
            try:
                for part, (buffer, stream) in zip(parts, itertools.cycle(self._lanes)):
                    stream.synchronize()
                    staged = buffer.view(values.dtype)[: part.stop - part.start]
                    staged[:] = values[part]
                    stream.wait_event(queued)
                    rows[part].set(staged, stream)
            finally:
                for _, stream in self._lanes:
                    stream.synchronize()
            return rows.reshape(block.shape)
