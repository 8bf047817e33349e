"""Turn the nodes to add into one write of replicas for each node group, with the reason."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from gpu_autoscale.model.actions import WriteNodeGroup
from gpu_autoscale.model.plan import Resize, Step
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pods import TriggeredScaleUp
from gpu_autoscale.model.reasons.pools import BelowMinimum, BelowSpare, PodsWaiting, ScaledUp
from gpu_autoscale.model.reasons.warm import BelowSpareSlots
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.scale_up.demand import Placement
from gpu_autoscale.planner.scale_up.supply import Availability
from gpu_autoscale.planner.state.cluster import ClusterState, NodeGroup, PoolState
from gpu_autoscale.planner.state.ownership import next_resize


def raise_replicas(
    state: ClusterState,
    nodes_to_add: Mapping[str, int],
    placements: Iterable[Placement],
    replacements: Mapping[str, Reason],
) -> tuple[list[Resize], list[Step]]:
    """Every change that is wanted, and the writes for those that may be made now."""
    on_new_nodes: dict[str, list[Placement]] = defaultdict(list)
    for placement in placements:
        if placement.node and placement.node.availability is Availability.NEW:
            on_new_nodes[placement.node.group_name].append(placement)
    resizes, steps = [], []
    for pool in state.pools.values():
        for group in pool.groups:
            if group.name not in nodes_to_add:
                continue
            resize = Resize(
                pool=pool.name,
                node_group=group.ref,
                before=group.replicas,
                after=group.replicas + nodes_to_add[group.name],
                reason=replacements.get(group.name) or _reason(on_new_nodes[group.name], pool),
                advised_because=group.advice_only_reason,
            )
            resizes.append(resize)
            # Raising replicas before a scale-down has settled would keep the machine that was marked for deletion.
            if group.writable and not group.spec.removal and not group.scaling_down:
                steps.append(_write(resize, group, pool, on_new_nodes[group.name], state.now))
    return resizes, steps


def _reason(placements: Sequence[Placement], pool: PoolState) -> Reason:
    if gpus := [placement.requirements.gpus for placement in placements if not placement.demand.pool]:
        return PodsWaiting(len(gpus), sum(gpus))
    for placement in placements:
        if placement.demand.spare_slot:
            return BelowSpareSlots(placement.demand.spare_slot)
    return BelowSpare(pool.spec.spare_gpus) if placements else BelowMinimum(pool.min_nodes, pool.window)


def _write(resize: Resize, group: NodeGroup, pool: PoolState, placements: Sequence[Placement], now: float) -> Step:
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
    events += [event_on(placement.pod, triggered) for placement in placements if placement.demand.real_pods]
    return Step((write,), tuple(events))
