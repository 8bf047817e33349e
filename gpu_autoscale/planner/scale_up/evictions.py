"""Backoff for a workload whose pods are evicted from one node after another.

A pod that fills its node's disk is evicted, the node is tainted for a few minutes, and the pod's replacement would get
a new node to fill. So the workload backs off. The node group does not, because other workloads run well on it.
"""

from collections.abc import Iterable

from gpu_autoscale.model.health import Evictions, FailureCause, KubeletFailure
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons.health import WorkloadBackingOff
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.scale_up.demand import BACKOFF_PRIORITY, HIGHEST_PRIORITY, Placement
from gpu_autoscale.planner.state.cluster import ClusterState, NodeGroup
from gpu_autoscale.planner.workloads import workload_digest

# Times readyTimeout, by evictions in a row; the last repeats. The first may have been the node's fault.
LENGTHS = (0, 1, 3, 6, 18)
FORGOTTEN_AFTER = 72  # times readyTimeout, since the last eviction: a day by default
MOST_WORKLOADS = 100


def count_evictions(state: ClusterState, deadlines: Deadlines) -> tuple[Evictions, ...]:
    """What the last plan remembered, with the evictions from a pool's nodes since then."""
    by_workload = {each.workload: each for each in state.snapshot.memory.evictions}
    for pod, failure, group in sorted(_evicted_pods(state), key=lambda each: (each[1].at, each[0].key)):
        workload = workload_digest(pod)
        earlier = by_workload.get(workload)
        # Replicas that ran side by side are evicted as one attempt. Only a pod that was created since is another.
        if earlier and (failure.at <= earlier.last_at or pod.created < earlier.last_at):
            continue
        count = earlier.count + 1 if earlier and failure.at < earlier.expires else 1
        by_workload[workload] = Evictions(
            workload=workload,
            count=count,
            last_at=failure.at,
            until=failure.at + group.ready_timeout * LENGTHS[min(count, len(LENGTHS)) - 1],
            expires=failure.at + group.ready_timeout * FORGOTTEN_AFTER,
            resource=failure.resource,
            message=failure.message,
        )
    current = [each for each in by_workload.values() if state.now < each.expires]
    for each in current:
        deadlines.add(each.until)
        deadlines.add(each.expires)
    return tuple(sorted(current, key=lambda each: (each.last_at, each.workload))[-MOST_WORKLOADS:])


def apply_backoffs(evictions: Iterable[Evictions], placements: Iterable[Placement], now: float) -> None:
    backoffs = {
        each.workload: WorkloadBackingOff(each.count, each.until, each.resource, each.message)
        for each in evictions
        if each.count > 1 and now < each.until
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
