"""When our model says that a pod fits a node and the scheduler does not bind it, the scheduler is right.

A node that was in use may be full of something that we do not count. It, and the others that were in use then, are no
supply for the workload, which gets a new node. Any other node's refusal keeps the workload off that node group, so that
no more such nodes are added for it. The cause may pass, so that expires, later each time that it recurs, and ends as
soon as the workload is bound in that group.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from gpu_autoscale.model.machines import GroupRef
from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons.pods import SchedulerRefused
from gpu_autoscale.planner.backoff import REFUSAL_IN_USE, SCHEDULER_REFUSAL
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit.matching import node_matches, tolerates
from gpu_autoscale.planner.scale_up.demand import Demand, Placement
from gpu_autoscale.planner.scale_up.supply import CandidateNode
from gpu_autoscale.planner.state.cluster import MAX_BIND_TIMEOUT, ClusterState, MachineState
from gpu_autoscale.planner.workloads import workload_digest

MAX_MESSAGE_LENGTH = 500
IN_USE = "InUse"  # the cause of a refusal that holds only against the nodes that were in use


class SchedulerFeedback:
    def __init__(self, state: ClusterState, deadlines: Deadlines) -> None:
        self._state, self._deadlines = state, deadlines
        self.unbound_since: dict[str, float] = {}
        # By workload, then by node group and cause. Expired ones too.
        self._refusals: dict[str, dict[tuple[str, str], Backoff]] = {}
        last_bound = _last_bound(state, {refusal.node_group for refusal in state.snapshot.memory.refusals})
        for refusal in state.snapshot.memory.refusals:
            bound_at = last_bound.get((refusal.workload, refusal.node_group))
            stands = refusal.cause == IN_USE or bound_at is None or bound_at < refusal.failed_at
            if stands and self._is_remembered(refusal):
                self._refusals.setdefault(refusal.workload, {})[refusal.node_group, refusal.cause] = refusal

    @property
    def refusals(self) -> tuple[Backoff, ...]:
        return tuple(refusal for by_group in self._refusals.values() for refusal in by_group.values())

    def apply_refusals(self, placements: Iterable[Placement]) -> None:
        """Keep each pod off the nodes and node groups whose refusal of it has not expired."""
        if not self._refusals:
            return
        refused = cache(self._refused)
        for placement in placements:
            placement.refused_groups, placement.refused_nodes = refused(workload_digest(placement.pod))

    def _refused(self, workload: str) -> tuple[frozenset[str], frozenset[str]]:
        groups, nodes = set(), set()
        for refusal in self._refusals.get(workload, {}).values():
            if self._deadlines.passed(refusal.until):
                continue
            if refusal.cause != IN_USE:
                groups.add(refusal.node_group)
            elif group := self._state.groups.get(refusal.node_group):
                nodes |= {each.node_name for each in group.machines if _was_in_use(each, refusal.failed_at)}
        return frozenset(groups), frozenset(nodes)

    def reason(self, pod: Pod, group: GroupRef) -> SchedulerRefused:
        refusal = self._refusals[workload_digest(pod)][group.name, ""]
        return SchedulerRefused(group, refusal.message, refusal.until)

    def watch(self, demand: Demand) -> None:
        """Time the demand's pods, if the scheduler could bind all of them now."""
        if not demand.real_pods or not all(map(_could_be_bound, demand.placements)):
            return
        for placement in demand.placements:
            pod, node = placement.pod, placement.node
            if node is None or pod.unschedulable is None:
                continue
            if self._deadlines.passed(self._bind_deadline(pod, node)):
                self._refuse(pod, node, pod.unschedulable.message)

    def _bind_deadline(self, pod: Pod, node: CandidateNode) -> float:
        """A pod gets the group's bind timeout on a node where nothing changes, and readyTimeout at most."""
        state = self._state
        at_the_latest = self._since(f"{pod.key} {node.group_name}") + state.ready_timeout(node.group_name)
        if _has_passing_taint(pod, node, state):
            return at_the_latest
        # A scheduler that is still changing this node's GPU pods may just be packing differently.
        neighbours = sorted(each.uid for each in state.pods_by_node.get(node.name, ()) if state.gpus_of(each))
        unchanged_since = self._since(" ".join((workload_digest(pod), node.name, *neighbours)))
        return min(at_the_latest, unchanged_since + (node.group.bind_timeout if node.group else MAX_BIND_TIMEOUT))

    def _since(self, situation: str) -> float:
        """Since when every plan has seen it."""
        since = self._state.snapshot.memory.scratch.unbound_since.get(situation, self._state.now)
        self.unbound_since[situation] = since
        return since

    def _refuse(self, pod: Pod, node: CandidateNode, message: str) -> None:
        now, workload, group = self._state.now, workload_digest(pod), node.group_name
        of_workload, unit = self._refusals.setdefault(workload, {}), self._state.ready_timeout(group)
        first = of_workload.get((group, IN_USE))
        # A node that came after the first refusal is new, whatever has landed on it. That ends the buying.
        cause = IN_USE if node.machine and _was_in_use(node.machine, first.failed_at if first else now) else ""
        last = of_workload.get((group, cause))
        if last and now < last.until:  # another replica has just been refused
            return
        facts = {"workload": workload, "node_group": group, "revision": self._revision(group), "cause": cause}
        schedule = REFUSAL_IN_USE if cause else SCHEDULER_REFUSAL
        refusal = schedule.after_failure(last, now, unit, message=message[:MAX_MESSAGE_LENGTH], **facts)
        of_workload[group, cause] = replace(refusal, failed_at=last.failed_at) if cause and last else refusal
        self._deadlines.plan_again_at_once()  # this plan has already counted the pod on that node

    def _is_remembered(self, refusal: Backoff) -> bool:
        forgotten_at = SCHEDULER_REFUSAL.forgotten_at(refusal, self._state.ready_timeout(refusal.node_group))
        return not self._deadlines.passed(forgotten_at) and refusal.revision == self._revision(refusal.node_group)

    def _revision(self, group_name: str) -> str:
        group = self._state.groups.get(group_name)
        return group.revision if group else ""


