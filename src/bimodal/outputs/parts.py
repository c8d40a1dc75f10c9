"""Parts: the results of some consecutive rows, set aside in a draft until they can be placed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from bimodal.outputs.draft import Workspace


class Part(NamedTuple):
    """A file with the bytes of each array, and then perhaps a table as an Arrow stream.

    It is written and read once, so it is not compressed.
    """

    path: str
    n_rows: int
    arrays: tuple[tuple[str, tuple[int, ...]], ...]  # the dtype and shape of each
    schema: Any  # of the table, or None

    def load(self, fs: Any) -> tuple[list[Any], Any]:
        content, arrays, offset = fs.cat_file(self.path), [], 0
        for dtype, shape in self.arrays:
            arrays.append(np.ndarray(shape, dtype, content, offset))
            offset += _padded(arrays[-1].nbytes)
        if self.schema is None:
            return arrays, None
        import pyarrow as pa

        return arrays, pa.ipc.open_stream(pa.py_buffer(content)[offset:]).read_all()


def save_part(workspace: Workspace, arrays: Sequence[Any], table: Any = None) -> Part:
    """Each call makes a file of its own, so a task that runs twice cannot mix its rows."""
    path = workspace.new_path()
    with workspace.writing(path), workspace.fs.open(path, "wb") as stream:
        for array in arrays:
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            stream.write(bytes(_padded(array.nbytes) - array.nbytes))
        if table is not None:
            import pyarrow as pa

            with pa.ipc.new_stream(stream, table.schema) as writer:
                writer.write_table(table)
    described = tuple((array.dtype.str, array.shape) for array in arrays)
    if table is None:
        return Part(path, len(arrays[0]), described, None)
    return Part(path, len(table), described, table.schema)


def _padded(n_bytes: int) -> int:
    """What follows must be aligned."""
    return -(-n_bytes // 16) * 16
