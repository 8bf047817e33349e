"""`drill`"""

import signal
import sys
import time
from functools import partial
from typing import Any

import click

from gpu_autoscale.cli import completion, options

IMAGE = "registry.access.redhat.com/ubi9/ubi-minimal"  # the NVIDIA runtime puts nvidia-smi into any image


@click.command("drill")
@click.argument("pool", shell_complete=completion.pools)
@click.argument("check", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--image", metavar="REF", default=IMAGE, help="For the GPU check.  [default: UBI 9, minimal]")
@click.option("--save", type=click.Path(dir_okay=False), help="The file for the result.  [default: a new one]")
@click.option("-n", "--namespace", metavar="NAME", help="Where the pod runs.")
@options.yes
@options.management_kubeconfig
@options.connection
def command(pool: str, check: tuple[str, ...], image: str, save: str | None, yes: bool, **where: Any) -> None:
    """Prove a pool: add a node, check its GPU, see it go.

    It runs one pod with COMMAND, or else nvidia-smi, on a new node, and asks first because that node is billed. It
    exits 1 at the first failure.
    """
    from gpu_autoscale.cli.operations.drill import drill

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.default_int_handler)  # so that it cleans up
    save = save or time.strftime("gpu-autoscale-drill-%Y%m%d-%H%M%S.txt")
    if not drill(options.ReadOptions(**where), pool, image, check, save, partial(options.confirm, yes)):
        sys.exit(1)
