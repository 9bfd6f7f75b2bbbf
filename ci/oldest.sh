#!/usr/bin/env bash
# Runs the kernels' core tests on the lowest Numba and NumPy that pyproject.toml allows.
. "$(dirname "$0")/environment.sh"

floors=$(sed -nE 's/^ *"(numba|numpy)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
use_environment .venv-oldest --editable . $floors pytest pytest-xdist scikit-learn
python -c 'import numba, numpy; print("Numba", numba.__version__, "NumPy", numpy.__version__)'

XPKMEANS_TEST_BACKENDS=cpu,numpy run_tests \
    tests/conformance/test_engine_protocol.py tests/runtime tests/loading \
    tests/engines/test_sparse.py \
    -k 'test_engine_protocol or damaged or after_precompile or threads_changes_no_bit'
