"""The Events that tell a pod's owner about its node: that one is on its way, and that a spot node was taken away.

A plan only says how things are. These follow from how they have changed, so they are worked out from plan to plan.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_autoscale.model.machines import Machine, Stage
from gpu_autoscale.model.plan import Event, Plan, Step, Subject, Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Public, Reason
from gpu_autoscale.model.reasons.pods import NodeOnItsWay, TriggeredScaleUp
from gpu_autoscale.model.reasons.spot import SpotNodeLost
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.text import span
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.state.stage_times import seconds_to_usable

MAX_STAGE_EVENTS_PER_POD = 10
MAX_STAGE_EVENTS_PER_MINUTE = 600  # over all pods, so that a large job cannot hold up the other Events
REPLACEMENT_TIMEOUT = 600  # seconds after a spot node's loss in which a new pod of the same owner is its replacement


class Progress(Reason, frozen=True):
    """A NodeOnItsWay with the time that is left."""

    node: Public[NodeOnItsWay]
    seconds_left: Public[float | None]
    first: Public[bool]

    @property
    def code(self) -> str:
        """The OpenShift AI dashboard says that a node is coming only for the cluster autoscaler's reason."""
        return TriggeredScaleUp.__name__ if self.first else self.node.code

    def words(self, now: float) -> str:
        left = "no such node has been timed yet"
        if self.seconds_left is not None:
            left = f"it is usable in about {span(self.seconds_left)}" if self.seconds_left else "it is overdue"
        return f"a node is on its way for this pod: {self.node.words(now)}; {left}"


class PodEvent(NamedTuple):
    event: Event
    topic: str  # a pod has one Event on each, whichever leader sends it


@dataclass
class _Told:
    stage: Stage | None = None  # the last one
    events: int = 0
    triggered: bool = False  # it has had an Event with the reason TriggeredScaleUp


@dataclass
class NodeProgress:
    """One Event when a node is first on its way for a pod, and one for each later stage."""

    _told: dict[Subject, _Told] = field(default_factory=dict)
    _sent_at: deque[float] = field(default_factory=deque)

    def done(self, step: Step) -> None:
        for event in step.events:
            if isinstance(event.reason, TriggeredScaleUp):
                self._told.setdefault(event.subject, _Told()).triggered = True

    def events(self, plan: Plan, now: float) -> Iterator[PodEvent]:
        waiting = {event_on(each.pod, each.reason).subject: each for each in plan.verdicts.values()}
        self._told = {subject: told for subject, told in self._told.items() if subject in waiting}
        while self._sent_at and self._sent_at[0] <= now - 60:
            self._sent_at.popleft()
        for subject, verdict in waiting.items():
            if not isinstance(node := verdict.reason, NodeOnItsWay):
                continue
            told = self._told.setdefault(subject, _Told())
            first = not told.triggered
            if not first and not self._may_tell(told, node.stage):
                continue
            self._told[subject] = _Told(node.stage, told.events + 1, triggered=True)
            if not first:
                self._sent_at.append(now)
            progress = Progress(node, _seconds_left(node, verdict, plan, now), first)
            yield PodEvent(Event(subject, progress), f"{node.name} {node.stage}")

    def _may_tell(self, told: _Told, stage: Stage) -> bool:
        within_bounds = told.events < MAX_STAGE_EVENTS_PER_POD and len(self._sent_at) < MAX_STAGE_EVENTS_PER_MINUTE
        # Requested lasts a moment, and TriggeredScaleUp has said as much.
        return within_bounds and stage not in (told.stage, Stage.REQUESTED)


def _seconds_left(node: NodeOnItsWay, verdict: Verdict, plan: Plan, now: float) -> float | None:
    memory = plan.memory.groups.get(verdict.node_group)
    shapes = (each.shape for pool in plan.pools for each in pool.node_groups if each.name == verdict.node_group)
    return seconds_to_usable(memory.usual_seconds, next(shapes, None), node.stage, now - node.since) if memory else None


class _LostPod(NamedTuple):
    pod: Pod
    at: float


@dataclass
class SpotLosses:
    """Tells the pods of a spot node that goes without our asking, and then the pods that replace them."""

    _before: Snapshot = field(default_factory=Snapshot)
    _lost: list[_LostPod] = field(default_factory=list)  # those whose replacement has not been seen
    _replacements: set[str] = field(default_factory=set)  # by UID, while they wait

    def events(self, snapshot: Snapshot, plan: Plan, now: float) -> Iterator[PodEvent]:
        before, self._before = self._before, snapshot
        if lost := _lost_nodes(before, snapshot):
            # The drain that follows a reclaim may have evicted a pod between the two snapshots.
            pods = {pod.uid: pod for pod in (*before.pods, *snapshot.pods) if pod.node in lost}
            for pod in pods.values():
                if not (pod.part_of_node or pod.finished):
                    self._lost.append(_LostPod(pod, now))
                    yield PodEvent(event_on(pod, SpotNodeLost(pod.node, label=lost[pod.node])), pod.node)
        self._lost = [each for each in self._lost if each.pod.owner and now < each.at + REPLACEMENT_TIMEOUT]
        self._replacements &= {each.pod.uid for each in plan.verdicts.values()}
        for lost_pod in list(self._lost):
            if new := self._replacement(lost_pod, plan):
                self._lost.remove(lost_pod)
                self._replacements.add(new.uid)
                yield PodEvent(event_on(new, SpotNodeLost(lost_pod.pod.node, lost_pod.pod.name)), lost_pod.pod.node)

    def _replacement(self, lost: _LostPod, plan: Plan) -> Pod | None:
        for verdict in plan.verdicts.values():
            pod = verdict.pod
            same_owner = (pod.namespace, pod.owner) == (lost.pod.namespace, lost.pod.owner)
            # A plan can come some seconds after the loss, by when the replacement is there.
            if same_owner and pod.created > lost.at - 60 and pod.uid not in self._replacements:
                return pod
        return None


def _lost_nodes(before: Snapshot, after: Snapshot) -> dict[str, str]:
    """Each with the label that marked it as spot."""
    # A rollout deletes Machines too.
    rolling_out = {each.name for each in (*before.node_groups, *after.node_groups) if each.rolling_out}
    spot_labels = {
        each.name: each.template.spot_label
        for each in before.node_groups
        if each.template.spot and each.name not in rolling_out
    }
    if not spot_labels:
        return {}
    removed_by_us = {machine.name for machine in (*before.machines, *after.machines) if machine.marked}
    still_there = {machine.name for machine in _running(after)}
    still_there |= {each.name for each in after.unreadable if each.kind == "Machine"}
    unreadable_nodes = {each.name for each in after.unreadable if each.kind == "Node"}
    not_lost = still_there | removed_by_us
    lost = [each for each in _running(before) if each.node_group in spot_labels and each.name not in not_lost]
    if not lost:
        return {}
    # A NodePool's Machines are never marked, so only the taint shows that we are removing them.
    tainted = {node.name for node in before.nodes if node.has_removal_taint}
    excused = tainted | unreadable_nodes
    return {each.node: spot_labels[each.node_group] for each in lost if each.node not in excused}


def _running(snapshot: Snapshot) -> list[Machine]:
    nodes = {node.name for node in snapshot.nodes}
    return [each for each in snapshot.machines if each.node in nodes and not (each.deleting or each.error)]
