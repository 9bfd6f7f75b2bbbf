"""The least `memory_limit` that a call accepts, and the memory that it takes."""

import re
import tracemalloc

import pytest


def least_limit(call, *arguments, **options):
    with pytest.raises(ValueError, match="memory_limit is 1 bytes") as caught:
        call(*arguments, memory_limit=1, **options)
    return int(re.search(r"at least (\d+)", str(caught.value))[1])


def working_bytes(call, *arguments, **options):
    """The peak of traced memory, less the outputs."""
    tracemalloc.start()
    try:
        outputs = call(*arguments, **options)
        return tracemalloc.get_traced_memory()[1] - sum(part.nbytes for part in outputs), outputs
    finally:
        tracemalloc.stop()
