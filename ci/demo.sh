#!/usr/bin/env bash
# Installs xpkmeans into .venv and runs its demo.
. "$(dirname "$0")/environment.sh"

use_environment .venv --editable .
python -m xpkmeans
