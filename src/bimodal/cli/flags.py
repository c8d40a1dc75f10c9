"""The flags that commands share, and the library's arguments that they stand for."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import click

Command = Callable[..., Any]
Flags = dict[str, Any]


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _names(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[str] | None:
    """One flag lists names with commas. Several flags give a name each, commas and all."""
    if list(values) == [""]:
        return []
    return values[0].split(",") if len(values) == 1 else list(values) or None


def _pairs(_: click.Context, __: click.Parameter, values: Sequence[str]) -> Flags | None:
    pairs: Flags = {}
    for pair in values:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter("write it as NAME=VALUE.")  # the text may be a secret
        try:
            pairs[name] = json.loads(text)
        except ValueError:
            pairs[name] = text
    return pairs or None


def _pairs_or_file(context: click.Context, flag: click.Parameter, values: Sequence[str]) -> Any:
    is_file = len(values) == 1 and values[0].endswith(".npy")
    return values[0] if is_file else _pairs(context, flag, values)


def _marker(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None or text.lower() in ("false", "none"):
        return None if text is None else False
    for kind in int, float:  # a float would round a marker of 64 bits
        with suppress(ValueError):
            return kind(text)
    raise click.BadParameter(f"{text!r} is neither a number nor 'false'.")


def parse_ks(_: click.Context, __: click.Parameter, text: str) -> list[int]:
    spans = [re.fullmatch(r" *(\d{1,7})(?:-(\d{1,7}))? *", part) for part in text.split(",")]
    runs = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else () for span in spans]
    if not all(runs):
        raise click.BadParameter(f"{text!r} is not a list such as 2-20 or 4,8,16.")
    return [k for run in runs for k in run]


def names_flag(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, metavar="A,B", multiple=True, callback=_names, help=help)


def pairs_flag(flag: str, name: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, name, metavar="NAME=VALUE", multiple=True, callback=_pairs, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device = click.option("--device", help="cuda runs on an NVIDIA GPU.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
storage = pairs_flag("--storage-option", "storage_options", "Passed to fsspec for each URL.")
weights = click.option(
    "--sample-weight", metavar="NAME|FILE", help="The column, variable or .npy file of weights."
)
beside_labels = together(
    names_flag("--keep", "Columns or coordinates to copy beside the labels."),
    click.option("--distances", is_flag=True, help="Write each row's distance to its centre too."),
)
reading = together(
    click.argument("data", nargs=-1, required=True),
    names_flag("--columns", "The columns of a table that are the features."),
    names_flag("--variables", "The variables of a NetCDF file or Zarr group to use."),
    names_flag("--feature-dim", "The dimension that holds the features."),
    click.option(
        "--nodata", metavar="NUMBER|false", callback=_marker, help="What marks a missing value."
    ),
    click.option("--delimiter", metavar="CHAR", help=r"CSV: the separator; \t is a tab."),
    click.option("--decimal", metavar=".|,", help="CSV: the decimal mark."),
    click.option("--header/--no-header", default=None, help="CSV: whether columns are named."),
    click.option("--skip", type=int, help="CSV: the number of lines above the table."),
    click.option("--encoding", metavar="NAME", help="CSV: such as cp1252.  [default: utf-8]"),
    storage,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    as_json,
)
searching = together(
    click.option("--effort", type=float, help="Scales the work, from 0.01 to 1000.  [default: 1]"),
    click.option("--max-passes", type=float, help="A cap on reading: 1 reads once, 0.1 a tenth."),
    click.option("--random-state", "--seed", type=int, help="The seed."),
    weights,
    click.option("--metric", type=click.Choice(["euclidean", "cosine"])),
    click.option(
        "--standardize/--no-standardize",
        default=None,
        help="Give each feature unit variance first.",
    ),
    click.option(
        "--missing",
        type=click.Choice(["skip", "ignore"]),
        help="Skip a row with any gap, or use the values that it has.",
    ),
    click.option(
        "--feature-weight",
        metavar="NAME=NUMBER|FILE",
        multiple=True,
        callback=_pairs_or_file,
        help="A feature's weight, or a .npy file of them all.",
    ),
    click.option("--progress/--no-progress", default=None, help="[default: in a terminal]"),
)


def arguments(data: Sequence[str], flags: Flags) -> tuple[Any, Flags]:
    """`X` and the keyword arguments that the given flags stand for."""
    from bimodal.sources import CSV

    given = {name: value for name, value in flags.items() if value is not None}
    X: Any = data[0] if len(data) == 1 else list(data)
    dialect = {f.name: given.pop(f.name) for f in dataclasses.fields(CSV) if f.name in given}
    if dialect.get("delimiter") == r"\t":
        dialect["delimiter"] = "\t"
    for name in "sample_weight", "feature_weight":
        if isinstance(given.get(name), str) and given[name].endswith(".npy"):
            import numpy as np

            given[name] = np.load(given[name], mmap_mode="r")
    if "init" in given:
        given["init"] = _starting_centers(given["init"], given.get("storage_options"))
    if "settings" in given:
        given["algorithm"] = _algorithm(given.get("algorithm", "auto"), given.pop("settings"))
    return CSV(X, **dialect) if dialect else X, given


def spell_as_flags(message: str, command: click.Command) -> list[str]:
    """A note for a message that names the library's arguments, as in `columns=` or `n_lanes`."""
    named = set(re.findall(r"\w+(?==)|\w+_\w+", message)) - {"k"}
    found = [flag.opts[0] for flag in command.params if flag.name in named]
    return [f"On the command line, use {', '.join(found)}."] if found else []


def options_for(path: str, storage_options: Flags | None) -> Flags | None:
    """Storage options are meant for URLs, not for the local files beside them."""
    return storage_options if "://" in path else None


def _starting_centers(path: str, storage_options: Flags | None) -> Any:
    import numpy as np

    from bimodal.model import load

    if path.endswith(".npy"):
        return np.load(path)
    return load(path, storage_options=options_for(path, storage_options))


def _algorithm(name: str, settings: Flags) -> Any:
    from bimodal.algorithms import resolve_algorithm

    if (algorithm := resolve_algorithm(name)) is None:
        raise click.UsageError("--set needs an --algorithm. The default one has only --effort.")
    known = [field.name for field in dataclasses.fields(algorithm)]
    for setting in settings.keys() - known:
        raise click.UsageError(f"{name} has no setting {setting!r}. It has {', '.join(known)}.")
    return dataclasses.replace(algorithm, **settings)
