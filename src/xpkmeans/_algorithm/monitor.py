"""Tells a callback and a progress bar how the fit is going."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._ops.namespace import Array


@dataclass(frozen=True, slots=True)
class Iteration:
    """What `callback` receives after each iteration."""

    phase: str
    """Either "lloyd" for an iteration, or "refine" for an accepted refinement."""
    start: int
    """Which of the `n_init` starts this is, from 0."""
    iteration: int
    """The index, from 0, of this iteration in its start's `distortion`."""
    centers: Array
    """A copy of the updated centres, in the input's array type and on its device."""
    distortion: float
    problem: int | None = None
    """In `kmeans_batched`, which problem this is, from 0."""

    def __setstate__(self, values: list[Any]) -> None:
        Iteration.__init__(self, *values)  # older pickles lack `problem`


Callback = Callable[[Iteration], object]


class Monitor:
    def __init__(
        self,
        export_centers: Callable[[Array], Array],
        export_distortion: Callable[[float], float],
        callback: Callback | None = None,
        progress: bool = False,
        problem: int | None = None,
        cancelled: threading.Event | None = None,
    ) -> None:
        """Once `cancelled` is set, the next iteration raises: other threads hear no Ctrl-C."""
        self._problem, self._cancelled = problem, cancelled
        self._phase = "lloyd"
        self._start = 0
        self.stopped = False
        self._callback = callback
        self._export_centers = export_centers
        self._export_distortion = export_distortion
        self._bar: Any = None
        if progress:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="k-means")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def is_watched(self) -> bool:
        """Whether the caller sees every iteration."""
        return self._bar is not None or self._callback is not None

    @property
    def is_needed(self) -> bool:
        """Whether `report` can have any effect."""
        return self.is_watched or self._cancelled is not None

    def for_samples(self) -> "Monitor":
        """One that shows nothing, since the caller hears only of all rows."""
        return Monitor(self._export_centers, self._export_distortion, cancelled=self._cancelled)

    def begin(self, phase: str, start: int) -> None:
        self._phase, self._start = phase, start
        if self._bar is not None:
            self._bar.set_description_str(f"k-means, start {start + 1}, {phase}")

    def tick(self) -> None:
        """An iteration has ended."""
        if self._cancelled is not None and self._cancelled.is_set():
            raise CancelledError
        if self._bar is not None:
            self._bar.update()

    def report(self, centers: Array, history: list[float]) -> bool:
        """The fit has reached `centers`, at the last distortion of `history`. Should it stop?"""
        self.tick()
        if not self.is_watched:
            return False
        distortion = self._export_distortion(history[-1])
        if self._bar is not None:
            self._bar.set_postfix_str(f"distortion {distortion:.6g}", refresh=False)
        if self._callback is not None:
            centers = self._export_centers(centers)
            place = self._phase, self._start, len(history) - 1
            answer = self._callback(Iteration(*place, centers, distortion, self._problem))
            # Not any truthy value: a lambda that plots returns a list without meaning "stop".
            self.stopped = answer is True or answer is np.True_
        return self.stopped
