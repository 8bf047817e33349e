"""Say when a node group's failed machines cannot be removed. They count towards maxNodes, and may be billed."""

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.reasons.machines import (
    AnotherMachineCouldGo,
    FailedMachinesStay,
    OnlyScalesToZero,
    RemadeTooFast,
    RollingOut,
)
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption.decision import Decisions
from gpu_autoscale.planner.state.cluster import NodeGroup

STUCK_AFTER = 60  # seconds; a hazard often passes sooner
TOO_MANY_REMAKES = 5


def why_failed_machines_stay(
    group: NodeGroup, decisions: Decisions, now: float, deadlines: Deadlines
) -> FailedMachinesStay | None:
    if not group.writable:
        return None
    for machine in group.machines:
        hazard = decisions[machine].blocked_by if machine in decisions else None
        if not isinstance(hazard, RollingOut | OnlyScalesToZero | AnotherMachineCouldGo):
            continue
        # In the moment between a deletion and its replacement, any other machine could go.
        passing = isinstance(hazard, AnotherMachineCouldGo) and not machine.resource
        if machine.stage is Stage.FAILED and not passing:
            deadline = machine.stage_since + STUCK_AFTER
            deadlines.add(deadline)
            if now >= deadline:
                return FailedMachinesStay(group.ref, hazard)
    if any(machine.stage is Stage.FAILED and machine.remade >= TOO_MANY_REMAKES for machine in group.machines):
        return FailedMachinesStay(group.ref, RemadeTooFast())
    return None
