"""Turn the working view into what a plan reports and what it remembers."""

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.memory import MachineMemory, SetMemory
from gpu_autoscale.model.plan import MachineReport, PoolReport, SetReport
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pools import AdviseMode
from gpu_autoscale.planner import authority, backoff
from gpu_autoscale.planner.fleet import Fleet, Group, Member, PoolState


def pool_report(state: PoolState, fleet: Fleet) -> PoolReport:
    pool, problems = state.pool, list(state.problems)
    for group in state.groups:
        found = (group.shape_problem, group.advised_because, backoff.reason_for(group, fleet.clock))
        problems += [each for each in found if each and not isinstance(each, AdviseMode) and each not in problems]
    only_grows = bool(state.groups) and all(group.mode is Mode.GROW_ONLY for group in state.groups)
    return PoolReport(
        name=pool.name,
        mode=pool.mode or (Mode.GROW_ONLY if only_grows else Mode.SCALE),
        min_nodes=state.floor,
        max_nodes=pool.max_nodes,
        machine_sets=tuple(_set_report(group, fleet) for group in state.groups),
        problems=tuple(problems),
    )


def set_memory(group: Group, now: float) -> SetMemory:
    machines = {
        member.name: MachineMemory(
            stage=member.stage,
            since=member.since(now),
            requested_at=member.requested_at,
            usable_at=member.usable_at,
            idle_since=member.idle_since,
            bought_for=member.bought_for,
            failure=member.failure,
        )
        for member in group.members
    }
    return SetMemory(
        machines=machines,
        learned=group.learned,
        usual_seconds=group.usual_seconds,
        backoff=group.backoff,
        contest=group.contest,
        resized=authority.last_resize(group) if group.ours else None,
    )


def _set_report(group: Group, fleet: Fleet) -> SetReport:
    return SetReport(
        name=group.name,
        replicas=group.machine_set.replicas,
        shape=group.shape,
        machines=tuple(_machine_report(member, fleet) for member in group.members),
        advised_because=group.advised_because,
        hourly_price=group.hourly_price,
    )


def _machine_report(member: Member, fleet: Fleet) -> MachineReport:
    return MachineReport(
        name=member.name,
        node=member.node.name if member.node else "",
        stage=member.stage,
        since=member.since(fleet.clock.now),
        gpus=_gpus(member, fleet),
        gpus_used=member.gpus_used,
        idle_since=member.idle_since,
        remove_at=member.remove_at,
        reason=_reason(member),
    )


def _reason(member: Member) -> Reason | None:
    if member.stage is Stage.FAILED:
        return member.written_off
    return member.held_by or member.written_off


def _gpus(member: Member, fleet: Fleet) -> int:
    node, shape = member.node, member.group.shape
    if node and member.in_service:
        offered = sum(amount for name, amount in node.allocatable.items() if fleet.is_accelerator(name))
        return offered or len(fleet.snapshot.devices.by_node.get(node.name, ()))
    return (sum(shape.accelerators.values()) or len(shape.devices)) if shape else 0
