"""What a plan leaves for the next one, and for the next leader."""

from collections.abc import Iterator

from gpu_autoscale.model.actions import RecordUsable
from gpu_autoscale.model.machines import NODE_GROUP_KINDS, Stage
from gpu_autoscale.model.memory import MachineMemory, Memory, NodeGroupMemory, Scratch
from gpu_autoscale.model.plan import Step
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.disruption import stuck
from gpu_autoscale.planner.disruption.phase import Disruption
from gpu_autoscale.planner.removal.phase import Removals
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup
from gpu_autoscale.planner.state.ownership import last_resize
from gpu_autoscale.planner.state.pod_starts import observe_pod_starts
from gpu_autoscale.planner.steering import Steering


def remember(state: ClusterState, up: ScaleUp, down: Disruption, removals: Removals, steering: Steering) -> Memory:
    observed = {name: _group_memory(group, up, down, state.now) for name, group in state.groups.items()}
    return Memory(
        groups=_of_unreadable_groups(state.snapshot) | observed,
        refusals=up.refusals,
        spend=state.spend,
        health=state.health_memory,
        evictions=up.evictions,
        scratch=Scratch(
            chosen_groups=up.chosen_groups,
            unbound_since=up.unbound_since,
            consumers=up.consumers,
            marked_since=removals.marked_since,
            unmarked_at=removals.unmarked_at,
            pods_before_eviction=removals.pods_before_eviction,
            steered_at=steering.steered_at,
        ),
    )


def record_usable_times(state: ClusterState) -> Iterator[Step]:
    """Annotate each Machine of a pool with when it first became usable, and clear that from any other Machine."""
    for group in state.groups.values():
        if group.only_scales_to_zero:
            continue
        for machine in group.machines:
            if machine.resource is None or machine.resource.deleting:
                continue
            recorded = machine.resource.usable_at
            if group.writable and machine.usable_at and not recorded:
                yield Step((RecordUsable(machine.name, machine.usable_at, group.spec.kind),))
            elif group.pool is None and recorded:
                yield Step((RecordUsable(machine.name, None, group.spec.kind),))


def _of_unreadable_groups(snapshot: Snapshot) -> dict[str, NodeGroupMemory]:
    """A node group that cannot be read for a while keeps its backoff and its learned shape."""
    names = {each.name for each in snapshot.unreadable if each.kind in NODE_GROUP_KINDS}
    return {name: memory for name, memory in snapshot.memory.groups.items() if name in names}


def _idle_since(machine: MachineState, down: Disruption) -> float | None:
    """The clock runs on while an idle node is without its GPUs. Otherwise GPUs that come and go would keep it."""
    since, node = down.decision(machine).idle_since, machine.node
    if since is None and machine.stage is Stage.DEGRADED and machine.previous and node:
        return None if machine.gpu_pods or node.cordoned or node.updating else machine.previous.idle_since
    return since


def _group_memory(group: NodeGroup, up: ScaleUp, down: Disruption, now: float) -> NodeGroupMemory:
    pod_starts = observe_pod_starts(group)
    machines = {
        machine.name: MachineMemory(
            stage=machine.stage,
            since=machine.stage_since,
            requested_at=machine.requested_at,
            usable_at=machine.usable_at,
            idle_since=_idle_since(machine, down),
            bought_for=up.bought_for(machine),
            failure=machine.failure,
            remade=machine.remade if machine.failure else 0,
            pod_start_timed=machine.name in pod_starts.timed,
            furthest_stage="" if machine.usable_at else machine.furthest_stage,
            progress_at=0 if machine.in_service else machine.progress_at,
            updating_since=machine.updating_since,
            returning_workload=machine.returning_workload,
            stopped_since=machine.stopped_since,
            tainted_since=machine.tainted_since,
            turn_since=down.turns.get(machine, 0),
            blocked_since=stuck.blocked_since(machine, now) if stuck.blocker_of(machine, down.decision(machine)) else 0,
            eviction_failed=stuck.eviction_failed(machine, down.decision(machine)),
        )
        for machine in group.machines
    }
    return NodeGroupMemory(
        machines=machines,
        learned=group.learned,
        usual_seconds=group.usual_seconds,
        pod_start=pod_starts.usual,
        backoff=group.backoff,
        health_backoff=group.health_backoff,
        contest=group.contest,
        template=group.template,
        consolidation=down.consolidation.memory.get(group.name),
        resized=last_resize(group) if group.writable else None,
    )
