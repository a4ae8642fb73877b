"""ragzarr copy, split and merge."""

from collections.abc import Callable
from typing import Any

import click

from ragzarr.cli.options import (
    budget_options,
    parse_shape,
    progress_option,
    storage_option,
    target_option,
    tidy_on_sigterm,
    together,
)
from ragzarr.compute.recut import Plan, commands
from ragzarr.dataset import lifecycle
from ragzarr.format.chunks import COMPRESSIONS

_CODECS = {str(codec).lower(): codec for codec in COMPRESSIONS}


def _rows(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        if 1 <= text.count(":") <= 2:
            return slice(*(int(end) if end.strip() else None for end in text.split(":")))
        return [int(row) for row in text.split(",")]
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither a slice (0:100) nor a list (5,2,7)"
        ) from None


def _by_name(flag: str, parse: Callable[[str], Any], metavar: str, help: str) -> Any:
    """An option that is given once for all tensors, or once for each as NAME=VALUE."""

    def callback(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
        found = {}
        for text in given:
            name, _, value = text.rpartition("=")
            try:
                found[name] = parse(value)
            except (KeyError, ValueError):
                raise click.BadParameter(f"{value!r} is not {metavar}") from None
        if len(found) < len(given) or ("" in found and len(found) > 1):
            raise click.BadParameter("give one value for all tensors, or NAME=VALUE for each")
        return found.get("", found)

    return click.option(
        flag, multiple=True, callback=callback, metavar=f"[NAME=]{metavar}", help=help
    )


_shared = together(
    click.option(
        "--tensor",
        "tensors",
        multiple=True,
        metavar="NAME",
        callback=lambda ctx, param, names: names or None,
        help="Take only this tensor, field or group. Repeatable.",
    ),
    _by_name("--shard-rows", int, "INTEGER", "Rows to a stored object."),
    _by_name("--tile", parse_shape, "SHAPE", "The pieces that a sample is cut into, as 256,256,3."),
    _by_name("--compression", _CODECS.__getitem__, "|".join(_CODECS), "The new codec."),
    budget_options(commands.MAX_MEM, "a large shuffle's temporary file"),
    click.option("--overwrite", is_flag=True, help="Replace a target that is a dataset."),
    storage_option,
    target_option,
    progress_option,
)


def _run(job: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    with tidy_on_sigterm():
        result = job(*arguments, **options)
    if isinstance(result, Plan):
        click.echo(result)
        return
    for dataset in result if isinstance(result, list) else [result]:
        click.echo(f"Wrote {len(dataset):,} rows to {dataset.url}")


@click.command()
@click.argument("source")
@click.argument("url")
@click.option("--rows", callback=_rows, help="A slice such as 0:1000 or ::10, or a list: 5,2,7.")
@click.option("--shuffle", is_flag=True, help="Put the rows in a random order.")
@click.option("--seed", type=click.IntRange(min=0), help="For --shuffle.  [default: 0]")
@_shared
def copy(source: str, url: str, rows: Any, shuffle: bool, seed: int | None, **options: Any) -> None:
    """Make a dataset at URL of SOURCE's rows: chosen, reordered or laid out anew."""
    if seed is not None and not shuffle:
        raise click.UsageError("--seed applies only with --shuffle.")
    dataset = lifecycle.open(source, storage_options=options["storage_options"])
    view = dataset.select(... if rows is None else rows)
    if shuffle:
        view = view.select(commands.generator(seed or 0).permutation(len(view)))
    _run(commands.copy, view, url, **options)


def _parts(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    parts = {}
    for text in given:
        url, _, share = text.rpartition("=")
        try:
            fraction = float(share[:-1] + "e-2" if share.endswith("%") else share)
        except ValueError:
            url = ""
        if not url or url in parts:
            raise click.BadParameter("give each URL once, with its share: train=0.9 test=10%")
        parts[url] = fraction
    return parts


@click.command()
@click.argument("source")
@click.argument("parts", nargs=-1, required=True, metavar="URL=FRACTION...", callback=_parts)
@click.option("--seed", type=click.IntRange(min=0), help="Deal rows at random, from this seed.")
@_shared
def split(source: str, parts: dict[str, float], **options: Any) -> None:
    """Share SOURCE's rows out among new datasets, as in: split all train=0.9 test=0.1

    Without --seed, each takes the next stretch of rows.
    """
    _run(commands.split, source, parts, **options)


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("url")
@_shared
def merge(sources: tuple[str, ...], url: str, **options: Any) -> None:
    """Make a dataset at URL of the rows of each SOURCE, end to end."""
    _run(commands.merge, sources, url, **options)
