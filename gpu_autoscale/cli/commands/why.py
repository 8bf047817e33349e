"""`why`"""

import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from gpu_autoscale.cli import completion, options

if TYPE_CHECKING:
    from gpu_autoscale.record.entries import Record


@click.command("why")
@click.argument("subject", nargs=-1, metavar="[POD | KIND/NAME]", shell_complete=completion.subjects)
@options.output()
@options.source()
def command(source: options.ReadOptions, output: str | None, subject: tuple[str, ...]) -> None:
    """Say why a pod is Pending, or why a node stays.

    It gives the cause, the evidence and the next step, and exits 1 where someone has to act. KIND is node, pool, or any
    owner of pods, such as job, deployment, isvc, notebook or rayjob. With no name it explains every waiting GPU pod in
    the namespace, or with -A in all.
    """
    from gpu_autoscale.cli.input.cluster import read
    from gpu_autoscale.cli.questions import analysis_of
    from gpu_autoscale.cli.views.why import show, show_all
    from gpu_autoscale.codec.plugin.evidence import KUEUE
    from gpu_autoscale.codec.plugin.workload_kinds import NOTEBOOK, needed_to_explain
    from gpu_autoscale.diagnose.why.past import explain
    from gpu_autoscale.diagnose.why.subjects import NODE, POOL, ask_about_all, parse_subject

    text = "/".join(subject)
    kind, name = parse_subject(text) if subject else ("Pod", "")
    owners = [] if kind in ("Pod", NODE, POOL) else needed_to_explain(text.partition("/")[0])
    if kind == "Pod" and subject:
        owners = [NOTEBOOK]  # for a pending stop
    about_work = kind not in (NODE, POOL)
    reading = read(source, (*KUEUE, *owners), history=about_work, namespaces=(), summary=about_work, warnings=True)
    analysis = analysis_of(reading)
    namespace = "" if source.all_namespaces else source.namespace or reading.namespace
    if subject:
        answers = [explain(kind, name, namespace, analysis, partial(_record, source) if about_work else lambda: None)]
        show(answers[0], output)
    else:
        report = ask_about_all(namespace, analysis)
        answers = report.items
        show_all(report, namespace, output)
    if any(each.needs_action for each in answers):
        sys.exit(1)


def _record(source: options.ReadOptions) -> "Record | None":
    """An answer does without it where there is none."""
    from gpu_autoscale.cli.input.record import read_record
    from gpu_autoscale.model.errors import UserError

    try:
        return None if source.snapshot else read_record(source).record
    except UserError:
        return None
