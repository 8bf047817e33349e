"""`history`"""

import click

from gpu_autoscale.cli import completion, options


@click.command("history")
@click.argument("subject", nargs=-1, metavar="[NAME | node/NAME | pool/NAME]", shell_complete=completion.subjects)
@click.option("--last", type=options.DURATION, help="How far back to look.  [default: 24h, and 35d with a name]")
@options.output()
@options.source()
def command(source: options.ReadOptions, output: str | None, subject: tuple[str, ...], last: float | None) -> None:
    """Show what happened to GPU pods and their machines.

    NAME is a pod or a workload, such as job/tune. With no name it shows the namespace's pods, and with -A all pods and
    machines. It reads the record that the scaler or the advisor keeps, and needs neither to be running.
    """
    from gpu_autoscale.cli.input.record import read_record
    from gpu_autoscale.cli.views.history import show
    from gpu_autoscale.diagnose.why.subjects import parse_subject
    from gpu_autoscale.record.entries import DAY
    from gpu_autoscale.record.keeper import DETAIL_DAYS
    from gpu_autoscale.record.timeline import history

    kind, name = parse_subject("/".join(subject)) if subject else ("Pod", "")
    record, now, namespace, whole = read_record(source)
    start = now - (last or (DETAIL_DAYS * DAY if name else DAY))
    found = history(record, kind, name, namespace, max(start, 0), now)
    if not whole and source.all_namespaces:
        found.notes.append(f"This account may read only project {namespace}.")
    show(found, output)
