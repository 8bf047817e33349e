"""`install`"""

from typing import Any

import click

from gpu_autoscale.cli import options


@click.command("install")
@click.option("--image", metavar="REF", help="The image to run.  [default: as before, or else built in the cluster]")
@click.option("--scaler", is_flag=True, help="Grant the rights to scale. Without them it only advises.")
@click.option("--ui", is_flag=True, help="Add the page, behind OpenShift's login.")
@click.option("--reclaim", is_flag=True, help="Add the CronJob that stops idle Notebooks, where their team agrees.")
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--no-wait", is_flag=True, help="Do not wait until it leads.")
@options.management_kubeconfig
@options.connection
def command(
    image: str | None, scaler: bool, ui: bool, reclaim: bool, dry_run: bool, no_wait: bool, **where: Any
) -> None:
    """Install the advisor or the scaler, or upgrade it.

    Where there is no GPUPool, it makes some in Advise mode. Run again, it keeps every earlier choice, setting and pool.
    """
    from gpu_autoscale.cli.install.install import install
    from gpu_autoscale.cli.install.manifests import check_image
    from gpu_autoscale.cli.install.wanted import Flags

    check_image(image)
    install(options.ReadOptions(**where), Flags(image, scaler, ui, reclaim), dry_run=dry_run, wait=not no_wait)
