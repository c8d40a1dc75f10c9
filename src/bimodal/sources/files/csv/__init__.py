"""CSV and TSV files.

`layout` sniffs a file's first lines for its `dialect`, `header` and `names`. `reader` plans spans
of bytes, `chunks` decodes them and cuts them between rows, and `parser` makes numbers of those.
"""
