"""`bimodal fit`, `predict`, `evaluate`, `show`, `sweep` and `update`."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

import bimodal
from bimodal.cli import files, flags, reports
from bimodal.cli.flags import options_for
from bimodal.cli.updating import update_files

if TYPE_CHECKING:
    from bimodal.model import Model

_INTERRUPTED = 130
_TARGETS = "A .zarr, .parquet or .tif path, or a folder for Parquet files."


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

    DATA is a Zarr store, or GeoTIFF, NetCDF, Parquet, npy or CSV files: paths, folders, patterns
    or URLs.
    """


@main.command()
@click.option("-k", type=int, required=True, help="The number of clusters.")
@click.option("-o", "--output", metavar="MODEL", help="Save the model to this file.")
@click.option("--labels", metavar="LABELS", help=f"Write every row's label too. {_TARGETS}")
@flags.beside_labels
@flags.overwrite
@flags.searching
@click.option("--size-min", type=float, help="The fewest rows, or least weight, of a cluster.")
@click.option("--size-max", type=float, help="The most rows, or most weight, of a cluster.")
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
    files.check_model_output(output, overwrite, data, given)
    path, keep, distances = given["labels"], given.pop("keep"), given.pop("distances")
    if path is not None:
        files.check_labels_output(path, overwrite, data, given, [output, given["checkpoint"]])
        remote = options_for(path, given["storage_options"])
        given["labels"] = bimodal.Labels(
            path, keep=keep, distances=distances, overwrite=overwrite, storage_options=remote
        )
    elif keep is not None or distances:
        raise click.UsageError("--keep and --distances need --labels, the path to write them to.")
    with _connect(given.pop("scheduler")) as client:
        X, options = flags.arguments(data, given)
        try:
            model = bimodal.fit(X, k, client=client, **options)
        except KeyboardInterrupt as interrupt:
            # A checkpoint keeps more, and an earlier model is worth more than half a fit.
            found = getattr(interrupt, "model", None)
            if found and output and not given["checkpoint"] and not files.exists(output, given):
                files.save(found, output, given)
                click.echo(f"Saved the best model so far to {output}.", err=True)
            raise
    if output:
        files.save(model, output, given)
    _print_model(model, as_json)


@main.command()
@click.argument("model")
@click.option("-o", "--output", metavar="LABELS", required=True, help=_TARGETS)
@flags.beside_labels
@click.option("--n-nearest", type=int, metavar="M", help="List each row's M nearest centres.")
@flags.overwrite
@flags.device
@flags.reading
def predict(
    model: str, data: Sequence[str], output: str, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Write the label of each row of DATA: its nearest centre, or -1."""
    files.check_labels_output(output, overwrite, [model, *data], given)
    given["return_distances"] = given.pop("distances")
    if given["return_distances"]:
        given["keep"] = given["keep"] or []  # both in one table
    with _connect(given.pop("scheduler")):
        X, options = flags.arguments(data, given)
        labels = files.load(model, given).predict(X, **options)
        storage_options = options_for(output, given["storage_options"])
        bimodal.write_labels(labels, output, overwrite, storage_options=storage_options)
    click.echo(reports.to_json({"labels": output}) if as_json else f"Wrote {output}")


@main.command()
@click.argument("model")
@flags.weights
@flags.reading
def evaluate(model: str, data: Sequence[str], as_json: bool, **given: Any) -> None:
    """Measure a model's inertia and counts on DATA."""
    with _connect(given.pop("scheduler")) as client:
        X, options = flags.arguments(data, given)
        found = files.load(model, given).evaluate(X, client=client, **options)
    click.echo(reports.to_json(found._asdict()) if as_json else reports.totals_text(found))


@main.command()
@click.argument("model")
@flags.storage
@flags.as_json
def show(model: str, as_json: bool, **given: Any) -> None:
    """Describe a saved model."""
    _print_model(files.load(model, given), as_json)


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
    files.check_model_output(output, overwrite, data, given)
    with _connect(given.pop("scheduler")) as client:
        X, options = flags.arguments(data, given)
        found = bimodal.sweep(X, ks, client=client, **options)
    if output:
        files.save(found.best, output, given)
    table = [row._asdict() for row in found.table]
    report = {"suggested_k": found.suggested_k, "reason": found.reason, "table": table}
    click.echo(reports.to_json(report | {"exact": found.best.exact}) if as_json else str(found))


@main.command()
@click.option("--coreset", "path", metavar="FILE", required=True, help="What stands for all rows.")
@click.option("-k", type=int, help="The number of clusters.  [default: the model's or coreset's]")
@click.option("-o", "--output", metavar="MODEL", help="The model to update, or to create.")
@click.option("--decay", type=float, help="First multiply the weight of earlier rows by this.")
@flags.overwrite
@flags.searching
@flags.reading
def update(data: Sequence[str], path: str, output: str | None, as_json: bool, **given: Any) -> None:
    """Add the rows of DATA to a coreset file, and update a model of all rows so far."""
    with _connect(given.pop("scheduler")) as client:
        coreset, model = update_files(data, path, output, client, given)
    if model is not None:
        _print_model(model, as_json)
    else:
        totals = {name: getattr(coreset, name) for name in ("n_rows", "n_kept", "n_skipped")}
        click.echo(reports.to_json(totals) if as_json else f"{path} holds {coreset}")


@contextmanager
def _connect(scheduler: str | None) -> Iterator[Any]:
    """The cluster's client, which is also Dask's default inside the block, or False."""
    if scheduler is None:
        yield False
        return
    from distributed import Client

    with Client(scheduler) as client:
        yield client


def _print_model(model: Model, as_json: bool) -> None:
    click.echo(reports.to_json(reports.describe(model)) if as_json else reports.model_text(model))
