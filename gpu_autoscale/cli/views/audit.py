"""The audit in a terminal: the headline, the ledger, and the three changes worth most."""

from gpu_autoscale.audit import formatting
from gpu_autoscale.audit.report import PARTS, LedgerRow, Report
from gpu_autoscale.cli.output import Cell, Styled, item, say, table
from gpu_autoscale.model import figures

BAR = 30  # columns
_TONES = {"useful": "good", "heldIdle": "bad", "unknown": "dim"}


def show(report: Report, has_page: bool) -> None:
    totals = report.totals
    if report.made_up:
        say(figures.MADE_UP, "warn")
    say(f"{report.start} to {report.end}", "dim")
    say(formatting.headline(report), "bold")
    if totals.cost is not None and totals.cost_per_useful_gpu_hour is not None:
        each = figures.money(totals.cost_per_useful_gpu_hour)
        say(f"The bill was {figures.money(totals.cost)}, or {each} for each useful GPU-hour.")
    say()
    _ledger(totals)
    say()
    say("Change first" if report.changes else "Nothing stands out to change.", "bold")
    for number, change in enumerate(report.changes[:3], 1):
        item(f"{number}.", f"{change.title}: {formatting.worth(change)}.")
        say(change.detail, "dim", indent=3)
    if report.own_or_rent:
        say()
        item(Styled("Own or rent:", "bold"), report.own_or_rent.reason)
    if not has_page:
        say()
        say("For the tables and all the advice, add --html report.html or -o json.", "dim")


def _ledger(totals: LedgerRow) -> None:
    costs = totals.cost_by_part
    rows: list[list[Cell]] = []
    for part, hours in totals.parts.items():
        share = hours / (totals.billed_gpu_hours or 1)
        cost = [figures.money(costs[part])] if costs else []
        bar = Styled("#" * round(share * BAR), _TONES.get(part, "warn"))
        rows.append([PARTS[part][1], figures.hours(hours), *cost, figures.percent(100 * share), bar])
    if costs:
        table(["", "GPU-hours", "cost", "share", ""], rows, right=(1, 2, 3))
    else:
        table(["", "GPU-hours", "share", ""], rows, right=(1, 2))
