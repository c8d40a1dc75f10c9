"""From paths, folders and patterns to the reader for their format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fsspec.utils import compressions

from bimodal.sources.csv.options import CSV
from bimodal.sources.files import File, base_name, is_zarr, list_files, resolve
from bimodal.sources.kinds import require
from bimodal.sources.reader import Options, Reader

_BY_SUFFIX = {
    **dict.fromkeys(["parquet", "parq", "pq"], "Parquet"),
    **dict.fromkeys(["csv", "tsv", "tab"], "CSV"),
    **dict.fromkeys(["nc", "nc4", "cdf", "netcdf"], "NetCDF"),
    "npy": "npy",
}
_BY_MAGIC = {b"PAR1": "Parquet", b"\x93NUMPY": "npy", b"CDF": "NetCDF", b"\x89HDF": "NetCDF"}
_TEXT_SUFFIXES = ("txt", "dat", "data")


def open_paths(urls: Sequence[Any], options: Options) -> Reader:
    settings = urls[0] if isinstance(urls[0], CSV) else None
    if len(urls) > 1 and any(isinstance(url, CSV) for url in urls):
        raise ValueError(
            "Pass one CSV(...) for all the files, with a pattern or a list as its path."
        )
    if settings is not None:
        urls = settings.path if isinstance(settings.path, list | tuple) else [settings.path]
    files: list[File] = []
    named: set[str] = set()  # by the caller, not found in a folder or by a pattern
    for url in urls:
        fs, path = resolve(url, options.storage_options)
        if _suffix(base_name(path)) not in _BY_SUFFIX and is_zarr(fs, path):
            if len(urls) > 1:
                raise ValueError("Pass one Zarr store, or join them with dask.array.concatenate.")
            from bimodal.sources.stores import open_store

            return open_store(fs, path, options)
        try:
            found = list_files(fs, path)
        except FileNotFoundError as error:
            shown = base_name(path) if "://" in path else path
            status = getattr(error.__cause__, "status", None)
            answer = f" The server answered with status {status}." if status else ""
            raise FileNotFoundError(f"There is no file or store at {shown}.{answer}") from None
        if not found:
            raise FileNotFoundError(f"{base_name(path)} holds or matches no files.")
        files += found
        named.add(path)
    kind, files = ("CSV", files) if settings is not None else _choose_format(files, named)
    if kind == "Parquet":
        require("Reading Parquet", "tables", "pyarrow")
        from bimodal.sources.parquet import ParquetReader

        return ParquetReader(files, options)
    if kind == "CSV":
        require("Reading CSV", "csv", "duckdb", "pyarrow")
        from bimodal.sources.csv.reader import CsvReader

        return CsvReader(files, settings or CSV(""), options)
    if kind == "npy":
        from bimodal.sources.npy import open_npy

        return open_npy(files, options)
    from bimodal.sources.netcdf import open_netcdf

    return open_netcdf(files, options)


def _suffix(name: str) -> str:
    *rest, last = name.lower().split(".")
    return rest[-1] if last in compressions and len(rest) > 1 else last


def _choose_format(files: Sequence[File], named: set[str]) -> tuple[str, list[File]]:
    """The format of the data files. A file that the caller named is never left out."""
    kind, chosen = _data_files(files)
    kept = {file.path for file in chosen}
    for file in files:
        if file.path in named and file.path not in kept and not file.name.startswith("_"):
            if _data_files([file])[0] != kind:
                raise ValueError(f"{file.name} is not {kind}, as the other files are.")
            kept.add(file.path)
    return kind, [file for file in files if file.path in kept]


def _data_files(files: Sequence[File]) -> tuple[str, list[File]]:
    """Their format, and the files without any others, such as a README beside them."""
    by_kind: dict[str | None, list[File]] = {}
    for file in files:
        by_kind.setdefault(_BY_SUFFIX.get(_suffix(file.name)), []).append(file)
    others = by_kind.pop(None, [])
    if len(by_kind) > 1:
        raise ValueError(
            f"The files are of several formats: {', '.join(sorted(map(str, by_kind)))}. "
            "Choose one with a pattern such as 'folder/*.parquet'."
        )
    for kind, chosen in by_kind.items():
        return str(kind), chosen
    with others[0].open() as stream:
        start = stream.read(8)
    for magic, kind in _BY_MAGIC.items():
        if start.startswith(magic):
            return kind, others
    if text := [file for file in others if _suffix(file.name) in _TEXT_SUFFIXES]:
        return "CSV", text
    raise ValueError(
        f"{others[0].name} is not Zarr, NetCDF, Parquet, npy or CSV. Convert it to one of those, "
        "or pass bimodal.CSV(path) if it is delimited text."
    )
