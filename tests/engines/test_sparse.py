"""Sparse rows keep every promise that dense ones do, on each engine."""

import fresh
import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from backends.cupy_standin import sparse as cupyx_standin
from limits import least_limit, working_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import near_ties

from xpkmeans import kmeans
from xpkmeans._engines.sparse import compiled
from xpkmeans._input import sparse
from xpkmeans._ops.data import Data
from xpkmeans._ops.namespace import to_host
from xpkmeans._ops.pairwise import SparsePoints

everywhere = pytest.mark.only("cpu", "numpy", "streamed", "cupy-standin", "cupy")
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture
def site(backend, monkeypatch):
    """The backend, with a `put` that stores the rows as a sparse matrix of its library."""
    if hasattr(backend, "machine"):
        cupyx_standin.install(monkeypatch)
    put = backend.put
    backend.put = lambda rows: sparse.fetched(sp.csr_matrix(rows), put)
    return backend


def topics(n=300, d=200, k=5, dtype="float64", seed=0):
    """Row i has a few of the columns of topic i % k, and a few others. It is a dense array."""
    rng = np.random.default_rng(seed)
    is_typical = np.arange(d) % (4 * k) == np.arange(n)[:, None] % k
    is_stored = rng.random((n, d)) < np.where(is_typical, 0.5, 4 / d)
    is_stored[np.arange(n), np.arange(n) % k] = True
    return (rng.uniform(0.5, 1.5, (n, d)) * is_stored).astype(dtype)


@everywhere
@both_dtypes
@pytest.mark.parametrize(
    "options",
    [
        *({"init": name} for name in ("auto", "k-means||", "random", "nearest-mean")),
        {"init": "farthest-mean", "metric": "cosine"},
        {"init": "k-means++", "sample_weight": np.arange(300) % 4 / 3},
        {"init": np.arange(6)[:, None] + np.ones(200)},
        {"init": np.arange(6)[:, None] + np.ones(200), "on_empty": "split"},
    ],
    ids=["auto", "||", "random", "nearest", "cosine", "weights", "farthest", "split"],
)
def test_a_fit_equals_that_of_the_dense_rows(site, dtype, options):
    X = topics(dtype=dtype)
    result = site.kmeans(X, 6, **options)
    expected = kmeans(X, 6, random_state=0, engine="portable", **options)
    assert_array_equal(result.labels, expected.labels, strict=True)
    assert result.centers.dtype == dtype
    assert_allclose(result.centers, expected.centers, atol=8 * np.finfo(dtype).eps)
    assert_allclose(result.distortion, expected.distortion, rtol=1e-9)
    assert result.inertia == pytest.approx(expected.inertia, rel=1e-9)


def test_up_to_4096_columns_the_default_fit_ignores_how_rows_are_stored():
    X = topics(1100, 4096, 65, "float32")  # its dense pool is cut short
    labels = (kmeans(rows, 65, random_state=0, max_iter=1).labels for rows in (X, sp.csr_array(X)))
    assert_array_equal(*labels)


@everywhere
@pytest.mark.parametrize("offset", [0, 1e9])
def test_refinement_finds_the_topics_that_a_start_misses(site, offset):
    X = topics(120, 800, 4)
    X[:, -1] = offset
    start = np.stack([X[0::8].mean(0), X[4::8].mean(0), X[1::4].mean(0), X[2::4].mean(0) / 2])
    start[3] += X[3::4].mean(0) / 2
    result = site.kmeans(X, 4, init=start, refine=True, callback=lambda at: at.phase == "refine")
    assert result.inertia < 0.95 * site.kmeans(X, 4, init=start).inertia
    oracle.assert_same_partition(result.labels, np.arange(120) % 4)


@pytest.mark.only("cpu")
def test_the_deep_search_runs_to_its_end(site):
    X = topics(60, 100)
    result = site.kmeans(X, 7, init=X[:7], refine=True)
    oracle.assert_sound(X, result)
    assert result.inertia < site.kmeans(X, 7, init=X[:7]).inertia


