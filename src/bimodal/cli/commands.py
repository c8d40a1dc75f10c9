"""`bimodal fit`, `predict`, `evaluate`, `show` and `sweep`."""

from __future__ import annotations

import glob
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

import bimodal
from bimodal.cli import flags, reports
from bimodal.cli.flags import Flags, options_for

if TYPE_CHECKING:
    from bimodal.model import Model

_INTERRUPTED = 130


class _Commands(click.Group):
    """Turns each error and warning into one message on standard error."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _messages_on_stderr():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            explained = isinstance(error, ValueError | TypeError | OSError | ImportError)
            message = str(error) if explained else f"{type(error).__name__}: {error}"
            notes = getattr(error, "__notes__", [])
            command = self.commands.get(ctx.invoked_subcommand or "", self)
            notes = [*notes, *flags.spell_as_flags(message, command)]
            raise click.ClickException(" ".join([message, *notes])) from error


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    """Print warnings, and what the library logs: how it read a text file."""
    logger, handler = logging.getLogger("bimodal"), logging.StreamHandler()
    handler.addFilter(lambda record: not record.exc_info)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: click.echo(f"Warning: {text}", err=True)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="bimodal")
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
def main(traceback: bool) -> None:
    """k-means for data too large for memory.

    DATA is a Zarr store, or NetCDF, Parquet, npy or CSV files: paths, folders, patterns or URLs.
    """


@main.command()
@click.option("-k", type=int, required=True, help="The number of clusters.")
@click.option("-o", "--output", metavar="MODEL", help="Save the model to this file.")
@flags.overwrite
@flags.searching
@click.option("--time-limit", type=float, help="Seconds for the fit, in place of --effort.")
@click.option("--algorithm", help="auto, bimodalclust, bigmeans, sosk or lloyd.")
@flags.pairs_flag("--set", "settings", "A setting of that algorithm, such as sample_size=8000.")
@click.option("--strategy", help="auto, sequential, inner, competitive, collective or hybrid.")
@click.option("--n-lanes", type=int, help="The number of search chains.")
@click.option("--init", metavar="FILE", help="Start from a model, or from centres in a .npy file.")
@click.option("--checkpoint", metavar="FILE", help="Keep progress here, and resume from it.")
@flags.device
@flags.reading
def fit(
    data: Sequence[str], k: int, output: str | None, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Cluster the rows of DATA."""
    _check_model_output(output, overwrite, data, given)
    with _connect(given.pop("scheduler")) as client:
        X, options = flags.arguments(data, given)
        try:
            model = bimodal.fit(X, k, client=client, **options)
        except KeyboardInterrupt as interrupt:
            # A checkpoint keeps more, and an earlier model is worth more than half a fit.
            found = getattr(interrupt, "model", None)
            if found and output and not given["checkpoint"] and not _exists(output, given):
                _save(found, output, given)
                click.echo(f"Saved the best model so far to {output}.", err=True)
            raise
    if output:
        _save(model, output, given)
    _print_model(model, as_json)


