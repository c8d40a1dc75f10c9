"""CSV and TSV files.

`layout` sniffs a file's first lines for its `dialect` and `header`. `reader` plans spans of bytes,
`chunks` decodes them and cuts them between rows, and Arrow's `parser` reads the `values`.
"""