@everywhere
def test_one_column_is_solved_exactly(site, rng):
    X = rng.normal(size=(200, 1)) * (rng.random((200, 1)) < 0.3)
    expected = kmeans(X, 5, refine=True).inertia
    assert site.kmeans(X, 5, refine=True).inertia == pytest.approx(expected, rel=1e-12)


@everywhere
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_default_finds_every_topic(site, metric):
    result = site.kmeans(topics(200, 4200, 10), 10, metric=metric)
    oracle.assert_same_partition(result.labels, np.arange(200) % 10)


@pytest.mark.only("cpu")
def test_empty_rows_do_not_draw_all_others_into_their_cluster(site):
    X = sp.hstack((topics(600, 600, 8), sp.csr_array((600, 4000))), "csr")
    X.data[X.indptr[300] :] = 0
    assert site.kmeans(X, 9).counts.min() > 20


@everywhere
@both_dtypes
@pytest.mark.parametrize(
    ("d", "k", "offset"), [(1, 2, 0), (40, 9, 0), (40, 9, 1e9), (300, 70, 0), (100, 20, 1000)]
)
def test_rows_next_to_a_bisector(site, rng, dtype, d, k, offset):
    centers = rng.normal(size=(k, d)) * (rng.random((k, d)) < 5 / d)
    centers[:, 0] += offset
    centers = centers.astype(dtype)
    X = near_ties(oracle.wide(centers), 200, rng).astype(dtype)
    labels, costs = site.assign(X, centers)
    oracle.assert_nearest(X, centers, labels)
    assert_allclose(costs, oracle.costs(X, centers, labels), rtol=max(np.finfo(dtype).eps, 1e-14))


@everywhere
@pytest.mark.parametrize("faint", [0, 1e-9, 1e-40, 1e-140])
def test_costs_of_rows_that_nearly_equal_their_centres(site, rng, faint):
    X = topics(20)
    centers = X + faint * rng.random(X.shape) * 10.0 ** -rng.integers(12, size=X.shape)
    labels, costs = site.assign(X, centers)
    assert_array_equal(labels, np.arange(20))
    assert_allclose(costs, oracle.costs(X, centers, labels), rtol=1e-14)


@everywhere
def test_the_lowest_index_wins_a_tie(site, rng):
    X = (rng.random((300, 60)) < 0.05).astype("float32")
    centers = np.concatenate((X[:40], X[:40] / 4, X[:40] / 4))
    assert_array_equal(site.assign(X, centers)[0], oracle.nearest(X, centers))


@everywhere
def test_rows_that_share_no_column_with_most_centres(site, rng):
    X = rng.choice([-1.0, 1.0], (300, 100)) * (rng.random((300, 100)) < 0.03)
    centers = np.pad(rng.choice([-1.0, 1.0], (20, 4)), ((0, 0), (0, 96)))
    centers = np.stack([np.roll(center, 3 * j) for j, center in enumerate(centers)])
    centers[5:9] *= 1 - 2.0**-46  # shorter by less than the filter can tell
    assert_array_equal(site.assign(X, centers)[0], oracle.nearest(X, centers))


@everywhere
@pytest.mark.parametrize("weights", [None, 0.1 + np.arange(300) % 7 / 3], ids=["plain", "weights"])
@pytest.mark.parametrize("offset", [1e4, 1e9])
def test_sums_do_not_cancel_under_an_offset(site, weights, offset):
    X = topics()
    X[:, 7] += offset
    result = site.kmeans(X, 8, init=X[:8], tol=0, sample_weight=weights)
    oracle.assert_sound(X, result, weights)
    oracle.assert_means(X, result.labels, result.centers, weights)
    assert_allclose(result.distortion, oracle.lloyd(X, X[:8], weights=weights)[2], rtol=1e-9)


