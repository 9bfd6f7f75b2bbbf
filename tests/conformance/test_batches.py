"""Each problem of a batch equals its own single fit, however the problems share the machine."""

import signal
import threading
import tracemalloc

import numpy as np
import oracle
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, near_ties

import xpkmeans
from xpkmeans._api import batched as _batched
from xpkmeans._api import scheduling
from xpkmeans._engines.portable import engine as portable
from xpkmeans._ops.namespace import to_host
from xpkmeans._ops.scatter import scatter_add

QUICK = ("cpu", "numpy", "tiny", "cupy-standin", "cupy", "cuda")

pytestmark = pytest.mark.batches


@pytest.fixture(autouse=True)
def _cpu_threads_at_any_size(request, monkeypatch):
    if "backend" in request.fixturenames and request.node.callspec.params["backend"] == "cpu":
        monkeypatch.setattr(scheduling, "_SMALL_WORK", 0)
        monkeypatch.setattr("xpkmeans._engines.cpu.engine.OVERLAP_WORK", 0)


def problems(b=3, n=60, d=3, dtype="float64"):
    return np.stack([blobs(n, d, dtype=dtype, seed=p) for p in range(b)])


def fit_batch(backend, X, k, **options):
    options = {"random_state": 7} | backend.options | options
    result = xpkmeans.kmeans_batched(backend.put(X), k, **options)
    assert (result.engine, result.device) == (backend.engine, backend.device)
    return result.to_numpy()


def assert_like_single_fits(backend, X, k, init="auto", sample_weight=None, **options):
    batch = fit_batch(backend, X, k, init=init, sample_weight=sample_weight, **options)
    for p, rows in enumerate(X):
        own = {
            "init": init if isinstance(init, str) else init[p],
            "sample_weight": None if sample_weight is None else sample_weight[p],
            "random_state": 7 + p,
        }
        if backend.engine == "cpu":
            oracle.assert_same_bits(batch.problem(p), backend.kmeans(rows, k, **own, **options))
        single = xpkmeans.kmeans(rows, k, device="cpu", engine="portable", **own, **options)
        assert_same(batch.problem(p), single)
    return batch


def assert_same(result, single):
    for field in ("labels", "counts", "n_iter", "converged", "n_relocated"):
        assert_array_equal(getattr(result, field), getattr(single, field), field, strict=True)
    error = 64 * np.finfo(single.centers.dtype).eps * np.abs(single.centers).max()
    assert_allclose(result.centers, single.centers, rtol=0, atol=error, strict=True)
    assert_allclose(result.distortion, single.distortion, rtol=1e-9)
    assert_allclose(result.inertia, single.inertia, rtol=1e-9)


def test_problems_stop_separately_for_every_reason(backend):
    X = problems(5, dtype="float32")
    X[0] += 100 * (np.arange(60) % 4)[:, None]  # no label changes after the first iteration
    result = assert_like_single_fits(backend, X, 4, X[:, :4], max_iter=4, tol=0.03)
    assert len(set(result.n_iter)) == 3
    assert set(result.converged) == {False, True}


@pytest.mark.only(*QUICK, "strict")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_init": 3, "init": "random", "tol": 0},
        {"n_init": 2, "init": "k-means||"},
        {"init": "farthest-mean", "on_empty": "split"},
        {"metric": "cosine"},
    ],
    ids=str,
)
def test_options(backend, options):
    assert_like_single_fits(backend, problems(), 6, **options)


@pytest.mark.only("cpu", "numpy")
@pytest.mark.parametrize("d", [1, 2])
def test_deep_refinement(backend, d):
    X = problems(2, 40, d)
    assert_like_single_fits(backend, X, 5, X[:, :5], refine=True)


@pytest.mark.only("cuda-interpreted")
def test_seeding_and_refinement_beside_the_stacked_kernels(backend):
    assert_like_single_fits(backend, problems(2, 30), 3, tol=0.5)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
@pytest.mark.only(*QUICK)
def test_dtypes_and_strides(backend, dtype):
    vectors = (blobs(80, 12) * 30 + 100).astype(dtype)
    X = vectors.reshape(80, 4, 3).swapaxes(0, 1)
    assert_like_single_fits(backend, X, 4, X[:, :4] + np.arange(4)[:, None] / 7.1)


def test_each_problem_has_its_own_weights(backend, rng):
    weights = rng.random((4, 60)) * [[1e-300], [1e250], [1], [1]]
    weights[2], weights[3] = 1, np.arange(60) < 40
    assert_like_single_fits(backend, problems(4), 4, "random", weights, max_iter=2)


