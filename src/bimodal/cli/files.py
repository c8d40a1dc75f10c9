"""The files that commands read and write, and checks that an output destroys nothing."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

import bimodal
from bimodal.cli.flags import Flags, options_for

if TYPE_CHECKING:
    from bimodal.model import Model


def load(path: str, given: Flags) -> Model:
    return bimodal.load(path, storage_options=options_for(path, given["storage_options"]))


def save(model: Model, path: str, given: Flags) -> None:
    _check_holds_only_a_model(path, given)  # again, since a fit can take hours
    model.save(path, storage_options=options_for(path, given["storage_options"]))


def _look_at(path: str, given: Flags) -> tuple[Any, dict[str, Any] | None]:
    from bimodal.sources.files.file import resolve
    from bimodal.storage.atomic import look_at

    filesystem, place = resolve(path, options_for(path, given["storage_options"]))
    return filesystem, look_at(filesystem, place)


def exists(path: str, given: Flags) -> bool:
    return _look_at(path, given)[1] is not None


def _check_place(output: str, inputs: Sequence[str], given: Flags, is_data: bool) -> None:
    """Fail before the work is done, and never let a result replace what it was made from."""
    if "://" not in output:
        folder = os.path.dirname(os.path.abspath(os.path.expanduser(output)))
        if not os.access(folder, os.W_OK):
            raise click.ClickException(f"{folder} is not a folder that can be written to.")
    paths = _expand([*inputs, given.get("sample_weight")])
    if (is_data or exists(output, given)) and any(_holds(output, path) for path in paths):
        raise click.ClickException(
            f"{output} is an input, or lies in one. Choose another path for the output."
        )


def check_labels_output(
    output: str,
    overwrite: bool,
    inputs: Sequence[str],
    given: Flags,
    others: Sequence[str | None] = (),
) -> None:
    """`others` are the command's other outputs."""
    from bimodal.outputs.ownership import LabelsExist, check_target
    from bimodal.outputs.target import find_target

    # Other programs would read new labels in a folder of data as data. A model they would not.
    _check_place(output, inputs, given, is_data=True)
    for other in filter(None, others):
        if _holds(output, other):
            raise click.ClickException(f"{other} is, or lies in, {output}. Give each its own path.")
    try:
        check_target(find_target(output, overwrite, options_for(output, given["storage_options"])))
    except LabelsExist:
        raise _exists_error(output) from None


def _exists_error(output: str) -> click.ClickException:
    return click.ClickException(f"{output} exists. Pass --overwrite to replace it.")


def check_model_output(
    output: str | None, overwrite: bool, inputs: Sequence[str], given: Flags
) -> None:
    if output is None:
        return
    _check_place(output, inputs, given, is_data=False)
    if not overwrite and exists(output, given):
        raise _exists_error(output)
    if (checkpoint := given.get("checkpoint")) and _holds(output, checkpoint):
        raise click.ClickException(f"{output} is the checkpoint. Give the model another path.")
    _check_holds_only_a_model(output, given)


def check_coreset_output(path: str, model: str | None, inputs: Sequence[str], given: Flags) -> None:
    _check_place(path, inputs, given, is_data=True)
    if model is not None and _holds(path, model):
        raise click.ClickException(f"{path} is the model. Give the coreset another path.")


def _check_holds_only_a_model(path: str, given: Flags) -> None:
    from bimodal.storage.model_file import is_model

    filesystem, found = _look_at(path, given)
    if found is None:
        return
    if found["type"] == "directory":
        raise click.ClickException(f"{path} is a folder, but a model is one file.")
    if found["type"] != "file" or (found["size"] != 0 and not is_model(filesystem, found["name"])):
        raise click.ClickException(
            f"{path} is not a bimodal model, so it is not replaced. "
            "Remove it yourself, or choose another path."
        )


def _expand(inputs: Sequence[str | None]) -> Iterator[str]:
    for path in filter(None, inputs):
        yield path
        yield from glob.glob(os.path.expanduser(path), recursive=True)


def _holds(output: str, path: str) -> bool:
    """Whether either of the two is, or lies inside, the other."""
    both = [os.path.realpath(os.path.expanduser(each)) for each in (output, path)]
    return os.path.commonpath(both) in both
