"""The engine protocol, as tasks on the shards' own engines."""

import itertools
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ..._data import Data, PerRow
from ..._namespace import Array
from ..portable import PortableEngine
from ..protocol import Engine, Tally
from .data import ShardedData
from .shard import Call, Shard, Spread, State, Task, carry


class ShardedEngine(Engine):
    data: ShardedData

    def __init__(self, data: ShardedData) -> None:
        super().__init__(data)
        self._numbers = itertools.count()
        self._states: Spread | None = None

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        reads = [not index for index in range(len(self.data.X))]
        return str(self.data.run(_name, reads=reads, join=operator.add)[1])

    @cached_property
    def labels(self) -> PerRow:
        return self.data.map(_labels, self._states)

    def peak(self) -> Array:
        return self.data.run(_peak, reads=True, join=self.data.xp.maximum)[1]

    def nearest(self, centers: Array) -> PerRow:
        return self._ask("nearest", centers)

    def costs(self, centers: Array, labels: PerRow) -> PerRow:
        return self._ask("costs", centers, labels)

    def assign(self, centers: Array) -> tuple[PerRow, PerRow]:
        both = self._ask("assign", centers)
        return self.data.map(_item, both, 0), self.data.map(_item, both, 1)

    def inertia(self, centers: Array) -> float:
        return float(
            self.data.run(_inertia, centers, self._states, reads=True, join=operator.add)[1]
        )

    def step(self, centers: Array) -> Tally:
        return self._tally(tally_shard, centers, None)

    def adopt(self, labels: PerRow, anchors: Array) -> Tally:
        return self._tally(tally_shard, anchors, labels)

    def forget(self) -> None:
        if self._states is not None:
            self.data.run(_forget)
        self._set_states(None)

    def beside(self, rows: Array, weights: Array | None) -> Engine:
        return PortableEngine(self.data.beside(rows, weights))

    def _ask(self, method: str, *arguments: Any) -> PerRow:
        return self.data.run(_ask, method, *arguments, reads=True)[0]

    def _tally(
        self, task: Task, centers: Array, given: PerRow, reads: bool | Sequence[bool] = True
    ) -> Tally:
        anchors = self.data.xp.astype(centers, self.data.wide)
        arguments = self._states, next(self._numbers), anchors, given
        states, moments = self.data.run(task, *arguments, reads=reads, join=_add)
        self._set_states(states)
        return Tally(anchors, *moments)

    def _set_states(self, states: Spread | None) -> None:
        self._states = states
        vars(self).pop("labels", None)


def tally_shard(
    shard: Shard, state: State | None, number: int, anchors: Array, labels: Array | None
) -> tuple[State, tuple[Array, ...]]:
    """The new state, and the fields of the tally that follow its anchors."""
    state, tally = shard.advance(Call(number, anchors, labels), state)
    return state, carry(tuple(tally[1:]), shard.part)


def _inertia(shard: Shard, centers: Array, state: State) -> tuple[None, Array]:
    costs, _ = _ask(shard, "costs", centers, state.labels)
    return None, shard.part.xp.sum(shard.part.weigh(costs))


def _add(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(operator.add, earlier, later))


def _ask(shard: Shard, method: str, *arguments: Any) -> tuple[Any, None]:
    return carry(getattr(shard.engine, method)(*carry(arguments, shard.rows)), shard.part), None


def _name(shard: Shard) -> tuple[None, str]:
    return None, "" if shard.part.shard else shard.engine.name


def _peak(shard: Shard) -> tuple[None, Array]:
    return None, carry(shard.engine.peak(), shard.part)


def _forget(shard: Shard) -> tuple[None, None]:
    shard.forget()
    return None, None


def _labels(part: Data, state: State) -> Array:
    return state.labels


def _item(part: Data, both: tuple[Array, Array], index: int) -> Array:
    return both[index]
