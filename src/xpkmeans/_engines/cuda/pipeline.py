"""Lloyd's iterations as CUDA graphs, laid out so that the GPU does not wait for the host."""

from collections.abc import Callable
from typing import Generic

import cupy

from ..._namespace import Array
from ..protocol import Review, Tally
from . import driver
from .labeller import Labeller
from .ledger import Ledger


class Pipeline(Generic[Review]):
    """While the host reads one iteration's review, the GPU already labels for the next.

    That is safe whatever the host decides: the labeller is only a cache, and the ledger takes its
    labels only once the host asks for those very centres.
    """

    def __init__(
        self,
        labeller: Labeller,
        ledger: Ledger,
        update: Callable[[Tally, Array], Array],
        review: Callable[[Tally, Array], Review],
    ) -> None:
        self._tally = tally = ledger.tally
        self._inlet = inlet = cupy.empty_like(tally.anchors)
        self._expected: Array = None
        self._main, self._ahead, self._urgent = driver.streams()
        # The graphs refer to no `self`, or their memory would wait for the cycle collector.
        means: list[Array] = []
        self._means = means

        def post_and_update() -> None:
            means[:] = [update(ledger.post(labeller.labels), inlet)]
            inlet[...] = means[0]

        self._label = driver.Graph(lambda: labeller.update(inlet))
        self._update = driver.Graph(post_and_update)
        self._review = driver.Graph(lambda: review(tally, means[0]))

    def __call__(self, centers: Array, is_last: bool) -> tuple[Tally, Array, Review]:
        if centers is not self._expected:
            self.finish()
            self._inlet[...] = centers
            self._label.launch(self._ahead, after=[self._main])
        self._update.launch(self._urgent, after=[self._main, self._ahead])
        if not is_last:
            self._label.launch(self._ahead, after=[self._urgent])
        verdict = self._review.launch(self._urgent, after=[])
        driver.follow(self._main, self._urgent)
        means = self._means[0].copy()
        self._expected = None if is_last else means
        return self._tally, means, verdict

    def finish(self) -> None:
        """Order the caller's stream, and so the reuse of its memory, after all that is queued."""
        driver.follow(self._main, self._ahead)
        driver.follow(self._main, self._urgent)
