"""The entry point of `gpu-autoscale`, `oc gpu-autoscale` and `kubectl gpu-autoscale`."""

import importlib
import importlib.util
import sys

import click

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.text import printable

COMMANDS = (
    *("status", "why", "plan", "fit", "doctor", "audit", "simulate", "demo"),
    *("init", "manifests", "run", "hold", "release", "pause", "resume", "snapshot"),
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"gpu_autoscale.cli.commands.{cmd_name}"
        if cmd_name not in COMMANDS or not importlib.util.find_spec(module):
            return None
        command: click.Command = importlib.import_module(module).command
        return command


@click.group(cls=Commands)
@click.version_option(package_name="gpu-autoscale")
def cli() -> None:
    """A GPU autoscaler and advisor for OpenShift."""


def main() -> None:
    try:
        cli()
    except UserError as error:
        click.echo(printable(f"error: {error}"), err=True)
        sys.exit(2)
