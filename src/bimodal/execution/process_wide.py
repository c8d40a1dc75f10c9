"""A setting of the whole process that several threads may need at once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class ProcessWide:
    """The first user enters `setting()`, and the last one leaves it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[None]]) -> None:
        self._setting, self._entered = setting, ExitStack()
        self._lock, self._n_users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._entered.enter_context(self._setting())
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._entered.close()
