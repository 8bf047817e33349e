"""A node group remakes a Machine that is deleted. The new one takes over the old one's deadline, or its failure.

Otherwise a MachineHealthCheck that deletes each failed Machine would keep a failing node group going for ever.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.memory import MachineMemory
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import DeletedDuringBringUp, ProviderFailed
from gpu_autoscale.planner.state.cluster import LOST, ClusterObjects, MachineState, NodeGroup


def inherit_from_replaced(
    machines: Sequence[MachineState], group: NodeGroup, objects: ClusterObjects
) -> Sequence[MachineState]:
    newcomers = [machine for machine in machines if machine.previous is None and not machine.deleting]
    if not newcomers:
        return machines
    successors = {
        machine: _successor(machine, name, old, group, objects)
        for machine, (name, old) in zip(newcomers, _gone_since_last_plan(machines, group, objects.now), strict=False)
    }
    return [successors.get(machine, machine) for machine in machines]


def provider_failure(machine: MachineState, group: NodeGroup) -> Reason | None:
    error = machine.resource.error if machine.resource else None
    return ProviderFailed(machine.name, error.kind, error.message, group.spec.kind) if error else None


def unseen_failure(machine: MachineState, group: NodeGroup) -> Reason | None:
    """The error of a Machine that was deleted before any plan had seen it fail."""
    if not machine.deleting or machine.usable_at or machine.failure:
        return None
    return provider_failure(machine, group)


def _gone_since_last_plan(
    machines: Sequence[MachineState], group: NodeGroup, now: float
) -> list[tuple[str, MachineMemory]]:
    """The longest awaited first. A placeholder counts as gone, and so hands on to the Machine that is made for it."""
    live = {machine.name for machine in machines if machine.resource and not machine.deleting}
    failed_unseen = {machine.name for machine in machines if unseen_failure(machine, group)}
    recent = now - group.longest_bring_up - group.ready_timeout  # older memory is from before a long downtime
    gone = []
    for name, old in group.previous.machines.items():
        if name not in live and not _went_on_purpose(name, old, group) and (old.usable_at or old.requested_at > recent):
            gone.append((name, replace(old, failure=Stage.PROVISIONING) if name in failed_unseen else old))
    return sorted(gone, key=lambda pair: pair[1].requested_at)


def _went_on_purpose(name: str, old: MachineMemory, group: NodeGroup) -> bool:
    """By our scale-down or by a rollout. The next new machine has nothing to do with such a one."""
    intent = group.spec.removal
    if old.stage is Stage.DELETING or (intent and intent.lowered and name in intent.machines):
        return True
    return group.spec.rolling_out and old.stage is not Stage.REQUESTED


def _successor(
    machine: MachineState, old_name: str, old: MachineMemory, group: NodeGroup, objects: ClusterObjects
) -> MachineState:
    if old.usable_at:
        return replace(machine, bought_for=LOST)
    # A successor that already has a node is further than the failure would say, so it only gets the deadline.
    deleted = None if machine.node else _deleted_by_others(old_name, old, group, objects)
    return replace(
        machine,
        previous=old if old.stage in (Stage.REQUESTED, Stage.FAILED) else None,
        requested_at=old.requested_at,
        furthest_stage=old.furthest_stage,
        progress_at=old.progress_at,
        updating_since=old.updating_since,
        bought_for=old.bought_for,
        failure=old.failure,
        remade=old.remade + 1 if old.failure and machine.resource else old.remade,
        failed_because=deleted,
    )


def _deleted_by_others(name: str, old: MachineMemory, group: NodeGroup, objects: ClusterObjects) -> Reason | None:
    """A Machine that went before it was usable, and not by our hand, is a failed attempt."""
    if old.failure or old.stage is Stage.REQUESTED:
        return None
    if any(broken.kind == "Machine" and broken.name == name for broken in objects.snapshot.unreadable):
        return None
    return DeletedDuringBringUp(name, old.stage, objects.now - old.requested_at, group.spec.kind)
