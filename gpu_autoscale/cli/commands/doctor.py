"""`doctor`"""

import sys

import click

from gpu_autoscale.cli import options


@click.command("doctor")
@options.files()
@options.output()
@options.source()
def command(source: options.ReadOptions, output: str | None, files: tuple[str, ...]) -> None:
    """Check a cluster's GPU setup, or manifests with -f.

    With -f it needs no cluster. It exits 1 on an error or a warning.
    """
    import time

    from gpu_autoscale.cli.input.cluster import read
    from gpu_autoscale.cli.input.manifests import Manifests
    from gpu_autoscale.cli.input.reading import Reading
    from gpu_autoscale.cli.views.doctor import show
    from gpu_autoscale.codec.plugin.evidence import KUEUE, SETUP
    from gpu_autoscale.codec.workloads.manifest import Related
    from gpu_autoscale.diagnose.doctor import examine
    from gpu_autoscale.diagnose.doctor.finding import Checkup
    from gpu_autoscale.model.errors import UserError

    if files and source.snapshot:
        raise UserError("`doctor` checks either manifests or a snapshot.", "Give -f or --snapshot, and not both.")
    if files:
        manifests, reading, namespace = Manifests.read(files), Reading(time.time()), source.namespace or "default"
        reading.add(manifests.others(namespace))
        if not reading.read and not manifests.has_workloads:
            raise UserError(f"There is nothing in {', '.join(files)} that `doctor` checks.")
        # Files are not the whole cluster, so no kind counts as listed in full.
        analysis = reading.analyse(manifests=manifests.to_check(namespace, Related(reading.related().objects)))
    else:
        analysis = read(source, (*KUEUE, *SETUP), discover=True, warnings=True).analyse()
    findings = examine(analysis)
    show(Checkup(findings, list(analysis.notes)), output)
    if any(each.severity != "info" for each in findings):
        sys.exit(1)
