"""The simulated machine: its GPUs, their memory, and a record of what crosses to the host."""

import threading
import weakref
from dataclasses import dataclass, field

import numpy as np


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


@dataclass
class Machine:
    n_devices: int = 2
    capacity: int = 1 << 40
    """Bytes of memory, shared by the devices."""
    compute_capability: str = "75"
    """Below 80, CuPy arrays run on the portable engine."""
    status: int = 0
    """The error that CUDA answers with, if not 0."""
    kernel_error: Exception | None = None
    """What every computation raises."""
    reads: list[int] = field(default_factory=list)
    """The number of elements in each transfer to the host. Each one waits for the GPU."""
    uploads: list[int] = field(default_factory=list)
    launches: int = 0
    """The operations that compute or copy on a GPU. Each is one kernel, or a few."""
    used: int = 0
    peak: int = 0
    pinned: int = 0
    """Bytes of pinned host memory in use."""
    staged: int = 0
    """Bytes that CuPy's pool of pinned memory keeps from copying host arrays."""
    scans: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    """Decides how each cumulative sum groups its additions."""

    def allocate(self, buffer):
        """Charge for a NumPy array until it is collected."""
        size = buffer.nbytes
        if self.used + size > self.capacity:
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes (allocated so far: {self.used:,} bytes)."
            )
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(buffer, self._release, size)

    def _release(self, size):
        self.used -= size


machines = [Machine()]
"""The last one is in use."""


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = [None]


_current = _Current()


def get_device():
    return _current.devices[-1]


def get_device_count():
    if machines[-1].status:
        raise CUDARuntimeError(machines[-1].status)
    return machines[-1].n_devices


class Device:
    def __init__(self, device=None):
        self.id = get_device() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        if self.id >= get_device_count():
            raise CUDARuntimeError(101)
        _current.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _current.devices.pop()

    def synchronize(self):
        machines[-1].reads.append(0)

    @property
    def compute_capability(self):
        return machines[-1].compute_capability

    @property
    def pci_bus_id(self):
        return f"0000:0{self.id}:00.0"

    @property
    def attributes(self):
        return {"MultiProcessorCount": 2, "MaxSharedMemoryPerBlockOptin": 101_376}

    @property
    def mem_info(self):
        return machines[-1].capacity - machines[-1].used, machines[-1].capacity


class PinnedMemory(bytearray):
    def __init__(self, size):
        super().__init__(size)
        self.machine = machines[-1]
        self.machine.pinned += size

    def __del__(self):
        self.machine.pinned -= len(self)


class Stream:
    """Work is done as it is queued, so a stream orders nothing."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *_):
        _current.streams.pop()

    def synchronize(self):
        machines[-1].reads.append(0)

    def record(self):
        return object()

    def wait_event(self, event):
        pass


Stream.null = Stream(null=True)


def get_current_stream():
    return _current.streams[-1] or Stream.null