def _was_in_use(machine: MachineState, at: float) -> bool:
    return machine.in_service and machine.usable_at <= at and bool(machine.pods_to_evict)


def _last_bound(state: ClusterState, group_names: set[str]) -> dict[tuple[str, str], float]:
    """When each workload last had a pod bound in each of these node groups."""
    last: dict[tuple[str, str], float] = {}
    for group_name in group_names:
        for pod in _gpu_pods_in(group_name, state):
            key = (workload_digest(pod), group_name)
            # A pod has no start time until its kubelet has seen it, and that time is cut to the second.
            bound_at = pod.started + 1 if pod.started else state.now
            last[key] = max(bound_at, last.get(key, 0))
    return last


def _gpu_pods_in(group_name: str, state: ClusterState) -> Iterator[Pod]:
    """The nodes that are in no group count as the group with no name."""
    if group := state.groups.get(group_name):
        for machine in group.machines:
            if machine.in_service:
                yield from machine.gpu_pods
    elif not group_name:
        for node_name, pods in state.pods_by_node.items():
            if node_name not in state.machines_by_node:
                yield from filter(state.gpus_of, pods)


def _could_be_bound(placement: Placement) -> bool:
    """A pod has not had its chance on an unhealthy node, nor while a label that it selects is yet to appear."""
    node = placement.node
    if node is None or not node.is_schedulable or (node.machine and node.machine.health):
        return False
    if node.group and node.machine and node.machine.node and node.group.has_labels_to_come(node.machine):
        return node_matches(placement.pod.needs, node.machine.node.labels, node.name)
    return True


def _has_passing_taint(pod: Pod, node: CandidateNode, state: ClusterState) -> bool:
    """A new node is modelled by its group's shape, so a pod can be counted on it in spite of such a taint."""
    return any(
        (taint.ours or taint.reports_node_state) and not tolerates(pod.needs.tolerations, taint)
        for taint in state.nodes[node.name].taints
    )
