"""The audit's sentences that both the terminal and the page print."""

from gpu_autoscale.audit.report import Report, SuggestedChange
from gpu_autoscale.model.figures import hours, money, percent


def worth(change: SuggestedChange) -> str:
    return f"{hours(change.gpu_hours)} GPU-hours" + ("" if change.cost is None else f", worth {money(change.cost)}")


def headline(report: Report) -> str:
    totals = report.totals
    billed = f"{hours(totals.billed_gpu_hours)} billed GPU-hours"
    if totals.mean_utilization_percent is None:
        unheld = totals.billed_gpu_hours - totals.unknown_gpu_hours
        return f"No pod held {hours(unheld)} of {billed}. The use of the rest was not measured."
    useful = f"{hours(totals.useful_gpu_hours)} of {billed} were useful"
    known = " of those measured" if totals.unknown_gpu_hours >= 0.005 * totals.billed_gpu_hours else ""
    return f"{useful}: {percent(totals.useful_percent)}{known}."
