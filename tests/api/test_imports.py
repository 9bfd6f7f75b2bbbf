"""Heavy libraries are loaded only by the calls that need them."""

import fresh
import pytest

HEAVY = {"cupy", "jax", "llvmlite", "matplotlib", "ml_dtypes", "numba", "pandas", "scipy"}
HEAVY |= {"sklearn", "torch", "tqdm", "triton"}


def loaded_by(code):
    script = f"import sys, numpy, xpkmeans; {code}; print(*sys.modules)"
    return HEAVY & set(fresh.python("-c", script).stdout.split())


@pytest.mark.parametrize("shape", [(600, 2), (10_000, 16)], ids=str)
def test_a_short_script_loads_nothing_heavy(shape):
    assert loaded_by(f"xpkmeans.kmeans(numpy.random.default_rng(0).random({shape}), 8)") == set()


@pytest.mark.needs("cpu")
def test_the_kernels_load_numba_and_nothing_for_gpus():
    loaded = loaded_by("import kernels; kernels.ready().start(); xpkmeans.kmeans([[0], [1]], 2)")
    assert "numba" in loaded
    assert not loaded & {"cupy", "jax", "torch", "triton"}


@pytest.mark.parametrize(("name", "library"), [("KMeans", "sklearn"), ("plot", "matplotlib")])
def test_a_missing_extra_is_named(name, library):
    code = f"import sys, xpkmeans; sys.modules['{library}'] = None; xpkmeans.{name}"
    assert f"xpkmeans.{name} needs it: install" in fresh.python("-c", code, check=False).stderr
