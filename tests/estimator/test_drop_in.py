"""What a program of scikit-learn's relies on, when only its import has changed."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from samples import DATA, blobs

from xpkmeans import KMeans, MiniBatchKMeans, kmeans, kmeans_plusplus

X = blobs()


@pytest.mark.parametrize(
    "call",
    [
        lambda: KMeans(9).fit(X).cluster_centers_,
        lambda: MiniBatchKMeans(9).fit(X).cluster_centers_,
        lambda: MiniBatchKMeans(9).partial_fit(X).cluster_centers_,
        lambda: kmeans_plusplus(X, 9)[0],
    ],
)
def test_no_seed_follows_numpy(call):
    np.random.seed(5)  # noqa: NPY002
    first, second = call(), call()
    np.random.seed(5)  # noqa: NPY002
    assert_array_equal(call(), first)
    assert (first != second).any()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_seeds_are_rows_of_positive_weight(form):
    rows, weights = np.tile(X[:20], (2, 1)), np.arange(40) >= 25
    for k in (4, 18):
        centers, indexes = kmeans_plusplus(form(rows), k, sample_weight=weights, random_state=0)
        assert_array_equal(rows[indexes], centers)
        assert (indexes.min() >= 25, len(set(indexes))) == (True, min(k, 15))


def test_limits_and_fixed_centres():
    options = {"max_size": 50, "fixed": X[:1], "random_state": 0}
    model = KMeans(4, **options)
    assert_array_equal(model.fit_predict(X), kmeans(X, 4, **options).labels)
    model.set_params(init=lambda X, k, random_state: X[random_state.choice(200, k)], n_init=2)
    assert_array_equal(model.fit(X).cluster_centers_[0], X[0])
    assert np.bincount(model.labels_).tolist() == [50] * 4


def test_earlier_pickles_have_no_limits():
    model = pickle.loads((DATA / "estimator_format_3.pickle").read_bytes())
    assert (model.min_size, model.max_size, model.fixed) == (None, None, None)
    assert "fixed" not in vars(pickle.loads((DATA / "mini_batch_format_2.pickle").read_bytes()))
    assert pickle.loads((DATA / "estimator_format_4.pickle").read_bytes()).max_size == 3
