"""A result that is written beside its target and moved into place, so it is whole or absent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import dask
from dask import threaded
from dask.base import get_scheduler

from bimodal.outputs.ownership import check_target
from bimodal.storage.atomic import move_file, work_folder
from bimodal.threads import thread_count


class Draft(NamedTuple):
    """A format's writer puts the result at `path`, and then calls `publish`."""

    fs: Any
    target: str
    overwrite: bool
    folder: str  # hidden, beside the target, and deleted afterwards
    threads: Executor | None  # None where the caller chose a Dask scheduler

    @property
    def path(self) -> str:
        return f"{self.folder}/new"

    def compute(self, *values: Any) -> Any:
        return dask.compute(*values, scheduler=self.threads)

    def save_blocks(self, save: Callable[..., Any], blocks: Sequence[Any]) -> dict[str, Any]:
        """Has workers call `save(block, fs, path)`. Gives what that returned, for each path."""
        paths = [f"{self.folder}/{i}" for i in range(len(blocks))]
        pairs = zip(blocks, paths, strict=True)
        saved = self.compute(*(dask.delayed(save)(block, self.fs, path) for block, path in pairs))
        self.fs.invalidate_cache()
        if not all(map(self.fs.exists, paths)):
            raise not_shared()
        return dict(zip(paths, saved, strict=True))

    def publish(self, move: Callable[[Any, str, str], None] = move_file) -> None:
        check_target(self.fs, self.target, self.overwrite)  # again, since a write can take hours
        move(self.fs, self.path, self.target)


@contextmanager
def drafting(labels: Any, fs: Any, target: str, overwrite: bool) -> Iterator[Draft]:
    check_target(fs, target, overwrite)
    is_lazy = dask.is_dask_collection(labels)
    runs_here = not is_lazy or get_scheduler(collections=[labels]) is threaded.get
    # An FTP file system has one connection, which threads cannot share.
    n_threads = 1 if fs.protocol == "ftp" else thread_count()
    # Leaving the executor waits for its tasks, which would otherwise write on after a failure.
    with work_folder(fs, target) as folder, ThreadPoolExecutor(n_threads) as threads:
        yield Draft(fs, target, overwrite, folder, threads if runs_here else None)


def not_shared() -> OSError:
    return OSError(
        "What the workers wrote cannot be seen from here. Write to storage that they share with "
        "this process."
    )
