"""The array: NumPy's arithmetic under CuPy's rules of where data may go."""

from types import SimpleNamespace

import numpy as np

from .machine import Device, get_device, machines

# These learn the size of their result from the GPU.
_SYNCHRONISING = {"argwhere", "bincount", "flatnonzero", "nonzero", "unique"}
_METHODS = (
    "all any argmax argmin argsort astype clip copy fill flatten max mean min nonzero "
    "ravel reshape squeeze sum swapaxes take transpose view"
)
_ARITHMETIC = "add and floordiv lshift matmul mod mul or rshift sub truediv xor"
_IN_PLACE = {f"__i{name}__" for name in _ARITHMETIC.split()}
_OTHER_OPERATORS = "abs eq ge gt invert le lt ne neg pos"
_INDEXING = {"__getitem__", "__setitem__"}

witnesses = []
"""Functions that see each operation."""


class ndarray:
    __array_ufunc__ = None  # makes NumPy's operators defer to ours, which refuse its arrays
    __hash__ = None

    def __init__(self, host, device):
        self._host = host
        self.device = device

    shape = property(lambda self: self._host.shape)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    strides = property(lambda self: self._host.strides)
    flags = property(lambda self: self._host.flags)
    data = property(lambda self: SimpleNamespace(ptr=self._host.ctypes.data))
    T = property(lambda self: ndarray(self._host.T, self.device))

    def __repr__(self):
        return f"cupy.{self._host!r}"

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed; use `.get()`")

    def __dlpack__(self, stream=None):
        return self  # its own capsule, which only a stand-in can open

    def __deepcopy__(self, memo):
        return self.copy()

    def __dlpack_device__(self):
        return 2, self.device.id

    def get(self):
        machines[-1].reads.append(self.size)
        return self._host.copy()

    def set(self, values, stream=None):
        machines[-1].uploads.append(self.size)
        np.copyto(self._host, values, casting="no")

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __getitem__(self, key):
        # Even a single element is a view.
        key = key if isinstance(key, tuple) else (key,)
        key = key if any(part is ... for part in key) else (*key, ...)
        return lift(np.ndarray.__getitem__)(self, key)

    def __setitem__(self, key, values):
        lift(np.ndarray.__setitem__)(self, key, values)


def adopt(host):
    """A new array on the current device, which takes over the NumPy array `host`."""
    if machines[-1].kernel_error:
        raise machines[-1].kernel_error
    machines[-1].allocate(_owner(host))
    return ndarray(host, Device())


def lift(function):
    """A NumPy function as CuPy would run it: on the current device, and without warnings."""

    def lifted(*args, **kwargs):
        machine, name, operands = machines[-1], function.__name__, []
        args, values = _unwrap(args, operands), _unwrap(tuple(kwargs.values()), operands)
        kwargs = dict(zip(kwargs, values, strict=True))
        with np.errstate(all="ignore"):
            outcome = function(*args, **kwargs)
        is_read = name in _SYNCHRONISING or (name in _INDEXING and _has_mask(args[1]))
        if is_read:
            machine.reads.append(1)
        machine.launches += name in _IN_PLACE or not _is_view(outcome, operands)
        for witness in witnesses:
            witness(function, args, kwargs, outcome, is_read)
        return _wrap(outcome, operands)

    return lifted


@lift
def power(base, exponent):
    """CUDA's `pow` is not exact, even for powers of two. CuPy spares it for squares."""
    exact = np.power(base, exponent)
    if exact.dtype.kind != "f" or (np.isscalar(exponent) and exponent == 2):
        return exact
    return np.where(np.equal(exponent, 0), exact, np.nextafter(exact, 0))


@lift
def cumsum(values, axis=None, dtype=None, out=None):
    """CUB does not add floats in the same order twice."""
    if values.ndim != 1 or values.dtype.kind != "f" or len(values) < 3:
        return np.cumsum(values, axis, dtype, out)
    head, tail = np.split(values, [machines[-1].scans.integers(1, len(values))])
    return np.concatenate((head.cumsum(dtype=dtype), head[::-1].sum() + tail.cumsum(dtype=dtype)))


ndarray.cumsum, ndarray.__pow__ = cumsum, power
ndarray.__rpow__ = lambda self, base: power(base, self)


def _unwrap(value, operands):
    if isinstance(value, ndarray):
        operands.append(value)
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, operands) for item in value)
    return value


def _wrap(value, operands):
    if type(value) in (list, tuple):
        return type(value)(_wrap(item, operands) for item in value)
    if isinstance(value, np.ndarray):
        for operand in operands:
            if value is operand._host:
                return operand
            if _owner(value) is _owner(operand._host):
                return ndarray(value, operand.device)
    for operand in operands:
        if operand.device.id != get_device():
            raise ValueError(f"the array is on {operand.device}, not on the current {Device()}")
    return adopt(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _owner(host):
    return _owner(host.base) if isinstance(host.base, np.ndarray) else host


def _is_view(outcome, operands):
    owners = (_owner(operand._host) for operand in operands)
    return isinstance(outcome, np.ndarray) and any(owner is _owner(outcome) for owner in owners)


def _has_mask(key):
    parts = key if isinstance(key, tuple) else (key,)
    return any(isinstance(part, np.ndarray) and part.dtype == bool for part in parts)


for _name in (
    *_METHODS.split(),
    *(f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHER_OPERATORS.split()),
):
    setattr(ndarray, _name, lift(getattr(np.ndarray, _name)))
