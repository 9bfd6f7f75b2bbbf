"""`cupyx.scipy.sparse`, as far as xpkmeans uses it: SciPy's arithmetic on the stand-in's arrays."""

import sys
from types import ModuleType

import numpy as np
import scipy.sparse

from .array import adopt, ndarray
from .machine import get_device, machines


def _host(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, ndarray | Matrix) and value.device.id != get_device():
        raise ValueError(f"the operand is on {value.device}, not on the current device")
    if isinstance(value, tuple | list):
        return type(value)(map(_host, value))
    return getattr(value, "_host", value)


def _lift(function):
    def lifted(*args, **kwargs):
        outcome = function(*_host(args), **kwargs)
        machines[-1].reads.append(1)  # CuPy reads how many values most of these results store
        return Matrix(outcome) if scipy.sparse.issparse(outcome) else adopt(outcome)

    return lifted


def _method(name):
    return _lift(lambda matrix, *args, **kwargs: getattr(matrix, name)(*args, **kwargs))


def _array(name):
    return property(lambda self: ndarray(getattr(self._host, name), self.device))


class Matrix:
    """Of any format."""

    def __init__(self, host):
        self._host, self.device = host, adopt(np.empty(0)).device

    data, indices, indptr, row, col = map(_array, ("data", "indices", "indptr", "row", "col"))
    shape = property(lambda self: self._host.shape)
    dtype = property(lambda self: self._host.dtype)
    format = property(lambda self: self._host.format)
    nnz = property(lambda self: self._host.nnz)
    T = property(_method("transpose"))
    copy, toarray, tocoo, tocsr = map(_method, ("copy", "toarray", "tocoo", "tocsr"))
    __getitem__, __add__, __sub__ = map(_method, ("__getitem__", "__add__", "__sub__"))

    @_lift
    def __matmul__(self, other):
        product = self @ other
        return product if scipy.sparse.issparse(product) else np.asfortranarray(product)

    @property
    def has_canonical_format(self):
        return self._host.has_canonical_format

    @has_canonical_format.setter
    def has_canonical_format(self, claim):
        host = self._host
        fresh = scipy.sparse.csr_matrix((host.data, host.indices, host.indptr), host.shape)
        assert claim == fresh.has_canonical_format

    def sum_duplicates(self):
        _host(self).sum_duplicates()


def install(monkeypatch):
    """Make `import cupyx.scipy.sparse` give this, for one test on the stand-in."""
    module = ModuleType("cupyx.scipy.sparse")
    for name in ("csr_matrix", "vstack"):
        setattr(module, name, _lift(getattr(scipy.sparse, name)))
    monkeypatch.setitem(sys.modules, module.__name__, module)