@everywhere
@both_dtypes
def test_an_extreme_row_leaves_no_trace(site, dtype):
    X = topics(dtype=dtype)
    X[-2:, 9] = 1e20, 1.1e20
    result = site.kmeans(X, 2, init=[X[0], 1.91 * X[-1]], tol=0)
    assert result.counts.tolist() == [298, 2]
    oracle.assert_means(X, result.labels, result.centers)


@everywhere
@pytest.mark.parametrize(
    ("dtype", "power"),
    [("float32", 120), ("float32", -120), *(("float64", p) for p in (60, 900, -900))],
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_scale_changes_no_label(site, dtype, power, metric):
    X = topics(dtype=dtype)
    expected = site.kmeans(X, 6, metric=metric)
    assert_array_equal(site.kmeans(X * 2.0**power, 6, metric=metric).labels, expected.labels)


@everywhere
@pytest.mark.parametrize("init", ["auto", "k-means||"])
@pytest.mark.parametrize("n_distinct", [1, 4])
def test_fewer_distinct_rows_than_clusters(site, init, n_distinct):
    X = np.tile(np.concatenate((np.zeros((1, 4100)), topics(3, 4100)))[:n_distinct], (15, 1))
    with pytest.warns(RuntimeWarning, match=f"only {n_distinct} distinct"):
        result = site.kmeans(X, 6, init=init)
    assert result.inertia == 0
    assert_array_equal(result.centers[result.labels], X)


@everywhere
@pytest.mark.parametrize("seed", range(8))
def test_random_problems(site, seed):
    rng = np.random.default_rng(seed)
    n, d = int(rng.integers(30, 200)), int(rng.integers(8, 300))
    k, is_stored = int(rng.integers(1, 20)), rng.random((n, d)) < rng.choice([3 / d, 0.1, 1])
    X = rng.normal(size=(n, d)) * is_stored * 10 ** rng.uniform(-3, 3, d)
    X, weights = X.astype(["float32", "float64"][seed % 2]), rng.integers(5, size=n) / 3
    result = site.kmeans(X, k, sample_weight=weights, tol=0)
    oracle.assert_sound(X, result, weights)
    oracle.assert_means(X, result.labels, result.centers, weights)


@everywhere
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_is_named(site, metric, value):
    X = topics()
    X[250, 17] = value
    with pytest.raises(ValueError, match="row 250, column 17"):
        site.kmeans(X, 3, metric=metric)
    with pytest.raises(ValueError, match="row 250, column 17"):
        site.assign(X, X[:3], metric=metric)
    labels, _ = site.assign(X, X[:3], check_finite=False)
    assert labels[250] in range(3)
    oracle.assert_nearest(X[:250], X[:3], labels[:250])


@everywhere
@both_dtypes
def test_empty_rows_under_cosine_are_as_dense_rows_of_zeros(site, dtype):
    X = topics(dtype=dtype)
    X[[0, 150, 280]] = 0
    with pytest.warns(RuntimeWarning, match="zero in 3 of its rows"):
        result = site.kmeans(X, 5, init=X[1:6], metric="cosine")
    with pytest.warns(RuntimeWarning, match="zero in 3 of its rows"):
        expected = kmeans(X, 5, init=X[1:6], metric="cosine")
    labels, costs = site.assign(X, result.centers, metric="cosine")
    assert_array_equal([result.labels, labels], [expected.labels] * 2)
    assert_allclose([result.inertia, costs.sum(dtype=float)], expected.inertia, rtol=1e-6)


@everywhere
def test_a_no_data_value_changes_nothing_for_the_other_rows(site):
    X = 1e-3 * topics()
    plain = site.kmeans(X, 5, init=X[:5], tol=0)
    far = np.finfo(float).min * np.eye(1, X.shape[1])
    result = site.kmeans(np.r_[X, far], 6, init=np.r_[X[:5], far], tol=0)
    assert_array_equal(result.labels, [*plain.labels, 5])
    assert_allclose(result.inertia, plain.inertia)
    assert_array_equal(site.assign(np.r_[X, far], result.centers)[0], result.labels)
    assert_array_equal(site.assign(np.r_[X, far], plain.centers)[0], [*plain.labels, 0])


def test_results_on_a_gpu_stay_there(machine, monkeypatch):
    import cupy

    cupyx_standin.install(monkeypatch)
    X = topics(3000)
    with cupy.cuda.Device(1):
        rows = sparse.fetched(sp.csr_matrix(X), cupy.asarray).tocoo()
    result = kmeans(rows, 5, random_state=0)
    assert (result.device, result.centers.device.id, result.labels.device.id) == ("cuda:1", 1, 1)
    assert max(machine.reads) <= 12**2  # a table of merges
    from_host = kmeans(sp.csr_array(X), 5, random_state=0, device="cuda")
    assert (from_host.device, type(from_host.centers)) == ("cuda:0", np.ndarray)
    assert_array_equal(from_host.labels, to_host(result.labels))


def _untidy(X):
    """Every value as two halves, in no order, beside stored zeros."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    values = np.stack((X[rows, columns] / 2, 0 * rows, X[rows, columns] / 2), axis=1).ravel()
    columns = np.stack((columns, 0 * rows, columns), axis=1).ravel()
    return sp.csr_array((values, columns, 3 * np.searchsorted(rows, range(len(X) + 1))), X.shape)


def _strided_and_frozen(X):
    X = sp.csr_array(X)
    X.data, X.indices = np.repeat(X.data, 2)[::2], np.repeat(X.indices, 2).astype("int64")[::2]
    X.indptr = X.indptr.astype("int64")
    X.data.flags.writeable = X.indices.flags.writeable = X.indptr.flags.writeable = False
    return X


FORMS = [sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.lil_array, sp.dok_array, sp.bsr_array]


@pytest.mark.parametrize("form", [*FORMS, _untidy, _strided_and_frozen])
def test_any_form_gives_the_same_labels_and_is_left_alone(form):
    X = topics(600)
    given, twin = form(X), form(X)
    result = kmeans(given, 5, init=X[:5], metric="cosine")
    assert (result.engine, type(result.centers)) == ("cpu", np.ndarray)
    assert_array_equal(result.labels, kmeans(X, 5, init=X[:5], metric="cosine").labels)
    assert given.nnz == twin.nnz
    assert_array_equal(given.tocoo().data, twin.tocoo().data)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "longdouble"])
def test_any_dtype_gives_what_the_dense_rows_give(dtype):
    X = (50 * topics()).astype(dtype)
    start = np.stack([X[j::5].mean(axis=0) for j in range(5)])
    result, expected = kmeans(sp.csr_array(X), 5, init=start), kmeans(X, 5, init=start)
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.centers, expected.centers, rtol=1e-6, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (sp.csr_array(np.eye(3) * 1j), "complex"),
        (sp.csr_array((0, 3)), "no rows|shape"),
        (sp.coo_array(np.ones(3)), "shape"),
        (sp.csr_array(([1.0, 2], [0, 7], [0, 1, 2]), (2, 3)), "3 columns.* 0 to 7"),
        (sp.csc_array(([1.0, 2], [0, 7], [0, 1, 2]), (3, 2)), "3 rows.* 0 to 7"),
        (sp.csr_array(([1.0, 2], [0, 1], [0, 2, 1, 2]), (3, 2)), "indptr that does not rise"),
        (sp.csc_array(([1.0, 2], [0, 1], [0, 9, 1, 2]), (2, 3)), "indptr that does not rise"),
    ],
)
def test_bad_matrices(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kmeans(X, 1)


def _wide(n, d, m):
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(n), m), rng.integers(d, size=n * m)
    return sp.coo_array((rng.random(n * m, np.float32), places), (n, d)).tocsr()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"init": "k-means||", "engine": "portable"},
        {"init": "random", "engine": "portable", "metric": "cosine"},
        {"init": np.arange(4)[:, None] + np.ones(5000)},
    ],
    ids=["default", "cosine", "parallel", "portable", "empty clusters"],
)
def test_a_fit_stays_within_the_least_limit(options):
    X = sp.vstack((_wide(18_000, 5000, 3), _wide(2000, 5000, 150)), "csr")
    options = {"random_state": 0, "max_iter": 3, **options}
    expected, limit = kmeans(X, 4, **options), least_limit(kmeans, X, 4, **options)
    used, result = working_bytes(kmeans, X, 4, memory_limit=limit, **options)
    assert used <= limit < X.shape[0] * X.shape[1] / 2
    assert_array_equal(result.labels, expected.labels)


def test_a_long_row_that_fills_a_sample_is_held_once():
    X = sp.vstack((_wide(3000, 100_000, 5), np.ones((1, 100_000), "float32")), "csr")
    kmeans(X[:100], 3)  # Numba compiles
    used, _ = working_bytes(kmeans, X, 3, random_state=0)
    assert used < 100e6


def test_chunks_are_bounded_in_rows_and_in_values():
    X = sp.csr_array(np.arange(12) < np.array([0, 0, 0, 0, 1, 12, 3, 3, 0, 1])[:, None])
    assert sparse.edges(X, 3) == [0, 3, 5, 6, 9, 10]


def test_the_statistics_follow_centres_that_creep_jump_and_coincide(rng):
    X, weights = topics(2000, 100, 8), rng.random(2000) * (rng.random(2000) < 0.8)
    X[:, 3] += 1e6
    weights[:20] = 1e12  # a cluster that these leave must not keep their rounding
    weights /= 1e12
    engine = compiled.CompiledSparseEngine(
        Data(X, None, np, "cpu", np.float64, np.float64).subset(sp.csr_array(X), weights)
    )
    centers = oracle.means(X, np.arange(2000) % 8)
    for size in (0, 0.1, 0.1, 0.3, 0.01, 0, 1e-3, 1, 0.1, 0.1):
        centers = centers + rng.normal(0, size, centers.shape)
        centers[7] = centers[7 if size else 0]
        stats, labels = engine.update_labels(centers), oracle.nearest(X, centers)
        shares, gaps = (labels == np.arange(8)[:, None]) * weights, X - stats.anchors[labels]
        assert_array_equal(engine.labels, labels)
        assert_array_equal(stats.members, np.count_nonzero(shares, axis=1))
        assert_allclose(stats.weights, shares.sum(axis=1), rtol=1e-12)
        assert_allclose(stats.scatter, shares @ (gaps**2).sum(axis=1), rtol=1e-11)
        assert (np.abs(stats.offsets - shares @ gaps) <= 1e-11 * stats.weights[:, None]).all()


@both_dtypes
def test_the_number_of_threads_changes_no_bit(monkeypatch, dtype):
    X, results = sp.csr_array(topics(3000, dtype=dtype)), []
    for threads in (1, 3):
        monkeypatch.setattr(compiled, "threads_for", lambda work, threads=threads: threads)
        results.append(kmeans(X, 70, random_state=0, max_iter=4))
    oracle.assert_same_bits(*results)


def test_a_tiny_job_does_not_import_numba():
    code = """
        import sys, scipy.sparse, xpkmeans
        xpkmeans.kmeans(scipy.sparse.eye_array(30), 3)
        print("numba" in sys.modules)
    """
    assert fresh.python("-c", code).stdout.strip() == "False"


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_table_of_distances_among_sparse_rows(offset):
    X, some = topics(), np.arange(0, 300, 7)
    X[:, 7] += offset
    rows = sp.csr_array(X)
    points = SparsePoints(Data(rows, None, np, "cpu", np.float64, np.float64), rows)
    expected = oracle.squared_distances(X[some], X)
    assert_allclose(points.distances_among(some), expected, atol=1e-11 * expected.max())
