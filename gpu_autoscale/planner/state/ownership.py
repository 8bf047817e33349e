"""Whether we may write to a node group, or only advise on it because something else scales it."""

import math

from msgspec.structs import replace

from gpu_autoscale.model.machines import HIVE, Autoscaler, NodeGroupSpec, Resized
from gpu_autoscale.model.memory import Contest
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason, pools
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.state.cluster import NodeGroup

MAX_REVERSALS = 2  # of our changes to replicas, after which we stop writing them
REVERSAL_FORGOTTEN_AFTER = 24 * 3600


def advice_only_reason(group: NodeGroup, snapshot: Snapshot) -> Reason | None:
    """Of several causes, one that switching the pool to Scale would not cure comes first."""
    pool, group_spec = group.pool, group.spec
    if pool is None:
        return None
    if group_spec.autoscaler:
        return under_cluster_autoscaler(group_spec, group_spec.autoscaler)
    if group_spec.managed_by and not pool.replicas_exempt:
        return pools.ReplicasManagedElsewhere(group.ref, group_spec.managed_by, group_spec.machine_pool)
    if group.contest and is_contested(group):
        return pools.ReplicasContested(group.ref, group.contest.by)
    if group_spec.paused:
        return pools.MachineSetPaused(group.ref)
    if pool.paused:
        return pools.PoolPaused(pool.name)
    if group.mode is Mode.ADVISE:
        return pools.AdviseMode(pool.name)
    return _unreadable_part(group, snapshot)


def is_contested(group: NodeGroup) -> bool:
    return group.contest is not None and group.contest.reversals >= MAX_REVERSALS


def last_resize(group: NodeGroup) -> Resized | None:
    """Our last change of replicas. It comes from memory if whoever reset replicas also wiped our annotation."""
    return group.spec.resized or group.previous.resized


def next_resize(group: NodeGroup, replicas: int, now: float) -> Resized:
    """The record of a change of replicas. Its time tells one write from the next, so no two have the same."""
    at: float = math.floor(now)
    if last := last_resize(group):
        at = max(at, last.at + 1)
    return Resized(group.replicas, replicas, at)


def count_reversals(group: NodeGroup, now: float) -> Contest | None:
    """How often someone else has undone our changes of replicas."""
    if group.pool is None:
        return None
    contest, generation = group.previous.contest, group.pool.generation
    if contest and contest.reversals:
        forgotten = contest.reversals < MAX_REVERSALS and now > contest.undone_at + REVERSAL_FORGOTTEN_AFTER
        if forgotten or contest.pool_generation != generation:
            contest = replace(contest, reversals=0)
    resize = last_resize(group)
    if resize is None or not _was_undone(resize, group.replicas):
        return contest
    if contest and contest.undone_at >= resize.at:  # already counted
        return contest
    return Contest(
        reversals=contest.reversals + 1 if contest else 1,
        by=group.spec.replicas_writer,
        undone_at=resize.at,
        pool_generation=generation,
    )


def _was_undone(resize: Resized, replicas: int) -> bool:
    if resize.after > resize.before:
        return replicas < resize.after
    return resize.after < resize.before and replicas > resize.after


def _unreadable_part(group: NodeGroup, snapshot: Snapshot) -> Reason | None:
    for broken in snapshot.unreadable:
        its_machine = broken.kind == "Machine" and broken.parent == group.name
        its_node = broken.kind == "Node" and any(machine.node_name == broken.name for machine in group.machines)
        if its_machine or its_node:
            return pools.UnreadableObject(broken.kind, broken.name)
    return None


def under_cluster_autoscaler(group_spec: NodeGroupSpec, autoscaler: Autoscaler) -> pools.ManagedByMachineAutoscaler:
    return pools.ManagedByMachineAutoscaler(
        group_spec.ref,
        "" if autoscaler.annotations_only else autoscaler.name,
        autoscaler.copied_from,
        group_spec.machine_pool if group_spec.managed_by == HIVE else None,
    )
