"""A row of any finite size, such as a no-data value, changes nothing for the other rows."""

from fractions import Fraction

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column

from xpkmeans import KMeans, MiniBatchKMeans, kmeans_batched
from xpkmeans._ops.namespace import to_host

NO_DATA = np.finfo(float).min
SMALL = 1e-3 * blobs(120, 3, 4, spread=0.05)


def exact_costs(X, centers):
    """(n, k) fractions."""
    X, centers = (np.vectorize(Fraction)(values) for values in (X, centers))
    return ((X[:, None] - centers) ** 2).sum(axis=2)


@pytest.mark.parametrize("check_finite", [True, False])
@pytest.mark.parametrize("n_extreme", [1, 30, 400])
@pytest.mark.parametrize("extreme", [NO_DATA, 1e200, 1e154])
def test_assign_beside_extreme_rows(backend, extreme, n_extreme, check_finite):
    X = np.concatenate((SMALL, np.full((n_extreme, 3), extreme)))
    labels, costs = backend.assign(X, SMALL[:9], check_finite=check_finite)
    assert_array_equal(labels[:120], oracle.nearest(SMALL, SMALL[:9]))
    assert_allclose(costs[:120], oracle.costs(SMALL, SMALL[:9], labels[:120]), rtol=1e-14)
    assert (costs[120:] == np.inf).all()


def test_assign_of_three_rows(backend):
    labels, costs = backend.assign(column(0, 1e-5, NO_DATA), column(0, 1e-5))
    assert (labels.tolist(), costs.tolist()) == ([0, 1, 0], [0, 0, np.inf])


@pytest.mark.parametrize("seed", range(4))
def test_assign_among_values_of_every_size(backend, seed):
    rng = np.random.default_rng(seed)
    sizes = np.ldexp(rng.choice([-1.0, 1], (8, 1)), rng.integers(-1060, 1023, (8, 1)))
    X, centers = (sizes[np.arange(n) % 8] * rng.uniform(1, 2, (n, 2)) for n in (40, 24))
    labels, costs = backend.assign(X, centers)
    table = exact_costs(X, centers)
    assert_array_equal(labels, table.argmin(axis=1))
    expected = [float(cost) if cost < 2**1024 else np.inf for cost in table.min(axis=1)]
    assert_allclose(costs, expected, rtol=1e-14, atol=1e-323)


def test_differences_that_overflow(backend):
    labels, _ = backend.assign(column(*[NO_DATA] * 9), column(1.5e308, 1e308, 1.7e308))
    assert labels.tolist() == [1] * 9


@pytest.mark.parametrize("init", ["auto", "given"])
@pytest.mark.parametrize(
    "extremes", [[NO_DATA], [NO_DATA] * 200, [NO_DATA, 1e300, 1e300, -1e170]], ids=len
)
def test_extreme_rows_get_clusters_of_their_own(backend, init, extremes):
    far = np.repeat(column(*extremes), 3, axis=1)
    X, starts = np.concatenate((far, SMALL)), np.concatenate((SMALL[:4], np.unique(far, axis=0)))
    result = backend.kmeans(X, len(starts), init=starts if init == "given" else init, tol=0)
    plain = backend.kmeans(SMALL, 4, init=SMALL[:4], tol=0)
    assert_array_equal(result.centers[result.labels[: len(far)]], far)
    assert_allclose(result.centers[result.labels[len(far) :]], plain.centers[plain.labels])
    assert_allclose([result.inertia, result.distortion[-1]], plain.inertia, rtol=1e-11)
    assert_array_equal(backend.assign(X, result.centers)[0], result.labels)


def test_a_no_data_value_in_one_column_leaves_the_others_to_be_clustered(backend):
    X = np.array([[NO_DATA, 0], [NO_DATA, 2], [NO_DATA, 10], [NO_DATA, 12], [0, 0], [0, 4]])
    result = backend.kmeans(X, 3, init=X[[0, 3, 4]])
    assert result.centers.tolist() == [[NO_DATA, 1], [NO_DATA, 11], [0, 2]]
    assert result.inertia == 12


def test_an_extreme_row_in_a_cluster_with_others(backend):
    result = backend.kmeans(column(1, 2, 3, NO_DATA), 1)
    assert (result.centers.tolist(), result.inertia) == ([[NO_DATA / 4]], np.inf)


