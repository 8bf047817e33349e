"""Says what has kept a node group from scaling down for too long. Its nodes count towards maxNodes, and are billed."""

from collections.abc import Iterator

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.reasons import Reason, machines
from gpu_autoscale.model.reasons.pools import Settling
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption.decision import IN_USE, Decision, Decisions
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup

TOO_MANY_REMAKES = 5
# These say that the node is not meant to go.
_ON_PURPOSE = (
    machines.Reserved | machines.KeptForMinimum | machines.GrowOnly | machines.OnHold | machines.ScaleDownDisabled
)


def problems(group: NodeGroup, decisions: Decisions, now: float, deadlines: Deadlines) -> Iterator[Reason]:
    if not (group.writable and group.pool):
        return
    overdue, failed = [], None
    for machine in group.machines:
        decision = decisions.get(machine, IN_USE)
        if machine.stage is Stage.FAILED:
            failed = failed or _why_failed_machine_stays(machine, group, decision.blocked_by, deadlines)
        elif machine.stage is Stage.DELETING:
            if stuck := why_deletion_lasts(machine, group, deadlines):
                overdue.append((machine, stuck))
        elif decision is not IN_USE and (blocker := blocker_of(machine, decision)):
            due_at = decision.idle_since + group.pool.idle_timeout if decision.idle_since and decision.blocked_by else 0
            if deadlines.passed(max(blocked_since(machine, now), due_at) + group.ready_timeout):
                overdue.append((machine, blocker))
    if failed:
        yield machines.FailedMachinesStay(group.ref, failed)
    if overdue:
        machine, because = overdue[0]
        yield machines.ScaleDownBlocked(machine.node_name or machine.name, because, len(overdue) - 1)


def blocker_of(machine: MachineState, decision: Decision) -> Reason | None:
    """What keeps a machine that is meant to go."""
    if decision.blocked_by:
        return None if isinstance(decision.blocked_by, _ON_PURPOSE) else decision.blocked_by
    pods = machine.pods_to_evict if eviction_failed(machine, decision) else ()
    return machines.HeldByPod(pods[0].key, "NotEvicted") if pods else None


def blocked_since(machine: MachineState, now: float) -> float:
    return (machine.previous and machine.previous.blocked_since) or now


def eviction_failed(machine: MachineState, decision: Decision) -> bool:
    failed = decision.eviction_failed or (machine.previous is not None and machine.previous.eviction_failed)
    return failed and not machine.gpu_pods and bool(machine.pods_to_evict)


def why_deletion_lasts(machine: MachineState, group: NodeGroup, deadlines: Deadlines) -> Reason | None:
    since = (machine.resource and machine.resource.deleting_since) or machine.stage_since
    if machine.resource is None or not deadlines.passed(since + group.ready_timeout):
        return None
    return machines.DeletionStuck(machine.name, since, machine.resource.deletion_waits_for, group.spec.kind)


def _why_failed_machine_stays(
    machine: MachineState, group: NodeGroup, blocker: Reason | None, deadlines: Deadlines
) -> Reason | None:
    # In the moment between a deletion and its replacement, any other machine could go.
    passing = isinstance(blocker, Settling) or (
        isinstance(blocker, machines.AnotherMachineCouldGo) and not machine.resource
    )
    if blocker and not passing and deadlines.passed(machine.stage_since + group.stuck_after):
        return blocker
    return machines.RemadeTooFast() if machine.remade >= TOO_MANY_REMAKES else None
