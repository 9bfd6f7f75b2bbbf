"""Where Numba is turned off, missing or changed, the portable engine does the work."""

import json

import fresh
import pytest

from xpkmeans._runtime.availability import kernel_problem


def run_after(prelude="", **variables):
    """The engines of a dense and a sparse fit, their warnings, and what `show_config` prints."""
    script = f"""
        import json, sys, warnings
        import numpy as np, scipy.sparse, xpkmeans
        {prelude}
        X = np.repeat(np.eye(8), 2000, axis=0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            forms = X, scipy.sparse.csr_array(X)
            fits = [xpkmeans.kmeans(rows, 8, device="cpu") for rows in forms]
        assert all(fit.inertia == 0 for fit in fits)
        print(json.dumps([[fit.engine for fit in fits], [str(one.message) for one in caught]]))
        xpkmeans.show_config()
    """
    first, config = fresh.python("-c", script, **variables).stdout.split("\n", 1)
    return *json.loads(first), config


def test_a_healthy_numba_has_no_problem():
    assert kernel_problem() is None


def test_compilation_that_is_turned_off_needs_no_warning():
    engines, warnings, config = run_after(NUMBA_DISABLE_JIT="1")
    assert (engines, warnings) == (["portable"] * 2, [])
    assert "engine: unavailable, so the portable engine is used: NUMBA_DISABLE_JIT is set" in config


@pytest.mark.parametrize(
    ("prelude", "words"),
    [
        ("sys.modules['numba'] = None", "Numba cannot be imported (ModuleNotFoundError"),
        ("import numba.extending as e; del e.register_model", "register_model"),
        ("import numba.core.cgutils as c; del c.alloca_once", "alloca_once"),
    ],
    ids=["missing", "changed at import", "changed when compiling"],
)
def test_a_missing_or_changed_numba_warns_once(prelude, words, tmp_path):
    engines, (warning,), config = run_after(prelude, NUMBA_CACHE_DIR=str(tmp_path))
    assert engines == ["portable"] * 2
    assert words in warning
    assert words in config


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_passing_failure_is_raised_and_not_remembered(error, monkeypatch):
    def fail():
        raise error

    kernel_problem.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr("xpkmeans._engines.cpu.self_check", fail)
        with pytest.raises(error):
            kernel_problem()
    assert kernel_problem() is None
