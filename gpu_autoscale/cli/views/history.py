"""How `history` looks."""

from gpu_autoscale.cli.output import Styled, say, show_notes, structured, table
from gpu_autoscale.model.figures import hours, money
from gpu_autoscale.record.timeline import History

_TONES = {"Started": "good", "Usable": "good", "Failed": "bad", "ProviderFailed": "bad", "Gap": "warn"}


def show(found: History, output: str | None) -> None:
    if structured(found, output):
        return
    rows = [
        (
            each.time[:-1].replace("T", " "),
            f"{each.namespace or each.kind.lower()}/{each.name}".strip("/"),
            Styled(each.reason, _TONES.get(each.reason, "")),
            each.message,
        )
        for each in found.items
    ]
    if rows:
        table(["time (UTC)", "object", "what", "detail"], rows)
    else:
        say(f"Nothing is on record from {found.start} to {found.end}.")
    if found.gpu_hours:
        cost = "" if found.cost is None else f", which cost {money(found.cost)} at their nodes' prices"
        say()
        say(f"Pods held {hours(found.gpu_hours)} GPU-hours{cost}.")
    show_notes(found.notes)
