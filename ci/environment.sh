# Sourced by the other scripts. PYTHON names the interpreter that environments are made from.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# use_environment FOLDER REQUIREMENT...: makes it if need be, installs into it, and activates it.
use_environment() {
    local folder=$1
    shift
    [ -f "$folder/bin/activate" ] || "${PYTHON:-python3}" -m venv "$folder"
    . "$folder/bin/activate"
    pip_install "$@"
}

pip_install() {
    python -m pip install --quiet --disable-pip-version-check --no-compile "$@"
}

# Each core has a worker of its own, so the threads of a BLAS would only get in each other's way.
run_tests() {
    OPENBLAS_NUM_THREADS=1 python -m pytest --quiet --numprocesses auto --dist worksteal "$@"
}
