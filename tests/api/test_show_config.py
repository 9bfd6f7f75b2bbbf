"""`show_config` says what will run, and why anything will not."""

import re

import numpy as np
import pytest

import xpkmeans
from xpkmeans._input import gpu


@pytest.fixture
def report(machine, capsys):
    def report():
        xpkmeans.show_config()
        return capsys.readouterr().out

    return report


def test_versions_and_the_cpu(report):
    text = report()
    assert f"xpkmeans: {xpkmeans.__version__}\n" in text
    assert f"numpy: {np.__version__}\n" in text
    assert re.search(r"threads: \d+", text)
    assert re.search(r"vector.*\d+ bits", text)


def test_each_gpu_with_its_engine(report):
    gpu.findings.kernels[0] = None
    first, second = report().splitlines()[-2:]
    assert first == "  cuda:0: Stand-in GPU, compute capability 7.5, 1024 GiB; cuda engine"
    assert re.match(r"  cuda:1: .*portable engine only: .*7\.5; the CUDA engine needs 8\.0", second)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 100}, "no GPU is visible"),
        ({"capacity": 0}, "cuda:0 has too little memory"),
        ({"kernel_error": OSError("no NVRTC")}, "CuPy cannot run a kernel on cuda:0"),
    ],
)
def test_why_a_gpu_is_unavailable(report, machine, fault, cause):
    vars(machine).update(fault)
    assert f"unavailable: {cause}" in report()
