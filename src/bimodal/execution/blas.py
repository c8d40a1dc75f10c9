"""BLAS on one thread: tasks supply the parallelism, and threaded sums would change the bits."""

from __future__ import annotations

import threading
from typing import Any


class _OneBlasThread:
    """The limit holds for the whole process, so the first user sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._libraries: list[Any] | None = None
        self._before: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._libraries is None:
                from threadpoolctl import ThreadpoolController

                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if not self._users:
                self._before = [library.get_num_threads() for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, n_threads in zip(self._libraries or (), self._before, strict=True):
                    library.set_num_threads(n_threads)


one_blas_thread = _OneBlasThread()
