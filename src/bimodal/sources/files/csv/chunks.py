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

_MAX_QUOTED_BYTES = 2**20  # how far a task looks back for the quote that opened a field
_LINE_END = re.compile(rb"\r\n?|\n")

Span = tuple[int, int | None]


@contextmanager
def opened(file: File, encoding: str, read_ahead: bool = True) -> Iterator[Any]:
    with file.open(infer_compression(file.name), read_ahead=read_ahead) as stream:
        try:
            yield stream
        except UnicodeError:
            raise wrong_encoding(file, encoding) from None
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


def wrong_encoding(file: File, encoding: str) -> ValueError:
    return ValueError(
        f"{file.name} is not {encoding} text. Save it as UTF-8, or name its encoding with "
        "bimodal.CSV(path, encoding=...). Windows programs often write 'cp1252' or 'utf-16'."
    )


def quote_pattern(delimiter: str) -> bytes:
    """Matches a quote within unquoted text, a quoted field, or a quoted start of a field."""
    mark = rb" \t" if delimiter == " " else re.escape(delimiter.encode())
    within_text = rb'(?<=[^%b\r\n])(?<![%b] )"' % (mark, mark)
    field = rb'"(?:[^"]++|"")*+"(?= *(?:[%b\r\n]|\Z))' % mark
    return b"|".join([within_text, field, rb'"(?:[^"\r\n]++|"")*+"'])


def _after_last_line(text: bytes, stop: int) -> int:
    end = text.rfind(b"\n", 0, stop) + 1
    return max(end, text.rfind(b"\r", end, min(stop, len(text) - 1)) + 1)  # never half of \r\n


class Rows(NamedTuple):
    """The rows of a file. Offsets count the bytes of its text in UTF-8."""

    file: File
    encoding: str
    delimiter: str
    first: int  # the offset of the first row
    has_text: bool = True  # if not, a row is a line

    def chunks(self, span: Span, size: int) -> Generator[tuple[int, bytes], None, None]:
        """The offset and the text of each run of rows that end within a span."""
        with opened(self.file, self.encoding, read_ahead=span == (0, None)) as stream:
            start = self._row_start(stream, span[0]) if span[0] else 0
            stop = self._row_start(stream, span[1]) if span[1] else sys.maxsize
            if span != (0, None):
                stream.seek(start)
            yield from self._whole_rows(decoded(stream, self.encoding, size, stop - start), start)

    def _whole_rows(self, texts: Iterator[bytes], offset: int) -> Iterator[tuple[int, bytes]]:
        text: Any = bytearray()  # which can be cut short without a copy
        for more in texts:
            text += more
            if above := min(max(self.first - offset, 0), len(text)):
                offset, text = offset + above, text[above:]
            if end := self._after_last_row(text):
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
        mark = re.escape(self.delimiter.encode())
        # The usual case, a run of simple quoted fields, is matched thrice as fast on its own.
        usual = rb'[^"]*+(?<=[%b\n])"[^"]*+(?:"%b"[^"]*+)*+"(?=[%b\r\n])' % (mark, mark, mark)
        closed = re.compile(rb'(?:%b|[^"]++|%b)*+' % (usual, quote_pattern(self.delimiter)))
        return found.end() if (found := closed.match(text, 0, stop)) else 0

    def _after_last_row(self, text: bytes) -> int:
        end = _after_last_line(text, len(text))
        while self.has_text and (quote := self._open_quote(text, end)) < end:
            end = _after_last_line(text, quote)
        return end

    def _row_start(self, stream: Any, position: int) -> int:
        """The start of the row that holds a byte.

        A line may start inside a quoted field or outside. The text before the byte is read both
        ways, from ever further back, until the two agree or one leaves a quote open too long.
        """
        back = _MAX_QUOTED_BYTES if self.has_text else 2**12
        while True:
            stream.seek(start := max(position - back, self.first))
            text = stream.read(position - start)
            if start == self.first:
                return start + self._after_last_row(text)
            last = _after_last_line(text, len(text))
            if last and not (self.has_text and b'"' in text):
                return start + last
            line = found.end() if (found := _LINE_END.search(text)) else 0
            ends = {
                line + self._after_last_row(opening + text[line:]) - len(opening)
                for opening in (b"", b'"\n')
            }
            ends = {end for end in ends if end > max(line, last - _MAX_QUOTED_BYTES)}
            if len(ends) == 1:
                return start + ends.pop()
            back *= 2

    def check_quotes(self, offset: int, text: bytes) -> None:
        """Parsers take the rows below a quote that is left open for the rest of its field."""
        if (quote := self._open_quote(text, len(text))) < len(text):
            raise ValueError(
                f"{self.place(offset + quote)} opens a quote that does not close at the end of "
                "a field of at most 1 MB. Close it, remove it or shorten the field."
            )

    def place(self, offset: int) -> str:
        """The line of a byte, for a message. Reads the file up to there."""
        line, last = 1, b""
        with opened(self.file, self.encoding) as stream:
            for text in decoded(stream, self.encoding, 2**20):
                text, offset = text[:offset], offset - len(text)
                line += text.count(b"\n") + text.count(b"\r") - (last + text).count(b"\r\n")
                last = text[-1:]
                if offset <= 0:
                    break
        return f"Line {line} of {self.file.name}"
