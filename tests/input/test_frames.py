"""Data frames of pandas, polars, Arrow and Dask: their columns' types and names."""

import datetime
import decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

from xpkmeans import KMeans, MiniBatchKMeans, assign, kmeans

FRAMES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "dask": lambda columns: dd.from_pandas(pd.DataFrame(columns), npartitions=2),
}
OTHER_COLUMNS = {
    "datetime": [datetime.datetime(2020, 1, day) for day in (1, 2, 3)],
    "date": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    "duration": [datetime.timedelta(day) for day in (1, 2, 3)],
    "time": [datetime.time(hour) for hour in (1, 2, 3)],
    "text": ["1", "2", "3"],
}
any_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


@any_frame
@pytest.mark.parametrize("values", OTHER_COLUMNS.values(), ids=OTHER_COLUMNS)
def test_a_column_that_is_not_numeric_is_named(frame, values):
    X = frame({"size": [1.0, 2.0, 4.0], "other": values})
    calls = lambda: kmeans(X, 2), lambda: assign(X, np.eye(2)), lambda: KMeans(2).fit(X)
    for call in calls:
        with pytest.raises(TypeError, match=r"column 'other' of X .*; drop the column"):
            call()


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["a", "b"])], ids=str)
def test_categories_of_text_are_not_taken_for_their_codes(dtype):
    X = pl.DataFrame({"size": [1.0, 2.0], "kind": pl.Series(["a", "b"], dtype=dtype)})
    with pytest.raises(TypeError, match="column 'kind' of X holds 'a' in row 0"):
        kmeans(X, 2)


def test_centres_in_a_frame_are_checked_too():
    with pytest.raises(TypeError, match="column 'day' of init"):
        kmeans(np.eye(3, 2), 3, init=pl.DataFrame({"a": [1, 2, 3], "day": OTHER_COLUMNS["date"]}))


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"a": [0, 8], "b": pd.Categorical([1, 3])}),
        pd.DataFrame({"a": [0, 8], "b": pd.Series([1, 3.0], dtype=object)}),
        pd.DataFrame([[0, 1], [8, 3]], columns=["a", "a"]),
        pl.DataFrame({"a": [False, True], "b": [decimal.Decimal(1), decimal.Decimal(3)]}),
    ],
    ids=["categories", "objects", "one name twice", "decimals"],
)
def test_numbers_of_any_type_are_accepted(X):
    assert kmeans(X, 1).centers[0, 1] == 2


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
@any_frame
def test_a_model_refuses_reordered_columns(kind, frame):
    columns = dict(zip("abc", blobs(60).T, strict=True))
    model = kind(4, random_state=0).fit(frame(columns))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_array_equal(model.predict(frame(columns)), model.labels_)
    for method in (model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match="same order"):
            method(frame({name: columns[name] for name in "bac"}))


@any_frame
def test_a_result_checks_the_names(frame):
    columns = dict(zip("abc", blobs(60).T, strict=True))
    result = kmeans(frame(columns), 4, random_state=0)
    assert result.columns == ("a", "b", "c")
    for X in (frame(columns), blobs(60)):
        assert_array_equal(result.predict(X), result.labels)
    with pytest.raises(ValueError, match="same order, but has them in another order"):
        result.predict(frame({name: columns[name] for name in "bac"}))
    with pytest.raises(ValueError, match=r"has the new \['z'\] and lacks \['c'\]"):
        result.predict(frame(dict(zip("abz", columns.values(), strict=True))))


VECTORS = blobs(30, 4, dtype="float32")
LISTS = pa.array(list(VECTORS))
FIXED_LISTS = pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 4)
VECTOR_COLUMNS = {
    "pandas": pd.Series(list(VECTORS)),
    "pandas frame": pd.DataFrame({"v": list(VECTORS)}),
    "pandas on arrow": pa.table({"v": LISTS}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars list": pl.Series(LISTS),
    "polars array": pl.Series(FIXED_LISTS),
    "polars frame": pl.DataFrame({"v": LISTS}),
    "polars frame of arrays": pl.DataFrame({"v": FIXED_LISTS}),
    "arrow": LISTS,
    "arrow fixed": pa.chunked_array([FIXED_LISTS[:9], FIXED_LISTS[9:]]),
    "arrow table": pa.table({"v": FIXED_LISTS}),
}


@pytest.mark.parametrize("X", VECTOR_COLUMNS.values(), ids=VECTOR_COLUMNS)
def test_a_column_of_vectors(X):
    result = kmeans(X, 3, random_state=0)
    assert_array_equal(result.centers, kmeans(VECTORS, 3, random_state=0).centers, strict=True)
    assert_array_equal(result.predict(X), result.labels)
    assert_array_equal(KMeans(3, random_state=0).fit(X).predict(X), result.labels)


def test_vectors_in_parquet_files_through_dask(tmp_path):
    for part in range(2):
        pq.write_table(pa.table({"v": LISTS[15 * part :][:15]}), tmp_path / f"{part}.parquet")
    X = dd.read_parquet(tmp_path)
    for rows in (X, X["v"]):
        assert_array_equal(
            kmeans(rows, 3, random_state=0).centers, kmeans(VECTORS, 3, random_state=0).centers
        )


@pytest.mark.parametrize("frame", list(FRAMES.values())[:3], ids=list(FRAMES)[:3])
def test_vectors_beside_other_columns(frame):
    result = kmeans(frame({"on": [True, False], "v": [[1.0, 2], [3, 4]], "n": [5, 7]}), 1)
    assert result.centers.tolist() == [[0.5, 2, 3, 6]]
    assert result.columns == ("on", "v[0]", "v[1]", "n")
    with pytest.raises(ValueError, match=r"column 'v' of X holds a vector of 1 values in row 1"):
        kmeans(frame({"v": [[1.0, 2], [3.0]]}), 1)
    with pytest.raises(TypeError, match=r"column 'v' of X holds None in row 0"):
        kmeans(frame({"v": [None, [3.0, 1]]}), 1)


@any_frame
def test_a_missing_value_is_named_by_its_column(frame):
    with pytest.raises(ValueError, match="nan in row 2, column 'age'"):
        kmeans(frame({"on": [True, False, True], "age": [1.0, 2.0, None]}), 2)


@pytest.mark.parametrize(
    ("X", "words"),
    [
        ("rows.npy", "read the file first"),
        (Path("rows.npy"), "read the file first"),
        ((row for row in [[1]]), r"generator.*list\(X\)"),
        (pl.LazyFrame({"a": [1]}), r"lazy LazyFrame.*collect"),
        ({"a": [1, 2]}, "make a data frame"),
        (pd.Series([1.0, 2]), r"X\.to_frame\(\)"),
        (pl.Series([1.0, 2]), r"X\.to_frame\(\)"),
        ([1.0, 2], r"numpy\.asarray\(X\)\.reshape"),
        (np.ones((2, 3, 4)), "kmeans_batched"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_remedy_fits(X, words):
    with pytest.raises((TypeError, ValueError), match=words):
        kmeans(X, 1)
