"""ragzarr blocks: split, merge, rechunk and verify large dense arrays."""

from typing import Any

import click

from ragzarr.blocks import Plan, jobs
from ragzarr.blocks.compare import Verification
from ragzarr.cli.options import (
    budget_options,
    parse_shape,
    progress_option,
    storage_option,
    target_option,
    tidy_on_sigterm,
    together,
)
from ragzarr.compute.schedulers import SCHEDULERS


def _shape(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        sizes = parse_shape(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a shape such as 64,64,-1") from None
    return sizes[0] if len(sizes) == 1 else sizes


_common = together(
    budget_options(jobs.MAX_MEM, "a temporary array"),
    click.option("--workers", type=click.IntRange(min=1), help="[default: one for each CPU]"),
    storage_option,
    progress_option,
)
_writing = together(
    click.option("--overwrite", is_flag=True, help="Replace the target if it exists."),
    click.option(
        "--scheduler", type=click.Choice(SCHEDULERS), default="threads", show_default=True
    ),
    _common,
)
_compression = click.option(
    "--compression",
    type=click.Choice(["zstd", "none"]),
    default="zstd",
    show_default=True,
    callback=lambda ctx, param, value: None if value == "none" else value,
    help="For a Zarr target.",
)
_SHAPE: dict[str, Any] = {"metavar": "SHAPE", "callback": _shape}


@click.group()
@click.pass_context
def blocks(ctx: click.Context) -> None:
    """Re-cut dense arrays that are larger than memory.

    An array is an HDF5 dataset (file.h5:/data), a .npy file, a Zarr array at any URL, or a folder
    of blocks. A shape is written 64,64,-1, where -1 is a whole axis; one number serves all axes.
    """
    ctx.with_resource(tidy_on_sigterm())


@blocks.command()
@click.argument("source")
@click.argument("folder")
@click.option("--block-shape", required=True, help="The shape of a block.", **_SHAPE)
@click.option("--format", type=click.Choice(["hdf5", "npy"]), default="hdf5", show_default=True)
@_writing
def split(**options: Any) -> None:
    """Write SOURCE as block files in FOLDER."""
    click.echo(jobs.split(**options))


@blocks.command()
@click.argument("folder")
@click.argument("target")
@click.option("--chunks", help="For an HDF5 or Zarr target.", **_SHAPE)
@_compression
@_writing
def merge(**options: Any) -> None:
    """Join the block files in FOLDER as one array."""
    click.echo(jobs.merge(**options))


@blocks.command()
@click.argument("source")
@click.argument("target")
@click.option("--chunks", help="The new shape of a block or chunk.", **_SHAPE)
@click.option(
    "--format",
    type=click.Choice(["hdf5", "npy", "zarr"]),
    help="What a target folder holds.  [default: zarr if so named, else hdf5 blocks]",
)
@_compression
@_writing
@target_option
def rechunk(**options: Any) -> None:
    """Copy SOURCE to TARGET with another block or chunk shape."""
    click.echo(jobs.rechunk(**options))


@blocks.command()
@click.argument("a")
@click.argument("b")
@click.option("--rtol", default=0.0, help="Tolerance relative to B.")
@click.option("--atol", default=0.0, help="Absolute tolerance.")
@_common
def verify(
    dry_run: bool, temp_dir: str | None, progress: bool, storage_options: Any, **options: Any
) -> None:
    """Compare A and B. Exit with 1, and name the first block, if they differ."""
    job = Verification(options=storage_options, **options)
    if dry_run and isinstance(job.plan, Plan):
        # The plan's writes are the reads of the second array.
        click.echo(str(job.plan).replace("\nwrites  ", "\ncompares"))
        return
    result = job.run(temp_dir, progress)
    click.echo(result)
    if not result:
        raise click.exceptions.Exit(1)
