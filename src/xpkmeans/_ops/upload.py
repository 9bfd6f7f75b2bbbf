"""Copies host arrays to a GPU through small pinned buffers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .namespace import Array, chunks

# Enough for a transfer to reach the bus's rate.
_BUFFER_BYTES = 1 << 22
# One core fills a buffer several times slower than the bus empties it.
_MOST_THREADS = 8


def upload(array: Array, n_threads: int = 1) -> Array:
    """A NumPy array on CuPy's current device.

    CuPy would stage all of it in pinned memory, rounded up to a power of two, and keep that.
    """
    import cupy

    is_small = array.nbytes <= _BUFFER_BYTES
    return cupy.asarray(array, order="C") if is_small else Uploader(n_threads)(array)


class Uploader:
    """For the current device and stream. It may be called on another thread.

    Each of its threads has a buffer from CuPy's pinned pool, and a stream.
    """

    def __init__(self, n_threads: int) -> None:
        import cupy

        self._cupy, self._n_threads = cupy, min(n_threads, _MOST_THREADS)
        self._device, self._main = cupy.cuda.Device(), cupy.cuda.get_current_stream()

    def __call__(self, block: Array) -> Array:
        values, cuda = np.ascontiguousarray(block).reshape(-1), self._cupy.cuda
        size = _BUFFER_BYTES // values.itemsize
        parts = list(chunks(values.size, size))
        with self._device, self._main:
            rows = self._cupy.empty(values.size, values.dtype)
            queued = self._main.record()  # that work may still use this memory

        def send(lane: int) -> None:
            with self._device:
                stream = cuda.Stream(non_blocking=True)
                stream.wait_event(queued)
                buffer = np.frombuffer(cuda.alloc_pinned_memory(_BUFFER_BYTES), values.dtype, size)
                for part in parts[lane :: self._n_threads]:
                    staged = buffer[: part.stop - part.start]
                    staged[:] = values[part]
                    rows[part].set(staged, stream)
                    stream.synchronize()

        with ThreadPoolExecutor(self._n_threads, "xpkmeans-uploader") as threads:
            list(threads.map(send, range(min(self._n_threads, len(parts)))))
        return rows.reshape(block.shape)
