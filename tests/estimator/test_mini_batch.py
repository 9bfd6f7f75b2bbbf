"""`MiniBatchKMeans`. What it shares with `KMeans` is in test_estimator.py."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
from backends import cupy_standin
from files import Reader, as_hdf5, as_memmap, as_zarr
from limits import least_limit
from numpy.testing import assert_allclose, assert_array_equal
from samples import DATA, blobs, column
from sklearn.exceptions import NotFittedError

from xpkmeans import MiniBatchKMeans, kmeans
from xpkmeans._ops.namespace import to_host

X = blobs(400)
BATCHES = np.split(X, 8)
metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def model(k=4, **options):
    return MiniBatchKMeans(k, **{"random_state": 0, "batch_size": 50, "max_iter": 2} | options)


def fed(estimator, batches, weights=None):
    for batch, weight in zip(batches, weights or [None] * len(batches), strict=True):
        estimator.partial_fit(batch, sample_weight=weight)
    return estimator


def assert_same_bits(found, expected):
    for name in ("cluster_centers_", "labels_"):
        assert_array_equal(*(to_host(getattr(m, name)) for m in (found, expected)), strict=True)
    assert (found.inertia_, found.n_steps_) == (expected.inertia_, expected.n_steps_)


def assert_sound(rows, fitted, weights=1):
    centers, labels = to_host(fitted.cluster_centers_), to_host(fitted.labels_)
    oracle.assert_nearest(rows, centers, labels)
    assert_allclose(fitted.inertia_, oracle.inertia(rows, centers, labels, weights), rtol=1e-11)


def test_batches_agree_with_scikit_learn_from_the_same_start(backend, rng):
    options = {"init": X[:4], "n_init": 1, "reassignment_ratio": 0}
    weights = [None, 1e3, *(rng.random((6, 50)) * 10 ** rng.uniform(-3, 5, (6, 1)))]
    theirs = fed(sklearn.cluster.MiniBatchKMeans(4, **options), BATCHES, weights)
    ours = fed(model(**options, **backend.options), list(map(backend.put, BATCHES)), weights)
    assert_allclose(to_host(ours.cluster_centers_), theirs.cluster_centers_, atol=1e-12)
    assert_array_equal(to_host(ours.labels_), theirs.labels_)
    assert (ours.n_steps_, ours.inertia_) == (8, pytest.approx(theirs.inertia_))


@metrics
@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_backend_gives_one_fit(backend, metric, is_weighted, rng):
    weights = rng.random(400) if is_weighted else None
    options = {"metric": metric, "reassignment_ratio": 0.7, "max_iter": 1}
    expected = model(6, engine="portable", **options).fit(X, None, weights)
    found = model(6, **backend.options, **options).fit(backend.put(X), None, weights)
    assert_allclose(to_host(found.cluster_centers_), expected.cluster_centers_, atol=1e-12)
    assert_array_equal(to_host(found.labels_), expected.labels_)
    assert found.inertia_ == pytest.approx(expected.inertia_)


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_end_labelled_and_with_no_empty_cluster(seed):
    rng = np.random.default_rng(seed)
    n, d, k, size = rng.integers([40, 1, 1, 1], [300, 9, 20, 80]).tolist()
    rows = blobs(n, d, dtype=rng.choice(["float32", "float64"]), seed=seed)
    weights = rng.integers(0, 4, n)
    init = ["auto", "random", "k-means||", "nearest-mean", np.full((k, d), 50)][seed % 5]
    fitted = model(k, init=init, batch_size=size, max_iter=1).fit(rows, None, weights)
    assert fitted.cluster_centers_.dtype == rows.dtype
    assert_sound(rows, fitted, weights)
    assert np.bincount(fitted.labels_, weights, k).all()


def test_too_few_distinct_rows_are_warned_of():
    with pytest.warns(RuntimeWarning, match="only 3 distinct rows"):
        assert model(5).fit(X[np.arange(300) % 3]).inertia_ == 0


def test_the_default_fit_comes_close_to_the_full_one():
    rows = blobs(20_000, 8, 30, spread=0.05)
    best = kmeans(rows, 30, random_state=0).inertia
    fitted = MiniBatchKMeans(30, random_state=0).fit(rows)
    assert fitted.inertia_ < 1.01 * best
    assert fitted.n_iter_ == -(-fitted.n_steps_ * 1024 // 20_000) < 20


@pytest.mark.parametrize("compute_labels", [True, False])
def test_a_colour_that_the_sample_lacks_is_kept(compute_labels):
    colours = np.array([[200, 10, 10], [10, 10, 200], [10, 200, 10]], "uint8")
    pixels = colours[np.random.default_rng(0).choice(3, 500_000, p=[0.6, 0.3999, 0.0001])]
    for seed in range(20):
        fitted = MiniBatchKMeans(3, random_state=seed, compute_labels=compute_labels).fit(pixels)
        assert sorted(fitted.cluster_centers_.tolist()) == sorted(colours.tolist())
        assert fitted.inertia_ == 0


@pytest.mark.parametrize("n", [2, 50])
def test_a_new_model_goes_on_from_centres_that_were_set(n):
    started = model()
    started.cluster_centers_ = X[:4] + 0.1
    labels = oracle.nearest(X[:n], started.cluster_centers_)
    expected = [X[:n][labels == j].mean(axis=0) if j in labels else X[j] + 0.1 for j in range(4)]
    assert_allclose(
        started.set_params(reassignment_ratio=0).partial_fit(X[:n]).cluster_centers_, expected
    )
    assert (started.n_features_in_, started.partial_fit(X).n_steps_) == (3, 2)


@pytest.mark.parametrize(
    ("batch", "weights"), [(X[:9], np.zeros(9)), (X[:9], 0), (X[:0], None), (0 * X[:9], None)]
)
def test_a_later_batch_that_has_no_say_changes_nothing(batch, weights):
    fitted = fed(model(metric="cosine"), BATCHES[:2])
    before = pickle.dumps(fitted)
    assert pickle.dumps(fitted.partial_fit(batch, sample_weight=weights)) == before


@pytest.mark.only("cpu", "streamed", "cupy-standin")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_rows_of_zeros_under_cosine(backend, method):
    is_zero, fitted = np.arange(400) % 8 == 3, model(metric="cosine", **backend.options)
    rows = backend.put(X * ~is_zero[:, None])
    with pytest.warns(RuntimeWarning, match="zero in 50 of its rows") as warnings:
        getattr(fitted, method)(rows)
    table, labels = to_host(fitted.transform(rows)), to_host(fitted.labels_)
    assert len(warnings) == 1
    assert (table[is_zero] == 1).all()
    assert_array_equal(labels, table.argmin(axis=1))
    assert_array_equal(labels, to_host(fitted.predict(rows)))
    assert_allclose([fitted.inertia_, -fitted.score(rows)], table.min(axis=1).sum())
    assert fitted.score(np.zeros((5, 3)), sample_weight=2) == -10


def test_rows_are_drawn_by_weight():
    rows, weights = column(*[0, 10, 1e6] * 1000), [3, 1, 0] * 1000
    fitted = model(1, batch_size=500, max_iter=10).fit(rows, None, weights)
    assert fitted.cluster_centers_.item() == pytest.approx(2.5, abs=0.3)


def test_the_rules_that_stop_a_fit():
    def steps(rows=X, **options):
        return model(**{"max_iter": 20, "max_no_improvement": None} | options).fit(rows).n_steps_

    assert steps() == 20 * 400 // 50
    assert steps(max_no_improvement=0) < steps(max_no_improvement=10) < steps()
    assert 2 == steps(tol=10) < steps(tol=1e-2) == steps(1024 * X, tol=1e-2) < steps()


def test_the_best_start_is_run():
    starts = [X[:4] + 9, X[:4], X[:4] - 9]

    def init(rows, k, random_state):
        assert (rows.shape, type(random_state)) == ((150, 3), np.random.RandomState)
        return starts.pop()

    assert_same_bits(model(init=init).fit(X), model(init=X[:4]).fit(X))
    assert not starts


def test_too_small_a_sample_is_enlarged():
    with pytest.warns(RuntimeWarning, match="init_size=2 is below n_clusters=4; using 12"):
        assert_same_bits(model(init_size=2).fit(X), model(init_size=12).fit(X))


def test_without_labels_the_inertia_is_an_estimate():
    rows = blobs(4000)
    labelled = model(batch_size=400, max_iter=5).fit(rows, None, 1000)
    inertia, centers = labelled.inertia_, labelled.cluster_centers_
    unlabelled = labelled.set_params(compute_labels=False).fit(rows, None, 1000)
    assert_array_equal(unlabelled.cluster_centers_, centers)
    assert unlabelled.inertia_ == pytest.approx(inertia, rel=0.05)
    assert not hasattr(unlabelled, "labels_")
    assert_array_equal(unlabelled.fit_predict(rows, None, 1000), oracle.nearest(rows, centers))


def test_parameters_may_be_narrow_numpy_integers():
    sizes = {"n_clusters": 4, "batch_size": 100, "max_iter": 100, "init_size": 120}
    narrow = {name: np.int8(value) for name, value in sizes.items()}
    assert_same_bits(*(model().set_params(**given).fit(X) for given in (narrow, sizes)))


def test_verbose_prints_each_step(capsys):
    assert model(verbose=1).fit(X).n_steps_ == len(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize(("ratio", "n_used"), [(0, 3), (0.01, 4), (5, 4)])
def test_a_centre_that_wins_nothing_is_moved(ratio, n_used):
    start = np.r_[X[:3], [[99, 99, 99]]]
    fitted = fed(model(init=start, reassignment_ratio=ratio), BATCHES)
    assert (np.abs(fitted.cluster_centers_).max(axis=1) < 9).sum() == n_used


def test_a_centre_is_the_mean_of_all_its_rows_in_float32_too():
    """The later steps are each below the rounding of the centre."""
    fitted = model(1).partial_fit(column(2**20, dtype="float32"), None, 2000)
    fed(fitted, [column(2**20 + 100, dtype="float32")] * 500)
    assert fitted.cluster_centers_.item() == 2**20 + 20


def test_a_spherical_centre_is_the_direction_of_all_its_rows():
    rows = X - X.mean(axis=0) + 0.1
    total = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).sum(axis=0)
    fitted = fed(model(1, metric="cosine"), np.split(rows, 8))
    assert_allclose(fitted.cluster_centers_[0], total / np.linalg.norm(total))


def test_a_far_start_does_not_blur_the_mean(backend):
    fitted = model(1, init=[[1e30] * 3], **backend.options).partial_fit(backend.put(X))
    assert_allclose(to_host(fitted.cluster_centers_)[0], X.mean(axis=0), rtol=1e-12)


@pytest.mark.parametrize(("factor", "weight"), [(2.0**600, 2.0**-1000), (2.0**-600, 2.0**1020)])
def test_any_scale_of_rows_and_weights(factor, weight):
    expected = fed(model().fit(X, None, 0.5), BATCHES, [0.5] * 8)
    found = model().fit(X * factor, None, weight)
    fed(found, [batch * factor for batch in BATCHES], [weight] * 8)
    assert_allclose(found.cluster_centers_ / factor, expected.cluster_centers_)


def test_a_batch_leaves_far_centres_alone():
    fitted = model(2).partial_fit(column(0, 1e300))
    fed(fitted, [column(3), column(6, dtype="float32")])
    assert sorted(fitted.cluster_centers_[:, 0]) == [3, 1e300]


def test_batches_go_on_from_a_fit_and_from_centres_that_were_set():
    fitted = model(1, batch_size=4, max_iter=1).fit(column(1, 1, 1, 1), None, 3)
    assert fitted.partial_fit([[14]]).cluster_centers_.item() == pytest.approx(2)
    fitted.cluster_centers_ = column(100)
    assert fitted.partial_fit([[114]]).cluster_centers_.item() == pytest.approx(101)
    assert fitted.n_steps_ == 3


@metrics
def test_sparse_batches_give_the_dense_model(metric):
    batches = [np.where(batch < 0.3, 0, batch) + np.eye(1, 3) for batch in BATCHES]
    found, expected = (
        fed(model(metric=metric, reassignment_ratio=0.7), list(map(store, batches)))
        for store in (scipy.sparse.csr_array, np.asarray)
    )
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)


@metrics
@pytest.mark.parametrize("store", [as_memmap, as_zarr, as_hdf5])
def test_a_file_gives_the_in_memory_fit(tmp_path, store, metric):
    rows = blobs(20_000, 5).astype(">f8")
    stored, fitted = store(rows, tmp_path), model(batch_size=2000, max_iter=1, metric=metric)
    expected = fitted.fit(rows).cluster_centers_
    limit = least_limit(lambda **limit: fitted.set_params(**limit).fit(stored))
    assert_array_equal(fitted.set_params(memory_limit=limit).fit(stored).cluster_centers_, expected)


@pytest.mark.parametrize(
    ("store", "device"), [(np.asarray, "cuda"), (Reader, "cuda"), (scipy.sparse.csr_array, "cpu")]
)
def test_rows_beyond_the_limit_go_to_the_device_in_batches(machine, store, device, rng):
    rows, weights = blobs(20_000, 5), rng.random(20_000)
    fitted = model(batch_size=2000, max_iter=1)
    expected = fitted.fit(rows, None, weights).cluster_centers_
    fitted.set_params(device=device)
    limit = least_limit(lambda **limit: fitted.set_params(**limit).fit(store(rows), None, weights))
    fitted.set_params(memory_limit=limit).fit(store(rows), None, weights)
    assert_allclose(fitted.cluster_centers_, expected, atol=1e-12, strict=True)
    assert_sound(rows, fitted, weights)


def test_many_batches_share_a_pass_over_a_file():
    rows = blobs(200_000, 64, dtype="float32")
    reader = Reader(rows)
    options = {"batch_size": 1000, "max_iter": 1, "max_no_improvement": None}
    fitted = model(**options, memory_limit=1 << 27).fit(reader)
    assert fitted.n_steps_ == 200
    assert 3 * len(rows) < reader.n_rows < 12 * len(rows)
    assert_array_equal(fitted.cluster_centers_, model(**options).fit(rows).cluster_centers_)


def spoilt(value):
    rows = BATCHES[1].copy()
    rows[7] = value
    return rows


@pytest.mark.parametrize("n_before", [0, 3])
@pytest.mark.parametrize(
    ("batch", "weights", "message"),
    [
        (spoilt(np.nan), None, "X holds nan in row 7"),
        (pd.DataFrame(spoilt(np.inf)), None, "X holds inf in row 7"),
        (BATCHES[1], -1, "sample_weight is -1.0 in row 0"),
        (BATCHES[1], [1, 2], "sample_weight has shape"),
    ],
)
def test_a_bad_batch_leaves_the_model_as_it_was(n_before, batch, weights, message):
    fitted = fed(model(metric="cosine"), BATCHES[:n_before])
    before = pickle.dumps(fitted)
    with pytest.raises(ValueError, match=message):
        fitted.partial_fit(batch, sample_weight=weights)
    assert pickle.dumps(fitted) == before
    if not n_before:
        with pytest.raises(NotFittedError):
            fitted.predict(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 401),
        ("init", "best"),
        ("init", X[:3]),
        ("init", np.full((4, 3), np.nan)),
        ("max_iter", 0),
        ("batch_size", 0.5),
        ("compute_labels", "no"),
        ("tol", -1),
        ("max_no_improvement", -1),
        ("init_size", 0),
        ("n_init", "many"),
        ("reassignment_ratio", np.nan),
        ("metric", "manhattan"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        model().set_params(**{name: value}).fit(X)


def test_the_number_of_clusters_cannot_change_between_batches():
    with pytest.raises(ValueError, match="n_clusters is 5, but the earlier batches had 4"):
        model().partial_fit(X).set_params(n_clusters=5).partial_fit(X)


@metrics
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_pickle_between_batches_resumes_to_the_same_bits(backend, metric, dtype):
    batches = [backend.put(batch.astype(dtype)) for batch in BATCHES[:4]]
    options = {"metric": metric, "random_state": None, "reassignment_ratio": 0.9}
    fitted = fed(model(6, **options, **backend.options), batches[:1])
    resumed = pickle.loads(pickle.dumps(fitted))
    assert_same_bits(fed(resumed, batches[1:]), fed(fitted, batches[1:]))


def test_a_pickle_from_a_gpu_resumes_without_one(request):
    with cupy_standin.installed() as machine:
        import cupy

        fitted = model(device="cuda").partial_fit(BATCHES[0])
        n_reads = len(machine.reads)
        assert fitted.partial_fit(BATCHES[1]).n_steps_ == 2
        assert len(machine.reads) > n_reads
        stored = pickle.dumps(fitted.partial_fit(cupy.asarray(BATCHES[2])))
        fed(fitted.set_params(device="cpu"), BATCHES[3:])
    request.getfixturevalue("no_cupy")
    assert_same_bits(fed(pickle.loads(stored), BATCHES[3:]), fitted)


def test_a_stored_model_of_format_2_opens_whole_and_resumes():
    """It has seen 0, 1, 1 and 10, 12, in float32, on a GPU."""
    fitted = pickle.loads((DATA / "mini_batch_format_2.pickle").read_bytes())
    assert fitted.get_params().keys() == MiniBatchKMeans().get_params().keys()
    assert (fitted.device, fitted.n_steps_, fitted.labels_.tolist()) == ("cuda", 2, [0, 1])
    fitted.partial_fit(column(2, 17))
    assert_allclose(fitted.cluster_centers_, [[1], [13]], rtol=1e-14)
