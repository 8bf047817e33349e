"""Each machine's stage.

    Requested -> Provisioning -> Joined -> Labelled -> Driver -> Partitioning -> Usable <-> Degraded
                 any of these before Usable -> Failed

Idle and Fenced are kinds of Usable, and `shrink` tells them apart.
"""

from collections.abc import Sequence

from gpu_autoscale.model.actions import RecordUsable
from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY, Machine, Stage
from gpu_autoscale.model.memory import MachineMemory
from gpu_autoscale.model.plan import StageTime, Step
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import (
    BringUpTimedOut,
    GpusLost,
    NodeLost,
    ProviderFailed,
    ReplacesFailedMachine,
)
from gpu_autoscale.planner.fleet import LOST, Fleet, Group, Member
from gpu_autoscale.planner.shapes import bring_up_stage


def add_members(fleet: Fleet, group: Group, machines: Sequence[Machine]) -> None:
    remembered = group.before.machines
    group.members = [_member(fleet, group, each) for each in sorted(machines, key=lambda m: (m.created, m.name))]
    for member in group.members:
        if member.machine and member.machine.deleting:
            _note_deletion(member, member.machine)
    live = [member for member in group.members if member.stage is not Stage.DELETING]
    group.live = len(live)
    promised = [
        Member(f"{group.name}#{index + 1}", group, None, None, requested_at=fleet.clock.now)
        for index in range(group.machine_set.replicas - group.live)
    ]
    kept = {member.name for member in live}
    gone = [(name, each) for name, each in remembered.items() if name not in kept and each.stage is not Stage.DELETING]
    _hand_down(fleet, group, gone, [member for member in live if member.before is None] + promised)
    group.members += promised
    for member in live + promised:
        _judge(fleet, member)
    _time_stages(fleet, group)


def record_usable(fleet: Fleet) -> None:
    """Keep on each Machine of a pool when it first became usable, and nothing on any other."""
    for group in fleet.groups:
        for member in group.members:
            if member.machine is None or member.machine.deleting:
                continue
            if group.ours and member.usable_at and not member.machine.usable_at:
                fleet.steps.append(Step((RecordUsable(member.name, member.usable_at),)))
            elif group.pool is None and member.machine.usable_at:
                fleet.steps.append(Step((RecordUsable(member.name, None),)))


def _member(fleet: Fleet, group: Group, machine: Machine) -> Member:
    before = group.before.machines.get(machine.name)
    node = fleet.node_of(machine)
    member = Member(machine.name, group, machine, before, node)
    member.requested_at, member.usable_at = min(machine.created, fleet.clock.now), machine.usable_at
    if before:
        member.requested_at, member.usable_at = before.requested_at, machine.usable_at or before.usable_at
        member.bought_for, member.failure = before.bought_for, before.failure
    member.pods = fleet.pods_by_node.get(member.node_name, ())
    held = [(pod, gpus) for pod in member.pods if (gpus := fleet.fitter.gpus_of(pod))]
    member.work = [pod for pod, _ in held if not pod.part_of_node]
    member.gpus_used = sum(gpus for _, gpus in held)
    if member.work:
        member.bought_for = ""
    if member.node:
        fleet.members_by_node[member.node.name] = member
    return member


def _note_deletion(member: Member, machine: Machine) -> None:
    """A MachineHealthCheck can delete a failed Machine before any plan has seen it fail."""
    member.stage = Stage.DELETING
    if machine.error and not member.usable_at and not member.failure:
        member.failure = Stage.PROVISIONING
        member.written_off = ProviderFailed(member.name, machine.error.kind, machine.error.message)


def _hand_down(
    fleet: Fleet, group: Group, gone: Sequence[tuple[str, MachineMemory]], newcomers: Sequence[Member]
) -> None:
    """A MachineSet remakes what is deleted. The new machine takes over the old one's deadline, or its failure."""
    failed_unseen = {member.name for member in group.members if member.written_off}
    recent = fleet.clock.now - 2 * group.ready_timeout
    heirlooms = [(name, old) for name, old in gone if old.usable_at or old.requested_at > recent]
    for (name, old), member in zip(sorted(heirlooms, key=lambda pair: pair[1].requested_at), newcomers, strict=False):
        if old.usable_at:
            member.bought_for = LOST
            continue
        member.requested_at, member.bought_for = old.requested_at, old.bought_for
        member.failure = Stage.PROVISIONING if name in failed_unseen else old.failure
        member.before = old if old.stage in (Stage.REQUESTED, Stage.FAILED) else None


def _judge(fleet: Fleet, member: Member) -> None:
    group, machine, node = member.group, member.machine, member.node
    if machine is None or node is None:
        member.stage = Stage.PROVISIONING if machine else Stage.REQUESTED
    else:
        member.stage = bring_up_stage(node, group.machine_set, group.shape, fleet.snapshot, fleet.is_accelerator)
    if member.stage is Stage.USABLE:
        member.usable_at, member.failure = member.usable_at or fleet.clock.now, ""
        if node and node.updating and node.cordoned:
            _degrade(fleet, member)
    elif member.usable_at or _was_usable_before_our_time(fleet, member):
        member.usable_at = member.usable_at or fleet.clock.now
        _degrade(fleet, member)
    elif failure := _failure(fleet, member):
        member.failure, member.written_off = member.failure or member.stage, failure
        member.stage = Stage.FAILED
    removal = group.machine_set.removal
    if removal and removal.lowered and group.shrinking and member.name in removal.machines and not member.work:
        member.stage = Stage.DELETING


def _was_usable_before_our_time(fleet: Fleet, member: Member) -> bool:
    """An old node that we first meet without its GPUs has lost them, rather than failed to get them."""
    if member.before or member.node is None or fleet.clock.now < member.requested_at + member.group.ready_timeout:
        return False
    return bool(member.work) or any(map(fleet.is_accelerator, member.node.capacity))


def _degrade(fleet: Fleet, member: Member) -> None:
    if member.node is None:
        member.stage, member.failure, member.written_off = Stage.FAILED, LOST, NodeLost(member.name)
        return
    member.stage, timeout = Stage.DEGRADED, member.group.ready_timeout
    if fleet.clock.passed(member.since(fleet.clock.now) + timeout):
        member.written_off = GpusLost(member.node.name, timeout)


def _failure(fleet: Fleet, member: Member) -> Reason | None:
    if member.machine and (error := member.machine.error):
        return ProviderFailed(member.name, error.kind, error.message)
    if fleet.clock.passed(member.requested_at + member.group.ready_timeout):
        return BringUpTimedOut(member.name, member.stage, member.group.ready_timeout)
    return ReplacesFailedMachine(member.name) if member.failure else None


def _time_stages(fleet: Fleet, group: Group) -> None:
    usual = dict(group.before.usual_seconds)
    for member in group.members:
        before, moved_on = member.before, member.stage in ON_ITS_WAY or member.stage in IN_SERVICE
        if before and before.stage in ON_ITS_WAY and before.stage is not member.stage and moved_on:
            seconds = fleet.clock.now - before.since
            usual[before.stage] = round(0.7 * usual.get(before.stage, seconds) + 0.3 * seconds)
            if group.pool:
                fleet.stage_times.append(StageTime(group.pool.name, before.stage, seconds))
    group.usual_seconds = usual
