"""ragzarr import and ragzarr export."""

import inspect
import re
from typing import Any

import click

from ragzarr import interop
from ragzarr.cli.options import (
    fsspec_option,
    printable,
    progress_option,
    scheduler_options,
    storage_option,
    target_option,
    tidy_on_sigterm,
)
from ragzarr.dataset import lifecycle
from ragzarr.dataset.summary import counted
from ragzarr.errors import ExistsError
from ragzarr.interop import arrow_in, detect
from ragzarr.interop.files import locate, options_for, split_url

_exclude = click.option(
    "--exclude", multiple=True, metavar="NAME", help="Leave out a column or a group. Repeatable."
)


def _for_format(function: Any, format: str, **options: Any) -> dict[str, Any]:
    """The options that were given, all of which must apply to this format."""
    given = {name: value for name, value in options.items() if value not in (None, False)}
    for name in given.keys() - inspect.signature(function).parameters.keys():
        raise click.UsageError(f"--{name.replace('_', '-')} does not apply to the format {format}.")
    return given


@click.command("import")
@click.argument("source")
@click.argument("url")
@click.option("--format", type=click.Choice(detect.FORMATS), help="[default: detected]")
@_exclude
@click.option("--skip-errors", is_flag=True, help="Leave out what is unreadable, and list it.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset at URL, if there is one.")
@click.option("--decode", is_flag=True, help="images, coco: store pixels, and not the files.")
@click.option("--images", metavar="FOLDER", help="coco: where the photos are.")
@click.option("--one-per-file", is_flag=True, help="numpy: each array is one sample.")
@scheduler_options
@storage_option
@fsspec_option("--source-option", "Like --storage-option, for a source in another store.")
@progress_option
def import_(
    source: str,
    url: str,
    format: str | None,
    exclude: tuple[str, ...],
    skip_errors: bool,
    overwrite: bool,
    scheduler: Any,
    workers: int | None,
    storage_options: dict[str, Any] | None,
    source_options: dict[str, Any] | None,
    progress: bool,
    **particular: Any,
) -> None:
    """Make a dataset at URL from other files.

    SOURCE is a file, a folder, or a tar or zip archive, on disk or at a URL. --workers alone
    means that many processes.
    """
    with tidy_on_sigterm():
        options = options_for(source, source_options, url, storage_options)
        tree = locate(source, options)
        format = format or detect.detect(tree)
        importer = getattr(interop, f"from_{format}")
        particular = _for_format(importer, format, **particular)
        found = importer(
            tree, exclude=exclude, skip_errors=skip_errors, storage_options=options, **particular
        )
        try:
            dataset = found.store(
                url,
                overwrite=overwrite,
                scheduler=scheduler or ("processes" if (workers or 1) > 1 else "serial"),
                workers=workers,
                progress=progress,
                storage_options=storage_options,
            )
        except ExistsError as error:
            advice = re.sub("Pass overwrite=True.*", "Pass --overwrite to replace it.", str(error))
            raise ExistsError(advice) from None
    with dataset:
        click.echo(
            printable(f"Imported {counted(len(dataset), 'row')} ({format}) to {dataset.url}")
        )
    _report(found)


def _report(source: interop.Source) -> None:
    if source.ignored:
        some = ", ".join(source.ignored[:5]) + ", ..." * (len(source.ignored) > 5)
        click.echo(printable(f"Ignored {counted(len(source.ignored), 'stray file')}: {some}"))
    if source.skipped:
        click.echo(f"Skipped {counted(len(source.skipped), 'unreadable item')}:")
        for message in source.skipped:
            click.echo(f"  {printable(message)}")


def _format_of(target: str) -> str:
    name = split_url(target)[1].lower()
    if name.endswith(arrow_in.PARQUET + arrow_in.ARROW):
        return "parquet" if name.endswith(arrow_in.PARQUET) else "arrow"
    if re.search(r"\.[a-z]+$", name):
        raise click.UsageError("End TARGET in .parquet or .arrow, name a folder, or give --format.")
    return "numpy"


@click.command()
@click.argument("url")
@click.argument("target")
@click.option(
    "--format",
    type=click.Choice(["parquet", "arrow", "numpy"]),
    help="[default: by TARGET's suffix; numpy if it has none]",
)
@_exclude
@click.option("--max-file-size", metavar="SIZE", help="numpy: for each file.  [default: 256MB]")
@click.option("--overwrite", is_flag=True, help="parquet, arrow: replace TARGET, if it exists.")
@storage_option
@target_option
@progress_option
def export(
    url: str,
    target: str,
    format: str | None,
    max_file_size: str | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Write a dataset as Parquet, Arrow or NumPy files."""
    format = format or _format_of(target)
    exporter = getattr(interop, f"to_{format}")
    particular = _for_format(exporter, format, max_file_size=max_file_size, overwrite=overwrite)
    with (
        tidy_on_sigterm(),
        lifecycle.open(url, storage_options=options["storage_options"]) as dataset,
    ):
        exporter(dataset, target, **options, **particular)
        click.echo(f"Exported {counted(len(dataset), 'row')} ({format})")
