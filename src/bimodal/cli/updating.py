"""`bimodal update`: its two files, and the order in which they change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import bimodal
from bimodal.cli import files, flags
from bimodal.cli.flags import Flags, options_for

if TYPE_CHECKING:
    from bimodal.model import Model
    from bimodal.streaming.coreset import Coreset

_SHAPING = ("metric", "standardize", "missing", "feature_weight")
_SEARCHING = ("effort", "random_state")


def update_files(
    data: Sequence[str], path: str, output: str | None, client: Any, given: Flags
) -> tuple[Coreset, Model | None]:
    """The coreset is written last, so a command that fails can be run again as it is."""
    k, decay, overwrite = given.pop("k"), given.pop("decay"), given.pop("overwrite")
    if given.pop("max_passes") is not None:
        raise click.UsageError("--max-passes does not apply to update, which reads DATA once.")
    files.check_coreset_output(path, output, data, given)
    files.check_model_output(output, True, data, given)
    X, reading = flags.arguments(data, given)
    shaping = {name: reading.pop(name) for name in _SHAPING if name in reading}
    searching = {name: reading.pop(name) for name in _SEARCHING if name in reading}
    remote = options_for(path, given["storage_options"])
    has_model = output is not None and files.exists(output, given) and not overwrite
    if files.exists(path, given):
        coreset = bimodal.Coreset.load(path, storage_options=remote)
        _check_flags(coreset, k, shaping)
    elif k is None:
        raise click.UsageError(f"{path} does not exist. To start a coreset there, pass -k.")
    elif has_model:
        raise click.ClickException(
            f"{output} exists, but {path} does not, so the new model would know only DATA. Check "
            "the coreset's path, or pass --overwrite to start both anew."
        )
    else:
        coreset = bimodal.Coreset(k, **shaping, **searching)
    earlier = files.load(output, given) if output and has_model else None
    k = (earlier or coreset).k if k is None else k
    if earlier is not None and earlier.k != k:
        raise click.ClickException(
            f"{output} has {earlier.k:,} clusters, not {k:,}. Pass --overwrite to replace it."
        )
    if decay is not None:
        coreset.decay(decay)
    coreset.add(X, client=client, **reading)
    model = None
    if output is not None and coreset.n_rows < k:
        click.echo(f"There are fewer than {k:,} rows so far, so no model was fitted.", err=True)
    elif output is not None:
        options = {**searching, "progress": given["progress"], "client": client}
        files.save(model := bimodal.fit(coreset, k, init=earlier, **options), output, given)
    coreset.save(path, storage_options=remote)
    return coreset, model


def _check_flags(coreset: Coreset, k: int | None, shaping: Flags) -> None:
    """Refuse flags that contradict the file, before any row is read."""
    from bimodal.streaming.inputs import check_k, check_shaping

    check_k(coreset, k or 1)
    check_shaping(coreset, shaping)
