"""Whether a set of pods could ever run together, were every pool at maxNodes and every node empty.

Each estimate errs upwards, and what cannot be told counts as unlimited. So "never" is certain, and "perhaps" is not.
"""

import math
from collections.abc import Sequence

from gpu_autoscale.model.nodes import HOSTNAME, Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason, misfits
from gpu_autoscale.planner.fit import Fitter, PodRequirements
from gpu_autoscale.planner.fit.matching import node_matches
from gpu_autoscale.planner.scale_up.group_choice import may_not_wake
from gpu_autoscale.planner.state.cluster import ClusterState, NodeGroup

# These depend on where other pods run, so they may end.
_DEPENDS_ON_OTHER_WORK = (
    misfits.AffinityUnmet,
    misfits.AntiAffinityConflict,
    misfits.SpreadTooUneven,
    misfits.VolumeInUse,
    misfits.ClaimElsewhere,
)


def could_ever_fit(pod_sets: Sequence[tuple[Pod, int]], state: ClusterState) -> bool:
    """`pod_sets` has each template with its count."""
    fitter = state.new_fitter()
    for template, count in pod_sets:
        requirements = fitter.requirements_of(template)
        if isinstance(requirements, Reason):  # such as a missing claim, which someone may yet create
            return True
        if _most_pods(requirements, count, state, fitter) < count:
            return False
    return sum(state.gpus_of(template) * count for template, count in pod_sets) <= _most_gpus(state)


def _most_pods(requirements: PodRequirements, wanted: int, state: ClusterState, fitter: Fitter) -> float:
    one_node = requirements.pod.required_topology == HOSTNAME
    counts: list[float] = [_pods_on_node(requirements, node, state) for node in _nodes_beyond_pools(state)]
    for pool in state.pools.values():
        if len(pool.groups) < len(set(pool.spec.node_groups)):  # a group is missing or unreadable, and may come back
            return math.inf
        per_node = [_pods_on_new_node(requirements, group, wanted, fitter) for group in pool.groups]
        if pool.spec.most_nodes:
            counts.append((1 if one_node else pool.spec.most_nodes) * max(per_node, default=0))
    return max(counts, default=0) if one_node else sum(counts)


def _pods_on_new_node(requirements: PodRequirements, group: NodeGroup, wanted: int, fitter: Fitter) -> float:
    if group.shape is None:
        return math.inf
    if group.pool and may_not_wake(requirements.pod, group.pool):
        return 0
    node, placed, misfit = fitter.new_node("a new node", group.shape), 0, None
    while placed < wanted and not (misfit := fitter.check_scale_up(requirements, node, group.shape)):
        fitter.place(requirements, node)
        placed += 1
    for _ in range(placed):
        fitter.unplace(requirements, node)
    fitter.remove_node(node)
    keeps_apart = isinstance(misfit, misfits.AntiAffinityConflict) and misfit.key == HOSTNAME
    return math.inf if isinstance(misfit, _DEPENDS_ON_OTHER_WORK) and not keeps_apart else placed


def _pods_on_node(requirements: PodRequirements, node: Node, state: ClusterState) -> int:
    if not node_matches(requirements.pod.needs, node.labels, node.name):
        return 0
    return _gpus_of_node(node, state) // requirements.gpus


def _nodes_beyond_pools(state: ClusterState) -> list[Node]:
    """Those that a pool's maxNodes and shapes do not account for."""
    nodes = []
    for node in state.nodes.values():
        machine = state.machines_by_node.get(node.name)
        if machine is None or state.group_of(machine).pool is None:
            nodes.append(node)
    return nodes


def _most_gpus(state: ClusterState) -> float:
    total: float = sum(_gpus_of_node(node, state) for node in _nodes_beyond_pools(state))
    for pool in state.pools.values():
        shapes = [group.shape for group in pool.groups if group.shape]
        if len(shapes) < len(set(pool.spec.node_groups)):
            return math.inf
        total += pool.spec.most_nodes * max((shape.offered_gpus for shape in shapes), default=0)
    return total


def _gpus_of_node(node: Node, state: ClusterState) -> int:
    """By capacity as well, since a GPU that is unhealthy now may recover."""
    amounts = {**node.allocatable, **node.capacity}
    resources = sum(amount for name, amount in amounts.items() if state.is_accelerator(name))
    return resources + len(state.snapshot.devices.by_node.get(node.name, ()))
