#!/usr/bin/env bash
# Checks that a wheel, and the last commit by its URL, each install and run outside the checkout.
. "$(dirname "$0")/environment.sh"

checkout=$PWD
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cd "$outside"
unset PYTHONPATH

check() {
    python -m xpkmeans | tail -n 1
    python -W error "$checkout/ci/installed.py"
}

use_environment venv "git+file://$checkout"
check

python -m pip uninstall --quiet --yes xpkmeans
python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist "$checkout"
pip_install dist/xpkmeans-*.whl
check
