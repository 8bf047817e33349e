"""The entry point of `gpu-autoscale`, `oc gpu-autoscale` and `kubectl gpu-autoscale`."""

import gc
import importlib
import sys
from pathlib import Path

import click

from gpu_autoscale import __version__
from gpu_autoscale.cli.output import Styled, item
from gpu_autoscale.model.errors import UserError

SECTIONS = {
    "Ask": ("status", "why", "plan", "fit", "doctor", "ui"),
    "Measure": ("history", "report", "audit", "simulate", "demo"),
    "Set up": ("install", "init", "drill", "uninstall", "manifests", "run"),
    "Operate": ("reserve", "hold", "release", "pause", "resume", "reclaim", "snapshot"),
}
COMMANDS = tuple(name for names in SECTIONS.values() for name in names)
_PLUGIN_NAMES = {"oc-gpu_autoscale": "oc gpu-autoscale", "kubectl-gpu_autoscale": "kubectl gpu-autoscale"}


class Commands(click.Group):
    """Imports a command only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gpu_autoscale.cli.commands.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Like `oc`, takes flags before the command as well as after it."""
        at = 0
        while at < len(args) and args[at].startswith("-"):
            at += 2 if self._takes_value(ctx, args, at) else 1
        if at < len(args) and "--version" not in args[:at]:
            args = [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)

    def _takes_value(self, ctx: click.Context, args: list[str], at: int) -> bool:
        """A value can be spelt like a command, as in `-n demo`, so the commands that are named say."""
        named = filter(None, (self.get_command(ctx, word) for word in args[at + 1 :]))
        options = (each for command in named for each in command.params if isinstance(each, click.Option))
        return any(args[at] in each.opts and not each.is_flag for each in options)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            found = {name: self.get_command(ctx, name) for name in names}
            if rows := [(f"{name:9}", command.get_short_help_str(66)) for name, command in found.items() if command]:
                with formatter.section(title):
                    formatter.write_dl(rows)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """A GPU autoscaler and advisor for OpenShift.

    Exit status: 0 fine, 1 something found, 2 could not run.
    """


def main() -> None:
    # A command makes millions of objects and hardly a cycle, and looking for those would take a third of its time.
    if not {"run", "ui", "drill"} & set(sys.argv):
        gc.set_threshold(2_000_000)
    try:
        cli(prog_name=_PLUGIN_NAMES.get(Path(sys.argv[0]).name, "gpu-autoscale"))
    except UserError as error:
        item(Styled("error:", "bad"), str(error), err=True)
        sys.exit(2)
