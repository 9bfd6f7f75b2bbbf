"""`KMeans`, and what it shares with `MiniBatchKMeans`, as scikit-learn and its users expect."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
import zarr
from files import Reader
from limits import least_limit
from numpy.testing import assert_allclose, assert_array_equal
from samples import DATA, blobs, near_ties
from sklearn.metrics.pairwise import cosine_distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from xpkmeans import KMeans, MiniBatchKMeans, kmeans
from xpkmeans._ops.namespace import to_host

X = blobs()
# scikit-learn's own fail them too: random draws depend on the order of the rows.
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{form}_data": "seeding is random"
    for form in ("dense", "sparse")
}
both = pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])


@pytest.mark.filterwarnings("ignore:X has only .* distinct rows")
@parametrize_with_checks(
    [KMeans(3), MiniBatchKMeans(3, max_iter=5, batch_size=10)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one of the checks skips itself
    check(estimator)


@both
def test_it_has_all_of_scikit_learns_parameters_and_attributes(kind):
    ours, theirs = kind(3).fit(X), getattr(sklearn.cluster, kind.__name__)(3).fit(X)
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))
    defaults = kind().get_params()
    differing = {
        name for name, value in type(theirs)().get_params().items() if defaults[name] != value
    }
    assert differing <= {"init", "tol"}


def test_it_agrees_with_scikit_learn_from_the_same_start(rng):
    weights, others = rng.random(200), blobs(seed=1)
    ours, theirs = (
        kind(4, init=X[:4], n_init=1, tol=0, copy_x=False, algorithm="elkan").fit(X, None, weights)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))
    assert_array_equal(ours.predict(others), theirs.predict(others))
    assert_allclose(ours.transform(others), theirs.transform(others), atol=1e-9)
    for given in (None, 2, weights):
        assert ours.score(others, None, given) == pytest.approx(theirs.score(others, None, given))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "uint8", "int64", ">f4", "object"])
def test_the_default_fit_is_that_of_kmeans(dtype):
    rows = (50 * np.abs(X)).astype(dtype)
    model, result = KMeans(5, random_state=1).fit(rows), kmeans(rows, 5, random_state=1)
    assert_array_equal(model.cluster_centers_, result.centers, strict=True)
    assert_array_equal(model.predict(rows), result.labels)
    assert_array_equal(model.predict(rows[:3]), result.labels[:3])


@pytest.mark.parametrize("seed", [0, np.random.RandomState(0), np.random.default_rng(0), None])
def test_a_callable_init_gets_ten_starts_and_the_best_wins(seed):
    starts = []

    def init(rows, k, random_state):
        starts.append(rows[random_state.permutation(len(rows))[:k]])
        return starts[-1]

    model = KMeans(6, init=init, random_state=seed).fit(X)
    assert len(starts) == 10
    assert model.inertia_ == min(kmeans(X, 6, init=start).inertia for start in starts)


@both
@pytest.mark.slow
def test_in_a_pipeline_in_a_parallel_search(kind):
    pipeline = Pipeline([("scale", StandardScaler()), ("kmeans", kind(random_state=0))])
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 6]}, cv=2, n_jobs=2).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 6}


def test_feature_names_in_and_out():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KMeans(2).set_output(transform="pandas")
    assert list(model.fit_transform(frame).columns) == ["kmeans0", "kmeans1"]
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("cba")])
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        model.predict(X)
    with pytest.warns(UserWarning, match="X has feature names"):
        KMeans(2).fit(X).predict(frame)


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[0], "Reshape your data"),
        (X[:, :2], "X has 2 features, but KMeans is expecting 3"),
        (X[None], "dim 3"),
        (X + 0j, "Complex data"),
        (np.r_[X, [[0, np.nan, 0]]], "X holds nan in row 200, column 1"),
    ],
)
def test_bad_rows_after_the_fit(method, rows, message):
    with pytest.raises(ValueError, match=message):
        getattr(KMeans(2).fit(X), method)(rows)


@both
def test_a_failed_fit_leaves_the_model_as_it_was(kind):
    model = kind(2).fit(X)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="X holds inf"):
        model.fit(pd.DataFrame({"a": [0, 1, np.inf]}))
    assert pickle.dumps(model) == before


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "store",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
        zarr.array,
        lambda rows: da.from_array(rows, (70, 2)),
    ],
    ids=["csr", "coo", "zarr", "dask"],
)
def test_any_form_of_rows_gives_the_same_model(kind, metric, store, rng):
    rows, weights = np.where(X < 0.3, 0, X) + np.eye(1, 3), rng.random(200)
    stored, options = store(rows), {"init": rows[:4], "max_iter": 3, "metric": metric}
    model, expected = (
        kind(4, random_state=0, **options).fit(x, None, weights) for x in (stored, rows)
    )
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12, strict=True)
    labels, table = model.predict(stored), model.transform(stored)
    is_lazy = isinstance(stored, da.Array)
    assert {type(model.labels_), type(labels), type(table)} == {da.Array if is_lazy else np.ndarray}
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(labels, expected.labels_)
    assert_allclose(table, expected.transform(rows), atol=1e-12)
    assert -model.score(stored, None, weights) == pytest.approx(expected.inertia_)


@both
@pytest.mark.only("cpu", "numpy")
def test_cosine_measures_one_minus_the_cosine(backend, kind):
    model = kind(4, metric="cosine", random_state=0, **backend.options).fit(X)
    expected = cosine_distances(X, model.cluster_centers_)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_allclose(model.transform(7 * X), expected, atol=1e-14)
    assert_array_equal(model.predict(7 * X), expected.argmin(axis=1))
    assert_allclose([model.inertia_, -model.score(7 * X)], expected.min(axis=1).sum())


@both
def test_a_memory_limit_holds_for_every_method(kind):
    rows = blobs(60_000, 64, dtype="float32")
    stored = Reader(rows)
    model = kind(4, init=rows[:4], max_iter=1, tol=0.1, random_state=0)
    limit = least_limit(lambda **limit: model.set_params(**limit).fit(stored))
    model.set_params(memory_limit=limit).fit(stored).transform(stored)  # compiles
    for method in (model.fit, model.predict, model.score, model.transform):
        tracemalloc.start()
        method(stored)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < min(limit, rows.nbytes)


@both
def test_wide_sparse_rows_are_never_made_dense(kind, rng):
    n, d = 20_000, 200_000  # 32 GB
    rows = scipy.sparse.csr_array(
        (rng.random(n), rng.integers(d, size=n), np.arange(n + 1)), (n, d)
    )
    model = kind(2, init="random", n_init=1, max_iter=1, random_state=0).fit(rows)
    assert model.transform(rows).min(axis=1) @ model.transform(rows).min(axis=1) == pytest.approx(
        model.inertia_
    )


@pytest.mark.only("cpu", "numpy", "tiny")
@pytest.mark.parametrize("factor", [1, 2.0**600, 2.0**-600])
def test_rows_one_at_a_time_get_their_exact_labels(backend, factor, rng):
    centers = np.r_[X[:5], X[:1], [[2.0**300] * 3]]
    rows, model = near_ties(X[:5], 40, rng), KMeans(2, **backend.options).fit(X)
    model.cluster_centers_ = centers * factor
    labels = np.concatenate([model.predict(row[None] * factor) for row in rows])
    assert_array_equal(labels, oracle.nearest(rows, centers).astype("int32"), strict=True)


def test_verbose_prints_each_iteration(capsys):
    model = KMeans(4, init=X[:4], verbose=1).fit(X)
    assert len(capsys.readouterr().out.splitlines()) == model.n_iter_


def test_a_mask_is_not_dropped():
    with pytest.raises(ValueError, match="masked value in row 0"):
        KMeans(2).fit(np.ma.masked_array(X, X[0, 0] == X))


@pytest.mark.only("cpu", "numpy")
@pytest.mark.parametrize("seed", range(8))
def test_transform_of_any_shape(backend, seed):
    n, d, k = np.random.default_rng(seed).integers([40, 1, 1], [200, 30, 40]).tolist()
    rows = blobs(n, d, dtype=["float32", "float64"][seed % 2])
    model = KMeans(k, init=rows[:k], **backend.options).fit(rows)
    expected = oracle.squared_distances(rows, model.cluster_centers_) ** 0.5
    assert_allclose(model.transform(rows), expected, rtol=1e-7)


@pytest.mark.only("cpu", "numpy")
@pytest.mark.parametrize("factor", [1, 2.0**600, 2.0**-600])
def test_transform_far_from_the_origin_and_at_any_scale(backend, factor):
    rows = (X + 1e6) * factor
    model = KMeans(4, init=rows[:4], **backend.options).fit(rows)
    expected = oracle.squared_distances(X + 1e6, model.cluster_centers_ / factor) ** 0.5
    assert_allclose(model.transform(rows) / factor, expected, atol=1e-9)


@pytest.mark.only("cpu", "numpy")
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-9), ("float32", 1e-7)])
def test_transform_is_accurate_beside_a_centre(backend, store, dtype, rtol, rng):
    centers = (1e3 * rng.normal(size=(9, 5))).astype(dtype)
    nudges = rng.normal(size=(900, 5)) * 10 ** rng.uniform(-14, 3, (900, 1))
    rows = np.r_[centers, np.tile(centers, (100, 1)) + nudges].astype(dtype)
    table = KMeans(9, init=centers, **backend.options).fit(centers).transform(store(rows))
    assert table.dtype == dtype
    assert_allclose(table, oracle.squared_distances(rows, centers) ** 0.5, rtol=rtol)


@both
@pytest.mark.only("streamed", "dask", "strict", "cupy-standin", "cupy", "cuda", "torch")
def test_a_model_serves_rows_of_any_library_and_pickles_to_numpy(backend, kind):
    rows = backend.put(X)
    model = kind(4, init=rows[:4, :], max_iter=20, **backend.options).fit(rows)
    assert_array_equal(to_host(model.transform(model.cluster_centers_)).diagonal(), 0)
    assert model.score(rows) == pytest.approx(-model.inertia_)
    labels, table = model.predict(rows), model.transform(rows)
    assert {type(a) for a in (model.labels_, labels, table)} == {type(rows)}
    assert type(model.cluster_centers_) is (np.ndarray if type(rows) is da.Array else type(rows))
    assert_array_equal(to_host(table).argmin(axis=1), to_host(labels))
    assert_array_equal(model.predict(X.astype("float32")), to_host(labels))
    stored = pickle.dumps(model.set_params(device="cuda"))
    assert type(rows) is np.ndarray or type(rows).__module__.encode() not in stored
    assert_array_equal(pickle.loads(stored).predict(X), to_host(labels))


def test_a_stored_estimator_of_format_1_opens_whole():
    model = pickle.loads((DATA / "estimator_format_1.pickle").read_bytes())
    assert (model.n_clusters, model.device, model.inertia_, model.n_iter_) == (2, "cuda", 4.0, 2)
    assert model.cluster_centers_.tolist() == [[1], [11]]
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert model.predict([[12], [3]]).tolist() == [1, 0]
    assert model.get_params().keys() == KMeans().get_params().keys()
    assert (model.metric, model.memory_limit, model.n_threads) == ("euclidean", None, None)


def test_a_stored_estimator_of_format_2_opens_whole():
    model = pickle.loads((DATA / "estimator_format_2.pickle").read_bytes())
    assert (model.metric, model.memory_limit, model.device) == ("cosine", 10**9, "cuda")
    assert model.cluster_centers_.tolist() == [[1, 0], [0, 1]]
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert model.transform([[0, 5]]).tolist() == [[1, 0]]
    assert model.n_threads is None


def test_a_stored_estimator_of_format_3_opens_whole():
    model = pickle.loads((DATA / "estimator_format_3.pickle").read_bytes())
    assert (model.n_threads, model.inertia_) == (3, 4)
    assert model.predict([[12], [3]]).tolist() == [1, 0]


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="estimator was stored in format 99, by a newer xpkmeans"):
        KMeans().__setstate__({"format": 99})


@both
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame, da.from_array])
def test_a_model_serves_no_rows(kind, form):
    model, rows = kind(4, random_state=0).fit(X), form(X[:0])
    assert (model.predict(rows).shape, model.transform(rows).shape) == ((0,), (0, 4))
    assert model.score(rows) == 0
