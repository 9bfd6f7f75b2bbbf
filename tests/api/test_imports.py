"""Heavy libraries are loaded only by the calls that need them."""

import fresh
import pytest

HEAVY = {"cupy", "jax", "llvmlite", "matplotlib", "ml_dtypes", "numba", "pandas", "scipy"}
HEAVY |= {"sklearn", "torch", "tqdm", "triton"}


def loaded_by(code):
    script = f"import sys, numpy, xpkmeans; {code}; print(*sys.modules)"
    return HEAVY & set(fresh.python("-c", script).stdout.split())


def test_import_and_a_tiny_fit_load_nothing_heavy():
    assert loaded_by("xpkmeans.kmeans(numpy.random.default_rng(0).random((600, 2)), 8)") == set()


@pytest.mark.needs("cpu")
def test_a_larger_job_loads_the_compiler_and_nothing_for_gpus():
    loaded = loaded_by("X = numpy.arange(1e5).reshape(-1, 2); xpkmeans.assign(X, X[:8])")
    assert "numba" in loaded
    assert not loaded & {"cupy", "jax", "torch", "triton"}


@pytest.mark.parametrize(("name", "library"), [("KMeans", "sklearn"), ("plot", "matplotlib")])
def test_a_missing_extra_is_named(name, library):
    code = f"import sys, xpkmeans; sys.modules['{library}'] = None; xpkmeans.{name}"
    assert f"xpkmeans.{name} needs it: install" in fresh.python("-c", code, check=False).stderr
