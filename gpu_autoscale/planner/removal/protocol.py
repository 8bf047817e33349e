"""Take chosen machines out of a node group, by steps that any leader can finish or undo from what it sees.

    taint the nodes -> record the intent -> mark the Machines -> wait -> evict -> recheck and lower replicas -> settle

A node with GPU pods to move, or with pods that a PodDisruptionBudget lets go only in turn, is tainted and drained
first. It gets no intent and no mark until then, so the group's controller cannot take it too early, and a long wait
holds up no other machine.

A group that cannot be told which Machine to delete gets no marks, and its replicas are lowered only to zero.

Cancelling rewrites the intent first, so that a write of replicas still in flight fails on its resourceVersion.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

from gpu_autoscale.model.actions import Action, Evict, MarkMachine, Recheck, SetTaints, WriteNodeGroup
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import Removal, Resized, Stage
from gpu_autoscale.model.memory import Scratch
from gpu_autoscale.model.nodes import REMOVAL_TAINT
from gpu_autoscale.model.plan import Step
from gpu_autoscale.model.reasons import Reason, machines
from gpu_autoscale.model.reasons.consolidation import EvictedToConsolidate
from gpu_autoscale.model.reasons.pools import ScaledDown
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption.decision import IN_USE, REMOVAL_WAIT, Decision, Decisions
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.state import ownership
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup

Removing = Mapping[MachineState, Reason]  # with why each goes


class RemovalProgress(Frozen, frozen=True, kw_only=True):
    step: Step | None = None
    marked_since: float | None = None  # when the taints, the intent and the marks were first all seen in place
    unmarked: bool = False  # the step takes a delete mark off


def advance(
    group: NodeGroup,
    removing: Removing,
    decisions: Decisions,
    state: ClusterState,
    deadlines: Deadlines,
) -> RemovalProgress:
    """The next step towards removing exactly these machines, from wherever the group is now."""
    now, scratch = state.now, state.snapshot.memory.scratch
    intent = group.spec.removal
    if intent and intent.lowered:
        return RemovalProgress(step=_settle(group, intent, now))
    if step := _undo(group, removing, decisions):
        return RemovalProgress(step=step, unmarked=any(isinstance(each, MarkMachine) for each in step.actions))
    if not removing:
        return RemovalProgress()
    if step := _prepare(group, removing, now):
        return RemovalProgress(step=step)

    marked_since = scratch.marked_since.get(group.name, now)
    if not deadlines.passed(_end_of_wait(group, removing, marked_since, scratch)):
        return RemovalProgress(marked_since=marked_since)
    return RemovalProgress(step=_evict(removing) or _lower_replicas(group, removing, now), marked_since=marked_since)


def drain(group: NodeGroup, decisions: Decisions, state: ClusterState) -> Iterator[Step]:
    """Taint each of the group's machines that is to be drained, and later evict its pods."""
    for machine in group.machines:
        decision = decisions.get(machine, IN_USE)
        if not (decision.draining_because and machine.node and group.pool):
            continue
        if not machine.has_removal_taint:
            started = event_on(machine.node, machines.RemovalStarted(decision.draining_because))
            yield Step(tuple(_set_removal_taint([machine], present=True)), (started,))
        moved = EvictedToConsolidate(machine.node.name, group.pool.name, group.pool.consolidate_after or 0)
        for pod in decision.evict:
            reason = moved if state.gpus_of(pod) else machines.EvictedFromIdleNode(pod.node)
            yield Step((Evict(pod.namespace, pod.name, pod.uid),), (event_on(pod, reason),))


def _undo(group: NodeGroup, removing: Removing, decisions: Decisions) -> Step | None:
    """Take the intent, the delete mark and the removal taint off whatever is not being removed."""
    intent, names = group.spec.removal, {machine.name for machine in removing}
    actions: list[Action] = []
    if intent and not (intent.machines and names.issuperset(intent.machines)):
        still_removing = tuple(name for name in intent.machines if name in names)
        actions.append(_write_intent(group, Removal(still_removing, intent.since) if still_removing else None))
    elif group.spec.resized and not _keeps_resize_record(group):
        actions.append(_write_intent(group, None))
    spared = [machine for machine in group.machines if machine not in removing and machine.stage is not Stage.DELETING]
    actions += [
        MarkMachine(machine.name, False, group.spec.kind)
        for machine in spared
        if machine.resource and machine.resource.marked
    ]
    draining = {each for each in spared if group.writable and decisions.get(each, IN_USE).draining_because}
    tainted = [machine for machine in spared if machine.has_removal_taint and machine not in draining]
    actions += _set_removal_taint(tainted, present=False)
    if not actions:
        return None
    events = tuple(
        event_on(machine.node, machines.RemovalCancelled(_why_spared(machine, group, decisions.get(machine))))
        for machine in tainted
        if machine.node
    )
    return Step(tuple(actions), events)


def _why_spared(machine: MachineState, group: NodeGroup, decision: Decision | None) -> Reason | None:
    blocker = decision.blocked_by if decision else None
    if machine.gpu_pods:
        return blocker or machines.RunsGpuWork(machine.gpu_pods[0].key)
    return group.advice_only_reason or blocker


