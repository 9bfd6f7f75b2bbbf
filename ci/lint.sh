#!/usr/bin/env bash
# Checks style, format and types.
. "$(dirname "$0")/environment.sh"

use_environment .venv --editable '.[lint]'
ruff check
ruff format --check
mypy
