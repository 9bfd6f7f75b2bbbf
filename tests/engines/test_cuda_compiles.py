"""Every variant of every kernel compiles, without a GPU, to what the engine launches."""

import os
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from xpkmeans._algorithm.metrics import METRICS

pytestmark = pytest.mark.needs("triton")

DTYPES = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "uint16"]
# Every packed width and block of columns, with d a multiple of 16 and not.
WIDTHS = [3, 5, 16, 17, 32, 33, 48, 50, 64, 100, 128, 250, 256, 768, 4097]
CLUSTER_COUNTS = [2, 40, 100, 300]
# By compute capability. Workstation cards are 8.6, 8.9 and 12.0.
SHARED_KILOBYTES = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
TENSOR_CORE_INSTRUCTION = r"mma\.sync|wgmma\.mma_async|tcgen05\.mma"
every_card = pytest.mark.parametrize("capability", SHARED_KILOBYTES, ids="sm_{}".format)
# An iteration's passes over all rows. Workstation cards are 64 times slower in float64.
WITHOUT_FLOAT64 = {"check_bounds", "find_windows", "filter_rows", "mark_candidates", "list_moves"}
KERNELS = {
    "find_scale", "pack_rows", "pack_centers", "check_bounds", "filter_rows", "mark_candidates",
    "recheck_rows", "list_moves", "apply_moves", "total_sums", "measure_costs",
    "write_means", "finish_iteration", "take_means",
}  # fmt: skip
WINDOW_KERNELS = {"project_rows", "sort_centers", "find_windows"}


def launches(dtype, d, capability, n_problems=1, n=2):
    """The distinct (kernel, parameters, tile) that fits on such rows would launch."""
    import cupy
    from backends import Cuda

    from xpkmeans._engines.cuda import compiler, driver, tiles

    seen = set()

    def note(kernel, grid, tile, *arguments):
        seen.add((kernel, compiler.describe(kernel, arguments, grid[2]), tuple(tile.items())))

    hardware = driver.Hardware(capability, multiprocessors=1)
    with (
        mock.patch.multiple(driver, launch=note, hardware=lambda: hardware),
        mock.patch.object(tiles, "should_project", lambda n, width, k: k >= 256),
        np.errstate(all="ignore"),  # no kernel fills the arrays
    ):
        engine = Cuda().make_engine(np.ones((n_problems * n, d)).astype(dtype))
        engine = type(engine)(replace(engine.data, n_problems=n_problems))
        for k in CLUSTER_COUNTS:
            centers = cupy.asarray(np.arange(n_problems * k)[:, None] + np.zeros(d))
            engine.costs(centers, engine.nearest(centers))
            for metric in METRICS.values():
                engine.reset()
                engine.data = replace(engine.data, metric=metric)
                engine._record(centers)[1].launch()
    return seen


@every_card
@pytest.mark.parametrize("d", WIDTHS)
def test_every_variant_compiles(machine, d, capability):
    variants = set().union(*(launches(dtype, d, capability) for dtype in DTYPES))
    assert {kernel.__name__ for kernel, _, _ in variants} == KERNELS | WINDOW_KERNELS
    assert_they_compile(variants, capability)


@every_card
@pytest.mark.parametrize(
    ("d", "dtype", "n"),
    # Every tile of the filter, with strides that are multiples of 16 and not.
    [
        (3, "uint8", 5), (8, "float32", 16), (32, "bfloat16", 16), (50, "float64", 5),
        (128, "float16", 16), (256, "float32", 5), (768, "float32", 16),
    ],
)  # fmt: skip
def test_stacked_variants_compile(machine, d, dtype, n, capability):
    variants = launches(dtype, d, capability, 3, n)
    assert {kernel.__name__ for kernel, _, _ in variants} == KERNELS
    assert_they_compile(variants, capability)


def assert_they_compile(variants, capability):
    from xpkmeans._engines.cuda.compiler import compile_kernel

    for kernel, parameters, tile in variants:
        binary = compile_kernel(kernel, parameters, dict(tile), capability, cuda_major=13)
        assert binary.shared_bytes <= SHARED_KILOBYTES[capability] * 1024
        uses_tensor_cores = bool(re.search(TENSOR_CORE_INSTRUCTION, binary.ptx))
        assert uses_tensor_cores == (kernel.__name__ in ("filter_rows", "mark_candidates"))
        declared = re.findall(rf"\.param [^\n]* {binary.name}_param_\d+", binary.ptx)
        n_strides = sum(stride is not None for *_, stride in parameters)
        assert len(declared) == len(parameters) + n_strides + binary.n_scratch
        if kernel.__name__ == "filter_rows":  # no stride may hide the alignment of packed rows
            assert re.search(r"cp\.async\.cg|ld\.global\.v[24]", binary.ptx)
        assert f".reqntid {binary.threads}" in binary.ptx
        assert not re.search(r"(div|sqrt|rcp)\.(approx|full)\S*f64", binary.ptx)
        assert "fma.rn.f64" not in binary.ptx  # it would break exact ties
        assert kernel.__name__ not in WITHOUT_FLOAT64 or ".f64" not in binary.ptx


def test_an_entry_with_other_parameters_is_refused(machine):
    from xpkmeans._engines.cuda import compiler

    kernel, parameters, tile = next(
        launch for launch in launches("float32", 3, 90) if launch[0].__name__ == "check_bounds"
    )
    with (
        mock.patch.object(compiler, "_entry_types", return_value=["u32"] * len(parameters)),
        pytest.raises(RuntimeError, match="check_bounds was compiled with unexpected parameters"),
    ):
        compiler.compile_kernel(kernel, parameters, dict(tile), 90, cuda_major=13)


@pytest.mark.parametrize("capability", [80, 90, 100, 120])
def test_the_assembler_matches_the_driver_and_no_setting_is_left_changed(machine, capability):
    import triton
    from triton.backends.nvidia import compiler as nvidia

    from xpkmeans._engines.cuda.compiler import compile_kernel

    def settings():
        return dict(os.environ), triton.knobs.nvidia.knobs, nvidia.get_ptxas_version(capability)

    before, own = settings(), int(nvidia.get_ptxas(capability).version.split(".")[0])
    kernel, parameters, tile = next(
        each for each in launches("float32", 32, capability) if each[0].__name__ == "pack_rows"
    )
    for cuda_major in (13, 12, 13):
        binary = compile_kernel(kernel, parameters, dict(tile), capability, cuda_major)
        is_from_13 = b"release 13." in Path(binary.path).read_bytes()  # that ptxas signs its cubins
        assert is_from_13 == (min(own, cuda_major) == 13)
        assert settings() == before
    with pytest.raises(RuntimeError, match="no assembler for a CUDA 11 driver; update the driver"):
        compile_kernel(kernel, parameters, dict(tile), capability, cuda_major=11)
    assert settings() == before
