"""`evaluate` and `choose_k`."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from sklearn import metrics

import xpkmeans
from xpkmeans import choose_k, evaluate
from xpkmeans._algorithm import silhouette
from xpkmeans._ops import distance_sums


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(distance_sums, "_HOST_SIDE", 96)
    monkeypatch.setattr(distance_sums, "_DEVICE_SIDE", 96)


def assert_scores(report, X, labels, metric="euclidean", rtol=1e-9):
    values = metrics.silhouette_samples(X, labels, metric=metric)
    assert_allclose(report.row_silhouettes, values, atol=100 * rtol)
    found = report.silhouette, report.calinski_harabasz, report.davies_bouldin
    others = metrics.calinski_harabasz_score(X, labels), metrics.davies_bouldin_score(X, labels)
    assert_allclose(found, (values.mean(), *others), rtol=rtol, atol=rtol)
    assert report.silhouette_error == 0
    for cluster in report.clusters:
        assert cluster.size == np.count_nonzero(labels == cluster.label)
        assert cluster.silhouette == pytest.approx(
            values[labels == cluster.label].mean(), abs=9 * rtol
        )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_result_scores_as_in_scikit_learn(backend, metric):
    X = blobs(250, 5)
    result = xpkmeans.kmeans(X, 6, metric=metric, random_state=0)
    report = evaluate(backend.put(X), result, **backend.options)
    rows = X if metric == "euclidean" else X / np.linalg.norm(X, axis=1, keepdims=True)
    assert_scores(report, rows, result.labels, metric)
    assert_allclose([cluster.inertia for cluster in report.clusters], result.inertias, rtol=1e-10)
    costs = oracle.costs(rows, result.centers, result.labels)
    for j, cluster in enumerate(report.clusters):
        assert list(cluster.typical_rows) == np.lexsort((costs, result.labels != j))[:5].tolist()


def test_labels_of_any_kind_with_a_lone_row_and_copies(backend):
    X, labels = blobs(100)[np.arange(100) % 70], np.array(["b", "c", "a"])[np.arange(100) % 3]
    labels[50] = "z"
    report = evaluate(backend.put(X), labels, **backend.options)
    assert_scores(report, X, labels, rtol=1e-7)  # scikit-learn leaves copies some 1e-8 apart
    assert [cluster.label for cluster in report.clusters] == ["a", "b", "c", "z"]
    assert report.clusters[3][1:] == (1, 0, 0, (50,))


@pytest.mark.parametrize("spread", [0.5, 1e-4])
def test_float32_is_as_precise_as_the_clusters_need(spread):
    X, labels = blobs(900, 30, 4, spread=spread, dtype="float32") + 100, np.arange(900) % 8
    assert_scores(evaluate(X, labels), oracle.wide(X) - 100, labels, rtol=1e-5)


@pytest.mark.parametrize("memory_limit", [None, 40e6])
def test_sparse_rows(memory_limit):
    X, labels = sp.random_array((300, 200), density=0.04, rng=0).tocsr(), np.arange(300) % 4
    assert_scores(evaluate(X, labels, memory_limit=memory_limit), X.toarray(), labels, rtol=1e-7)


@pytest.mark.only("cpu", "streamed", "dask", "cupy-standin")
def test_an_estimate_is_within_its_error(backend, monkeypatch):
    monkeypatch.setattr(silhouette, "EXACT_ROWS", 100)
    monkeypatch.setattr(silhouette, "_FIRST_SAMPLE", 50)
    monkeypatch.setattr(silhouette, "_STANDARD_ERROR", 0.01)
    X = blobs(1500, 2)
    result = xpkmeans.kmeans(X, 5, random_state=0)
    exact = evaluate(backend.put(X), result, exact=True, **backend.options)
    assert exact.silhouette == pytest.approx(metrics.silhouette_score(X, result.labels))
    for seed in range(4):
        report = evaluate(backend.put(X), result, random_state=seed, **backend.options)
        assert abs(report.silhouette - exact.silhouette) < 3 * report.silhouette_error <= 0.03
        assert 100 < len(report.rows) < 750
        assert_allclose(report.row_silhouettes, exact.row_silhouettes[report.rows], atol=1e-9)
        assert report.calinski_harabasz == exact.calinski_harabasz


def test_rows_without_a_direction_are_left_out():
    X, labels = blobs(60), np.arange(60) % 4
    report = evaluate(np.r_[0 * X[:7], X], np.r_[labels[:7], labels], metric="cosine")
    assert_scores(report, X / np.linalg.norm(X, axis=1, keepdims=True), labels, "cosine")
    assert min(min(cluster.typical_rows) for cluster in report.clusters) >= 7


@pytest.mark.parametrize("kind", ["KMeans", "MiniBatchKMeans"])
def test_an_estimator_judges_new_rows(kind):
    model, new = getattr(xpkmeans, kind)(4, random_state=0).fit(blobs()), blobs()[::-1] + 0.1
    assert_scores(evaluate(new, model), new, model.predict(new))


def test_a_limited_fit_is_judged_by_its_own_labels():
    X = blobs(100, 2, 3)
    for fitted in (xpkmeans.kmeans(X, 4, max_size=25), xpkmeans.KMeans(4, max_size=25).fit(X)):
        assert [cluster.size for cluster in evaluate(X, fitted).clusters] == [25] * 4
        with pytest.raises(ValueError, match="a label for each row of X"):
            evaluate(X[:50], fitted)


def test_extreme_values():
    X, labels = blobs(60), np.arange(60) % 4
    assert_scores(evaluate(X * 1e200, labels), X, labels)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ([0] * 6, "6 rows in 1 clusters"),
        (range(6), "6 rows in 6 clusters"),
        ([0, 1], "a label for each row"),
        ([0, 1, 0, 1, None, 1], "holds None in row 4"),
        (xpkmeans.KMeans(), "fit it first"),
    ],
    ids=str,
)
def test_what_cannot_be_judged(result, words):
    with pytest.raises(ValueError, match=words):
        evaluate(blobs(6), result)


def test_reports_and_choices_print_short_and_pickle():
    X = pd.DataFrame(blobs(400, 2, 30, spread=0.002), columns=["a", "b"])
    choice = choose_k(X, range(1, 45), random_state=0)
    report = evaluate(X, choice.best)
    for value in (choice, report):
        assert len(repr(value).splitlines()) <= 25
        assert repr(pickle.loads(stored := pickle.dumps(value))) == repr(value)
        assert b"xpkmeans._" not in stored
    assert repr(choice).startswith("k=30 stands out")
    assert list(pd.DataFrame(report.clusters))[:2] == ["label", "size"]
    with pytest.raises(ValueError, match="another order"):
        evaluate(X[["b", "a"]], choice.best)


@pytest.mark.large
def test_every_backend_chooses_alike(backend):
    X = blobs(200, 3, 4, spread=0.02)
    choice = choose_k(backend.put(X), [6, 3, 4, 5, 4], random_state=0, **backend.options)
    assert (choice.k, list(choice.results), list(choice.scores)) == (4, [3, 4, 5, 6], [3, 4, 5, 6])
    oracle.assert_same_partition(choice.best.to_numpy().labels, np.arange(200) % 4)
    for k, result in choice.results.items():
        oracle.assert_sound(X, result := result.to_numpy())
        assert choice.scores[k][:2] == (
            result.inertia,
            pytest.approx(metrics.silhouette_score(X, result.labels)),
        )


@pytest.mark.parametrize("seed", range(8))
def test_the_true_k_of_a_mixture(seed):
    rng = np.random.default_rng(seed)
    d, k = [8, 32, 128, 768][seed % 4], int(rng.integers(2, 11))
    truth = np.repeat(np.arange(k), rng.integers(30, 100, k))
    X = rng.normal(rng.normal(size=(k, d))[truth], d**0.25 / 8)
    metric = ["euclidean", "cosine"][seed // 4]
    assert choose_k(X, range(2, 14), metric=metric, random_state=0).k == k


def test_the_parts_of_far_groups_win(rng):
    means = np.array([[0, 0], [0, 1], [1, 0], [200, 0], [200, 1], [201, 0]])
    choice = choose_k(rng.normal(means[np.arange(600) % 6], 0.08), range(2, 10), random_state=0)
    assert choice.scores[2].silhouette > choice.scores[6].silhouette
    assert choice.k == 6


@pytest.mark.parametrize("d", [1, 2, 10, 200])
@pytest.mark.parametrize("kind", ["uniform", "normal", "exponential"])
def test_no_k_stands_out_in_noise(rng, kind, d):
    choice = choose_k(getattr(rng, kind)(size=(1000, d)), range(1, 9), random_state=0)
    assert (choice.k, choice.best) == (None, None)
    assert repr(choice).startswith("no k stands out")


def test_choose_k_takes_the_options_of_kmeans(capsys):
    X, weights = blobs(200, 2, 3, spread=0.01), np.arange(200) % 4
    choice = choose_k(
        X, range(2, 6), sample_weight=weights, fixed=X[:1], progress=True, random_state=1
    )
    assert (choice.k, "4/4" in capsys.readouterr().err) == (3, True)
    for result in choice.results.values():
        assert_array_equal(result.centers[0], X[0])
    for ks, options, words in [
        ([], {}, "ks is empty"),
        (3, {}, "such as range"),
        ([2], {"init": X[:2]}, "must be a name"),
        ([2], {"colour": 1}, "colour"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            choose_k(X, ks, **options)
