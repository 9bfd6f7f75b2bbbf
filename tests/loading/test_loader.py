"""When kernels are loaded or compiled, in new processes with caches of their own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import fresh
import pytest

pytestmark = pytest.mark.needs("cpu")

# `overdue` stands for so much past work that any step is worth its time.
PRELUDE = """
import json, os, signal, sys, threading, time, warnings
import numpy as np, xpkmeans
from xpkmeans._kernels.loader import loader
X = np.random.default_rng(0).random((3000, 8), "float32")
def fit(rows=X):
    return xpkmeans.kmeans(rows, 9, random_state=0, max_iter=3, device="cpu")
def overdue(seconds=5):
    loader.spent["float32"] = seconds
def compiler():
    return loader._compilers["float32"]
def say(*values):
    print(json.dumps(values), flush=True)
"""


def run(script, cache, **variables):
    code = PRELUDE + textwrap.dedent(script)
    return json.loads(fresh.python("-c", code, NUMBA_CACHE_DIR=str(cache), **variables).stdout)


def has_ended(pid):
    for _ in range(300):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        if not state.strip() or state.strip().startswith(b"Z"):
            return True
        time.sleep(0.1)
    return False


def test_a_short_script_starts_nothing(tmp_path):
    found = run("say(fit().engine, 'numba' in sys.modules)", tmp_path)
    assert found == ["portable", False]
    assert not list(tmp_path.iterdir())


def test_a_large_job_starts_the_compiler_before_its_first_pass(tmp_path):
    script = """
        def stop(step):
            say(compiler().poll(), "numba" in sys.modules)
            return True
        rows = np.tile(X, (100, 1))
        xpkmeans.kmeans(rows, 1000, init=X[:1000], callback=stop, device="cpu")
    """
    assert run(script, tmp_path) == [None, False]


@pytest.mark.parametrize("ending", ["", "raise KeyboardInterrupt", "os.kill(os.getpid(), 9)"])
def test_the_compiler_ends_with_the_program(tmp_path, ending):
    code = f"{PRELUDE}overdue(); fit(); say(compiler().pid)\n{ending}"
    (pid,) = json.loads(fresh.python("-c", code, check=False, NUMBA_CACHE_DIR=str(tmp_path)).stdout)
    assert has_ended(pid)
    assert not list(tmp_path.rglob("*.complete"))


def test_a_forked_child_works_and_does_not_keep_the_compiler_alive(tmp_path):
    code = f"""{PRELUDE}
overdue(); fit(); pid = compiler().pid
warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside the BLAS's threads
if os.fork():
    os.kill(os.getpid(), 9)
loader.spent.clear()
say(fit().engine, pid, os.getpid())
time.sleep(60)
"""
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], stdout=-1, env=variables) as parent:
        engine, compiler, child = json.loads(parent.stdout.readline())
    try:
        assert (engine, has_ended(compiler)) == ("portable", True)
        assert not list(tmp_path.rglob("*.complete"))
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize(
    ("prelude", "words"),
    [
        ("sys.modules['numba'] = None", "ModuleNotFoundError"),
        ("import numba.extending as e; del e.register_model", "register_model"),
        ("import numba.core.cgutils as c; del c.alloca_once", "alloca_once"),
    ],
    ids=["missing", "changed at import", "changed when compiling"],
)
def test_a_missing_or_changed_numba_warns_once(prelude, words, tmp_path):
    script = f"""
        {prelude}
        sys.frozen = True  # so no other process is asked
        overdue(99)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            say([fit().engine, fit().engine], [str(one.message) for one in caught])
    """
    engines, (warning,) = run(script, tmp_path)
    assert engines == ["portable"] * 2
    assert words in warning


def test_compilation_that_is_turned_off_needs_no_warning(tmp_path):
    script = "overdue(99); xpkmeans.precompile(); say(fit().engine)"
    assert run(script, tmp_path, NUMBA_DISABLE_JIT="1") == ["portable"]
    shown = fresh.python("-c", "import xpkmeans; xpkmeans.show_config()", NUMBA_DISABLE_JIT="1")
    assert "the portable engine is used: NUMBA_DISABLE_JIT is set" in shown.stdout


LOOP = """
    overdue()
    first = last = fit()
    while last.engine != "cpu":
        time.sleep(0.05)
        overdue()
        last = fit()
    from xpkmeans._engines.cpu.engine import write_magnitudes
    is_same = np.array_equal(first.centers, last.centers)
    say(first.engine, is_same, len(write_magnitudes.stats.cache_hits))
