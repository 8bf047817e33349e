"""Which of a node group's due machines are removed together, now.

Lowering replicas does not name a Machine: the group's controller picks. So a batch goes only when the controller is
sure to pick exactly its machines.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gpu_autoscale.model.machines import Removal, Stage
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import AnotherMachineCouldGo, OnlyScalesToZero, RollingOut
from gpu_autoscale.model.reasons.pools import Settling
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.scale_down.blockers import pods_to_evict
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup

EVICTION_TIMEOUT = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class RemovalBatch:
    removing: Mapping[MachineState, Reason] = field(default_factory=dict)  # with why each goes
    blocked: Mapping[MachineState, Reason] = field(default_factory=dict)  # with why it is not safe to lower replicas
    timed_out: Collection[MachineState] = ()  # their pods could not be evicted, so their idle clocks start again


def choose_batch(
    group: NodeGroup, due: Mapping[MachineState, Reason], *, scaling_up: bool, now: float, deadlines: Deadlines
) -> RemovalBatch:
    intent = group.spec.removal
    if not due or (intent and intent.lowered) or (scaling_up and not intent):
        return RemovalBatch()
    if intent and any(machine.name in intent.machines for machine in due):
        if not group.only_scales_to_zero:
            due = {machine: reason for machine, reason in due.items() if _belongs_with(intent, machine)}
        if any(map(pods_to_evict, due)):
            if now >= intent.since + EVICTION_TIMEOUT:
                return RemovalBatch(timed_out=tuple(due))
            deadlines.add(intent.since + EVICTION_TIMEOUT)
    if reason := hazard(group, due):
        return RemovalBatch(blocked=dict.fromkeys(due, reason))
    return RemovalBatch(removing=due)


def _belongs_with(intent: Removal, machine: MachineState) -> bool:
    """A machine that falls due during a removal waits for the next, or a trickle of them would keep restarting it.

    One that the controller would pick anyway cannot wait.
    """
    return machine.name in intent.machines or machine.resource is None or machine.resource.goes_first


def hazard(group: NodeGroup, due: Collection[MachineState]) -> Reason | None:
    """Why the controller might delete a machine that is not due."""
    staying = [machine for machine in group.machines if machine not in due and machine.stage is not Stage.DELETING]
    if group.spec.rolling_out:
        return RollingOut(group.ref)
    if staying and group.only_scales_to_zero:
        return OnlyScalesToZero(group.ref, staying[0].node_name or staying[0].name)
    if group.scaling_down or any(machine.resource is None for machine in staying):
        return Settling(group.ref)
    # A Machine that is created after the recheck has no delete mark, so the controller may take another in its place.
    any_could_go = not group.spec.rules.newcomers_go_first and any(machine.resource is None for machine in due)
    deleting = any(machine.stage is Stage.DELETING for machine in group.machines)
    if staying and any_could_go and deleting and group.spec.rules.deleting_count_as_replicas:
        return Settling(group.ref)  # the missing Machine is created when the deletion ends, and no other is at fault
    for machine in staying:
        if machine.resource and (machine.resource.goes_first or any_could_go):
            return AnotherMachineCouldGo(machine.name, group.spec.kind)
    return None
