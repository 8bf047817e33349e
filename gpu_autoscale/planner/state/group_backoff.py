"""When a node group may not scale up: after its machines fail to come up, and after its new nodes turn out unhealthy.

The two are counted apart, because any usable node ends the first, and the nodes of the second all become usable.
"""

import re

from msgspec.structs import replace

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.health import GpuFault, NodePressure, RejectsGpuPods
from gpu_autoscale.model.reasons.machines import (
    NOT_OFFERED,
    BringUpTimedOut,
    DeletedDuringBringUp,
    GpusLost,
    NodeUnreachable,
    ProviderFailed,
)
from gpu_autoscale.model.reasons.pools import BackingOff, NotOffered
from gpu_autoscale.planner.backoff import FAILED_BRING_UP, REFUSED_LAUNCH, UNHEALTHY_NODE
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup

NEW_FOR_READY_TIMEOUTS = 6  # a node that falls sick later than this says nothing about the next one
PROVEN_AFTER_READY_TIMEOUTS = 0.25
CLOCK_SLACK = 2  # seconds; a Machine's creation time is rounded down, and comes from another clock
_ZONE = re.compile(r"\b[a-z]{2}(?:-[a-z]+)+-[0-9]+[-a-z0-9]*")  # as AWS names them


def with_backoffs(group: NodeGroup, now: float, deadlines: Deadlines) -> NodeGroup:
    """Those that the last plan left, with the failures since then."""
    bring_up, health = _after_bring_ups(group, now, deadlines), _after_unhealthy_nodes(group, now, deadlines)
    ends = [each.until for each in (bring_up, health) if each]
    for end in ends if group.pool else ():
        deadlines.add(end)
    in_backoff = now < max(ends, default=0) or (bring_up is not None and bring_up.cause == NOT_OFFERED)
    return replace(group, backoff=bring_up, health_backoff=health, in_backoff=in_backoff)


def with_failed_machines(group: NodeGroup, deadlines: Deadlines) -> NodeGroup:
    """A group does not grow until its failed machines have gone, or it would fill up with those that cannot go."""
    failed = [each for each in group.machines if _never_came_up(each)] if group.backoff else []
    cannot_remove = group.only_scales_to_zero or group.mode is Mode.GROW_ONLY
    if cannot_remove and group.health_backoff and group.health_backoff.failures > 1:
        sick = (each for each in group.machines if each.health or isinstance(each.failed_because, GpusLost))
        failed += [each for each in sick if not each.gpu_pods and not group.is_outdated(each)]
    if not (failed and group.writable):
        return group
    # Such a machine costs nothing, and must not keep the pool from growing in another group.
    free = {m for m in failed if _has_no_instance(m) and deadlines.passed(m.stage_since + group.stuck_after)}
    if group.live_machines > group.replicas:  # it may be a rollout's surge, which is no replica
        free.clear()
    machines = [replace(each, counts=False) if each in free else each for each in group.machines]
    return replace(group, machines=machines, stopped_by=failed[0].name)


def _never_came_up(machine: MachineState) -> bool:
    return machine.stage is Stage.FAILED and not machine.usable_at


def _has_no_instance(machine: MachineState) -> bool:
    resource = machine.resource
    if resource is None:
        return True
    return not (resource.provider_id or machine.node_name) and bool(resource.error or machine.remade)


def backoff_reason(group: NodeGroup) -> BackingOff | NotOffered | None:
    if not group.in_backoff:
        return None
    if group.backoff and group.backoff.cause == NOT_OFFERED:
        zones = _ZONE.findall(group.backoff.message.partition("or choosing")[2])
        return NotOffered(group.ref, tuple(zones), group.backoff.message)
    backoff = max(filter(None, (group.backoff, group.health_backoff)), key=lambda each: each.until)
    return BackingOff(group.ref, backoff.failures, backoff.until, backoff.cause, backoff.message)


