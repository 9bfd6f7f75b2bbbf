"""The CPU engine's kernels on other processors, and the types that they are called with."""

import platform

import fresh
import numba
import numpy as np
import pytest
from samples import blobs

import xpkmeans
from xpkmeans._runtime import jit, threads
from xpkmeans._runtime.simd.primitive import VECTOR_BITS

pytestmark = pytest.mark.needs("cpu")

# Both searches, on the dtype whose conversion depends on the target.
FITS = """
    import hashlib, kernels, numpy as np, xpkmeans
    kernels.ready().start()
    X = np.random.default_rng(0).normal(size=(3000, 61)).astype(np.float16)
    X[::5] *= np.float16(2.0**-14)
    for k in (9, 200):
        result = xpkmeans.kmeans(X, k, init=X[:k], max_iter=5, device="cpu")
        assert result.engine == "cpu"
        print(hashlib.sha256(b"".join(part.tobytes() for part in result)).hexdigest())
    try:
        xpkmeans.kmeans(X + np.float16("inf"), 9, device="cpu")
    except ValueError as error:
        print(error)
"""
# No processor at hand need have AVX-512, so the kernels are compiled and never run.
ASSEMBLY = """
    import numpy as np
    from xpkmeans._ops.data import Data
    from xpkmeans._engines.cpu import CpuEngine, labeller, quantiser
    labeller.Job = labeller.run = lambda *arguments: None
    X = np.random.default_rng(0).random((9999, 64))
    for quantiser.MULTIPLIES_PAIRS in (True, False):
        CpuEngine(Data(X, None, np, "cpu", np.float64, np.float64)).nearest(X[:99])
    print(*labeller.label_blocks.inspect_asm().values())
"""
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
LESSER_TARGETS = {"generic": ""}
if VECTOR_BITS > 256:
    LESSER_TARGETS["haswell"] = "+avx,+avx2,+fma,+f16c"


def target(name, features):
    return {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}


@pytest.fixture(scope="module")
def native():
    return fresh.python("-c", FITS).stdout


@pytest.mark.parametrize("name", LESSER_TARGETS)
@pytest.mark.slow
def test_a_lesser_target_gives_the_same_bits_from_a_cold_and_a_warm_cache(name, native, tmp_path):
    assert "inf" in native
    variables = target(name, LESSER_TARGETS[name]) | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for _ in range(2):
        assert fresh.python("-c", FITS, **variables).stdout == native


if IS_X86:

    @pytest.mark.slow
    def test_avx_512_compiles_to_whole_registers(tmp_path):
        skylake = target("skylake-avx512", "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512vl")
        lines = fresh.python("-c", ASSEMBLY, NUMBA_CACHE_DIR=str(tmp_path), **skylake).stdout
        for instruction in ("vfmadd", "vpmaddwd"):
            assert any(instruction in line and "zmm" in line for line in lines.splitlines())


def test_a_variant_fixes_the_types_of_all_arguments(monkeypatch, rng):
    """Kernels are called without Numba's check of their types."""
    seen = {}

    def checked(compiled, variant, *arguments):
        types = tuple(map(numba.typeof, arguments))
        assert seen.setdefault((compiled, variant), types) == types
        return jit.entry_point(compiled, variant, *arguments)

    monkeypatch.setattr(threads, "entry_point", checked)
    for dtype in ("float32", "float64", "uint8"):
        for n, d, k in (9000, 1, 1), (9000, 3, 2), (9000, 3, 30), (400, 140, 2), (2000, 40, 200):
            X = np.clip(99 + 40 * blobs(n, d, 7), 1, 255).astype(dtype)
            for options in {}, {"sample_weight": rng.random(n)}, {"metric": "cosine"}:
                centers = xpkmeans.kmeans(X, k, max_iter=4, device="cpu", **options).centers
                xpkmeans.assign(X, centers, device="cpu")
    kernels = {compiled for compiled, _ in seen}
    assert len(seen) > len(kernels) >= 13


@pytest.mark.parametrize("is_enabled", [False, True])
def test_loading_kernels_leaves_the_collector_as_it_was(is_enabled):
    script = f"""
        import gc, kernels, numpy as np, xpkmeans
        kernels.ready().start()
        gc.enable() if {is_enabled} else gc.disable()
        result = xpkmeans.kmeans(np.arange(1e5).reshape(-1, 2), 2, device="cpu")
        print(result.engine, gc.isenabled())
    """
    assert fresh.python("-c", script).stdout.split() == ["cpu", str(is_enabled)]
