"""The least `memory_limit` that a call accepts."""

import re

import pytest


def least_limit(call, *arguments, **options):
    with pytest.raises(ValueError, match="memory_limit is 1 bytes") as caught:
        call(*arguments, memory_limit=1, **options)
    return int(re.search(r"at least (\d+)", str(caught.value))[1])
