"""`status`"""

import time
from collections.abc import Callable
from contextlib import suppress

import click

from gpu_autoscale.cli import options

WATCH_EVERY = 5  # seconds


@click.command("status")
@click.option("-w", "--watch", is_flag=True, help=f"Look again every {WATCH_EVERY} seconds, until interrupted.")
@options.output()
@options.source()
def command(source: options.ReadOptions, output: str | None, watch: bool) -> None:
    """Show pools, GPUs, machines and waiting pods.

    It covers every namespace. -n narrows the lists of waiting work to one.
    """
    from gpu_autoscale.cli.input.cluster import read
    from gpu_autoscale.cli.questions import analysis_of, status_of
    from gpu_autoscale.cli.views.status import show
    from gpu_autoscale.codec.plugin.evidence import KUEUE
    from gpu_autoscale.model.errors import UserError

    if watch and source.snapshot:
        raise UserError("A snapshot does not change, so there is nothing to watch.", "Leave out --watch.")

    def look() -> None:
        analysis = analysis_of(read(source, KUEUE, summary=True))
        show(status_of(analysis, None if source.all_namespaces else source.namespace), output, again=watch)

    if watch:
        _keep_looking(look)
    else:
        look()


def _keep_looking(look: Callable[[], None]) -> None:
    from gpu_autoscale.cli.output import note
    from gpu_autoscale.cluster.errors import ApiError

    with suppress(KeyboardInterrupt):
        look()
        while True:
            time.sleep(WATCH_EVERY)
            try:
                look()
            except ApiError as error:
                if not error.transient:
                    raise
                note(f"{error.cause} Trying again.")
