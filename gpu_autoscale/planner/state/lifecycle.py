"""Each machine's stage. No other module sets one.

    Requested -> Provisioning -> Joined -> Labelled -> Driver -> Partitioning -> Usable <-> Degraded
                 any of these before Usable -> Failed

In a pool, a usable machine that runs no GPU work is Idle, or Fenced once its node has the removal taint.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gpu_autoscale.catalog.accelerators import is_slicer_resource
from gpu_autoscale.model.machines import ON_ITS_WAY, Instance, Machine, Stage
from gpu_autoscale.model.nodes import SHUT_DOWN, Node
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons.machines import (
    BringUpTimedOut,
    GpusLost,
    NodeDead,
    NodeLost,
    NodeUnreachable,
    ReplacesFailedMachine,
    UpdateOverdue,
)
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit.gpu_use import is_uncounted
from gpu_autoscale.planner.shapes import bring_up_stage
from gpu_autoscale.planner.state.cluster import LOST, ClusterObjects, MachineState, NodeGroup
from gpu_autoscale.planner.state.progress import timeout_of, with_progress, with_update_clock
from gpu_autoscale.planner.state.remade_machines import inherit_from_replaced, provider_failure, unseen_failure
from gpu_autoscale.planner.state.returning_pods import returning_workload

CREATION_TIMEOUT = 60  # seconds in which a controller creates the Machines for raised replicas


def observe_machines(
    group: NodeGroup, resources: Sequence[Machine], objects: ClusterObjects, deadlines: Deadlines
) -> list[MachineState]:
    """The group's Machines, oldest first, and then a placeholder for each replica that has no Machine yet."""
    ordered = sorted(resources, key=lambda resource: (resource.created, resource.name))
    machines = [_from_resource(resource, group, objects) for resource in ordered]
    for index in range(_machines_to_come(group, resources, objects.now, deadlines)):
        machines.append(MachineState(name=f"{group.name}#{index + 1}", group_name=group.name, requested_at=objects.now))
    inherited = inherit_from_replaced(machines, group, objects)
    blocked = group.spec.rules.deleting_count_as_replicas and len(resources) > group.live_machines
    timed = [with_update_clock(each, objects.now, blocked=blocked and each.resource is None) for each in inherited]
    return [_with_stage(machine, group, objects, deadlines) for machine in timed]


def _machines_to_come(group: NodeGroup, resources: Sequence[Machine], now: float, deadlines: Deadlines) -> int:
    """The replicas that have no Machine yet.

    A rollout's surge hides them, as there are more Machines than replicas already. So for a short while, those that
    we have just asked for are counted until that many new Machines exist.
    """
    missing, resize = group.replicas - group.live_machines, group.spec.resized
    if not group.spec.rolling_out or resize is None or now >= resize.at + CREATION_TIMEOUT:
        return missing
    deadlines.add(resize.at + CREATION_TIMEOUT)
    created_since = len([resource for resource in resources if resource.created >= resize.at])
    return max(missing, resize.after - resize.before - created_since)


def _from_resource(resource: Machine, group: NodeGroup, objects: ClusterObjects) -> MachineState:
    too_old = group.spec.rules.ties_with_mark_after
    if too_old is not None and objects.now >= resource.created + too_old:
        resource = replace(resource, goes_first=True)
    previous = group.previous.machines.get(resource.name)
    node = objects.node_of(resource)
    pods = objects.pods_by_node.get(node.name if node else resource.node, ())
    gpu_pods, gpus_used = [], 0
    for pod in pods:
        if gpus := objects.gpus_of(pod):
            if not is_uncounted(pod, objects.is_accelerator):
                gpus_used += gpus
            if not pod.part_of_node:
                gpu_pods.append(pod)
    machine = MachineState(
        name=resource.name,
        group_name=group.name,
        resource=resource,
        node=node,
        previous=previous,
        pods=pods,
        gpu_pods=gpu_pods,
        gpus=_offered_gpus(node, objects) if node else 0,
        gpus_used=max(gpus_used, 1) if gpu_pods else gpus_used,
        requested_at=previous.requested_at if previous else min(resource.created, objects.now),
        usable_at=resource.usable_at or (previous.usable_at if previous else 0),
        bought_for=previous.bought_for if previous and not gpu_pods else "",
        failure=previous.failure if previous else "",
        remade=previous.remade if previous else 0,
        furthest_stage=previous.furthest_stage if previous else "",
        progress_at=previous.progress_at if previous else 0,
        updating_since=previous.updating_since if previous else 0,
        tainted_since=((previous and previous.tainted_since) or objects.now) if node and node.has_removal_taint else 0,
    )
    returning = returning_workload(machine, objects.snapshot.memory.scratch)
    return replace(machine, returning_workload=returning) if returning else machine