"""


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    """Three programs at once fill it from the background."""
    folder = tmp_path_factory.mktemp("warm")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, [LOOP] * 3, [folder] * 3)) == [["portable", True, 1]] * 3
    return folder


@pytest.fixture
def cache(warm_cache, tmp_path):
    return shutil.copytree(warm_cache, tmp_path / "cache")


@pytest.mark.slow
class TestWithAWarmCache:
    def test_kernels_are_loaded_once_they_are_due_and_then_serve_tiny_jobs(self, cache):
        script = """
            before = fit().engine
            overdue(0.6)
            engines = [fit(rows).engine for rows in (X, X[:9], X.astype(float))]
            say(before, *engines, loader._compilers)
        """
        assert run(script, cache) == ["portable", "cpu", "cpu", "portable", {}]

    def test_a_damaged_file_is_compiled_again_in_the_background(self, cache):
        for file in cache.rglob("write_costs*"):
            file.write_bytes(b"")
        assert run(LOOP, cache) == ["portable", True, 1]

    def test_ctrl_c_while_they_load_harms_nothing(self, cache):
        script = """
            def interrupt():
                while "numba" not in sys.modules:
                    time.sleep(0.001)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            threading.Thread(target=interrupt).start()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            overdue()
            try:
                fit()
            except KeyboardInterrupt:
                while fit().engine != "cpu":
                    time.sleep(0.05)
                say("recovered")
        """
        assert run(script, cache) == ["recovered"]

    def test_a_fork_while_they_load_gives_a_child_that_works(self, cache):
        script = """
            overdue()
            threading.Thread(target=fit).start()
            while "numba" not in sys.modules:
                time.sleep(0.001)
            warnings.simplefilter("ignore", DeprecationWarning)
            if not os.fork():
                say(fit().engine)
                os._exit(0)
            os.wait()
        """
        assert run(script, cache) == ["cpu"]

    def test_without_another_process_a_long_job_compiles_for_itself(self, cache):
        for file in (*cache.rglob("write_costs*"), *cache.rglob("*.complete")):
            file.unlink()
        script = "sys.frozen = True; overdue(); a = fit(); overdue(99); say(a.engine, fit().engine)"
        assert run(script, cache) == ["portable", "cpu"]


@pytest.mark.slow
def test_after_precompile_no_call_loads_or_compiles_anything():
    assert "cached in" in fresh.python("-m", "xpkmeans", "precompile").stdout
    script = """
        import ml_dtypes, scipy.sparse as sp
        from xpkmeans._runtime import jit
        xpkmeans.precompile()
        jit._KernelCache.load_overload = None
        rng, engines = np.random.default_rng(0), set()
        for dtype in "f8 f4 f2 bfloat16 u1 i1 i2 u2 i8 ?".split():
            for n, d, k in (30, 2, 2), (9000, 3, 30), (400, 140, 2), (3000, 40, 70):
                rows = rng.integers(1, 100, (n, d))
                rows = (rows > 9 if dtype == "?" else rows).astype(dtype)
                forms = [rows]
                if dtype in ("f4", "f8"):
                    wide = sp.csr_array(rows)
                    wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
                    spread = rows * np.where(np.arange(n) % 2, 1, 1e9)[:, None].astype(dtype)
                    forms += [sp.csr_array(rows), wide, spread]
                for form in forms:
                    for options in {"init": "k-means||"}, {"metric": "cosine"}:
                        warnings.simplefilter("ignore", RuntimeWarning)
                        model = xpkmeans.KMeans(k, max_iter=3, device="cpu", **options)
                        model.fit(form, sample_weight=rng.random(n))
                        model.predict(form), model.transform(form), model.score(form)
                        engines.add(xpkmeans.kmeans(form, k, max_iter=2, device="cpu").engine)
        say(*engines)
    """
    assert run(script, os.environ.get("NUMBA_CACHE_DIR", "")) == ["cpu"]
