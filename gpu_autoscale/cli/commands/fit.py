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
    from gpu_autoscale.cli.views.fit import show
    from gpu_autoscale.codec.plugin.evidence import KUEUE
    from gpu_autoscale.codec.workloads.kinds import WORKLOAD_KINDS
    from gpu_autoscale.diagnose.fit.placement import fit
    from gpu_autoscale.diagnose.fit.report import FitReport, FitVerdict
    from gpu_autoscale.diagnose.tenant import fit as tenant
    from gpu_autoscale.diagnose.tenant.analysis import summary_notes
    from gpu_autoscale.model.errors import UserError
    from gpu_autoscale.model.quantities import MIB

    if gpu_memory is not None and gpu_memory < MIB:
        raise click.BadParameter("Give it with its unit, such as 40Gi.", param_hint="--gpu-memory")
    if source.snapshot == "-" and "-" in files:
        raise UserError("Standard input cannot be both the snapshot and the workloads.")
    objects = Manifests(files)
    if not objects.has_workloads:
        names = ", ".join(dict.fromkeys(kind.name for kind in WORKLOAD_KINDS if kind.name != "Service"))
        cure = f"`fit` takes: {names}, Knative Service, and anything else with a pod template."
        raise UserError(f"There is no workload in {', '.join(files)}.", cure)
    reading = read(source, (*KUEUE, *objects.kinds_to_read()), namespaces=objects.namespaces, summary=True)
    namespace = source.namespace or reading.namespace or "default"
    reading.apply(objects.companions(namespace))
    analysis = reading.analyse()
    workloads, notes = objects.to_place(namespace, reading.related()), list(analysis.notes)
    if reading.summary:
        fits = tenant.fit(workloads, analysis, reading.summary, namespace, gpu_memory)
        notes = summary_notes(namespace, (each.verdict for each in fits))
    elif reading.summary_trouble:
        fits = tenant.cannot_tell(workloads, analysis, reading.summary_trouble)
    else:
        fits = fit(workloads, analysis, gpu_memory)
    show(FitReport(fits, notes), output)
    if any(each.verdict in (FitVerdict.NEVER, FitVerdict.INVALID, FitVerdict.UNKNOWN) for each in fits):
        sys.exit(1)
