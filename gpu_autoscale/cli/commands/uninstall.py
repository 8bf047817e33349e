"""`uninstall`"""

import time
from functools import partial
from typing import Any

import click

from gpu_autoscale.cli import options


@click.command("uninstall")
@click.option(
    "--save", type=click.Path(dir_okay=False), help="The file for the pools and the record.  [default: a new one]"
)
@click.option("--no-wait", is_flag=True, help="Do not wait for removals to settle, or for the scaler's pods to end.")
@options.yes
@options.management_kubeconfig
@options.connection
def command(save: str | None, no_wait: bool, yes: bool, **where: Any) -> None:
    """Remove gpu-autoscale, its taints and its marks.

    It saves the pools and the record first, and deletes no Machine.
    """
    from gpu_autoscale.cli.install.uninstall import uninstall

    save = save or time.strftime("gpu-autoscale-saved-%Y%m%d-%H%M%S.yaml")
    uninstall(options.ReadOptions(**where), save, wait=not no_wait, confirm=partial(options.confirm, yes))
