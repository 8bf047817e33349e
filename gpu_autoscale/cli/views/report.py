"""How `report` looks: in a terminal, as CSV and as a page."""

from collections.abc import Sequence

import click
import msgspec

from gpu_autoscale.cli.output import item, say, show_notes, structured, table
from gpu_autoscale.model.figures import NONE, hours, money
from gpu_autoscale.model.text import span
from gpu_autoscale.pages.spreadsheet import as_csv
from gpu_autoscale.record.statement import Change, Changes, OverTime, PoolRow, Statement, UserRow


def show(found: Statement, by: str, output: str | None) -> None:
    if structured(found, output):
        return
    users, pools = found.teams or found.namespaces, found.days if by == "day" else found.pools
    if output == "csv":
        rows: Sequence[UserRow | PoolRow] = users if by == "namespace" else pools
        lines = [
            (UserRow if by == "namespace" else PoolRow).__struct_encode_fields__,
            *map(msgspec.structs.astuple, rows),
        ]
        if by == "namespace" and found.unassigned_cost:
            lines.append(("(unassigned)", found.unassigned_cost, *[None] * (len(lines[0]) - 2)))
        click.echo(as_csv(lines), nl=False)
    else:
        _in_terminal(found, users if by == "namespace" else [], pools, by)
    show_notes(found.notes)


def as_page(found: Statement, series: OverTime) -> str:
    from gpu_autoscale.pages.environment import environment, render

    return render(environment(), "statement.html", report=found, series=series)


def _in_terminal(found: Statement, users: Sequence[UserRow], pools: Sequence[PoolRow], by: str) -> None:
    say(f"{found.start} to {found.end}", "dim")
    unassigned = f", of which {money(found.unassigned_cost)} in pools that nobody used" if found.unassigned_cost else ""
    say(
        "The pools have no prices." if found.cost is None else f"The GPUs cost {money(found.cost)}{unassigned}.", "bold"
    )
    if users:
        say()
        rows = [
            (
                e.name,
                money(e.cost),
                money(e.used_cost),
                money(e.shared_cost),
                hours(e.gpu_hours),
                _time(e.mean_wait_seconds),
            )
            for e in users
        ]
        table(
            ["team" if found.teams else "namespace", "cost", "used", "shared", "GPU-hours", "mean wait"],
            rows,
            right=range(1, 6),
        )
    if pools:
        say()
        first = "day" if by == "day" else "pool"
        headings = [
            first,
            "cost",
            "billed GPU-h",
            "held GPU-h",
            "idle node-h",
            "machines",
            "never used",
            "mean wait",
            "scale-up",
        ]
        table(headings, map(_pool, pools), right=range(1, 9))
    if found.changes:
        _show_changes(found.changes)
    if found.simulated:
        say()
        say("Simulated, and not observed: the same jobs under our planner", "bold")
    for each in found.simulated:
        item(f"{each.pool}:", each.message, indent=2)


def _pool(row: PoolRow) -> list[str]:
    amounts = map(hours, (row.billed_gpu_hours, row.gpu_hours, row.idle_node_hours))
    times = map(_time, (row.mean_wait_seconds, row.mean_scale_up_delay_seconds))
    return [row.name, money(row.cost), *amounts, str(row.machines), str(row.machines_never_used), *times]


def _time(seconds: float | None) -> str:
    return NONE if seconds is None else span(seconds)


def _show_changes(changes: Changes) -> None:
    def line(change: Change) -> str:
        cost = f"{money(change.cost_before)} to {money(change.cost)}, " if change.cost or change.cost_before else ""
        return f"{cost}{hours(change.gpu_hours_before)} to {hours(change.gpu_hours)} GPU-hours"

    say()
    say(f"What changed since the period before, which cost {money(changes.cost_before)}", "bold")
    for each in changes.pools[:3]:
        item(f"pool {each.name}:", line(each), indent=2)
    for each in changes.workloads[:5]:
        item(f"{each.name}:", line(each), indent=2)
