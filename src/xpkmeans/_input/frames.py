"""Data frames of any library, through narwhals: their values and their columns' names."""

from typing import Any, TypeAlias

import numpy as np

from .._ops.namespace import Array
from .objects import first_non_real, from_objects, holds_vectors, stack_vectors

Frame: TypeAlias = Any


def as_frame(name: str, value: Any) -> Frame | None:
    """`value` as a narwhals frame, if it is one that is in memory."""
    if not hasattr(type(value), "columns"):
        return None
    import narwhals as nw

    try:
        frame = nw.from_native(value, pass_through=True)
    except nw.exceptions.DuplicateError:  # only pandas allows that, and it converts no dates
        return None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy {type(value).__name__}; run its query first, such as with .collect()"
        )
    return frame if isinstance(frame, nw.DataFrame) else None


def frame_values(name: str, frame: Frame) -> Array:
    """(n, d) real numbers. A column of vectors gives a column for each of their values."""
    dtypes = set(frame.schema.values())
    if len(dtypes) <= 1 and all(dtype.is_float() or dtype.is_integer() for dtype in dtypes):
        return frame.to_numpy()  # with no copy where the library allows
    blocks = [_column_values(name, frame, column) for column in frame.columns]
    return blocks[0] if len(blocks) == 1 else np.concat([block.T for block in blocks]).T


def column_names(value: Any) -> tuple[str, ...] | None:
    """None unless it is a frame whose names are text. Vectors have "name[0]" and so on."""
    frame = as_frame("X", value._meta if hasattr(type(value), "to_dask_array") else value)
    if frame is None or not all(isinstance(column, str) for column in frame.columns):
        return None
    names: list[str] = []
    for column, dtype in frame.schema.items():
        first = None if dtype.is_numeric() else frame.get_column(column).head(1).to_numpy()
        if first is not None and (first.ndim == 2 or holds_vectors(first)):
            names += (f"{column}[{index}]" for index in range(len(first[0]) if len(first) else 0))
        else:
            names.append(column)
    return tuple(names)


def check_names(X: Any, fitted: tuple[str, ...] | None) -> None:
    """If X and the fit both have names for their columns, they must be the same."""
    if not fitted or not (names := column_names(X)) or names == fitted:
        return
    new, missing = (sorted(set(a) - set(b))[:5] for a, b in ((names, fitted), (fitted, names)))
    faults = [f"{word} {some}" for word, some in (("has the new", new), ("lacks", missing)) if some]
    fault = " and ".join(faults) or "has them in another order"
    raise ValueError(
        f"X must have the columns of the fit, in the same order, but {fault}; "
        "select them, such as with X[list(result.columns)]"
    )


def _column_values(name: str, frame: Frame, column: Any) -> Array:
    """(n, its width). Some libraries would quietly turn dates and categories into numbers."""
    series, title = frame.get_column(column), f"column {column!r} of {name}"
    values, found = series.to_numpy(), f"has dtype {series.dtype}"
    if values.dtype == object and holds_vectors(values):
        values = stack_vectors(title, values)
    if values.dtype == object and (values.size or series.dtype.is_numeric()):
        if (entry := first_non_real(values)) is None:
            values = from_objects(title, values)
        elif values.ndim == 1 and series.is_null().to_numpy()[row := entry[0][0]]:
            raise TypeError(f"{title} holds {entry[1]!r} in row {row}; drop or fill missing values")
        else:
            found = f"holds {entry[1]!r} in row {entry[0][0]}"
    if values.dtype.kind in "fiub" and values.ndim <= 2:
        return values if values.ndim == 2 else values[:, None]
    raise TypeError(
        f"{title} {found}, but k-means needs real numbers; drop the column, or encode it as numbers"
    )
