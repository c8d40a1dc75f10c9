"""CSV and TSV files.

`layout` learns from a file's first lines how it is written (`dialect`) and where its rows start
(`header`). `reader` then plans spans of bytes, `lines` cuts them into chunks of whole lines, and
`parsing` turns each chunk into numbers.
"""
