"""Tells a callback and a progress bar how the fit is going."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._namespace import Array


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


Callback = Callable[[Iteration], object]


class Monitor:
    def __init__(
        self,
        callback: Callback | None,
        progress: bool,
        export_centers: Callable[[Array], Array],
        export_distortion: Callable[[float], float],
    ) -> None:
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

    def begin(self, phase: str, start: int) -> None:
        self._phase, self._start = phase, start
        if self._bar is not None:
            self._bar.set_description_str(f"k-means, start {start + 1}, {phase}")

    def tick(self) -> None:
        """An iteration has ended."""
        if self._bar is not None:
            self._bar.update()

    def report(self, centers: Array, history: list[float]) -> bool:
        """The fit has reached `centers`, at the last distortion of `history`. Should it stop?"""
        if self._bar is None and self._callback is None:
            return False
        distortion = self._export_distortion(history[-1])
        if self._bar is not None:
            self._bar.set_postfix_str(f"distortion {distortion:.6g}", refresh=False)
            self.tick()
        if self._callback is not None:
            centers = self._export_centers(centers)
            answer = self._callback(
                Iteration(self._phase, self._start, len(history) - 1, centers, distortion)
            )
            # Not any truthy value: a lambda that plots returns a list without meaning "stop".
            self.stopped = answer is True or answer is np.True_
        return self.stopped
