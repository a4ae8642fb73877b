"""The entry point: finds a subcommand, and turns its errors into one line."""

import importlib
from typing import Any

import click

from ragzarr.errors import Error

# Command name -> "module:attribute" in this package. A module loads only when its command runs.
COMMANDS = {
    "blocks": "blocks:blocks",
    "copy": "recut:copy",
    "demo": "demo:demo",
    "export": "convert:export",
    "import": "convert:import_",
    "info": "inspect:info",
    "log": "inspect:log",
    "merge": "recut:merge",
    "preview": "preview:preview",
    "split": "recut:split",
    "vacuum": "inspect:vacuum",
    "verify": "inspect:verify",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(
            importlib.import_module(f"ragzarr.cli.{module}"), attribute
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `ragzarr log | head` expects
        except (Error, OSError) as error:
            from ragzarr.cli.options import printable  # which `--version` need not load

            raise click.ClickException(printable(" ".join(str(error).splitlines()))) from error


@click.group(cls=_Commands)
@click.version_option(package_name="ragzarr")
def main() -> None:
    """Store, inspect and move datasets of ragged samples."""
