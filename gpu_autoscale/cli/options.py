"""The flags that commands share. They are spelt as `oc` spells them."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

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
            parse = quantities.parse_duration if self.name == "duration" else quantities.parse_size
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


def files(*, required: bool = False) -> Callable[[Command], Command]:
    """Adds `files`."""
    return click.option(
        *("-f", "--filename", "files"),
        type=click.Path(allow_dash=True),
        multiple=True,
        required=required,
        help="A YAML or JSON file, a folder of them, or - for standard input. May be repeated.",
    )


class ReadOptions(NamedTuple):
    """Where a command reads from."""

    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    all_namespaces: bool = False
    snapshot: str | None = None
    scaler_namespace: str = "gpu-autoscale"
    management_kubeconfig: str | None = None


def source(*, snapshot: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the flags that say where to read, and hands them over as one `source`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gathered(**flags: Any) -> None:
            given = ReadOptions(**{name: flags.pop(name) for name in ReadOptions._fields if name in flags})
            command(source=given, **flags)

        return connection(
            namespaces(_snapshot(_scaler_namespace(management_kubeconfig(gathered))) if snapshot else gathered)
        )

    return decorate


_snapshot = click.option(
    "--snapshot",
    type=click.Path(allow_dash=True),
    help="Read a snapshot, `oc get -o yaml` output or a must-gather folder in place of the cluster.",
)
management_kubeconfig = click.option(
    "--management-kubeconfig",
    type=click.Path(),
    envvar="GPU_AUTOSCALE_MANAGEMENT_KUBECONFIG",
    help="For a hosted cluster: the kubeconfig of the cluster that holds its NodePools.",
)
_scaler_namespace = click.option(
    "--scaler-namespace",
    metavar="NAME",
    default=ReadOptions().scaler_namespace,
    envvar="GPU_AUTOSCALE_NAMESPACE",
    help="Where the scaler runs, if not in gpu-autoscale.",
)
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def confirm(yes: bool, question: str) -> None:
    """Raises unless the user agrees."""
    with contextlib.suppress(click.Abort):  # no terminal, or Ctrl-C
        if yes or click.confirm(question, err=True):
            return
    raise UserError("Nothing has been changed.", "Answer y, or give --yes.")
