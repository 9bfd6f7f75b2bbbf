"""Where a call runs, on a simulated machine with two GPUs."""

import copy
import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

from xpkmeans import assign, kmeans
from xpkmeans._input import gpu, placement

X = blobs()
LABELS = oracle.lloyd(X, X[:4])[1]


@pytest.fixture
def cupy(machine):
    import cupy

    return cupy


@pytest.fixture
def on_gpu(cupy):
    def on_gpu(values, index=0):
        with cupy.cuda.Device(index):
            return cupy.asarray(values)

    return on_gpu


def fit(rows, **options):
    result = kmeans(rows, 4, init=X[:4], tol=0, **options)
    assert_array_equal(result.to_numpy().labels, LABELS)
    return result


def test_a_small_host_job_does_not_even_look_for_a_gpu(machine):
    assert fit(X).device == "cpu"
    assert gpu.findings.count is None


@pytest.mark.parametrize(
    ("n", "d", "k", "passes", "cores", "expected"),
    [
        (10**6, 128, 4096, 25, 16, True),
        (10**6, 128, 256, 25, 2, True),
        (10**6, 128, 256, 25, 64, False),  # the CPU ends before CUDA has started
        (10**9, 128, 8, 1, 8, False),  # the upload takes longer than the pass
    ],
)
def test_what_is_faster_on_a_gpu(monkeypatch, n, d, k, passes, cores, expected):
    monkeypatch.setattr("xpkmeans._runtime.cores.usable_cores", lambda: cores)
    assert placement.is_faster_on_gpu(np.broadcast_to(np.float32(0), (n, d)), k, passes) == expected


def test_a_large_host_job_goes_to_the_current_gpu_and_comes_back(cupy, monkeypatch):
    monkeypatch.setattr(placement, "is_faster_on_gpu", lambda X, k, passes: passes >= 25)
    with cupy.cuda.Device(1):
        result = fit(X)
    assert result.device == "cuda:1"
    assert {type(result.centers), type(result.labels), type(result.counts)} == {np.ndarray}
    assert kmeans(X, 4, max_iter=24).device == "cpu"
    assert fit(X, device="cpu").device == "cpu"


@pytest.mark.parametrize(
    ("home", "device", "expected"),
    [
        (0, "auto", "cuda:0"),
        (1, "auto", "cuda:1"),
        (1, "cuda", "cuda:1"),
        (1, "cuda:0", "cuda:0"),
        (0, "cuda:1", "cuda:1"),
        (1, "cpu", "cpu"),
    ],
)
def test_results_return_to_the_gpu_of_the_rows(cupy, on_gpu, home, device, expected):
    rows = on_gpu(X, home)
    result = fit(rows, device=device)
    assert result.device == expected
    assigned = assign(rows, result.centers, device=device)
    for array in (result.centers, result.labels, result.counts, result.membership(), *assigned):
        assert array.device.id == home
    assert cupy.cuda.Device().id == 0


def test_centres_and_weights_from_another_gpu_stay_off_the_host(machine, on_gpu):
    init, weights = on_gpu(X[:4], 0), on_gpu(np.full(200, 2.0), 0)
    result = kmeans(on_gpu(X, 1), 4, init=init, sample_weight=weights, tol=0)
    assert max(machine.reads) < init.size
    assert_array_equal(result.labels.get(), LABELS)


def test_the_current_device_is_restored_after_an_error(cupy, on_gpu):
    with pytest.raises(ValueError, match="X holds nan"):
        kmeans(on_gpu(X * np.nan, 1), 4)
    assert cupy.cuda.Device().id == 0


@pytest.mark.parametrize(
    "rows",
    [X.astype(">f8"), X.astype(np.longdouble), np.asfortranarray(X), X.tolist()],
    ids=["byte-swapped", "long double", "Fortran order", "list"],
)
def test_any_host_rows_can_be_sent(machine, rows):
    assert fit(rows, device="cuda").device == "cuda:0"