def _offered_gpus(node: Node, objects: ClusterObjects) -> int:
    offered = {name: amount for name, amount in node.allocatable.items() if objects.is_accelerator(name)}
    # The slicer offers each GPU in every profile at once, so its amounts are alternatives and do not add up.
    allocatable = max(offered.values()) if any(map(is_slicer_resource, offered)) else sum(offered.values())
    return allocatable or len(objects.snapshot.devices.by_node.get(node.name, ()))


def _with_stage(machine: MachineState, group: NodeGroup, objects: ClusterObjects, deadlines: Deadlines) -> MachineState:
    now = objects.now
    if machine.deleting:
        if reason := unseen_failure(machine, group):
            machine = replace(machine, failure=Stage.PROVISIONING, failed_because=reason)
        return _enter(machine, Stage.DELETING, now)

    reached = _stage_reached(machine, group, objects)
    if reached is Stage.USABLE:
        machine = _usable(machine, group, now, deadlines)
    elif machine.usable_at or _was_usable_before_we_looked(machine, reached, group, objects):
        usable_at = machine.usable_at or _became_usable_at(machine, group, now)
        machine = _degraded(replace(machine, usable_at=usable_at), group, now, deadlines)
    else:
        machine = _starting(machine, reached, group, now, deadlines)
    if reached is not Stage.USABLE:
        machine = _if_dead(machine, group, now, deadlines)

    removal = group.spec.removal
    if removal and removal.lowered and group.scaling_down and machine.name in removal.machines and not machine.gpu_pods:
        return _enter(machine, Stage.DELETING, now)
    return machine


def _if_dead(machine: MachineState, group: NodeGroup, now: float, deadlines: Deadlines) -> MachineState:
    """A silent kubelet alone proves nothing: the node may be cut off, and still training. The provider must agree."""
    node, previous = machine.node, machine.previous
    instance = machine.resource.instance if machine.resource else Instance.UNKNOWN
    if node and not node.silent_since:
        return machine
    if node and instance is not Instance.GONE:
        if instance is not Instance.STOPPED and all(taint.key != SHUT_DOWN for taint in node.taints):
            return machine
        instance, since = Instance.STOPPED, (previous.stopped_since or now) if previous else node.silent_since
        machine = replace(machine, stopped_since=since)
        # Whoever stopped it may mean to start it again.
        if group.mode is Mode.GROW_ONLY or not deadlines.passed(since + group.ready_timeout):
            return machine
    elif instance is not Instance.GONE:
        return machine
    if node and (machine.usable_at or not machine.failed_because):
        machine = replace(machine, failure=LOST, failed_because=NodeDead(node.name, instance))
    dead = replace(machine, abandoned_pods=machine.pods, pods=(), gpu_pods=(), gpus_used=0)
    return _enter(dead, Stage.FAILED, now) if dead.failed_because else dead


def _stage_reached(machine: MachineState, group: NodeGroup, objects: ClusterObjects) -> Stage:
    """How far bring-up has come, going only by what the Machine and its Node show now."""
    if machine.resource is None:
        return Stage.REQUESTED
    if machine.node is None:
        return Stage.PROVISIONING
    return bring_up_stage(machine.node, group.spec, group.shape, objects.snapshot, objects.is_accelerator)