def _after_bring_ups(group: NodeGroup, now: float, deadlines: Deadlines) -> Backoff | None:
    backoff = group.previous.backoff
    if backoff and _is_forgotten(backoff, group, deadlines):
        backoff = None
    for machine in group.machines:
        already_counted = machine.previous and machine.previous.failure
        if machine.failed_because and not already_counted:
            backoff = _after_failure(machine, group, backoff, now)
    return backoff


def _is_forgotten(backoff: Backoff, group: NodeGroup, deadlines: Deadlines) -> bool:
    if any(machine.in_service and machine.requested_at > backoff.failed_at for machine in group.machines):
        return True
    if backoff.cause == NOT_OFFERED and group.spec.template.zone:  # neither time nor an edit of the pool can cure it
        return not backoff.revision.endswith(f"/{group.spec.template.fingerprint}")
    if backoff.revision != group.revision:
        return True
    is_old = deadlines.passed(FAILED_BRING_UP.forgotten_at(backoff, group.ready_timeout))
    return is_old and not any(map(_never_came_up, group.machines))


def _after_failure(machine: MachineState, group: NodeGroup, backoff: Backoff | None, now: float) -> Backoff | None:
    match machine.failed_because:
        case ProviderFailed(kind=cause, message=message):
            billed = machine.node is not None
        case BringUpTimedOut() as timed_out:
            cause, message, billed = timed_out.stage, timed_out.words(now), True
        case DeletedDuringBringUp() as deleted:
            cause, message = deleted.stage, deleted.words(now)
            # A launch that the provider refuses is over in moments. A machine that lasted longer was probably billed.
            billed = deleted.stage is not Stage.PROVISIONING or deleted.seconds >= group.ready_timeout / 4
        case _:
            return backoff
    schedule = FAILED_BRING_UP if billed else REFUSED_LAUNCH
    if backoff and machine.requested_at <= backoff.failed_at:  # machines requested together fail as one attempt
        return replace(backoff, until=max(now + schedule.wait(backoff.failures, group.ready_timeout), backoff.until))
    return schedule.after_failure(
        backoff, now, group.ready_timeout, cause=cause, message=message, revision=group.revision
    )


def _after_unhealthy_nodes(group: NodeGroup, now: float, deadlines: Deadlines) -> Backoff | None:
    backoff = group.previous.health_backoff
    if backoff and _has_a_good_node(backoff, group, deadlines):
        backoff = None
    if backoff and backoff.revision != group.revision:  # the edit may be the cure, so try now, but keep the count
        backoff = replace(backoff, until=min(backoff.until, now), revision=group.revision)
    for machine in group.machines:
        problem = _problem_of_new_node(machine, group, now)
        if problem and (backoff is None or _is_a_later_attempt(machine, backoff)):
            facts = {"cause": problem.code, "message": problem.words(now), "revision": group.revision}
            backoff = UNHEALTHY_NODE.after_failure(backoff, now, group.ready_timeout, **facts)
    return backoff


def _problem_of_new_node(machine: MachineState, group: NodeGroup, now: float) -> Reason | None:
    if machine.health and machine.health.blames_node_group:
        problem, since = machine.health.problem, machine.health.since
    elif isinstance(machine.failed_because, GpusLost | NodeUnreachable):
        problem, since = machine.failed_because, machine.stage_since
    elif machine.has_removal_taint and (symptom := _symptom_of_unproven_node(machine)):
        problem, since = symptom, now
    else:
        return None
    return problem if since < machine.usable_at + NEW_FOR_READY_TIMEOUTS * group.ready_timeout else None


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


def _has_a_good_node(backoff: Backoff, group: NodeGroup, deadlines: Deadlines) -> bool:
    """A node that came after the last failure has run GPU work, and has shown no symptom for a while since."""
    for machine in group.machines:
        memory = machine.health_memory
        if memory is None or not memory.first_work_at or not _is_a_later_attempt(machine, backoff):
            continue
        if machine.in_service and not (machine.health or memory.losses or memory.rejections):
            proven_at = memory.first_work_at + PROVEN_AFTER_READY_TIMEOUTS * group.ready_timeout
            if deadlines.passed(proven_at):
                return True
    return False