@main.command()
@click.argument("model")
@click.option("-o", "--output", metavar="LABELS", required=True, help="A .zarr or .parquet path.")
@flags.overwrite
@flags.device
@flags.reading
def predict(
    model: str, data: Sequence[str], output: str, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Write the label of each row of DATA: its nearest centre, or -1."""
    from bimodal.sources import write_labels

    _check_output(output, overwrite, [model, *data], given)
    with _connect(given.pop("scheduler")):
        X, options = flags.arguments(data, given)
        labels = _load(model, given).predict(X, **options)
        storage_options = options_for(output, given["storage_options"])
        write_labels(labels, output, overwrite, storage_options=storage_options)
    click.echo(reports.to_json({"labels": output}) if as_json else f"Wrote {output}")


@main.command()
@click.argument("model")
@flags.weights
@flags.reading
def evaluate(model: str, data: Sequence[str], as_json: bool, **given: Any) -> None:
    """Measure a model's inertia and counts on DATA."""
    with _connect(given.pop("scheduler")) as client:
        X, options = flags.arguments(data, given)
        found = _load(model, given).evaluate(X, client=client, **options)
    click.echo(reports.to_json(found._asdict()) if as_json else reports.totals_text(found))


@main.command()
@click.argument("model")
@flags.storage
@flags.as_json
def show(model: str, as_json: bool, **given: Any) -> None:
    """Describe a saved model."""
    _print_model(_load(model, given), as_json)


@main.command()
@click.option(
    "-k", "ks", metavar="LIST", required=True, callback=flags.parse_ks, help="Such as 2-20 or 4,8."
)
@click.option("-o", "--output", metavar="MODEL", help="Save the model of the suggested k here.")
@flags.overwrite
@flags.searching
@flags.reading
def sweep(
    data: Sequence[str],
    ks: list[int],
    output: str | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Fit several values of k on the same reads of DATA, and suggest one."""
    _check_model_output(output, overwrite, data, given)
    with _connect(given.pop("scheduler")) as client:
        X, options = flags.arguments(data, given)
        found = bimodal.sweep(X, ks, client=client, **options)
    if output:
        _save(found.best, output, given)
    table = [row._asdict() for row in found.table]
    report = {"suggested_k": found.suggested_k, "reason": found.reason, "table": table}
    click.echo(reports.to_json(report | {"exact": found.best.exact}) if as_json else str(found))


@contextmanager
def _connect(scheduler: str | None) -> Iterator[Any]:
    """The cluster's client, which is also Dask's default inside the block, or False."""
    if scheduler is None:
        yield False
        return
    from distributed import Client

    with Client(scheduler) as client:
        yield client


def _load(path: str, given: Flags) -> Model:
    return bimodal.load(path, storage_options=options_for(path, given["storage_options"]))


def _save(model: Model, path: str, given: Flags) -> None:
    model.save(path, storage_options=options_for(path, given["storage_options"]))


def _print_model(model: Model, as_json: bool) -> None:
    click.echo(reports.to_json(reports.describe(model)) if as_json else reports.model_text(model))


def _exists(path: str, given: Flags) -> bool:
    import fsspec

    filesystem, place = fsspec.url_to_fs(path, **options_for(path, given["storage_options"]) or {})
    return bool(filesystem.exists(place))


def _check_output(output: str | None, overwrite: bool, inputs: Sequence[str], given: Flags) -> None:
    """Fail before the work is done, and never let a result replace what it was made from."""
    if output is None:
        return
    if "://" not in output:
        folder = os.path.dirname(os.path.abspath(os.path.expanduser(output)))
        if not os.access(folder, os.W_OK):
            raise click.ClickException(f"{folder} is not a folder that can be written to.")
    exists = _exists(output, given)
    # New labels in a folder of data would be read as data the next time. A model would not.
    is_data = output.rstrip("/").lower().endswith((".zarr", ".parquet", ".parq", ".pq"))
    paths = _expand([*inputs, given.get("sample_weight")])
    if (exists or is_data) and any(_holds(output, path) for path in paths):
        raise click.ClickException(
            f"{output} is an input, or lies in one. Choose another path for the output."
        )
    if exists and not overwrite:
        raise click.ClickException(f"{output} exists. Pass --overwrite to replace it.")


def _check_model_output(
    output: str | None, overwrite: bool, inputs: Sequence[str], given: Flags
) -> None:
    _check_output(output, overwrite, inputs, given)
    if output and os.path.isdir(output):
        raise click.ClickException(f"{output} is a folder, but a model is one file.")


def _expand(inputs: Sequence[str | None]) -> Iterator[str]:
    for path in filter(None, inputs):
        yield path
        yield from glob.glob(os.path.expanduser(path), recursive=True)


def _holds(output: str, path: str) -> bool:
    """Whether either of the two is, or lies inside, the other."""
    both = [os.path.realpath(os.path.expanduser(each)) for each in (output, path)]
    return os.path.commonpath(both) in both
