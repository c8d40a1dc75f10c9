"""The caller's word on how a text file is written."""

from __future__ import annotations

import codecs
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class CSV:
    """A path to delimited text, with the settings that should not be guessed.

    Pass it wherever a path goes: ``bimodal.fit(CSV("rows.csv", decimal=","), k=3)``.

    Parameters
    ----------
    path
        A file, folder or pattern, or a list of them.
    delimiter
        One character. A space stands for any run of spaces and tabs.
    decimal
        ``"."`` or ``","``.
    header
        Whether the table starts with the columns' names.
    skip
        The number of lines above the table.
    encoding
        Python's name for the files' encoding, such as ``"cp1252"`` or ``"utf-16"``.
    """

    path: Any
    _: KW_ONLY
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise ValueError(f"delimiter must be one ASCII character, not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip is not None and self.skip < 0:
            raise ValueError(f"skip must be 0 or more, not {self.skip}.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(
                f"encoding must be a name such as 'cp1252' or 'utf-16', not {self.encoding!r}."
            ) from None