@pytest.mark.parametrize(
    ("dtype", "scales", "offsets"),
    [
        ("float32", [1e-30, 1, 1e30], [0, 1e4, -1e32]),
        ("float64", [1e-200, 1, 1e-30, 1e30, 1e200], [0, 1e5, 0, 0, 0]),
    ],
)
def test_problems_of_wildly_different_sizes(backend, dtype, scales, offsets):
    X = problems(len(scales)) * np.reshape(scales, (-1, 1, 1)) + np.reshape(offsets, (-1, 1, 1))
    X = X.astype(dtype)
    result = assert_like_single_fits(backend, X, 4, X[:, :4], max_iter=2)
    assert_array_equal(backend.assign(X, result.centers)[0], result.labels, strict=True)


def test_repairs_and_retakes_in_some_problems(backend):
    X = problems(4)
    X[3] = X[3] / 1e6 + 100 * (np.arange(60) % 4)[:, None]
    init = X[:, :4].copy()
    init[1, 2] = init[1, 0]  # leaves a cluster empty
    init[3] += 10  # far beside the clusters' spread
    result = assert_like_single_fits(backend, X, 4, init, max_iter=3)
    assert result.n_relocated.tolist() == [0, 1, 0, 0]


def test_a_start_so_far_that_its_moments_cancel(backend):
    X = problems(2)
    result = fit_batch(backend, X, 1, init=[[[0, 0, 0]], [[1e20, 0, 0]]], max_iter=1)
    assert_allclose(result.centers[:, 0], X.mean(axis=1), rtol=1e-14)


