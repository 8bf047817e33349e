"""The flags that commands share. They are spelt as `oc` spells them."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpu_autoscale.model.errors import UserError

Command = TypeVar("Command", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # generic only in newer click
    """A duration or a quantity, as a number."""

    def __init__(self, name: str) -> None:
        self.name = name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from gpu_autoscale.model import quantities

        try:
            parse = quantities.parse_duration if self.name == "duration" else quantities.parse_quantity
            return float(parse(value) if isinstance(value, str) else value)
        except UserError as error:
            self.fail(str(error), param, ctx)


DURATION = Parsed("duration")  # seconds
QUANTITY = Parsed("quantity")


def connection(command: Command) -> Command:
    """Adds `kubeconfig` and `context`."""
    command = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", type=click.Path(), help="The kubeconfig file to use.")(command)


def namespaces(command: Command) -> Command:
    """Adds `namespace` and `all_namespaces`."""
    command = click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")(command)
    return click.option("-n", "--namespace", metavar="NAME", help="The namespace to look in.")(command)


def output(*formats: str) -> Callable[[Command], Command]:
    """Adds `output`: one of `formats`, which are json, yaml and wide unless given, or None."""
    choices = click.Choice(formats or ("json", "yaml", "wide"))
    return click.option("-o", "--output", type=choices, help="The output format.")


def snapshot(command: Command) -> Command:
    """Adds `snapshot`, a path to read in place of the cluster."""
    return click.option(
        "--snapshot",
        type=click.Path(allow_dash=True),
        help="Read a snapshot, `oc get -o yaml` output or a must-gather folder in place of the cluster.",
    )(command)
