"""What Events say of a pod, a node or a Machine, and which of their Warnings an answer must not pass over."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpu_autoscale.codec.core.events import COMPONENT
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act, by_admin
from gpu_autoscale.diagnose.overdue import SLOW_START
from gpu_autoscale.diagnose.wording import MOST_LISTED, sentence
from gpu_autoscale.model.evidence import ObservedEvent, PodState
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.text import span

SCALERS = (COMPONENT, "cluster-autoscaler")
# Kubernetes repeats an Event of a lasting trouble at least every five minutes.
_PASSED_AFTER = 15 * 60
# The answer has the scheduler's words already. Healthy nodes report the rest while they boot.
_HARMLESS = frozenset(
    """FailedScheduling InvalidDiskCapacity Rebooted CheckLimitsForResolvConf PossibleMemoryBackedVolumesOnDisk CgroupV1
    DNSConfigForming ErrorAddingResource ErrorReconcilingNode""".split()
)


def pod_events(pod: Pod, analysis: Analysis) -> list[ObservedEvent]:
    """Oldest first, without those of an earlier pod of the same name."""
    named = analysis.events.get(("Pod", pod.key), ())
    own = (each for each in named if each.uid in ("", pod.uid) or not pod.uid)
    # Event times are whole seconds. Within one second, a scale-up is later than any Event about what blocked it.
    return sorted(own, key=lambda each: (each.at, each.reason == "TriggeredScaleUp"))


def pod_warnings(pod: Pod, analysis: Analysis) -> list[ObservedEvent]:
    """Those that the pod has not got over."""
    state, events = analysis.evidence.pod_states.get(pod.key, PodState()), pod_events(pod, analysis)
    progress = [each.at for each in events if each.reason in ("Pulling", "Pulled", "Started")]
    got_over = state.ready_changed_at if state.ready else max(progress, default=0) - 1
    if not state.ready and analysis.now - (state.placed_at or pod.started) < SLOW_START:
        events = [each for each in events if each.reason != "Unhealthy"]  # probes fail while a model loads
    return list(_current(events, got_over, analysis.now))


def node_warnings(name: str, analysis: Analysis) -> list[ObservedEvent]:
    """Of a node and its Machine. `name` is either's."""
    placed = analysis.by_name.get(name)
    node = analysis.nodes.get(placed.machine.node if placed else name)
    machine = placed.machine.name if placed else node.machine if node else ""
    of_machine = analysis.events.get(("Machine", machine.rpartition("/")[2]), ())
    # The Machine API reports each wait for the cloud as a failure, until the instance runs.
    of_machine = [each for each in of_machine if "requeue in" not in each.message]
    of_node = analysis.events.get(("Node", node.name), ()) if node else ()
    return list(_current((*of_machine, *of_node), node.created if node else 0, analysis.now))


def _current(events: Iterable[ObservedEvent], after: float, now: float) -> Iterator[ObservedEvent]:
    for each in events:
        passed = each.at <= after or now - each.at > _PASSED_AFTER
        if each.warning and not passed and each.source not in SCALERS and each.reason not in _HARMLESS:
            yield each


def with_warnings(answer: Answer, warnings: Sequence[ObservedEvent], analysis: Analysis) -> Answer:
    """Shows them. An answer that needed no action now needs some."""
    if not warnings:
        return answer
    newest = list({(each.kind, each.reason): each for each in sorted(warnings, key=lambda each: each.at)}.values())
    lines = (quoted(each, analysis) for each in newest[-MOST_LISTED:])
    evidence, advice = tuple(dict.fromkeys((*answer.evidence, *lines))), answer.advice
    if not advice.needed:
        last = max(newest, key=lambda each: each.at)
        where = "" if last.kind == "Node" else f" -n {last.namespace}"
        advice = (act if last.kind == "Pod" else by_admin)(
            f"Look into the Warning {last.reason} on {last.kind.lower()} {last.name}: nothing here explains it.",
            f"oc describe {'machines.machine.openshift.io' if last.kind == 'Machine' else last.kind.lower()} "
            f"{last.name}{where}",
        )
    return replace(answer, advice=advice, evidence=evidence)


def quoted(event: ObservedEvent, analysis: Analysis) -> str:
    on = "" if event.kind == "Pod" else f" on {event.kind.lower()} {event.name}"
    return sentence(f"Event {event.reason}{on}, {span(analysis.now - event.at)} ago: {event.message}")