@pytest.mark.parametrize("init", ["auto", "k-means||", "random", "farthest-mean"])
def test_an_extreme_row_of_no_weight_affects_nothing(backend, init):
    X, weights = np.concatenate((SMALL, np.full((1, 3), NO_DATA))), np.arange(121) < 120
    result = backend.kmeans(X, 4, init=init, sample_weight=weights, tol=0)
    oracle.assert_nearest(SMALL, result.centers, result.labels[:120])
    oracle.assert_means(SMALL, result.labels[:120], result.centers)
    expected = oracle.inertia(SMALL, result.centers, result.labels[:120])
    assert_allclose(result.inertia, expected, rtol=1e-11)


@pytest.mark.parametrize("values", [(0, 1e-200, 1), (0, 5e-324, 1, NO_DATA)], ids=len)
def test_tiny_differences_beside_ordinary_rows(backend, values):
    result = backend.kmeans(column(*values), len(values))
    assert_array_equal(result.centers[result.labels], column(*values))


@pytest.mark.parametrize(("dtype", "size"), [("float64", 1e-40), ("float32", 1e-20)])
@pytest.mark.parametrize("k", [3, 6])
def test_weights_whose_products_would_vanish(backend, rng, dtype, size, k):
    X, weights = (size * rng.normal(size=(60, 2))).astype(dtype), np.full(60, 1e-150)
    weights[:3] = 1e150
    result = backend.kmeans(X, k, init=X[:k], sample_weight=weights, tol=0)
    oracle.assert_sound(X, result, weights)
    for cluster, center in enumerate(result.centers):
        shares = weights * (result.labels == cluster)
        assert_allclose(center, shares / shares.sum() @ X, rtol=1e-6)


@pytest.mark.parametrize("case", ["values", "weights", "subnormal float32"])
def test_a_span_that_no_scale_can_hold_is_refused(backend, case):
    X, weights, k = SMALL, np.where(np.arange(120) < 3, 1e200, 1e-200), 3
    if case == "values":
        far = np.repeat(column(*10.0 ** np.arange(28, 309, 28)), 3, axis=1)
        X, weights, k = np.concatenate((SMALL, far)), None, 15
    elif case == "subnormal float32":
        X, weights = (1e-33 * SMALL).astype("float32"), weights**0.75
    with pytest.raises(ValueError, match="span too many orders of magnitude"):
        backend.kmeans(X, k, sample_weight=weights)


def test_a_heavy_tail_across_all_of_float64_is_clustered(backend):
    X = np.geomspace(1e-300, 1e300, 90)[:, None]
    result = backend.kmeans(X, 3, tol=0)
    assert sorted(result.counts) == [1, 1, 88]


@pytest.mark.batches
def test_a_batch_with_an_extreme_row(backend):
    X = np.stack((SMALL, SMALL, SMALL))
    X[1, -1] = NO_DATA
    starts = np.concatenate((X[:, :4], X[:, -1:]), axis=1)
    result = kmeans_batched(backend.put(X), 5, init=starts, tol=0, **backend.options).to_numpy()
    assert_array_equal(result.labels[1], [*np.arange(119) % 4, 4])
    assert_array_equal(backend.assign(X, result.centers)[0], result.labels)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_a_model_with_an_extreme_centre(backend, kind):
    X = np.concatenate((np.full((1, 3), NO_DATA), SMALL))
    model = kind(5, init=X[:5], max_iter=3, random_state=0, **backend.options)
    rows = backend.put(X)
    for fit in (model.fit, model.partial_fit) if kind is MiniBatchKMeans else (model.fit,):
        centers = to_host(fit(rows).cluster_centers_)
        assert_array_equal(centers[0], X[0])
        expected = oracle.squared_distances(SMALL, centers[1:])
        assert_array_equal(to_host(model.predict(rows)), [0, *expected.argmin(axis=1) + 1])
        assert_allclose([-model.score(rows), model.inertia_], expected.min(axis=1).sum())
    table = to_host(model.transform(rows))
    assert_allclose(table[1:, 1:], expected**0.5)
    assert (table[0, 0], table[1, 0]) == (0, np.inf)
