"""A fit's labels kept in memory, for input that is in memory too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from bimodal.outputs.results import LABEL, has_coordinates, renumbered
from bimodal.rows.block import Block
from bimodal.sources.source import Source


class MemorySink:
    """A `LabelSink` whose receipts are the labels. `values` stays None for lazy input."""

    keep, needs_distances = None, False

    def __init__(self) -> None:
        self.values: Any = None  # an array, or a DataArray for xarray

    @contextmanager
    def open(self, source: Source, may_resume: bool) -> Iterator[MemorySink | None]:
        self._source = source
        yield self if source.in_memory else None
        del self._source

    def start(self) -> _Recording:
        return _Recording()

    def publish(
        self, recording: _Recording, receipts: Sequence[list[Any]], numbers: Any, executor: Any
    ) -> None:
        source = self._source
        labels = np.concatenate([labels for receipt in receipts for labels in receipt])
        self.values = renumbered(labels, numbers)
        if has_coordinates(source):
            assert source.wrap is not None
            (self.values,) = source.wrap(
                [self.values.reshape(source.layout["shape"][:-1])], [LABEL]
            )


class _Recording:
    def record(self, index: int) -> _Recorder:
        return _Recorder()


class _Recorder:
    def __init__(self) -> None:
        self._labels: list[Any] = []

    def add(self, block: Block, labels: Any, distances: Any) -> None:
        self._labels.append(labels)

    def finish(self) -> list[Any]:
        return self._labels
