"""`KMeans`, as scikit-learn and its users expect it."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from samples import DATA, blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from xpkmeans import KMeans, kmeans
from xpkmeans._namespace import to_host

X = blobs()
# scikit-learn's own KMeans fails it too: random draws depend on the order of the rows.
EXPECTED_FAILURES = {"check_sample_weight_equivalence_on_dense_data": "seeding is random"}


@pytest.mark.filterwarnings("ignore:X has only .* distinct rows")
@parametrize_with_checks([KMeans(3)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one of the checks skips itself
    check(estimator)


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


def test_the_default_fit_is_that_of_kmeans():
    assert_array_equal(
        KMeans(5, random_state=1).fit_predict(X), kmeans(X, 5, random_state=1).labels
    )


@pytest.mark.parametrize("seed", [0, np.random.RandomState(0), np.random.default_rng(0), None])
def test_a_callable_init_gets_ten_starts_and_the_best_wins(seed):
    starts = []

    def init(rows, k, random_state):
        starts.append(rows[random_state.permutation(len(rows))[:k]])
        return starts[-1]

    model = KMeans(6, init=init, random_state=seed).fit(X)
    assert len(starts) == 10
    assert model.inertia_ == min(kmeans(X, 6, init=start).inertia for start in starts)


def test_in_a_pipeline_in_a_parallel_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 6]}, cv=2, n_jobs=2).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 6}


def test_feature_names_in_and_out():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KMeans(2).set_output(transform="pandas")
    assert list(model.fit_transform(frame).columns) == ["kmeans0", "kmeans1"]
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("cba")])


def test_verbose_prints_each_iteration(capsys):
    model = KMeans(4, init=X[:4], verbose=1).fit(X)
    assert len(capsys.readouterr().out.splitlines()) == model.n_iter_


def test_a_mask_is_not_dropped():
    with pytest.raises(ValueError, match="masked value in row 0"):
        KMeans(2).fit(np.ma.masked_array(X, X[0, 0] == X))


@pytest.mark.parametrize("factor", [1, 2.0**600, 2.0**-600])
def test_transform_far_from_the_origin_and_at_any_scale(factor):
    rows = (X + 1e6) * factor
    model = KMeans(4, init=rows[:4]).fit(rows)
    expected = oracle.squared_distances(X + 1e6, model.cluster_centers_ / factor) ** 0.5
    assert_allclose(model.transform(rows) / factor, expected, atol=1e-9)


@pytest.mark.only("strict", "cupy-standin", "cupy", "cuda", "torch")
def test_a_model_serves_rows_of_any_library_and_pickles_to_numpy(backend):
    rows = backend.put(X)
    model = KMeans(4, init=rows[:4, :], **backend.options).fit(rows)
    labels, table = model.predict(rows), model.transform(rows)
    assert {type(a) for a in (model.cluster_centers_, model.labels_, labels, table)} == {type(rows)}
    assert_array_equal(to_host(table).argmin(axis=1), to_host(labels))
    assert_array_equal(model.predict(X.astype("float32")), to_host(labels))
    stored = pickle.dumps(model.set_params(device="cuda"))
    assert type(rows).__module__.encode() not in stored
    assert_array_equal(pickle.loads(stored).predict(X), to_host(labels))


def test_a_stored_estimator_of_format_1_opens_whole():
    model = pickle.loads((DATA / "estimator_format_1.pickle").read_bytes())
    assert (model.n_clusters, model.device, model.inertia_, model.n_iter_) == (2, "cuda", 4.0, 2)
    assert model.cluster_centers_.tolist() == [[1], [11]]
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert model.predict([[12], [3]]).tolist() == [1, 0]
    assert model.get_params().keys() == KMeans().get_params().keys()


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="estimator was stored in format 2, by a newer xpkmeans"):
        KMeans().__setstate__({"format": 2})
