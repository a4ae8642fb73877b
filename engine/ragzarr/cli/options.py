"""Options and habits that several commands share."""

import contextlib
import json
import re
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from ragzarr.compute.schedulers import SCHEDULERS

F = TypeVar("F", bound=Callable[..., Any])

_LOOKS_LIKE_JSON = re.compile(r'true|false|null|-?[0-9]+(\.[0-9]+)?|[\[{"].*', re.DOTALL)
_ALWAYS_TEXT = ("key", "secret", "username", "password", "project", "profile")  # even if digits


def _parse_options(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any] | None:
    # The messages never quote what was given, since it may be a secret.
    options: dict[str, Any] = {}
    for text in given:
        key, equals, value = text.partition("=")
        if value in ("True", "False"):
            value = value.lower()
        try:
            if text.lstrip().startswith("{"):
                options.update(json.loads(text))
            elif not (equals and key):
                raise click.BadParameter("expected KEY=VALUE, such as anon=true, or a JSON object")
            elif key not in _ALWAYS_TEXT and _LOOKS_LIKE_JSON.fullmatch(value):
                options[key] = json.loads(value)
            else:
                options[key] = value
        except (ValueError, RecursionError):
            raise click.BadParameter("a value starts like JSON, but is not valid JSON") from None
    return options or None


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, listed in this order."""

    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def fsspec_option(flag: str, help: str) -> Callable[[F], F]:
    """`--NAME-option KEY=VALUE`, repeatable. The command gets `NAME_options`, a dict or None."""
    return click.option(
        flag,
        f"{flag}s",
        f"{flag.lstrip('-').replace('-', '_')}s",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_parse_options,
        help=help,
    )


def storage_option(command: F) -> F:
    """The command gets `storage_options`."""
    help = "An fsspec option for a bucket, such as anon=true, or a JSON object. Repeatable."
    return fsspec_option("--storage-option", help)(command)


def progress_option(command: F) -> F:
    """The command gets `progress`, a bool."""
    return click.option(
        "--progress/--no-progress",
        default=None,
        callback=lambda ctx, param, value: sys.stderr.isatty() if value is None else value,
        help="Show a progress bar.  [default: on a terminal]",
    )(command)


def target_option(command: F) -> F:
    """The command gets `target_options`."""
    help = "Like --storage-option, for a target in another store."
    return fsspec_option("--target-option", help)(command)


def budget_options(max_mem: str, temporary: str) -> Callable[[F], F]:
    """The command gets `max_mem`, `dry_run` and `temp_dir`, which is for `temporary`."""
    return together(
        click.option(
            "--max-mem",
            default=max_mem,
            show_default=True,
            metavar="SIZE",
            help="The memory that the whole job may use.",
        ),
        click.option("--dry-run", is_flag=True, help="Check everything, print the plan and stop."),
        click.option("--temp-dir", metavar="DIR", help=f"Where {temporary} goes, if needed."),
    )


def parse_shape(text: str) -> tuple[int, ...]:
    """From 64,64,3 or 64x64x3, in brackets or not. Raises ValueError."""
    return tuple(int(size) for size in re.split("[,x]", text.strip("()[], ")))


def scheduler_options(command: F) -> F:
    """The command gets `scheduler` and `workers`, each None unless given."""
    scheduler = click.option("--scheduler", type=click.Choice(SCHEDULERS), help="Where work runs.")
    workers = click.option(
        "--workers", type=click.IntRange(min=1), help="How many tasks run at once."
    )
    return scheduler(workers(command))


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


@contextlib.contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """Let `kill`, and a batch system's time limit, remove a job's files as Ctrl-C does."""
    try:
        before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    except ValueError:  # not the main thread
        before = None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