@pytest.mark.only(*QUICK)
@pytest.mark.parametrize("seed", range(6))
def test_random_batches(backend, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy((12, rng.integers(12, 30), rng.integers(1, 4)))
    init = rng.normal(size=(12, 6, X.shape[2]))
    assert_like_single_fits(backend, X, 6, init, max_iter=int(rng.choice([1, 2, 300])))


@pytest.mark.parametrize(("d", "k"), [(2, 3), (20, 70)])
def test_assign_decides_close_rows_by_their_own_centres(backend, rng, d, k):
    centers = rng.normal([[[0]], [[1000]], [[5]]], size=(3, k, d))
    X = np.stack([near_ties(own[:2], 70, rng) for own in centers])
    X[1, 5:] = centers[1, 0]  # problems differ in their number of close rows
    labels, costs = backend.assign(X, centers)
    for p in range(3):
        assert_array_equal(labels[p], oracle.nearest(X[p], centers[p]))
        assert_allclose(costs[p], oracle.costs(X[p], centers[p], labels[p]), rtol=1e-14)


@pytest.mark.only("cuda-interpreted", "cuda")
def test_close_rows_of_a_stack_in_several_batches(backend, rng, monkeypatch):
    monkeypatch.setattr("xpkmeans._engines.cuda.tiles.marks_shape", lambda n, width, k: (50, 2))
    X = rng.normal(size=(2, 60, 2))
    centers = np.tile(X[:, :5], (1, 2, 1))  # so every row is close
    assert_array_equal(backend.assign(X, centers)[0], list(map(oracle.nearest, X, centers)))


@pytest.mark.only(*QUICK)
def test_assign_by_cosine_and_unchecked(backend):
    X = problems(dtype="float32")
    centers = X[:, :5].copy()
    X[1, 9] = np.nan
    for metric in ("cosine", "euclidean"):
        options = {"metric": metric, "check_finite": False}
        found = backend.assign(X, centers, **options)
        for p in range(3):
            for ours, single in zip(
                found, backend.assign(X[p], centers[p], **options), strict=True
            ):
                assert_array_equal(ours[p, 10:], single[10:], strict=True)


@pytest.mark.only("numpy", "cupy-standin", "cupy")
@pytest.mark.parametrize("chunk", [200, 1000])
def test_chunks_within_a_problem_and_across_several(backend, monkeypatch, chunk):
    monkeypatch.setattr(portable, "_HOST_CHUNK", chunk)
    monkeypatch.setattr(portable, "_DEVICE_CHUNK", chunk)
    X = problems(5)
    assert_like_single_fits(backend, X, 4, X[:, :4])


@pytest.mark.only("strict", "torch")
@pytest.mark.parametrize("n", [1, 2, 777])
def test_sums_by_many_labels(backend, rng, n):
    labels, values = rng.integers(1, 9, n, "int32") * 200, rng.normal(size=(n, 2))
    found = scatter_add(backend.put(labels), backend.put(values), 2000)
    assert_allclose(to_host(found), (labels == np.arange(2000)[:, None]) @ values, atol=1e-13)


@pytest.mark.parametrize("b", [1, 3])
def test_like_in_like_out(backend, b):
    X = backend.put(problems(b, 10))
    result = xpkmeans.kmeans_batched(X, 2, init=X[:, :2, :], max_iter=1, **backend.options)
    assigned = backend.native_assign(X, result.centers)
    for array in (result.centers, result.labels, result.counts, result.membership(), *assigned):
        assert (type(array), array.device, array.shape[0]) == (type(X), X.device, b)


@pytest.mark.needs("strict")
def test_a_device_without_float64(rng):
    import array_api_strict as xp

    X = problems(4, dtype="float32") * np.float32([1, 1e3, 1e-25, 1])[:, None, None]
    rows, weights = xp.asarray(X, device=xp.Device("no_float64")), rng.random((4, 60))
    result = xpkmeans.kmeans_batched(rows, 4, init=X[:, :4], sample_weight=weights, tol=0)
    assert_array_equal(to_host(xpkmeans.assign(rows, result.centers)[0]), to_host(result.labels))
    for p in range(4):
        single = xpkmeans.kmeans(X[p], 4, init=X[p, :4], sample_weight=weights[p], tol=0)
        assert_array_equal(result.to_numpy().labels[p], single.labels)
        assert_allclose(result.inertia[p], single.inertia, rtol=1e-5)


@pytest.mark.needs("strict")
def test_centres_keep_their_bits_once_no_label_changes():
    import array_api_strict as xp

    # Without float64, means about new anchors would round differently.
    X, steps = problems(6, dtype="float32") - 0.5, []
    rows = xp.asarray(X, device=xp.Device("no_float64"))
    result = xpkmeans.kmeans_batched(rows, 4, init=X[:, :4], tol=0, callback=steps.append)
    for p, centers in enumerate(to_host(result.centers)):
        labelled_by = [step.centers for step in steps if step.problem == p][-2]
        assert_array_equal(centers, to_host(labelled_by))


def test_memory_maps_and_lists(tmp_path):
    X = problems()
    np.save(tmp_path / "X.npy", X)
    expected = xpkmeans.kmeans_batched(X, 4, random_state=0)
    for rows in (np.load(tmp_path / "X.npy", mmap_mode="r"), X.tolist(), np.asfortranarray(X)):
        oracle.assert_same_bits(
            xpkmeans.kmeans_batched(rows, 4, random_state=0).problem(2), expected.problem(2)
        )


@pytest.mark.needs("jax")
@pytest.mark.parametrize("n", [20, 3000])
def test_jax_arrays(n):
    import jax

    X = problems(3, n, dtype="float32")
    result = xpkmeans.kmeans_batched(jax.numpy.asarray(X), 4, random_state=0)
    assert isinstance(result.labels, jax.Array)
    assert_array_equal(result.labels, xpkmeans.kmeans_batched(X, 4, random_state=0).labels)


@pytest.mark.only(*QUICK)
def test_the_callback_ends_one_problem_on_the_callers_thread(backend):
    X, steps = problems(), []

    def watch(step):
        assert threading.current_thread() is threading.main_thread()
        steps.append(step)
        return step.problem == 1

    options = {"init": "random", "n_init": 2, "callback": watch}
    result = fit_batch(backend, X, 5, **options)
    batched, steps = steps, []
    assert [step.problem for step in batched].count(1) == 1
    assert result.converged.tolist() == [True, False, True]
    oracle.assert_sound(X[1], result.problem(1))
    backend.kmeans(X[2], 5, random_state=9, **options)
    for ours, single in zip([step for step in batched if step.problem == 2], steps, strict=True):
        assert (ours.phase, ours.start, ours.iteration) == ("lloyd", single.start, single.iteration)
        assert_allclose(to_host(ours.centers), to_host(single.centers), atol=1e-14)
        assert_allclose(ours.distortion, single.distortion)


def test_progress_counts_problems(capsys):
    xpkmeans.kmeans_batched(problems(), 2, progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.only(*QUICK)
@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("X", (2, 5, 1), np.nan, "X holds nan in row 5, column 1"),
        ("init", (2, 1), 0, "init is zero in row 1"),
        ("init", (2, 1, 0), np.inf, "init holds inf in row 1, column 0"),
        ("sample_weight", (2, 4), -1, r"sample_weight is -1\.0 in row 4"),
        ("sample_weight", 2, 0, "sample_weight is zero in every row"),
    ],
)
def test_errors_name_the_problem(backend, name, place, value, message):
    arrays = {"X": problems(5), "init": problems(5, 4), "sample_weight": np.ones((5, 60))}
    arrays[name][place] = value
    metric = "cosine" if "init is zero" in message else "euclidean"
    with pytest.raises(ValueError, match=f"^in problem 2, {message}"):
        fit_batch(backend, k=4, metric=metric, **arrays)
    if name == "X":
        with pytest.raises(ValueError, match=f"^in problem 2, {message}"):
            backend.assign(arrays["X"], arrays["init"], metric=metric)


