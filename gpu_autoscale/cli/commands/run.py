"""`run`: the scaler itself."""

from typing import Any

import click

from gpu_autoscale.cli import options


@click.command("run")
@click.option("--dry-run", is_flag=True, default=None, help="Advise only: write no MachineSet, Machine, Node or Pod.")
@click.option("--max-gpus", metavar="N", help="Do not scale up past N physical GPUs in the cluster.")
@click.option("--max-hourly-cost", metavar="AMOUNT", help="Do not scale the pools up past this cost an hour.")
@click.option("--max-monthly-cost", metavar="AMOUNT", help="Do not scale up past this spend in a month.")
@click.option("--min-pod-priority", metavar="N", help="Do not scale up for pods of a lower priority.  [default: -10]")
@click.option(
    "--summary/--no-summary",
    default=None,
    help="Publish a summary of the pools for every logged-in user.  [default: on]",
)
@click.option("--team-costs", is_flag=True, default=None, help="Let each project see what its GPU-hours cost.")
@click.option("--listen", metavar="HOST:PORT", help="Where to serve /healthz, /readyz and /metrics.  [default: :8080]")
@click.option("--log-level", metavar="LEVEL", help="debug, info, warning or error.  [default: info]")
@click.option("--log-format", metavar="FORMAT", help="json, text, or auto: text on a terminal.  [default: auto]")
@click.option(
    "-n", "--namespace", metavar="NAME", help="Where the Lease and state live.  [default: the pod's, or gpu-autoscale]"
)
@click.option(
    "--management-kubeconfig",
    metavar="FILE",
    help="For a hosted cluster: how to reach the cluster that has its NodePools.",
)
@options.connection
def command(kubeconfig: str | None, context: str | None, **flags: Any) -> None:
    """Run the scaler, or with --dry-run the advisor.

    Every flag but --kubeconfig and --context can also be a variable, such as GPU_AUTOSCALE_MAX_GPUS. The flag wins.
    """
    from gpu_autoscale.cluster.api import Api
    from gpu_autoscale.cluster.credentials import Login
    from gpu_autoscale.controller.app import App, run_until_signalled
    from gpu_autoscale.controller.logs import configure_logs
    from gpu_autoscale.controller.settings import load_settings

    settings = load_settings(flags)
    configure_logs(settings.log_level, settings.log_format)
    run_until_signalled(App(Api(Login(kubeconfig=kubeconfig or "", context=context or "")), settings))
