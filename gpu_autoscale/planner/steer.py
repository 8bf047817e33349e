"""Steer new pods to the fuller nodes, so that the others drain by themselves."""

from gpu_autoscale.model.actions import SetTaints
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import DOMAIN, FENCE, Node, Taint
from gpu_autoscale.model.plan import Step
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.planner.fleet import Fleet, Member, PoolState

DRAINING = Taint(f"{DOMAIN}/draining", effect="PreferNoSchedule")


def steer(fleet: Fleet) -> dict[str, float]:
    """Returns when each pool's taints last changed. Also lifts our taints from nodes that are no longer ours."""
    steered_at = dict(fleet.snapshot.memory.scratch.steered_at)
    wanted: dict[str, tuple[Taint, ...]] = {}
    for name, state in fleet.pools.items():
        members = [member for group in state.groups for member in group.members if _may_steer(member)]
        current = {member.node.name: _steering(member.node) for member in members if member.node}
        better = _choose(members, state)
        if better != current and fleet.clock.passed(steered_at.get(name, 0) + state.pool.idle_timeout / 4):
            current, steered_at[name] = better, fleet.clock.now
        wanted |= current
    written = {action.node for step in fleet.steps for action in step.actions if isinstance(action, SetTaints)}
    for node in fleet.nodes.values():
        if (node.taints or node.name in wanted) and node.name not in written:
            _set(node, wanted.get(node.name, ()), fleet)
    return {name: at for name, at in steered_at.items() if name in fleet.pools}


def _may_steer(member: Member) -> bool:
    group, node = member.group, member.node
    steers = group.ours and group.pool is not None and group.pool.steer and group.mode is Mode.SCALE
    return steers and member.in_service and node is not None and not (node.cordoned or node.updating or member.fenced)


def _choose(members: list[Member], state: PoolState) -> dict[str, tuple[Taint, ...]]:
    ranked = [m.node.name for m in sorted(members, key=lambda m: (-m.gpus_used, m.usable_at, m.name)) if m.node]
    kept = max(1, state.floor, len(ranked) - max(1, len(ranked) // 3))
    return {name: (DRAINING,) if index >= kept else () for index, name in enumerate(ranked)}


def _steering(node: Node) -> tuple[Taint, ...]:
    return tuple(taint for taint in node.taints if taint.ours and taint.key != FENCE.key)


def _set(node: Node, steering: tuple[Taint, ...], fleet: Fleet) -> None:
    member = fleet.members_by_node.get(node.name)
    if member and (member.fenced or member.stage is Stage.DELETING):  # its taints are the removal's to change
        return
    if {taint.key for taint in node.taints if taint.ours} != {taint.key for taint in steering}:
        taints = (*(taint for taint in node.taints if not taint.ours), *steering)
        fleet.steps.append(Step((SetTaints(node.name, node.resource_version, taints),)))
