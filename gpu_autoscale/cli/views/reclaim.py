"""How `reclaim` looks."""

from gpu_autoscale.cli.output import Styled, command, item, say, show_notes, structured, table
from gpu_autoscale.model.figures import money
from gpu_autoscale.model.text import span
from gpu_autoscale.reclaim.report import IdleWorkload, ReclaimReport


def show(report: ReclaimReport, output: str | None, namespace: str, idle_seconds: float) -> None:
    if not structured(report, output):
        if report.idle:
            _idle(report.idle)
        else:
            where = f" in namespace {namespace}" if namespace else ""
            say(f"No workload{where} is known to have held its GPUs idle for {span(idle_seconds)}.")
        _not_idle(report, wide=output == "wide")
        show_notes(report.notes)
    for error in report.errors:
        item(Styled("error:", "bad"), error, err=True)


def _idle(workloads: list[IdleWorkload]) -> None:
    rows = [
        (
            each.namespace,
            f"{each.kind.lower()}/{each.name}",
            f"{each.gpus:g}",
            span(each.idle_seconds),
            money(each.hourly_cost),
            money(each.cost),
            each.message,
        )
        for each in workloads
    ]
    table(("namespace", "workload", "gpus", "idle at least", "per hour", "cost", "note"), rows, right=(2, 3, 4, 5))
    if commands := [each.stop_command for each in workloads if each.stop_command]:
        say()
        say("To stop them yourself:", "bold")
        for line in commands:
            command(line, indent=2)


def _not_idle(report: ReclaimReport, *, wide: bool) -> None:
    rows = []
    for each in report.not_idle:
        message = f"{each.message}; its notice was withdrawn" if each.notice_withdrawn else each.message
        if wide or each.notice_withdrawn:
            rows.append((each.namespace, f"{each.kind.lower()}/{each.name}", message))
    if rows:
        say()
        table(("namespace", "not idle", "why"), rows)