def _usable(machine: MachineState, group: NodeGroup, now: float, deadlines: Deadlines) -> MachineState:
    usable_at = machine.usable_at or _became_usable_at(machine, group, now)
    new_until = usable_at + 2 * group.bind_timeout
    machine = replace(machine, usable_at=usable_at, just_became_usable=now < new_until, failure="", failed_because=None)
    if machine.node and machine.node.updating and machine.node.cordoned:
        return _degraded(machine, group, now, deadlines)
    deadlines.add(new_until)
    if machine.gpu_pods or group.pool is None:
        return _enter(machine, Stage.USABLE, now)
    return _enter(machine, Stage.FENCED if machine.has_removal_taint else Stage.IDLE, now)


def _became_usable_at(machine: MachineState, group: NodeGroup, now: float) -> float:
    """Now, unless no plan has seen the machine before and its node is old. That one must not pass for a new node."""
    if machine.previous or machine.node is None:
        return now
    return min(now, max(machine.requested_at, machine.node.created) + group.ready_timeout)


def _was_usable_before_we_looked(
    machine: MachineState, reached: Stage, group: NodeGroup, objects: ClusterObjects
) -> bool:
    """An old node that we first see without its GPUs has lost them, rather than failed to get them."""
    if machine.previous or machine.node is None or objects.now < machine.requested_at + group.ready_timeout:
        return False
    if machine.gpu_pods:
        return True
    # A node shows its whole GPUs before they are partitioned for the first time.
    if reached is Stage.PARTITIONING and objects.now < machine.requested_at + group.longest_bring_up:
        return False
    return any(map(objects.is_accelerator, machine.node.capacity))


def _degraded(machine: MachineState, group: NodeGroup, now: float, deadlines: Deadlines) -> MachineState:
    """A machine that was usable and is not now. It counts as capacity for readyTimeout, as its GPUs may come back."""
    node = machine.node
    if node is None:
        return _enter(replace(machine, failure=LOST, failed_because=NodeLost(machine.name)), Stage.FAILED, now)
    machine = _enter(machine, Stage.DEGRADED, now)
    if machine.updating_since:
        return _updating(machine, group, deadlines)
    # With no memory of the machine, as in a plugin with no scaler, only the Node tells for how long it has been so.
    since = machine.stage_since if machine.previous else node.silent_since or now
    machine = replace(machine, stage_since=since)
    if not deadlines.passed(max(since, machine.progress_at) + group.ready_timeout):
        return machine
    if node.silent_since:
        return replace(machine, failed_because=NodeUnreachable(node.name, node.silent_since))
    return replace(machine, failed_because=GpusLost(node.name, group.ready_timeout))


def _starting(
    machine: MachineState, reached: Stage, group: NodeGroup, now: float, deadlines: Deadlines
) -> MachineState:
    """A machine that has never been usable is on its way, or has failed."""
    reason = provider_failure(machine, group) or machine.failed_because
    paused = machine.updating_since and not machine.failure
    if reason is None and paused and machine.node:
        return _updating(_enter(machine, reached, now), group, deadlines)
    if reason is None and paused:  # a deletion holds up its Machine, and must not keep pods waiting for ever
        if deadlines.passed(machine.updating_since + group.longest_bring_up):
            reason = BringUpTimedOut(machine.name, reached, group.longest_bring_up, in_all=True)
    elif reason is None:
        machine = with_progress(machine, reached, now)
        reason = timeout_of(machine, reached, group, deadlines)
    if reason is None and machine.failure:
        reason = ReplacesFailedMachine(machine.name)
    if reason is None:
        return _enter(machine, reached, now)
    return _enter(replace(machine, failure=machine.failure or reached, failed_because=reason), Stage.FAILED, now)


def _updating(machine: MachineState, group: NodeGroup, deadlines: Deadlines) -> MachineState:
    """An update does not count against a node. If it is long, pods stop waiting for the node, which is still kept."""
    if not deadlines.passed(machine.updating_since + group.ready_timeout):
        return machine
    return replace(machine, failed_because=UpdateOverdue(machine.node_name, group.ready_timeout))


def _enter(machine: MachineState, stage: Stage, now: float) -> MachineState:
    """Set the stage, and since when the machine has been in it."""
    previous = machine.previous
    if previous and previous.stage is stage:
        since = previous.since
    elif previous is None and stage in ON_ITS_WAY:
        since = min(machine.requested_at, now)
    else:
        since = now
    return replace(machine, stage=stage, stage_since=since)
