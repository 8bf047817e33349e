"""What the record adds to `why`, for work that has started, ended or gone."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.why.subjects import Explanation, ask_about
from gpu_autoscale.diagnose.wording import PLUGIN, sentence
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.text import count, format_time, span
from gpu_autoscale.record.entries import PodRun, Record
from gpu_autoscale.record.timeline import runs_of, waits_of

_LATER = 60  # seconds; a pod that was made this long after the others had ended belongs to another run of the workload


def explain(kind: str, name: str, namespace: str, analysis: Analysis, read: Callable[[], Record | None]) -> Explanation:
    """As `ask_about`. The record is read only for work that does not wait now."""
    try:
        found = ask_about(kind, name, namespace, analysis)
    except UserError:
        if (record := read()) and (gone := _from_the_past(kind, name, namespace, record)):
            return gone
        raise
    waits = kind == "Pod" and any(e.name == name and not e.node for e in analysis.pods_by_namespace[found.namespace])
    return _with_past(found, record) if not waits and (record := read()) else found


def _with_past(found: Explanation, record: Record) -> Explanation:
    runs = _last_runs(record, found.kind, found.name, found.namespace)
    if not runs or not all(each.placed_at or each.end for each in runs):
        return found
    return replace(found, evidence=(*found.evidence, *_waited(runs, record)))


def _from_the_past(kind: str, name: str, namespace: str, record: Record) -> Explanation | None:
    runs = _last_runs(record, kind, name, namespace)
    if not runs:
        return None
    last = max(runs, key=lambda each: each.end)
    ran = f"ran on node {last.node} for {span(last.end - last.placed_at)}" if last.placed_at else "never got a node"
    message = f"It is gone. It {ran}, until {format_time(last.end)}." if last.end else "It is gone."
    subject = name if kind == "Pod" else f"{kind.lower()}/{name}"
    return Explanation(
        kind=kind,
        namespace=last.namespace,
        name=name,
        reason="Gone",
        message=message,
        evidence=_waited(runs, record),
        next="Nothing. The record has its timeline.",
        commands=(f"{PLUGIN} history {subject} -n {last.namespace}",),
        needs_action=False,
        notes=[],
    )


def _last_runs(record: Record, kind: str, name: str, namespace: str) -> list[PodRun]:
    runs = runs_of(record, kind, name, namespace)
    if own := [each for each in runs if kind == "Pod" and each.name == name]:
        return own[-1:]
    return [each for each in runs if not each.end or each.end + _LATER >= runs[-1].start]


def _waited(runs: Sequence[PodRun], record: Record) -> tuple[str, ...]:
    known = [each for each in runs if not each.was_running]
    if not known:
        return ()
    longest = max(known, key=lambda each: (each.placed_at or each.end or record.until) - each.start)
    waited = span((longest.placed_at or longest.end or record.until) - longest.start)
    who = "It" if len(runs) == 1 else f"Of its {count(len(runs), 'pod')}, {longest.name}"
    return (f"{who} waited {waited} for a node.", *map(sentence, waits_of(longest, record.until)))
