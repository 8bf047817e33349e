"""`fit`"""

import sys

import click

from gpu_autoscale.cli import options


@click.command("fit")
@options.files(required=True)
@click.option("--gpu-memory", type=options.QUANTITY, help="Rule out GPUs and slices with less memory, such as 40Gi.")
@options.output()
@options.source()
def command(source: options.ReadOptions, output: str | None, files: tuple[str, ...], gpu_memory: float | None) -> None:
    """Say whether a workload will run, where and how soon.

    It submits nothing. Workloads are placed together, in the order given, behind the pods that already wait. It
    exits 1 if one can never run, is invalid, or cannot be judged.
    """
    from gpu_autoscale.cli.input.cluster import read
    from gpu_autoscale.cli.input.manifests import Manifests
    from gpu_autoscale.cli.questions import fit_of
    from gpu_autoscale.cli.views.fit import show
    from gpu_autoscale.codec.plugin.evidence import KUEUE
    from gpu_autoscale.diagnose.fit.report import FitVerdict
    from gpu_autoscale.model.errors import UserError
    from gpu_autoscale.model.quantities import MIB

    if gpu_memory is not None and gpu_memory < MIB:
        raise click.BadParameter("Give it with its unit, such as 40Gi.", param_hint="--gpu-memory")
    if source.snapshot == "-" and "-" in files:
        raise UserError("Standard input cannot be both the snapshot and the workloads.")
    objects = Manifests.read(files)
    objects.require_workloads(", ".join(files))
    reading = read(source, (*KUEUE, *objects.kinds_to_read()), namespaces=objects.namespaces, summary=True)
    report = fit_of(objects, reading, source.namespace or reading.namespace or "default", gpu_memory)
    show(report, output)
    if any(each.verdict in (FitVerdict.NEVER, FitVerdict.INVALID, FitVerdict.UNKNOWN) for each in report.workloads):
        sys.exit(1)
