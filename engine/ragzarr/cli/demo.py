"""`ragzarr demo`: a round trip on real ragged data that every machine has."""

import sysconfig
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import ragzarr as rz
from ragzarr._sizes import format_size
from ragzarr.format.types import Array


def _source_files() -> list[Array]:
    root = Path(sysconfig.get_path("stdlib"))
    paths: list[Path] = []
    for entry in sorted(root.iterdir()):
        if entry.name not in ("site-packages", "dist-packages"):
            paths += sorted(entry.rglob("*.py")) if entry.is_dir() else [entry]
    return [
        np.fromfile(path, np.uint8) for path in paths if path.suffix == ".py" and path.is_file()
    ]


@click.command()
@click.argument("folder", required=False, type=click.Path(path_type=Path))
def demo(folder: Path | None) -> None:
    """Store Python's own source files, read them back, and check them.

    The dataset is kept if you name a FOLDER for it.
    """
    files = _source_files()
    if not files:
        raise click.ClickException("This Python has no source files of its standard library.")
    with tempfile.TemporaryDirectory() as temporary:
        _run(folder or Path(temporary, "demo"), files)


def _run(folder: Path, files: list[Array]) -> None:
    import zarr

    real, longest = sum(map(len, files)), max(map(len, files))
    started = time.perf_counter()
    with rz.create(folder, {"source": rz.Tensor((None,), "uint8")}) as ds:
        ds.extend({"source": files})
    written = time.perf_counter()
    with rz.open(folder) as ds:
        found = ds["source", :]
    read = time.perf_counter()

    if len(found) != len(files) or not all(map(np.array_equal, found, files)):
        raise click.ClickException("ragzarr read back other bytes than it stored.")
    data, shapes = (
        zarr.open_array(folder / "source" / each, mode="r") for each in ("data", "shapes")
    )
    rows = range(0, len(files), max(len(files) // 20, 1))
    lengths = np.asarray(shapes[:, 0])
    if not all(np.array_equal(np.asarray(data[row, : lengths[row]]), files[row]) for row in rows):
        raise click.ClickException("zarr-python read back other bytes than ragzarr stored.")

    stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    click.echo(
        f"{len(files):,} source files of the standard library, up to {format_size(longest)} each\n"
        f"  real     {format_size(real)}\n"
        f"  padded   {format_size(longest * len(files))}\n"
        f"  stored   {format_size(stored)}, {stored / real:.2f} times the real bytes\n"
        f"  write    {format_size(real / (written - started))}/s, with fsync\n"
        f"  read     {format_size(real / (read - written))}/s, with checksums\n"
        f"All came back exact, and so did the {len(rows)} that plain zarr-python was asked for."
    )
