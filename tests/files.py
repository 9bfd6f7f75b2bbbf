"""Rows in files, and a stand-in for one."""

import h5py
import numpy as np
import zarr


class Reader:
    """Slices like a file, counts the rows that it gives, and fails at the given read."""

    def __init__(self, X, failing=None):
        self._X, self._failing = X, failing
        self.shape, self.dtype, self.n_reads, self.n_rows = X.shape, X.dtype, 0, 0

    def __getitem__(self, key):
        self.n_reads += 1
        if self.n_reads == self._failing:
            raise OSError("the disk is gone")
        block = self._X[key].copy()
        self.n_rows += len(block)
        return block


def as_memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def as_zarr(X, folder):
    return zarr.create_array(str(folder / "X.zarr"), data=X, chunks=(700, 3))


def as_hdf5(X, folder):
    file = h5py.File(folder / "X.h5", "w")
    return file.create_dataset("X", data=X, chunks=(300, 5), compression="lzf")
