"""When our model says that a pod fits a node and the scheduler does not bind it, the scheduler is right.

The refusal keeps the pod's workload off that node group, so that no more such nodes are added for it. The cause may
pass, so a refusal expires, later each time that it recurs, and ends as soon as the workload is bound in that group.
"""

from collections.abc import Iterable, Iterator

from gpu_autoscale.model.machines import GroupRef
from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons.pods import SchedulerRefused
from gpu_autoscale.planner.backoff import SCHEDULER_REFUSAL
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit.matching import node_matches, tolerates
from gpu_autoscale.planner.scale_up.demand import Demand, Placement
from gpu_autoscale.planner.scale_up.supply import CandidateNode
from gpu_autoscale.planner.state.cluster import MAX_BIND_TIMEOUT, ClusterState
from gpu_autoscale.planner.workloads import workload_digest

MAX_MESSAGE_LENGTH = 500


class SchedulerFeedback:
    def __init__(self, state: ClusterState, deadlines: Deadlines) -> None:
        self._state, self._deadlines = state, deadlines
        self.unbound_since: dict[str, float] = {}
        self._refusals: dict[str, dict[str, Backoff]] = {}  # by workload, then by node group; expired ones too
        last_bound = _last_bound(state, {refusal.node_group for refusal in state.snapshot.memory.refusals})
        for refusal in state.snapshot.memory.refusals:
            bound_at = last_bound.get((refusal.workload, refusal.node_group))
            if (bound_at is None or bound_at < refusal.failed_at) and self._is_remembered(refusal):
                self._refusals.setdefault(refusal.workload, {})[refusal.node_group] = refusal

    @property
    def refusals(self) -> tuple[Backoff, ...]:
        return tuple(refusal for by_group in self._refusals.values() for refusal in by_group.values())

    def apply_refusals(self, placements: Iterable[Placement]) -> None:
        """Keep each pod off the node groups whose refusal of it has not expired."""
        if not self._refusals:
            return
        for placement in placements:
            for refusal in self._refusals.get(workload_digest(placement.pod), {}).values():
                if not self._deadlines.passed(refusal.until):
                    placement.refused_groups |= {refusal.node_group}

    def reason(self, pod: Pod, group: GroupRef) -> SchedulerRefused:
        refusal = self._refusals[workload_digest(pod)][group.name]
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
                self._refuse(pod, node.group_name, pod.unschedulable.message)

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

    def _refuse(self, pod: Pod, group_name: str, message: str) -> None:
        now, workload = self._state.now, workload_digest(pod)
        by_group = self._refusals.setdefault(workload, {})
        last = by_group.get(group_name)
        if last and now < last.until:  # another replica has just been refused
            return
        by_group[group_name] = SCHEDULER_REFUSAL.after_failure(
            last,
            now,
            self._state.ready_timeout(group_name),
            workload=workload,
            node_group=group_name,
            revision=self._revision(group_name),
            message=message[:MAX_MESSAGE_LENGTH],
        )
        self._deadlines.plan_again_at_once()  # this plan has already counted the pod on that node

    def _is_remembered(self, refusal: Backoff) -> bool:
        forgotten_at = SCHEDULER_REFUSAL.forgotten_at(refusal, self._state.ready_timeout(refusal.node_group))
        return not self._deadlines.passed(forgotten_at) and refusal.revision == self._revision(refusal.node_group)

    def _revision(self, group_name: str) -> str:
        group = self._state.groups.get(group_name)
        return group.revision if group else ""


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
