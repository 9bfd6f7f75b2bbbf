"""The kernels' cache on disk."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fresh
import pytest

import xpkmeans

pytestmark = [pytest.mark.needs("cpu"), pytest.mark.slow]

# The engine's smallest kernel, whose callee `read` is in another file.
MAX_ABS = """
    import json, os, numpy as np
    exec(os.environ["PRELUDE"])
    from xpkmeans._engines.cpu import engine
    from xpkmeans._ops.data import Data
    from xpkmeans._runtime.cache import writable_folder
    X = np.full((9, 2), 3, os.environ["DTYPE"])
    value = engine.CpuEngine(Data(X, None, np, "cpu", float, float)).magnitudes()[0, 0]
    is_cached = bool(engine.write_magnitudes.stats.cache_hits)
    print(json.dumps([value, is_cached, str(writable_folder())]))
"""
COMPILED, LOADED = [3, False], [3, True]
NOWHERE = "None"


def max_abs(cache="", dtype="float64", prelude="", **variables):
    """[result, whether the kernel came from the cache, cache folder], from a new process."""
    variables |= {"NUMBA_CACHE_DIR": str(cache), "DTYPE": dtype, "PRELUDE": prelude}
    return json.loads(fresh.python("-c", MAX_ABS, **variables).stdout)


def kernel_files(cache):
    return set(cache.rglob("write_magnitudes*"))


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    assert max_abs(folder)[:2] == COMPILED
    return folder


@pytest.fixture
def cache(warm_cache, tmp_path):
    return shutil.copytree(warm_cache, tmp_path / "cache")


@pytest.fixture
def package(tmp_path):
    """A copy of the package, with nothing cached."""
    source, ignored = Path(xpkmeans.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "site" / "xpkmeans", ignore=ignored)


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "one bit flipped": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_replaced(cache, damage):
    (file,) = kernel_files(cache)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert max_abs(cache)[:2] == COMPILED
    assert max_abs(cache)[:2] == LOADED


@pytest.mark.parametrize(
    "other", [{"dtype": "float32"}, {"NUMBA_CPU_NAME": "generic"}], ids=["signature", "processor"]
)
def test_code_for_another_signature_or_processor_is_never_loaded(cache, other):
    (own,) = kernel_files(cache)
    assert max_abs(cache, **other)[:2] == COMPILED
    (foreign,) = kernel_files(cache) - {own}
    shutil.copy(foreign, own)
    assert max_abs(cache)[:2] == COMPILED


def test_processes_that_compile_at_once_each_leave_their_own_code(tmp_path):
    dtypes = ["float32", "float64", "uint8"]
    with ThreadPoolExecutor(len(dtypes)) as pool:
        for expected in (COMPILED, LOADED):
            runs = pool.map(lambda dtype: max_abs(tmp_path, dtype)[:2], dtypes)
            assert list(runs) == [expected] * len(dtypes)


def test_a_full_disk_fails_no_call_and_leaves_no_file(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    assert max_abs(tmp_path, prelude=limit, PYTHONDONTWRITEBYTECODE="1")[:2] == COMPILED
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_read_only_install_caches_in_the_home_folder_or_nowhere(package, tmp_path, is_zipped):
    site, home = package.parent, tmp_path / "home"
    if is_zipped:
        site = shutil.make_archive(tmp_path / "site", "zip", site)
    else:  # a file in the way stops even root, whom permissions would not
        (package / "_runtime" / "__pycache__").touch()
    variables = {"PYTHONPATH": str(site), "HOME": str(home), "XDG_CACHE_HOME": str(home)}
    assert Path(max_abs(**variables)[2]).is_relative_to(home)
    assert max_abs(**variables)[:2] == LOADED

    shutil.rmtree(home)
    home.touch()
    assert max_abs(**variables) == [*COMPILED, NOWHERE]


def test_a_change_to_a_callee_in_another_file_is_not_hidden_by_the_cache(package, cache):
    assert max_abs(cache, PYTHONPATH=str(package.parent))[:2] == LOADED
    callee = package / "_runtime" / "simd" / "memory.py"
    doubled = "    return builder.fadd(values, values)\n"
    callee.write_text(callee.read_text().replace("    return values\n", doubled))
    assert max_abs(cache, PYTHONPATH=str(package.parent))[:2] == [6, False]


@pytest.mark.parametrize("definition", ["def has_converged(", "def write_shortlists("])
def test_the_formulas_and_the_sparse_kernels_are_part_of_the_key(package, cache, definition):
    (file,) = (file for file in package.rglob("*.py") if f"\n{definition}" in file.read_text())
    file.write_text(file.read_text() + "CHANGED = True\n")
    assert max_abs(cache, PYTHONPATH=str(package.parent))[:2] == COMPILED
