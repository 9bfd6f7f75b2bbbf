"""Data frames of pandas, polars, Arrow and Dask: their columns' types and names."""

import datetime
import decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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
