"""NumPy arrays of Python objects: mixed numbers, or a vector in each cell."""

import decimal
import numbers
from typing import Any

import numpy as np

from .._ops.namespace import Array


def from_objects(name: str, array: Array, first_row: int = 0) -> Array:
    """Numbers as float64, and a column of vectors as a matrix. NumPy would parse text too."""
    if holds_vectors(array):
        array = stack_vectors(name, array, first_row)
        if array.dtype != object:
            return array
    if entry := first_non_real(array):
        place, item = entry
        place = first_row + place[0], *place[1:]
        raise TypeError(
            f"{name} holds {item!r} in {describe(place)}, which is not a real number; "
            "drop or fill missing values, and drop or encode other columns"
        )
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds an integer beyond float64; scale the values down") from None


def holds_vectors(objects: Array) -> bool:
    """Whether it is a column whose first cell that is not missing holds a sequence."""
    cells = objects if objects.ndim == 1 else ()
    first = next((cell for cell in cells if cell is not None and not _is_nan(cell)), None)
    return isinstance(first, np.ndarray | list | tuple)


def stack_vectors(name: str, cells: Array, first_row: int = 0) -> Array:
    """A matrix with a row for each cell, of numbers if the cells have only those."""
    lengths = [len(cell) if isinstance(cell, np.ndarray | list | tuple) else -1 for cell in cells]
    if -1 in lengths:
        row = lengths.index(-1)
        raise TypeError(
            f"{name} holds {cells[row]!r} in row {first_row + row}, where others hold a vector; "
            "drop the rows that have none"
        )
    if len(set(lengths)) > 1:
        row = next(row for row, length in enumerate(lengths) if length != lengths[0])
        raise ValueError(
            f"{name} holds a vector of {lengths[row]} values in row {first_row + row}, but one of "
            f"{lengths[0]} in row {first_row}; give all vectors one length"
        )
    matrix = np.array(cells.tolist())
    return matrix if matrix.dtype.kind in "fiub" else matrix.astype(object)


def first_non_real(objects: Array) -> tuple[tuple[int, ...], Any] | None:
    """Its index and the object."""
    real = numbers.Real | np.bool_ | decimal.Decimal
    kinds: set[type] = set(map(type, objects.flat))
    others = {kind for kind in kinds if kind is np.timedelta64 or not issubclass(kind, real)}
    entries = np.ndenumerate(np.atleast_1d(objects))
    return next(entry for entry in entries if type(entry[1]) in others) if others else None


def describe(index: tuple[int, ...], columns: tuple[str, ...] | None = None) -> str:
    """A place, such as "row 2, column 'age'"."""
    places = (index[0], repr(columns[index[1]])) if columns else index
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), places, strict=False))


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float) and cell != cell
