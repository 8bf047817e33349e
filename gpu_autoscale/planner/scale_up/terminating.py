"""GPU pods that will have gone before a new node could be usable. What they hold counts as free."""

from gpu_autoscale.model.pods import Pod
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state.cluster import ClusterState
from gpu_autoscale.planner.state.stage_times import seconds_to_usable

ASSUMED_BRING_UP = 5 * 60  # until one has been timed; few are quicker
TO_BE_KILLED = 10  # seconds from the end of a grace period until the scheduler sees the pod gone


def pods_that_stay(state: ClusterState, deadlines: Deadlines) -> dict[str, list[Pod]]:
    """By node, only for the nodes that have such a pod."""
    staying: dict[str, list[Pod]] = {}
    for pod in state.snapshot.pods:
        if pod.gone_by and not pod.finished and pod.node in state.nodes and _leaves_in_time(pod, state, deadlines):
            others = staying.get(pod.node, state.pods_by_node.get(pod.node, ()))
            staying[pod.node] = [each for each in others if each is not pod]
    return staying


def _leaves_in_time(pod: Pod, state: ClusterState, deadlines: Deadlines) -> bool:
    if not state.gpus_of(pod) or state.nodes[pod.node].has_removal_taint:  # what we evict must go elsewhere
        return False
    group = state.group_of(machine) if (machine := state.machines_by_node.get(pod.node)) else None
    bring_up = (group and seconds_to_usable(group.usual_seconds, group.shape)) or ASSUMED_BRING_UP
    return pod.gone_by <= state.now + bring_up and not deadlines.passed(pod.gone_by + TO_BE_KILLED)
