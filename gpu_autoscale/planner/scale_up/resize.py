"""Turn the nodes to add into one write of replicas for each node group, with the reason."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpu_autoscale.model.actions import WriteNodeGroup
from gpu_autoscale.model.plan import Resize, Step
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pods import TriggeredScaleUp
from gpu_autoscale.model.reasons.pools import BelowMinimum, BelowSpare, PodsWaiting, ScaledUp
from gpu_autoscale.model.reasons.warm import BelowSpareSlots
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.scale_up.demand import Placement
from gpu_autoscale.planner.scale_up.supply import Availability
from gpu_autoscale.planner.state.cluster import ClusterState, NodeGroup, PoolState
from gpu_autoscale.planner.state.ownership import next_resize


class Growth(NamedTuple):
    nodes: int
    reason: Reason
    pods: Sequence[Pod] = ()  # that wait for the new nodes


def growth_of_groups(
    state: ClusterState, nodes_to_add: Mapping[str, int], placements: Iterable[Placement]
) -> dict[str, Growth]:
    on_new_nodes: dict[str, list[Placement]] = defaultdict(list)
    for placement in placements:
        if placement.node and placement.node.availability is Availability.NEW:
            on_new_nodes[placement.node.group_name].append(placement)
    growth = {}
    for name, nodes in nodes_to_add.items():
        own, pool = on_new_nodes[name], state.pools[state.groups[name].pool_name]
        growth[name] = Growth(nodes, _reason(own, pool), [each.pod for each in own if each.demand.real_pods])
    return growth


def raise_replicas(state: ClusterState, growth: Mapping[str, Growth]) -> tuple[list[Resize], list[Step]]:
    """Every change that is wanted, and the writes for those that may be made now."""
    resizes, steps = [], []
    for pool in state.pools.values():
        for group in pool.groups:
            if wanted := growth.get(group.name):
                resizes.append(group.resize(wanted.nodes, wanted.reason))
                # Raising replicas before a scale-down has settled would keep the machine that was marked for deletion.
                if group.writable and not group.spec.removal and not group.scaling_down:
                    steps.append(_write(resizes[-1], group, pool, wanted.pods, state.now))
    return resizes, steps


def _reason(placements: Sequence[Placement], pool: PoolState) -> Reason:
    if gpus := [placement.requirements.gpus for placement in placements if not placement.demand.pool]:
        return PodsWaiting(len(gpus), sum(gpus))
    for placement in placements:
        if placement.demand.spare_slot:
            return BelowSpareSlots(placement.demand.spare_slot)
    return BelowSpare(pool.spec.spare_gpus) if placements else BelowMinimum(pool.min_nodes, pool.window)


def _write(resize: Resize, group: NodeGroup, pool: PoolState, pods: Sequence[Pod], now: float) -> Step:
    write = WriteNodeGroup(
        name=group.name,
        kind=group.spec.kind,
        resource_version=group.spec.resource_version,
        replicas=resize.after,
        removal=None,
        resized=next_resize(group, resize.after, now),
    )
    triggered = TriggeredScaleUp(pool.name, group.ref, resize.before, resize.after)
    events = [event_on(pool.spec, ScaledUp(group.ref, resize.before, resize.after, resize.reason))]
    events += [event_on(pod, triggered) for pod in pods]
    return Step((write,), tuple(events))
