#!/usr/bin/env bash
# On a machine with a GPU: runs the whole suite, then the GPU benchmarks. It installs nothing, so it
# needs no network; docs/contributing.md lists what the environment must hold.
set -euo pipefail
cd "$(dirname "$0")/.."

export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"
export XLA_PYTHON_CLIENT_PREALLOCATE=false
export XPKMEANS_TEST_BACKENDS=cpu,numpy,tiny,strict,cupy-standin,cupy,cuda,torch,jax,triton,cupy-wheel

OPENBLAS_NUM_THREADS=1 python -m pytest --quiet --numprocesses auto --dist worksteal "$@"
python -m benchmarks --print gpu-lloyd gpu-batch
