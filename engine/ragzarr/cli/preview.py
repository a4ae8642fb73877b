"""`ragzarr preview`."""

from pathlib import Path
from typing import Any

import click

from ragzarr.cli.options import storage_option
from ragzarr.cli.page import render
from ragzarr.dataset import lifecycle


@click.command()
@click.argument("url")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="preview.html",
    show_default=True,
    help="The page to write.",
)
@click.option(
    "--rows",
    type=click.IntRange(0, 1000),
    default=24,
    show_default=True,
    help="How many rows to show, evenly spaced.",
)
@storage_option
def preview(url: str, output: Path, rows: int, storage_options: dict[str, Any] | None) -> None:
    """Write one self-contained page with the shapes and some samples of the dataset at URL."""
    with lifecycle.open(url, storage_options=storage_options) as dataset:
        page = render(dataset, rows)
    output.write_text(page, encoding="utf-8")
    click.echo(f"Wrote {click.format_filename(output)}")
