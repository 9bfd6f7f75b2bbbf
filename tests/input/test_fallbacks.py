"""Each way for a GPU not to work, in a fresh process: what "auto" and "cuda" do about it."""

import contextlib
import re
import sys
import warnings
from typing import NamedTuple

import fresh
import oracle
import pytest
from backends import cupy_standin
from samples import blobs

import xpkmeans
from xpkmeans._input import gpu, placement


class Outcome(NamedTuple):
    places: set[tuple[str, str]]
    """Device and engine of two fits under "auto"."""
    warnings: list[str]
    refusal: Exception | None
    """What device="cuda" raises."""


def observe():
    placement.is_faster_on_gpu = lambda *_: True
    X, refusal = blobs(), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [xpkmeans.kmeans(X[:n], 4, init=X[:4], tol=0) for n in (200, 190)]
        try:
            xpkmeans.kmeans(X, 4, device="cuda")
        except (RuntimeError, MemoryError) as error:
            refusal = error
    assert (results[0].labels == oracle.lloyd(X, X[:4])[1]).all()
    assert all(warning.filename == __file__ for warning in caught)
    places = {(result.device, result.engine) for result in results}
    return Outcome(places, [str(warning.message) for warning in caught], refusal)


def observe_on(hardware=None, has_driver=False, absent=None, first_on_path=None):
    """With `hardware`, CuPy is the stand-in. Without, it is whatever can be imported."""
    gpu._has_driver = lambda: has_driver
    if absent:
        sys.modules[absent] = None
    if first_on_path:
        sys.path.insert(0, str(first_on_path))
    with contextlib.nullcontext() if hardware is None else cupy_standin.installed(**hardware):
        return observe()


def outcome_on(hardware=None, *, has_driver=False, absent=None, first_on_path=None):
    return fresh.call(observe_on, hardware, has_driver, absent, first_on_path)


def assert_on_cpu(outcome, message, *, warns, error=RuntimeError):
    """`message` is a pattern for the cause and the remedy."""
    assert outcome.places == {("cpu", "cpu")}
    assert len(outcome.warnings) == warns
    assert all(re.search(f"clustering on the CPU: {message}", text) for text in outcome.warnings)
    assert isinstance(outcome.refusal, error)
    assert re.search(message, str(outcome.refusal))


def test_no_cupy(no_cupy):
    message = "CuPy is not installed; install xpkmeans with .* cuda12 or cuda13"
    assert_on_cpu(outcome_on(), message, warns=False)


@pytest.mark.parametrize("has_driver", [False, True])
@pytest.mark.parametrize("source", ["raise OSError('libnvrtc.so')", "import libnvrtc"])
def test_cupy_fails_to_import(tmp_path, source, has_driver):
    (tmp_path / "cupy.py").write_text(source)
    outcome = outcome_on(has_driver=has_driver, first_on_path=tmp_path)
    message = r"CuPy fails to import \(.*libnvrtc.*\); keep one CuPy build"
    assert_on_cpu(outcome, message, warns=has_driver)


def test_no_driver():
    assert_on_cpu(outcome_on({"status": 35}), "there is no NVIDIA driver; install", warns=False)


@pytest.mark.needs("cupy-wheel")
def test_the_real_cupy_with_no_driver_or_no_device(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    message = "there is no NVIDIA driver; install|no GPU is visible; check"
    assert_on_cpu(outcome_on(), message, warns=False)


def test_a_driver_that_is_too_old():
    outcome = outcome_on({"status": 35}, has_driver=True)
    assert_on_cpu(outcome, r"CUDA does not start \(.*35\); update the driver", warns=True)


def test_no_device():
    outcome = outcome_on({"status": 100}, has_driver=True)
    assert_on_cpu(outcome, "no GPU is visible; check CUDA_VISIBLE_DEVICES", warns=False)


def test_a_gpu_for_which_nothing_compiles():
    outcome = outcome_on({"kernel_error": RuntimeError("no NVRTC")})
    assert_on_cpu(
        outcome, r"CuPy cannot run a kernel on cuda:0 \(.*no NVRTC\); install", warns=True
    )


def observe_in_a_child_of_a_gpu_user():
    with cupy_standin.installed():
        xpkmeans.kmeans(blobs(), 4, device="cuda")
        return fresh.call(observe, method="fork")


def test_a_forked_child():
    outcome = fresh.call(observe_in_a_child_of_a_gpu_user)
    assert_on_cpu(outcome, "CUDA does not work in a child forked .*'spawn'", warns=True)


def test_a_forked_child_of_another_librarys_gpu_user():
    assert_on_cpu(outcome_on({"status": 3}), "CUDA does not work in a child forked", warns=True)


@pytest.mark.parametrize(
    "hardware",
    [
        {"kernel_error": RuntimeError("cudaErrorMemoryAllocation: out of memory")},
        {"capacity": 0},
        {"capacity": 1000},
        {"capacity": 20_000},
    ],
    ids=["for a context", "for the probe", "for X", "for the work"],
)
def test_too_little_memory(hardware):
    message = r"cuda:0 has too little memory \(.*ut of memory.*\); release"
    assert_on_cpu(outcome_on(hardware), message, warns=True, error=MemoryError)


@pytest.mark.parametrize(
    ("capability", "absent"), [("75", None), ("90", "triton")], ids=["an old GPU", "no Triton"]
)
def test_the_portable_engine_serves_silently(capability, absent):
    outcome = outcome_on({"compute_capability": capability}, absent=absent)
    assert outcome == ({("cuda:0", "portable")}, [], None)


def assert_self_check_failed(outcome, cause):
    assert (outcome.places, outcome.refusal) == ({("cuda:0", "portable")}, None)
    (warning,) = outcome.warnings
    assert re.search(f"portable engine on cuda:0: .* failed its self-check .*{cause}", warning)


def test_a_broken_triton(tmp_path):
    (tmp_path / "triton.py").write_text("raise OSError('no libtriton')")
    outcome = outcome_on({"compute_capability": "90"}, first_on_path=tmp_path)
    assert_self_check_failed(outcome, "no libtriton")


def observe_interpreted(fault):
    from backends.interpreter import interpreted_kernels

    with cupy_standin.installed(compute_capability="90"), interpreted_kernels():
        from xpkmeans._engines.cuda import CudaEngine, compiler

        if fault == "costs":
            costs = CudaEngine.costs
            CudaEngine.costs = lambda *arguments: costs(*arguments) + 1
        if fault == "stacks":
            compiler.stride = lambda array, n_problems: 0
        return observe()


@pytest.mark.needs("cuda-interpreted")
@pytest.mark.parametrize("fault", ["costs", "stacks"])
def test_kernels_that_compute_wrongly(fault):
    assert_self_check_failed(fresh.call(observe_interpreted, fault), "results differ")


@pytest.mark.needs("cuda-interpreted")
def test_kernels_that_pass_the_self_check_are_used():
    assert fresh.call(observe_interpreted, None) == ({("cuda:0", "cuda")}, [], None)
