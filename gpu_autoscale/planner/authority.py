"""Whether a MachineSet is ours to write, or only to advise on."""

import math

from msgspec.structs import replace

from gpu_autoscale.model.machines import Resized
from gpu_autoscale.model.memory import Contest
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason, pools
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.fleet import Group

MOST_REVERSALS = 2
REVERSAL_FORGOTTEN_AFTER = 24 * 3600


def restraint(group: Group, snapshot: Snapshot) -> Reason | None:
    """Why we only advise. Of several causes, the one that switching to Scale would not cure comes first."""
    pool, machine_set = group.pool, group.machine_set
    if pool is None:
        return None
    if machine_set.autoscaler:
        return pools.ManagedByMachineAutoscaler(group.name, machine_set.autoscaler.name)
    if machine_set.managed_by and not pool.replicas_exempt:
        return pools.ReplicasManagedElsewhere(group.name, machine_set.managed_by)
    if group.contest and is_contested(group):
        return pools.ReplicasContested(group.name, group.contest.by)
    if machine_set.paused:
        return pools.MachineSetPaused(group.name)
    if pool.paused:
        return pools.PoolPaused(pool.name)
    return pools.AdviseMode(pool.name) if group.mode is Mode.ADVISE else _unreadable_part(group, snapshot)


def is_contested(group: Group) -> bool:
    return group.contest is not None and group.contest.reversals >= MOST_REVERSALS


def last_resize(group: Group) -> Resized | None:
    """From memory where whoever reset replicas also wiped our annotation."""
    return group.machine_set.resized or group.before.resized


def next_resize(group: Group, after: int, now: float) -> Resized:
    """Its time also tells one write from the next, so it always moves on."""
    last = last_resize(group)
    return Resized(group.machine_set.replicas, after, max(math.floor(now), last.at + 1 if last else 0))


def count_reversals(group: Group, now: float) -> Contest | None:
    contest, write, machine_set = group.before.contest, last_resize(group), group.machine_set
    if group.pool is None:
        return None
    generation = group.pool.generation
    if contest and contest.reversals:
        stale = contest.reversals < MOST_REVERSALS and now > contest.undone_at + REVERSAL_FORGOTTEN_AFTER
        if stale or contest.pool_generation != generation:
            contest = replace(contest, reversals=0)
    undone = write is not None and (machine_set.replicas - write.after) * (write.after - write.before) < 0
    if write is None or not undone or (contest and contest.undone_at >= write.at):
        return contest
    reversals, by = (contest.reversals if contest else 0) + 1, machine_set.replicas_writer
    return Contest(reversals=reversals, by=by, undone_at=write.at, pool_generation=generation)


def _unreadable_part(group: Group, snapshot: Snapshot) -> Reason | None:
    for broken in snapshot.unreadable:
        its_machine = broken.kind == "Machine" and broken.parent == group.name
        its_node = broken.kind == "Node" and any(m.machine and m.machine.node == broken.name for m in group.members)
        if its_machine or its_node:
            return pools.UnreadableObject(broken.kind, broken.name)
    return None
