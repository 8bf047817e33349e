"""Backoff for a workload whose pods are evicted from one node after another.

A pod that fills its node's disk is evicted, the node is tainted for a few minutes, and the pod's replacement would get
a new node to fill. So the workload backs off. The node group does not, because other workloads run well on it.
"""

from collections.abc import Iterable

from gpu_autoscale.model.health import FailureCause, KubeletFailure
from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons.health import WorkloadBackingOff
from gpu_autoscale.planner.backoff import KUBELET_EVICTION
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.scale_up.demand import BACKOFF_PRIORITY, HIGHEST_PRIORITY, Placement
from gpu_autoscale.planner.state.cluster import ClusterState, NodeGroup
from gpu_autoscale.planner.workloads import workload_digest

MOST_WORKLOADS = 100


def count_evictions(state: ClusterState, deadlines: Deadlines) -> tuple[Backoff, ...]:
    """What the last plan remembered, with the evictions from a pool's nodes since then."""

    def forgotten_at(backoff: Backoff) -> float:
        return KUBELET_EVICTION.forgotten_at(backoff, state.ready_timeout(backoff.node_group))

    by_workload = {each.workload: each for each in state.snapshot.memory.evictions}
    for pod, failure, group in sorted(_evicted_pods(state), key=lambda each: (each[1].at, each[0].key)):
        workload = workload_digest(pod)
        last = by_workload.get(workload)
        # Replicas that ran side by side are evicted as one attempt. Only a pod that was created since is another.
        if last and (failure.at <= last.failed_at or pod.created < last.failed_at):
            continue
        facts = {"workload": workload, "node_group": group.name, "cause": failure.resource, "message": failure.message}
        in_a_row = last if last and failure.at < forgotten_at(last) else None
        by_workload[workload] = KUBELET_EVICTION.after_failure(in_a_row, failure.at, group.ready_timeout, **facts)
    current = [each for each in by_workload.values() if not deadlines.passed(forgotten_at(each))]
    for each in current:
        deadlines.add(each.until)
    return tuple(sorted(current, key=lambda each: (each.failed_at, each.workload))[-MOST_WORKLOADS:])


def apply_backoffs(evictions: Iterable[Backoff], placements: Iterable[Placement], now: float) -> None:
    backoffs = {
        each.workload: WorkloadBackingOff(each.failures, each.until, each.cause, each.message)
        for each in evictions
        if each.failures > 1 and now < each.until
    }
    if backoffs:
        for placement in placements:
            placement.backoff = backoffs.get(workload_digest(placement.pod))
            # Counted first, it would take the node that was added for another pod, which would then get one more.
            if placement.backoff and BACKOFF_PRIORITY < placement.demand.priority < HIGHEST_PRIORITY:
                placement.demand.priority = BACKOFF_PRIORITY


def _evicted_pods(state: ClusterState) -> list[tuple[Pod, KubeletFailure, NodeGroup]]:
    evicted = []
    for node_name, pods in state.finished_pods_by_node.items():
        machine = state.machines_by_node.get(node_name)
        if machine is None or state.group_of(machine).pool is None:
            continue
        for pod in pods:
            if pod.failure and pod.failure.cause is FailureCause.NODE_PRESSURE and state.gpus_of(pod):
                evicted.append((pod, pod.failure, state.group_of(machine)))
    return evicted
