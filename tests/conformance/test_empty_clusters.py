"""No cluster is empty while the data has k distinct rows of positive weight."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from samples import column

from xpkmeans._ops.namespace import to_host

either_repair = pytest.mark.parametrize("on_empty", ["farthest", "split"])


def first_centers(backend, X, init, **options):
    """The centres after the first iteration and its repairs."""
    steps = []
    backend.kmeans(X, len(init), init=init, max_iter=1, callback=steps.append, **options)
    return pytest.approx([float(value) for value in steps[0].centers[:, 0]], abs=1e-13)


@either_repair
def test_a_start_far_from_all_rows(backend, rng, on_empty):
    X = rng.random((100, 2))
    result = backend.kmeans(X, 3, init=[[0, 0], [1, 1], [1000, 1000]], on_empty=on_empty)
    oracle.assert_sound(X, result)
    assert result.n_relocated == 1


@either_repair
def test_a_cluster_that_the_last_assignment_empties(backend, on_empty):
    X = column(-1.1, -1, 1, 1.1)
    result = backend.kmeans(X, 3, init=column(-2.1, 0, 2.1), max_iter=1, on_empty=on_empty)
    oracle.assert_sound(X, result)


@either_repair
@pytest.mark.parametrize("max_iter", [1, 5])
def test_all_starts_in_one_place(backend, rng, on_empty, max_iter):
    X = rng.random((100, 2))
    result = backend.kmeans(X, 12, init=np.zeros((12, 2)), max_iter=max_iter, on_empty=on_empty)
    oracle.assert_sound(X, result)
    assert result.n_relocated >= 11


@either_repair
def test_exactly_k_distinct_rows_some_with_many_copies(backend, on_empty):
    X = np.repeat(column(0, 1, 2, 50, 100), [1, 1, 1, 150, 150], axis=0)
    result = backend.kmeans(X, 5, init=np.zeros((5, 1)), on_empty=on_empty)
    assert sorted(result.centers[:, 0]) == [0, 1, 2, 50, 100]


@either_repair
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_that_differ_in_their_last_bit(backend, on_empty, dtype):
    X = (5 + np.spacing(np.array(5, dtype)) * column(0, 1, 2, 3)).astype(dtype)
    result = backend.kmeans(np.tile(X, (5, 1)), 4, init=np.zeros((4, 1)), on_empty=on_empty)
    assert_array_equal(np.sort(result.centers, axis=0), X)


@either_repair
def test_rows_one_last_bit_to_either_side_of_their_centre(backend, on_empty):
    X = 1e4 + np.spacing(1e4) * column(-1, 0, 0, 1)
    result = backend.kmeans(X, 3, init=column(1e4, 1e4, 1e4), max_iter=1, on_empty=on_empty)
    oracle.assert_sound(X, result)


@either_repair
def test_an_extreme_row_does_not_make_other_rows_look_alike(backend, on_empty):
    X = column(-1, 0, 0, 1, 1e30)
    result = backend.kmeans(X, 4, init=np.zeros((4, 1)), max_iter=1, on_empty=on_empty)
    oracle.assert_sound(X, result)


@either_repair
@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "nearest-mean"])
def test_fewer_distinct_rows_than_clusters(backend, rng, on_empty, init):
    X = np.tile(rng.random((3, 2)), (50, 1))
    with pytest.warns(RuntimeWarning, match="only 3 distinct rows") as warnings:
        result = backend.kmeans(X, 5, init=init, tol=0, on_empty=on_empty)
    assert len(warnings) == 1
    assert result.n_iter <= 5
    assert result.inertia == 0
    assert np.isfinite(result.centers).all()
    assert sorted(result.counts) == [0, 0, 50, 50, 50]
    oracle.assert_nearest(X, result.centers, result.labels)


def test_a_cluster_that_stays_empty_has_a_finite_centre_whatever_its_start(backend):
    with pytest.warns(RuntimeWarning, match="only 1 distinct"):
        result = backend.kmeans(column(1, 1, 1, dtype="float32"), 2, init=column(1, 1e300))
    assert np.isfinite(result.centers).all()
    assert result.inertia == 0


def test_rows_of_no_weight_are_not_counted_as_distinct(backend):
    with pytest.warns(RuntimeWarning, match="only 2 distinct rows") as warnings:
        result = backend.kmeans(column(0, 1, 2, 3), 3, sample_weight=[1, 1, 0, 0], n_init=3)
    assert len(warnings) == 1
    assert result.inertia == 0


def test_farthest_rows_go_to_empty_clusters_in_index_order(backend):
    X = column(-1, 1, 7, -9)
    assert first_centers(backend, X, column(1000, 0, 2000)) == [-9, 0, 7]


def test_farthest_takes_distinct_rows(backend):
    X = column(-1, 1, 9, 9, 9, 5)
    assert first_centers(backend, X, column(0, 1000, 2000)) == [0, 9, 5]


def test_farthest_tells_apart_rows_that_are_equally_far(backend):
    X = column(-1, 1, 9, -9, 9)
    assert first_centers(backend, X, column(0, 1000, 2000)) == [0, 9, -9]


def test_farthest_tells_them_apart_beside_an_extreme_row(backend):
    X = column(-1, 1, 9, -9, 1e30)
    assert first_centers(backend, X, column(0, 1e40, 2e40, 3e40)) == [0, 1e30, 9, -9]


def test_farthest_passes_over_rows_of_no_weight(backend):
    X = column(-1, 1, 5, 9)
    assert first_centers(backend, X, column(0, 1000), sample_weight=[1, 1, 1, 0]) == [0, 5]


def test_farthest_never_empties_a_donor(backend):
    X = column(-1, 1, 3, 80)
    assert first_centers(backend, X, column(0, 100, 1000)) == [0, 80, 3]


def test_split_halves_the_cluster_of_highest_error(backend):
    X = column(-4, -4, -4, -2, 4, 4, 4, 5, 100, 108)  # 108 is the row farthest from its centre
    centers = first_centers(backend, X, column(0, 100, 1000), on_empty="split")
    assert centers == [-3.5, 104, 4.25]


@pytest.mark.large
@pytest.mark.parametrize("max_iter", [1, 3, 300])
def test_splits_whose_halves_round_to_one_centre(backend, rng, max_iter):
    X = (0.4 * rng.normal(size=(2000, 8)) + 1e7).astype("float32")
    result = backend.kmeans(X, 30, init="random", on_empty="split", max_iter=max_iter)
    oracle.assert_sound(X, result)
    assert result.n_iter < 50


@pytest.mark.parametrize("seed", range(6))
def test_farthest_on_random_rows_with_many_copies(backend, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 4, (backend.rows(900), 2)).astype(float)
    init = np.concatenate((X[:3] + 0.25, np.full((17, 2), 99.0)))
    labels = oracle.nearest(X, init)
    empty = [cluster for cluster in range(20) if cluster not in labels]
    is_taken = np.zeros(len(X), bool)
    for row in np.argsort(-oracle.costs(X, init, labels), kind="stable"):
        copies = (X[row] == X).all(axis=1)
        if empty and not is_taken[row] and (labels == labels[row]).sum() > copies.sum():
            labels[copies], is_taken[copies] = empty.pop(0), True
    steps = []
    backend.kmeans(X, 20, init=init, max_iter=1, callback=steps.append)
    oracle.assert_means(X, labels, to_host(steps[0].centers))
