"""Every row's label as a by-product of the exact pass: what a fit needs of their destination."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from bimodal.execution.executor import Executor
from bimodal.kernels.arrays import Counts, Doubles, Labels
from bimodal.rows.block import Block


class Recorder(Protocol):
    """Takes one batch's labels, in the task that reads it. A task may be abandoned or repeated."""

    def add(self, block: Block, labels: Labels, distances: Doubles | None) -> None:
        """A skipped row has -1 and NaN. Distances are as `predict` gives them, if asked for."""

    def finish(self) -> Any:
        """A receipt, which travels to the client."""


class Recording(Protocol):
    """The labels of one set of centres. It travels to the workers."""

    def record(self, index: int) -> Recorder: ...


class LabelSink(Protocol):
    """A fit starts a recording in each pass that may be its last, and publishes one of them."""

    @property
    def needs_distances(self) -> bool: ...

    def start(self) -> Recording: ...

    def publish(
        self, recording: Any, receipts: Sequence[Any], numbers: Counts, executor: Executor
    ) -> None:
        """There is a receipt for each batch, in order. `numbers[label]` is a cluster's number."""


class Recorded(NamedTuple):
    recording: Recording
    receipts: Sequence[Any]
