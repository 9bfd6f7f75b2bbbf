"""Shards that one process takes in turn, reading the next while it works on this one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..._namespace import Array
from .shard import Join, Shard, Shards, Spread, Task, own


class Stream(Shards):
    def __init__(
        self, shards: list[Shard], edges: list[int], read: Callable[[slice], Array]
    ) -> None:
        """`read` is called on another thread."""
        super().__init__(edges, shards[0].part.X.shape[1])
        self._shards, self._read = shards, read

    def run(
        self, task: Task, arguments: Sequence[Any], reads: Sequence[bool], join: Join | None
    ) -> tuple[Spread, Any]:
        kept, joined = [], None
        due = [
            index for index, shard in enumerate(self._shards) if reads[index] and not shard.is_open
        ]
        with ThreadPoolExecutor(1, "xpkmeans-reader") as reader:
            blocks = (reader.submit(self._read, slice(*self.edges[i : i + 2])) for i in due)
            ahead = next(blocks, None)
            for index, shard in enumerate(self._shards):
                if ahead and reads[index] and not shard.is_open:
                    shard = shard.opened(ahead.result())
                    ahead = next(blocks, None)
                    if shard.is_kept:
                        self._shards[index] = shard
                value, sent = shard.perform(task, *own(arguments, index))
                kept.append(value)
                joined = join(joined, sent) if join and index else sent
        return Spread(kept), joined

    def concatenate(self, values: Spread) -> Array:
        return self._shards[0].part.xp.concat(values.items)
