#!/usr/bin/env bash
# Runs the tests that need PyTorch, JAX, Triton or the CuPy wheel, but still no GPU.
. "$(dirname "$0")/environment.sh"

use_environment .venv-heavy --editable '.[test]' torch==2.13.0 jax cupy-cuda13x

# with_triton NAME REQUIREMENT: each release has a folder of its own, ahead of any that torch brought.
with_triton() {
    export PYTHONPATH="$VIRTUAL_ENV/$1"
    pip_install --upgrade --no-deps --target "$PYTHONPATH" "$2"
    python -c 'import triton; print("Triton", triton.__version__)'
}

with_triton oldest 'triton==3.6.*'
XPKMEANS_TEST_BACKENDS=cpu,dask,torch,jax,cupy-wheel,triton,cuda-interpreted run_tests -m heavy
XPKMEANS_TEST_BACKENDS=cupy-driverless,cupy-standin,triton,cuda-interpreted run_tests \
    -k 'standin or test_driverless or test_launches or test_cuda_kernels'
REHEARSE=1 ci/gpu.sh build/rehearsal

# What differs between releases is the kernels' concern, not the algorithm's.
with_triton newest triton
XPKMEANS_TEST_BACKENDS=triton,cuda-interpreted run_tests -m heavy \
    -k '(test_cuda_ or test_engine_protocol or test_exact_labels) and not sm_80 and not sm_89'