def _prepare(group: NodeGroup, removing: Removing, now: float) -> Step | None:
    """Whichever of the taints, the intent and the delete marks are missing, in that order."""
    intent, names = group.spec.removal, _machine_names(removing)
    untainted = [machine for machine in removing if not machine.has_removal_taint]
    actions: list[Action] = [*_set_removal_taint(untainted, present=True)]
    if names and (intent is None or set(names) != set(intent.machines)):
        actions.append(_write_intent(group, Removal(names, now)))
    if not group.only_scales_to_zero:
        actions += [
            MarkMachine(each.name, True, group.spec.kind)
            for each in removing
            if each.resource and not each.resource.marked
        ]
    if not actions:
        return None
    events = tuple(event_on(each.node, machines.RemovalStarted(removing[each])) for each in untainted if each.node)
    return Step(tuple(actions), events)


def _end_of_wait(group: NodeGroup, removing: Removing, marked_since: float, scratch: Scratch) -> float:
    """Machines with no node need no wait if the controller would pick them even before it sees their marks.

    That is what lets us get ahead of a MachineHealthCheck that keeps remaking them. The controller must still have
    had the time to see that an earlier mark has been taken off.
    """
    nodeless = not any(machine.node_name for machine in removing)
    # The controller goes by the Machine's link to its Node, so to it a busy but unlinked machine looks nodeless too.
    unlinked = any(each.node and each.resource and not each.resource.node for each in group.machines)
    if nodeless and not unlinked and _nodeless_go_first(group, removing):
        return scratch.unmarked_at.get(group.name, 0) + REMOVAL_WAIT
    return marked_since + REMOVAL_WAIT


def _nodeless_go_first(group: NodeGroup, removing: Removing) -> bool:
    rules = group.spec.rules
    if rules.nodeless_go_first or len(removing) == group.replicas:
        return True
    going = [each.resource.created for each in removing if each.resource]
    staying = [each.resource.created for each in group.machines if each.resource and each not in removing]
    return rules.newcomers_go_first and min(going, default=math.inf) > max(staying, default=0)


def _evict(removing: Removing) -> Step | None:
    pods = [pod for machine in removing for pod in machine.pods_to_evict]
    if not pods:
        return None
    evictions = tuple(Evict(pod.namespace, pod.name, pod.uid) for pod in pods)
    return Step(evictions, tuple(event_on(pod, machines.EvictedFromIdleNode(pod.node)) for pod in pods))


def _lower_replicas(group: NodeGroup, removing: Removing, now: float) -> Step:
    assert group.pool
    names, replicas = _machine_names(removing), group.replicas - len(removing)
    leaving = [pod for machine in removing for pod in machine.pods if pod.deleting or pod.validates_gpus]
    leaving += [pod for machine in removing for pod in machine.abandoned_pods]
    write = WriteNodeGroup(
        name=group.name,
        kind=group.spec.kind,
        resource_version=group.spec.resource_version,
        replicas=replicas,
        removal=Removal(names, now, lowered=True),
        resized=ownership.next_resize(group, replicas, now),
        recheck=Recheck(
            machines=names,
            nodes=tuple(machine.node_name for machine in removing if machine.node_name),
            leaving=frozenset(pod.uid for pod in leaving),
        ),
    )
    scaled_down = ScaledDown(group.ref, group.replicas, replicas, next(iter(removing.values())))
    return Step((write,), (event_on(group.pool, scaled_down),))


def _settle(group: NodeGroup, intent: Removal, now: float) -> Step | None:
    """After replicas are lowered, the marks stay until the controller has acted, whatever has happened to the pool."""
    not_deleted = [
        machine
        for machine in group.machines
        if machine.name in intent.machines and machine.resource and not machine.resource.deleting
    ]
    if not group.scaling_down:
        clear_intent = _write_intent(group, None)
        if group.pool is None:
            return Step((clear_intent,))
        stayed = (machines.MarkedMachineStayed(machine.name, group.spec.kind) for machine in not_deleted)
        return Step((clear_intent,), tuple(event_on(group.pool, reason) for reason in stayed))
    # A pod has been bound in spite of the taint, and the controller is slow: there is time to restore replicas.
    if any(machine.gpu_pods for machine in not_deleted):
        return Step((_write_intent(group, None, ownership.next_resize(group, group.live_machines, now)),))
    return None


def _write_intent(group: NodeGroup, intent: Removal | None, resize: Resized | None = None) -> WriteNodeGroup:
    """Replicas are left alone unless `resize` is given."""
    last_resize = group.spec.resized if _keeps_resize_record(group) else None
    return WriteNodeGroup(
        name=group.name,
        kind=group.spec.kind,
        resource_version=group.spec.resource_version,
        replicas=resize.after if resize else None,
        removal=intent,
        resized=resize or last_resize,
    )


def _keeps_resize_record(group: NodeGroup) -> bool:
    """Our annotation comes off a group that is no longer ours, unless it is the evidence of a fight over replicas."""
    return group.writable or ownership.is_contested(group)


def _machine_names(removing: Removing) -> tuple[str, ...]:
    return tuple(machine.name for machine in removing if machine.resource)


def _set_removal_taint(targets: Iterable[MachineState], *, present: bool) -> list[SetTaints]:
    writes = []
    for machine in targets:
        if node := machine.node:
            others = tuple(taint for taint in node.taints if taint.key != REMOVAL_TAINT.key)
            writes.append(SetTaints(node.name, node.resource_version, (*others, REMOVAL_TAINT) if present else others))
    return writes
