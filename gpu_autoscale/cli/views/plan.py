"""How `plan` looks."""

from gpu_autoscale.cli.output import item, say, show_notes, structured, table
from gpu_autoscale.cli.views.savings import show_savings
from gpu_autoscale.diagnose.preview import Preview

MOST_LISTED = 20


def show(report: Preview, output: str | None) -> None:
    if structured(report, output):
        return
    if report.actions:
        rows = [(each.node_group, each.pool, f"{each.before} -> {each.after}", each.message) for each in report.actions]
        table(("machineset", "pool", "replicas", "why"), rows)
    else:
        say("No node group needs to change.")
    for title, entries in (("It would also:", report.also), ("It would leave these as they are:", report.left)):
        if entries:
            say()
            say(title, "bold")
        shown = entries if output == "wide" else entries[:MOST_LISTED]
        for each in shown:
            item("-", f"{each.object}: {each.message}", indent=2)
        if len(shown) < len(entries):
            say(f"... and {len(entries) - len(shown):,} more, which -o wide shows.", "dim", indent=2)
    show_savings(report.consolidation, output == "wide")
    show_notes(report.notes)
