"""The third phase: list the machines that should go, and take each node group one step towards removing them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpu_autoscale.model.plan import Event, Resize, Step
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.scale_down import candidates, removal
from gpu_autoscale.planner.scale_down.batch import RemovalBatch, choose_batch
from gpu_autoscale.planner.scale_down.blockers import Blockers
from gpu_autoscale.planner.scale_down.consolidation import Consolidation, consolidate
from gpu_autoscale.planner.scale_down.moves import Moves
from gpu_autoscale.planner.scale_down.status import RemovalStatus
from gpu_autoscale.planner.scale_down.stuck import why_failed_machines_stay
from gpu_autoscale.planner.scale_down.unhealthy import unhealthy_machines
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup

_IN_USE = RemovalStatus()


@dataclass(frozen=True, slots=True, kw_only=True)
class ScaleDown:
    statuses: Mapping[MachineState, RemovalStatus]
    resizes: Sequence[Resize]
    steps: Sequence[Step]
    events: Sequence[Event]
    next_deadline: float | None
    consolidation: Consolidation
    problems: Mapping[str, Reason]  # by node group
    # What the next plan needs, by node group:
    marked_since: Mapping[str, float]
    unmarked_at: Mapping[str, float]

    def status_of(self, machine: MachineState) -> RemovalStatus:
        return self.statuses.get(machine, _IN_USE)


def scale_down(state: ClusterState, up: ScaleUp) -> ScaleDown:
    deadlines = Deadlines(state.now)

    # 1. One list of what should go, whatever the cause.
    blockers = Blockers(state, up.placed_pods, deadlines)
    statuses: dict[MachineState, RemovalStatus] = {}
    for pool in state.pools.values():
        statuses |= candidates.failed_machines(pool, blockers)
        idle = candidates.idle_machines(pool, state, up, blockers, deadlines)
        statuses |= idle | unhealthy_machines(pool, idle, state, up, deadlines)
    statuses |= candidates.outdated_machines(up, statuses)
    consolidation = consolidate(state, up, statuses, Moves(state, up, blockers), deadlines)
    statuses |= consolidation.statuses

    # 2. One protocol that removes it. Groups with nothing due take part too, as they may have a removal to undo.
    resizes, steps, marked_since = [], [], {}
    problems: dict[str, Reason] = {}
    unmarked_at = dict(state.snapshot.memory.scratch.unmarked_at)
    for group in state.groups.values():
        due = {each: reason for each in group.machines if (reason := statuses.get(each, _IN_USE).due_because)}
        batch = choose_batch(group, due, scaling_up=group.name in up.nodes_to_add, now=state.now, deadlines=deadlines)
        statuses |= _held_back(batch, statuses, state.now)
        if problem := why_failed_machines_stay(group, batch, state.now, deadlines):
            problems[group.name] = problem
        if batch.removing:
            resizes.append(_resize(group, batch))
        progress = removal.advance(group, batch.removing if group.writable else {}, statuses, state, deadlines)
        if progress.step:
            steps.append(progress.step)
        steps += removal.drain(group, statuses, state)
        if progress.marked_since is not None:
            marked_since[group.name] = progress.marked_since
        if progress.unmarked:
            unmarked_at[group.name] = state.now

    return ScaleDown(
        statuses=statuses,
        resizes=resizes,
        steps=steps,
        events=[*_failure_events(state), *consolidation.events],
        consolidation=consolidation,
        problems=problems,
        next_deadline=deadlines.earliest,
        marked_since=marked_since,
        unmarked_at=unmarked_at,
    )


def _held_back(
    batch: RemovalBatch, statuses: Mapping[MachineState, RemovalStatus], now: float
) -> dict[MachineState, RemovalStatus]:
    """The new status of each machine that was due, and cannot be removed now."""
    changed = {}
    for machine, hazard in batch.blocked.items():
        changed[machine] = RemovalStatus(idle_since=statuses[machine].idle_since, blocked_by=hazard)
    for machine in batch.timed_out:
        if statuses[machine].idle_since is not None:
            changed[machine] = replace(statuses[machine], idle_since=now, due_because=None)
    return changed


def _resize(group: NodeGroup, batch: RemovalBatch) -> Resize:
    return Resize(
        pool=group.pool_name,
        node_group=group.ref,
        before=group.replicas,
        after=group.replicas - len(batch.removing),
        reason=next(iter(batch.removing.values())),
        advised_because=group.advice_only_reason,
    )


def _failure_events(state: ClusterState) -> Iterator[Event]:
    for pool in state.pools.values():
        for machine in pool.machines:
            if machine.failed_because and machine.failed_because.warning:
                yield event_on(pool.spec, machine.failed_because)
