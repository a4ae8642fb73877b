"""ragzarr info, verify, log and vacuum."""

import collections
import json
import math
import re
from typing import Any

import click
import numpy as np

from ragzarr._sizes import format_size
from ragzarr.cli.options import printable, storage_option
from ragzarr.dataset import lifecycle
from ragzarr.dataset import vacuum as cleaning
from ragzarr.dataset import verify as checking
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.summary import counted
from ragzarr.errors import AccessError, ReadOnlyError
from ragzarr.format import keys
from ragzarr.schema import fields
from ragzarr.schema.catalog import Catalog
from ragzarr.storage.base import Storage
from ragzarr.storage.locate import connect

Options = dict[str, Any] | None

_SCAN_ROWS = 2**18
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@click.argument("url")
@_json
@storage_option
def info(url: str, as_json: bool, storage_options: Options) -> None:
    """Show a dataset's schema, shapes and sizes.

    Real bytes are those of the samples (of the files, for encoded images), padded bytes what they
    would take if each were padded to max_shape, and stored bytes what they do take. No sample is
    read.
    """
    storage = connect(url, storage_options)
    with lifecycle.open(storage) as dataset:
        found, schema = _describe(dataset, storage), dataset.schema
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    click.echo(
        printable(f"{found['url']}: {counted(found['rows'], 'row')}, version {found['version']}")
    )
    lines = [["name", "shapes", "none", "real", "padded", "stored", "holds"]]
    for name, each in found["tensors"].items():
        holds = re.sub(r"names=\[.{60,}\], ", "", repr(schema[name]))
        lines.append([name, _span(each), str(each["none"] or ""), *_sizes(each), holds])
    _table([*lines, ["total", "", "", *_sizes(found), ""]], right=range(2, 6))
    if found["attrs"]:
        click.echo(printable(f"attributes: {', '.join(found['attrs'])}"))


def _describe(dataset: Dataset, storage: Storage) -> dict[str, Any]:
    catalog, stored, tensors = Catalog.parse(dataset.schema), _stored_bytes(storage), {}
    for name, declared in catalog.schema.items():
        parts = catalog.tensors[name]
        scans = {each: _scan(dataset, each) for each in {name, *parts}}
        sizes = [(scans[part][1], catalog.specs[part].dtype.itemsize, part) for part in parts]
        tensors[name] = {
            "schema": fields.to_json(declared),
            **scans[name][0],
            "real_bytes": sum(count * itemsize for count, itemsize, _ in sizes),
            "padded_bytes": sum(
                len(dataset) * math.prod(dataset[part].max_shape) * itemsize
                for _, itemsize, part in sizes
            ),
            "stored_bytes": stored and sum(stored[part] for part in parts),
        }
    return {
        "url": dataset.url,
        "rows": len(dataset),
        "version": dataset.version,
        "tensors": tensors,
        "real_bytes": sum(each["real_bytes"] for each in tensors.values()),
        "padded_bytes": sum(each["padded_bytes"] for each in tensors.values()),
        "stored_bytes": stored and stored.total(),  # with the metadata and the log
        "attrs": dict(dataset.attrs),
    }


def _scan(dataset: Dataset, name: str) -> tuple[dict[str, Any], int]:
    """The range of the shapes of the rows that are not None, and their number of elements."""
    tensor, length = dataset[name], len(dataset)
    declared = tensor._declared
    if not declared.ragged and not declared.optional:
        shape = list(declared.shape) if length else None
        count = length * math.prod(size or 0 for size in declared.shape)
        return {"min_shape": shape, "max_shape": shape, "none": 0}, count
    extremes, count, given = [], 0, 0
    for start in range(0, length, _SCAN_ROWS):
        rows = slice(start, start + _SCAN_ROWS)
        shapes = tensor.shapes[rows][tensor.present[rows]]
        if len(shapes):
            extremes += [shapes.min(axis=0), shapes.max(axis=0)]
        count, given = count + int(shapes.prod(axis=1).sum()), given + len(shapes)
    least, most = (pick(extremes, axis=0).tolist() if given else None for pick in (np.min, np.max))
    return {"min_shape": least, "max_shape": most, "none": length - given}, count


def _stored_bytes(storage: Storage) -> collections.Counter[str] | None:
    """By tensor, with all else under "". None where objects cannot be listed."""
    sizes = collections.Counter({"": 0})
    try:
        for entry in storage.list():
            *tensor, _, name = ["", *entry.key.split("/")]
            if not entry.key.startswith(f"{keys.STAGED}/"):  # another name for the same bytes
                sizes["/".join(tensor[1:]) if name.startswith("c.") else ""] += entry.size
    except (AccessError, ReadOnlyError):
        return None
    return sizes


def _span(tensor: dict[str, Any]) -> str:
    if tensor["min_shape"] is None:
        return "-"
    pairs = zip(tensor["min_shape"], tensor["max_shape"], strict=True)
    return f"({', '.join(str(a) if a == b else f'{a}-{b}' for a, b in pairs)})"


def _sizes(found: dict[str, Any]) -> list[str]:
    sizes = (found[f"{kind}_bytes"] for kind in ("real", "padded", "stored"))
    return ["?" if size is None else format_size(size) for size in sizes]


def _table(lines: list[list[str]], right: Any) -> None:
    lines = [list(map(printable, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.rjust(widths[at]) if at in right else cell.ljust(widths[at])
            for at, cell in enumerate(line)
        )
        click.echo("  ".join(cells).rstrip())


@click.command()
@click.argument("url")
@storage_option
def verify(url: str, storage_options: Options) -> None:
    """Check every stored byte of a dataset.

    Prints each problem, and exits with 1 if there is any.
    """
    problems = checking.verify(url, storage_options=storage_options)
    for problem in problems:
        click.echo(printable(problem))
    if problems:
        raise click.ClickException(f"Found {counted(len(problems), 'problem')}.")
    click.echo("No problems found.")


@click.command()
@click.argument("url")
@_json
@storage_option
def log(url: str, as_json: bool, storage_options: Options) -> None:
    """List a dataset's commits, newest first."""
    with lifecycle.open(url, storage_options=storage_options) as dataset:
        commits = dataset.history()[::-1]
    if as_json:
        entries = [
            {
                "version": c.version,
                "time": c.time.isoformat(),
                "rows": c.length,
                "message": c.message,
            }
            for c in commits
        ]
        click.echo(json.dumps(entries, indent=2))
        return
    lines = [[str(c.version), f"{c.time:%F %T}", f"{c.length:,}", c.message] for c in commits]
    _table([["version", "time (UTC)", "rows", "message"], *lines], right=(0, 2))


def _age(ctx: click.Context, param: click.Parameter, text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *([smhd]?)", text.strip().lower())
    if match is None:
        raise click.BadParameter(f"{text!r} is not an age such as 90s, 30m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


@click.command()
@click.argument("url")
@click.option(
    "--older-than",
    default="1d",
    show_default=True,
    metavar="AGE",
    callback=_age,
    help="How long a writer must have been idle. If it is still running, its commit fails.",
)
@storage_option
def vacuum(url: str, older_than: float, storage_options: Options) -> None:
    """Remove what dead writers left behind.

    Also finishes an interrupted commit, and rebuilds a damaged root zarr.json.
    """
    removed = cleaning.vacuum(url, older_than=older_than, storage_options=storage_options)
    click.echo(f"Removed {counted(removed, 'object')}.")
