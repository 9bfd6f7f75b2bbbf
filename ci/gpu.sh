#!/usr/bin/env bash
# On a machine with a GPU: ci/gpu.sh FOLDER [PART...], where the parts are those below, or else all.
# Each ends within eight minutes and writes FOLDER/PART.log as it goes. A failure stops no other.
# It installs nothing; docs/contributing.md lists what the environment must hold.
# With REHEARSE=1, a few small cases of each part run in Triton's interpreter.
set -uo pipefail
mkdir -p "${1:?name a folder for the results}" || exit
results=$(realpath "$1")
shift
cd "$(dirname "$0")/.." || exit

export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
export XLA_PYTHON_CLIENT_PREALLOCATE=false
export XPKMEANS_TEST_BACKENDS=cpu,cupy,cuda,torch,jax
tests=tests benchmarks=benchmarks
if [ -n "${REHEARSE:-}" ]; then
    XPKMEANS_TEST_BACKENDS=cuda-interpreted PYTHONPATH+=":$PWD/tests"
    tests=tests/conformance/test_shapes.py benchmarks=backends.rehearsal
fi

declare -A commands=(
    [tests]="env OPENBLAS_NUM_THREADS=1 python -m pytest $tests -m gpu --verbose --tb=short
             --numprocesses auto --maxprocesses 8 --dist worksteal"
    [lloyd]="python -m $benchmarks gpu-lloyd"
    [calls]="python -m $benchmarks gpu-default gpu-batch gpu-stream gpu-placement"
    [profile]="python -m $benchmarks gpu-profile"
    [tiles]="python -m $benchmarks gpu-tiles"
)
[ $# -gt 0 ] || set -- tests lloyd calls profile tiles

failed=()
for part; do
    # An interrupt lets pytest still list its failures.
    timeout --signal=INT --kill-after=20 450 ${commands[$part]?is no part} 2>&1 |
        tee "$results/$part.log" || failed+=("$part")
    cp docs/benchmarks.md "$results"
done
echo "Parts that failed, ran out of time or missed a target: ${failed[*]:-none}"
[ ${#failed[@]} -eq 0 ]
