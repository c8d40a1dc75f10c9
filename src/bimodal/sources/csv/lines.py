"""A text file, plain or compressed, as chunks of whole lines."""

from __future__ import annotations

import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from fsspec.utils import infer_compression

from bimodal.sources.files import File

LINE_END = re.compile(rb"\r\n?|\n")
_HEAD_BYTES, _MAX_HEAD_BYTES = 2**16, 8 * 2**20
_HEAD_LINES, _LONG_HEAD_LINES, _LONG_HEAD_BYTES = 200, 20, 2**18
_FROM_A_DIGIT = re.compile(rb"\d[^\r\n]*")


class Chunk(NamedTuple):
    file: File
    offset: int
    text: bytes

    def place(self, line: int) -> str:
        """The position of one of its lines, for a message. Reads the file up to there."""
        with _opened(self.file) as stream:
            left, last = self.offset, b""
            while left > 0 and (text := stream.read(min(left, _MAX_HEAD_BYTES))):
                line += count_lines(last + text) - count_lines(last)
                left, last = left - len(text), text[-1:]
            line -= last + stream.read(1) == b"\r\n"
        return f"Line {line + 1} of {self.file.name}"


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open(infer_compression(file.name)) as stream:
        try:
            yield stream
        except (EOFError, zlib.error) as error:
            raise ValueError(f"{file.name} is damaged or cut short: {error}.") from None


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def read_head(file: File) -> tuple[bytes, bool]:
    """Enough lines with numbers to show how the file is written, and whether they are all."""
    head = b""
    with _opened(file) as stream:
        while len(head) < _MAX_HEAD_BYTES:
            more = stream.read(wanted := len(head) + _HEAD_BYTES)
            head += more
            if len(more) < wanted:
                return head, True
            enough = _HEAD_LINES if len(head) < _LONG_HEAD_BYTES else _LONG_HEAD_LINES
            if len(_FROM_A_DIGIT.findall(head)) >= enough:
                break
    return head, False


def read_chunks(
    file: File, first: int, span: tuple[int, int | None], size: int
) -> Generator[Chunk, None, None]:
    """The lines that start within a span of bytes. The file's rows start at byte `first`."""
    with _opened(file) as stream:
        offset = first if span[0] == first else _line_start(stream, span[0])
        stop = None if span[1] is None else _line_start(stream, span[1])
        stream.seek(offset)
        held = b""
        while more := stream.read(size if stop is None else min(size, stop - offset - len(held))):
            text = held + more
            if end := _last_row_end(text, size):
                yield Chunk(file, offset, text[:end])
            offset, held = offset + end, text[end:]
        if held:
            yield Chunk(file, offset, held)


def _line_start(stream: Any, position: int) -> int:
    """The start of the first line at or after `position`."""
    stream.seek(position := position - 1)
    while (text := stream.read(_HEAD_BYTES)) and not LINE_END.search(text):
        position += len(text)
    found = LINE_END.search(text)
    return position + found.end() if found else position


def _last_row_end(text: bytes, size: int) -> int:
    last = text.rfind(b"\n") + 1
    last = end = max(last, text.rfind(b"\r", last, -1) + 1)  # the last byte may be half a line end
    n_quotes = text.count(b'"', 0, end) if b'"' in text else 0
    # An odd count means a line end inside a field, or else a stray quote far above it.
    while n_quotes % 2:
        previous = text.rfind(b"\n", 0, end - 1) + 1
        if previous == 0 or last - previous > size // 4:
            return last if len(text) >= size else 0
        n_quotes, end = n_quotes - text.count(b'"', previous, end), previous
    return end
