"""A text file, plain or compressed, as chunks of whole rows in UTF-8."""

from __future__ import annotations

import codecs
import re
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from fsspec.utils import infer_compression

from bimodal.sources.files.file import File
from bimodal.sources.files.ranges import fetching_ahead

_MAX_QUOTED_BYTES = 2**20  # how far a task looks back for the quote that opened a field
_LINE_BYTES = 2**16  # read at a time, to find the end of a line
_LINE_END = re.compile(rb"\r?\n|\r(?=[^\n])")
# Text whose quotes all close. `%` stands for the delimiter.
_CLOSED_QUOTES = rb"""(?x)(?:
    [^"]*+ (?<=[%\n]) "[^"]*+ (?:"[%]"[^"]*+)*+ " (?=[%\r\n])  # the usual case, thrice as fast
    | [^"]++
    | (?<=[^%\r\n]) (?<![%][ ]) "                              # a quote within unquoted text
    | " (?:[^"]++|"")*+ " (?=[ ]* (?:[%\r\n]|\Z))              # a quoted field
    | " (?:[^"\r\n]++|"")*+ "                                  # a quoted start of a field
)*+"""

Span = tuple[int, int | None]


@contextmanager
def opened(file: File, encoding: str, around: tuple[int, int] | None = None) -> Iterator[Any]:
    """`around` holds the bytes that will be read, if they are only a part of the file."""
    is_remote = around is not None and file.takes_many_requests
    compression, is_whole = infer_compression(file.name), around is None
    with (
        fetching_ahead(file) if is_remote else file.open(compression, read_ahead=is_whole) as stream
    ):
        if around and is_remote:
            stream.expect([around])
        try:
            yield stream
        except UnicodeError:
            raise ValueError(
                f"{file.name} is not {encoding} text. Save it as UTF-8, or name its encoding with "
                "bimodal.CSV(path, encoding=...). Windows programs often write cp1252 or utf-16."
            ) from None
        except (EOFError, zlib.error) as error:
            raise ValueError(f"{file.name} is damaged or cut short: {error}.") from None


def decoded(stream: Any, encoding: str, size: int, n_bytes: int = sys.maxsize) -> Iterator[bytes]:
    """The next `n_bytes` as UTF-8, `size` at a time."""
    decoder = codecs.getincrementaldecoder(encoding)()
    while n_bytes > 0 and (data := stream.read(min(size, n_bytes))):
        n_bytes -= len(data)
        # ASCII is valid UTF-8, and copying it twice would slow the read by a tenth.
        as_it_is = encoding == "utf-8" and data.isascii() and not decoder.getstate()[0]
        yield data if as_it_is else decoder.decode(data).encode()
    yield decoder.decode(b"", final=True).encode()


def _after_last_line(text: bytes, stop: int) -> int:
    end = text.rfind(b"\n", 0, stop) + 1
    return max(end, text.rfind(b"\r", end, min(stop, len(text) - 1)) + 1)  # never half of \r\n


class Text(NamedTuple):
    """The text of a table in a file. Offsets count its bytes in UTF-8."""

    file: File
    encoding: str
    delimiter: str
    first: int  # the offset of the first row
    may_quote_lines: bool = True  # whether a line end may lie inside a field

    def chunks(self, span: Span, size: int) -> Generator[tuple[int, bytes], None, None]:
        """The offset and the text of each run of rows that start within a span."""
        with opened(self.file, self.encoding, self._around(span)) as stream:
            start = self._row_start(stream, span[0]) if span[0] else 0
            stop = self._row_start(stream, span[1]) if span[1] else sys.maxsize
            if span != (0, None):
                stream.seek(start)
            yield from self._whole_rows(decoded(stream, self.encoding, size, stop - start), start)

    def _around(self, span: Span) -> tuple[int, int] | None:
        """A span, with the bytes in which `_row_start` usually finds its ends."""
        if span == (0, None):
            return None
        size, back = self.file.size or 0, _MAX_QUOTED_BYTES if self.may_quote_lines else 1
        return max(span[0] - back, 0), min((span[1] or size) + _LINE_BYTES, size)

    def _whole_rows(self, texts: Iterator[bytes], offset: int) -> Iterator[tuple[int, bytes]]:
        text: Any = bytearray()  # which can be cut short without a copy
        for more in texts:
            text += more
            if above := min(max(self.first - offset, 0), len(text)):
                offset, text = offset + above, text[above:]
            if end := self._after_last_row(text, _after_last_line(text, len(text))):
                rows, text = text, text[end:]
                del rows[end:]
                yield offset, rows
                offset += end
            elif len(text) > 16 * _MAX_QUOTED_BYTES:  # or an open quote would fill the memory
                self.check_quotes(offset, text[: _after_last_line(text, len(text))])
        if text:
            self.check_quotes(offset, text)
            yield offset, text

    def _open_quote(self, text: bytes, stop: int) -> int:
        """The position of the first quote that does not close by `stop`, or else `stop`."""
        if b'"' not in text:
            return stop
        mark = rb" \t" if self.delimiter == " " else re.escape(self.delimiter.encode())
        found = re.compile(_CLOSED_QUOTES.replace(b"%", mark)).match(text, 0, stop)
        return found.end() if found else 0

    def _after_last_row(self, text: bytes, end: int) -> int:
        """The last start of a row up to `end`, which is the start of a line."""
        while self.may_quote_lines and (quote := self._open_quote(text, end)) < end:
            end = _after_last_line(text, quote)
        return end

    def _row_start(self, stream: Any, position: int) -> int:
        """The start of the row that holds the first line at or after `position`.

        A line may start inside a quoted field or outside. The text above it is read both ways,
        from ever further back, until the two agree or one leaves a quote open too long.
        """
        stream.seek(position - 1)
        text = b""
        while not (found := _LINE_END.search(text)) and (more := stream.read(_LINE_BYTES)):
            text += more
        position += (found.end() if found else len(text)) - 1
        back = _MAX_QUOTED_BYTES
        while self.may_quote_lines:
            stream.seek(start := max(position - back, self.first))
            if b'"' not in (text := stream.read(position - start)):
                break
            if start == self.first:
                return start + self._after_last_row(text, len(text))
            line = found.end() if (found := _LINE_END.search(text)) else len(text)
            ways = (text[line:], b'"\n' + text[line:])
            open_bytes = {len(way) - self._after_last_row(way, len(way)) for way in ways}
            open_bytes = {n for n in open_bytes if n < min(len(text) - line, _MAX_QUOTED_BYTES)}
            if len(open_bytes) == 1:
                return position - open_bytes.pop()
            back *= 2
        return position

    def check_quotes(self, offset: int, text: bytes) -> None:
        """Parsers take the rows below a quote that is left open for the rest of its field."""
        if (quote := self._open_quote(text, len(text))) < len(text):
            raise ValueError(
                f"{self.place(offset + quote)} opens a quote that does not close at the end of "
                "a field of at most 1 MB. Close it, remove it or shorten the field."
            )

    def place(self, offset: int, lines_below: int = 0) -> str:
        """A line, for a message. Reads the file up to `offset`."""
        line, last = 1 + lines_below, b""
        with opened(self.file, self.encoding) as stream:
            for text in decoded(stream, self.encoding, 2**20):
                text, offset = text[:offset], offset - len(text)
                line += text.count(b"\n") + text.count(b"\r") - (last + text).count(b"\r\n")
                last = text[-1:]
                if offset <= 0:
                    break
        return f"Line {line} of {self.file.name}"