@pytest.mark.only(*QUICK)
def test_one_warning_names_the_problem(backend):
    X = problems(4)
    X[1], X[3] = X[1, np.arange(60) % 2], 0
    with pytest.warns(RuntimeWarning, match=r"problem 1 \(likewise in 1 more\).*only 2") as caught:
        result = fit_batch(backend, X, 4)
    assert [warning.filename for warning in caught] == [__file__]
    assert (result.inertia == 0).tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((5, 2)), {}, r"X has shape \(5, 2\), but a batch must be 3-D"),
        (np.ones((0, 5, 2)), {}, "no problems"),
        (np.ones((3, 1, 2)), {}, "k is 2; it must be from 1 to 1"),
        (scipy.sparse.eye(3), {}, "X is sparse"),
        (problems(), {"init": np.ones((2, 2, 3))}, r"init has shape .* must be \(3, 2, 3\)"),
        (problems(), {"sample_weight": np.ones(60)}, r"sample_weight .* must be \(3, 60\)"),
        (problems(), {"memory_limit": 10}, "memory_limit is 10 bytes"),
    ],
)
def test_bad_arguments(X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xpkmeans.kmeans_batched(X, 2, **options)


def test_assign_needs_centres_for_each_problem():
    with pytest.raises(ValueError, match=r"centers has shape \(2, 4, 3\); it must be \(3, 4, 3\)"):
        xpkmeans.assign(problems(3), problems(2, 4))


@pytest.mark.only("cpu", "numpy", "cupy-standin")
def test_memory_limit(backend):
    X, limit = problems(24, 6000, 8, "float32"), 8 << 20
    options = {"init": X[:, :8], "max_iter": 2, **backend.options}
    rows = backend.put(X)
    expected = xpkmeans.kmeans_batched(rows, 8, **options).to_numpy()
    tracemalloc.start()
    try:
        result = xpkmeans.kmeans_batched(rows, 8, memory_limit=limit, **options)
        assert tracemalloc.get_traced_memory()[1] < limit + expected.labels.nbytes
    finally:
        tracemalloc.stop()
    assert_array_equal(to_host(result.labels), expected.labels)


def test_host_problems_go_to_a_gpu_in_as_many_stacks_as_fit(machine):
    X = problems(16, 4000, 8, "float32")
    options = {"init": X[:, :4], "max_iter": 2}
    machine.capacity = 12 << 20
    result = xpkmeans.kmeans_batched(X, 4, device="cuda", **options)
    assert (result.device, type(result.labels)) == ("cuda:0", np.ndarray)
    assert X[0].size < max(machine.uploads) < X.size
    assert_array_equal(result.labels, xpkmeans.kmeans_batched(X, 4, **options).labels)


@pytest.fixture
def threads(monkeypatch):
    def allow(count):
        monkeypatch.setattr("xpkmeans._runtime.cores.usable_cores", lambda: count)

    allow(3)
    yield allow
    assert not [thread for thread in threading.enumerate() if "xpkmeans-batch" in thread.name]


@pytest.mark.only("cpu")
def test_the_same_bits_on_any_number_of_threads(backend, threads):
    X = problems(5, 3000, 6, "float32")
    shared = fit_batch(backend, X, 20, max_iter=5)
    threads(1)
    oracle.assert_same_bits(fit_batch(backend, X, 20, max_iter=5), shared)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interruption_ends_the_other_problems_at_once(backend, threads, monkeypatch, error):
    barrier, started, finished, fit = threading.Barrier(3, timeout=60), [], [], _batched.fit

    def interrupted(engine, starts, options, monitors):
        started.append(options.seed)
        if options.seed < 3:
            barrier.wait()
        if options.seed == 0 and error is MemoryError:
            raise MemoryError
        if options.seed == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert monitors[0]._cancelled.wait(60)
        finished.append(fit(engine, starts, options, monitors))

    monkeypatch.setattr(_batched, "fit", interrupted)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # polars' lets no wait be cut short
    with pytest.raises(error):
        fit_batch(backend, problems(50), 4, random_state=0)
    assert len(started) < 50
    assert not finished
