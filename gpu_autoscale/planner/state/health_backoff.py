"""How long a node group may not scale up after its new nodes turn out unhealthy.

This is apart from the backoff after a failed launch, which any usable node ends: these nodes all become usable. Every
length is a multiple of the group's readyTimeout.
"""

from msgspec.structs import replace

from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.health import GpuFault, NodePressure, RejectsGpuPods
from gpu_autoscale.model.reasons.machines import GpusLost
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup

LENGTHS = (0, 0.5, 3, 6, 18)  # by failures in a row; the last repeats. One bad machine is replaced at once.
NEW_FOR = 6
WORKS_WELL_AFTER = 0.25
CLOCK_SLACK = 2  # seconds; a Machine's creation time is rounded down, and comes from another clock


def update(group: NodeGroup, now: float, deadlines: Deadlines) -> Backoff | None:
    """The backoff that the last plan left, with the nodes that have turned out unhealthy since then."""
    backoff = group.previous.health_backoff
    if backoff and _has_a_good_node(backoff, group, now, deadlines):
        backoff = None
    if backoff and backoff.revision != group.revision:  # the edit may be the cure, so try now, but keep the count
        backoff = replace(backoff, until=min(backoff.until, now), revision=group.revision)
    for machine in group.machines:
        problem = _problem_of_new_node(machine, group, now)
        if problem and (backoff is None or _is_a_later_attempt(machine, backoff)):
            failures = backoff.failures + 1 if backoff else 1
            backoff = Backoff(
                failures=failures,
                failed_at=now,
                until=now + group.ready_timeout * LENGTHS[min(failures, len(LENGTHS)) - 1],
                cause=problem.code,
                message=problem.words(now),
                revision=group.revision,
            )
    if backoff and group.pool:
        deadlines.add(backoff.until)
    return backoff


def _problem_of_new_node(machine: MachineState, group: NodeGroup, now: float) -> Reason | None:
    if machine.health and machine.health.blames_node_group:
        problem, since = machine.health.problem, machine.health.since
    elif isinstance(machine.failed_because, GpusLost):
        problem, since = machine.failed_because, machine.stage_since
    elif machine.has_removal_taint and (symptom := _symptom_of_unproven_node(machine)):
        problem, since = symptom, now
    else:
        return None
    return problem if since < machine.usable_at + NEW_FOR * group.ready_timeout else None


def _symptom_of_unproven_node(machine: MachineState) -> Reason | None:
    """With a short idleTimeout, a node goes before there is enough evidence against it, and so would the next one."""
    node, memory = machine.node, machine.health_memory
    if node is None or memory is None or memory.first_work_at or memory.evicted:
        return None
    if memory.rejections:
        return RejectsGpuPods(node.name, len(memory.rejections), memory.rejections[-1].message)
    if node.gpu_fault:
        return GpuFault(node.name, node.gpu_fault.type, node.gpu_fault.message)
    return NodePressure(node.name, node.pressure.type, evicted=False) if node.pressure else None


def _is_a_later_attempt(machine: MachineState, backoff: Backoff) -> bool:
    """Machines that were requested before the last failure was noticed fail together with it."""
    return machine.usable_at > backoff.failed_at and machine.requested_at >= backoff.failed_at - CLOCK_SLACK


def _has_a_good_node(backoff: Backoff, group: NodeGroup, now: float, deadlines: Deadlines) -> bool:
    """A node that came after the last failure has run GPU work, and has shown no symptom for a while since."""
    for machine in group.machines:
        memory = machine.health_memory
        if memory is None or not memory.first_work_at or not _is_a_later_attempt(machine, backoff):
            continue
        if machine.in_service and not (machine.health or memory.losses or memory.rejections):
            proven_at = memory.first_work_at + WORKS_WELL_AFTER * group.ready_timeout
            deadlines.add(proven_at)
            if now >= proven_at:
                return True
    return False
