"""Telling from a file's metadata whether it still holds what it held before."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

# What file systems call a mark that changes with the contents, the most telling first.
_MARKS = (
    *("ETag", "etag", "generation", "CRC", "mtime", "LastModified", "last_modified"),
    *("Last-Modified", "modify", "modificationTime", "created"),
)
_HOST = socket.gethostname()


class Version(NamedTuple):
    size: int | None
    marks: dict[str, Any]
    inode: tuple[str, int] | None  # with the host, since each numbers a shared disk's files anew

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> Version:
        """From fsspec's `info`, or an entry of a listing."""
        marks = {name: _plain(info[name]) for name in _MARKS if info.get(name) is not None}
        return cls(info.get("size"), marks, (_HOST, info["ino"]) if "ino" in info else None)

    def matches(self, other: Version) -> bool:
        if None not in (self.size, other.size) and self.size != other.size:
            return False
        # A file that took this one's name may have its size and time. Some mounts renumber their
        # files, so a new inode counts only with a new time of creation.
        if self.inode and other.inode and self.inode[0] == other.inode[0]:
            is_new = self.marks.get("created") != other.marks.get("created")
            if is_new and self.inode != other.inode:
                return False
        shared = (name for name in self.marks if name in other.marks)
        return next((self.marks[name] == other.marks[name] for name in shared), True)


def _plain(mark: Any) -> Any:
    """A listing and a single request may spell one mark differently."""
    if isinstance(mark, datetime):
        return mark.timestamp()
    return mark.removeprefix("W/").strip('"') if isinstance(mark, str) else mark
