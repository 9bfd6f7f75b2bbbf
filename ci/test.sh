#!/usr/bin/env bash
# Installs xpkmeans into .venv and runs the quick tests that need no GPU and no heavy package.
# Arguments go to pytest: `-m slow` runs the others.
. "$(dirname "$0")/environment.sh"

use_environment .venv --editable '.[test]'
run_tests -m 'not slow' "$@"
