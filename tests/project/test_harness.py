"""The means by which the other tests could fail: the stand-in's rules and the declared backends."""

import importlib
from pathlib import Path

import fresh
import numpy as np
import pytest
from backends import cupy_standin
from backends.declared import VARIABLE


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        np.abs,
        lambda a: a + np.ones(2),
        lambda a: np.ones(2) + a,
        lambda a: a[np.arange(1)],
    ],
)
def test_the_stand_in_never_mixes_with_numpy(machine, misuse):
    import cupy

    with pytest.raises(TypeError):
        misuse(cupy.ones(2))


def test_the_stand_in_computes_on_the_current_device_only(machine):
    import cupy

    array = cupy.ones(2)
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="not on the current"):
        array + 1


def test_the_stand_in_records_every_wait(machine):
    import cupy

    array = cupy.arange(3)
    assert (array.get().size, float(array[1]), array[array > 0].size) == (3, 1, 2)
    assert machine.reads == [3, 1, 1]


@pytest.mark.needs("cupy-wheel")
def test_the_stand_in_offers_nothing_that_cupy_lacks():
    real = {name: importlib.import_module(name) for name in cupy_standin.MODULES}
    with cupy_standin.installed():
        stand_in = {name: importlib.import_module(name) for name in real}
    assert stand_in["cupy"] is not real["cupy"] is importlib.import_module("cupy")
    pairs = [(stand_in[name], real[name]) for name in real]
    for ours, theirs in [*pairs, (stand_in["cupy"].ndarray, real["cupy"].ndarray)]:
        assert [name for name in dir(ours) if name[0] != "_" and not hasattr(theirs, name)] == []


def run_torch_tests_without_torch(declared):
    tests = str(Path(__file__).parents[1] / "input" / "test_torch.py")
    script = f"""
        import sys, pytest
        sys.modules["torch"] = None
        sys.exit(pytest.main([{tests!r}, "-xq", "-pno:cacheprovider"]))
    """
    return fresh.python("-c", script, check=False, **{VARIABLE: declared})


def test_a_declared_backend_that_is_missing_fails():
    run = run_torch_tests_without_torch("torch")
    assert run.returncode == pytest.ExitCode.TESTS_FAILED
    assert "declares torch, which needs ['torch']" in run.stdout


def test_a_misspelt_backend_fails():
    assert run_torch_tests_without_torch("troch").returncode == pytest.ExitCode.USAGE_ERROR