def test_the_variable_says_what_auto_means(machine, monkeypatch):
    monkeypatch.setenv("XPKMEANS_DEVICE", "cuda:1")
    assert fit(X).device == "cuda:1"
    assert fit(X, device="cpu").device == "cpu"


def test_errors_name_the_variable(machine, monkeypatch):
    monkeypatch.setenv("XPKMEANS_DEVICE", "gpu")
    with pytest.raises(ValueError, match="XPKMEANS_DEVICE='gpu' is not a device"):
        fit(X)
    monkeypatch.setenv("XPKMEANS_DEVICE", "cuda:2")
    with pytest.raises(RuntimeError, match=r"XPKMEANS_DEVICE='cuda:2' .* an index from 0 to 1"):
        fit(X)


def test_device_rows_that_do_not_fit_stay_where_they_are(machine, on_gpu):
    rows = on_gpu(X)
    machine.capacity = machine.used + 10_000
    with pytest.raises(MemoryError, match=r"allocating [\d,]+ bytes.*pass device='cpu'"):
        fit(rows)
    assert max(machine.reads) < len(X)


def test_a_gpu_that_was_full_is_tried_again(machine, monkeypatch):
    monkeypatch.setattr(placement, "is_faster_on_gpu", lambda *_: True)
    machine.capacity = 0
    with pytest.warns(RuntimeWarning, match="too little memory"):
        assert fit(X).device == "cpu"
    machine.capacity = 1 << 30
    assert fit(X).device == "cuda:0"


def test_cupy_rows_on_a_gpu_that_does_not_work(machine, on_gpu):
    rows = on_gpu(X)
    machine.kernel_error = RuntimeError("no NVRTC")
    with pytest.raises(RuntimeError, match=r"X is on cuda:0, which cannot be used: .*no NVRTC"):
        fit(rows)


def test_an_error_of_the_callback_is_no_reason_to_fall_back(machine, monkeypatch):
    def fail(step):
        raise MemoryError("mine")

    monkeypatch.setattr(placement, "is_faster_on_gpu", lambda *_: True)
    with pytest.raises(MemoryError, match=r"^mine$"):
        fit(X, callback=fail)


def test_copies_of_a_result_stay_on_the_gpu_and_its_pickle_does_not(cupy, on_gpu):
    result = fit(on_gpu(X))
    assert copy.copy(result).labels is result.labels
    assert type(copy.deepcopy(result).labels) is cupy.ndarray
    assert_array_equal(pickle.loads(pickle.dumps(result)).labels, LABELS.astype("i4"), strict=True)


@pytest.mark.needs("cpu")
@pytest.mark.parametrize("n", [20, 60_000])
@pytest.mark.parametrize(("engine", "expected"), [("auto", "cpu"), ("portable", "portable")])
def test_loaded_kernels_take_jobs_of_any_size(n, engine, expected):
    assert kmeans(blobs(n), 8, max_iter=1, device="cpu", engine=engine).engine == expected


def test_a_gpu_is_started_once_the_work_so_far_would_have_paid_for_it(machine, monkeypatch):
    monkeypatch.setattr("xpkmeans._runtime.cores.usable_cores", lambda: 16)
    rows = np.broadcast_to(np.float32(0), (100_000, 128))
    choices = [placement.is_faster_on_gpu(rows, 1024, 25) for _ in range(9)]
    assert choices == [False] * 4 + [True] * 5
    assert not placement.is_faster_on_gpu(rows[:1000], 16, 25)


def test_a_gpu_that_has_started_is_not_charged_for_it_again(machine, monkeypatch):
    monkeypatch.setattr("xpkmeans._runtime.cores.usable_cores", lambda: 16)
    fit(X, device="cuda")
    assert placement.is_faster_on_gpu(np.broadcast_to(np.float32(0), (100_000, 128)), 1024, 25)
    assert fit(X).device == "cpu"
