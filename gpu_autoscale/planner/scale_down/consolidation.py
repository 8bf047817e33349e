"""Empty busy nodes, in pools that set consolidateAfter, by moving the GPU pods that have agreed to it.

This module chooses the node and follows its drain; `removal` makes the writes. A drain ends in one of two ways:

    the evicted pods are gone and their replacements are bound -> the node is due, and goes like an idle one
    anything else, by its deadline at the latest               -> the taint is lifted, and the pool backs off

A drain is recorded in the pool's status. A leader that does not find the record lifts the taint, which is always safe.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.memory import ConsolidationMemory, Drain
from gpu_autoscale.model.plan import Event
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons import consolidation as reasons
from gpu_autoscale.model.reasons.machines import HeldByPod, KeptForMinimum
from gpu_autoscale.planner.backoff import FAILED_MOVE
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.scale_down.batch import hazard
from gpu_autoscale.planner.scale_down.consent import why_never_moved, workload_of
from gpu_autoscale.planner.scale_down.moves import (
    MOST_FAILED_SEARCHES,
    Moves,
    Statuses,
    gpu_pods_to_move,
    nodes_above_minimum,
)
from gpu_autoscale.planner.scale_down.status import REMOVAL_WAIT, RemovalStatus
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup, PoolState

MOST_CLOCKS = 100  # in a pool. They are stored in its status, and only one node can go at a time.
MOST_REMEMBERED_WORKLOADS = 500  # by a node group. It bounds the pool's status: at this many, no drain starts.
_NO_MEMORY = ConsolidationMemory()


@dataclass(frozen=True, slots=True, kw_only=True)
class Consolidation:
    statuses: Statuses  # of the machines that are being drained, or have just been given up
    memory: Mapping[str, ConsolidationMemory]  # by node group
    events: Sequence[Event]
    due_at: Mapping[MachineState, float]  # for each node whose pods fit elsewhere
    postponed: Mapping[MachineState, Reason]  # why one that is due is not drained


def consolidate(
    state: ClusterState, up: ScaleUp, statuses: Statuses, moves: Moves, deadlines: Deadlines
) -> Consolidation:
    """`statuses` are those of the idle and failed machines."""
    return _Consolidator(state, up, statuses, moves, deadlines).run()


class _Consolidator:
    def __init__(
        self, state: ClusterState, up: ScaleUp, statuses: Statuses, moves: Moves, deadlines: Deadlines
    ) -> None:
        self._state, self._up, self._idle, self._moves, self._deadlines = state, up, statuses, moves, deadlines
        self._now = state.now
        self._memory = {name: self._unexpired_memory(group) for name, group in state.groups.items()}
        self._statuses: dict[MachineState, RemovalStatus] = {}
        self._events: list[Event] = []
        self._due_at: dict[MachineState, float] = {}
        self._postponed: dict[MachineState, Reason] = {}

    def run(self) -> Consolidation:
        # The drains that are under way come first, so that the room for their pods is not counted on twice.
        for group in self._state.groups.values():
            if drain := self._memory[group.name].drain:
                self._follow_drain(group, drain)
        for pool in self._state.pools.values():
            if pool.spec.consolidate_after is not None:
                due = self._run_clocks(pool, pool.spec.consolidate_after)
                self._start_drain(pool, due, pool.spec.consolidate_after)
        return Consolidation(
            statuses=self._statuses,
            memory={name: memory for name, memory in self._memory.items() if memory != _NO_MEMORY},
            events=self._events,
            due_at=self._due_at,
            postponed=self._postponed,
        )

    def _unexpired_memory(self, group: NodeGroup) -> ConsolidationMemory:
        """Without the clocks, which `_run_clocks` carries over for the nodes that still qualify."""
        memory = group.previous.consolidation
        if memory is None:
            return _NO_MEMORY
        left_alone = {workload: until for workload, until in memory.left_alone_until.items() if until > self._now}
        return replace(memory, movable_since={}, left_alone_until=left_alone)

    def _remember(self, group_name: str, **changes: object) -> None:
        self._memory[group_name] = replace(self._memory[group_name], **changes)

    def _leave_alone(self, group_name: str, drain: Drain, until: float) -> None:
        if not drain.tainted_at:  # nothing has been written yet, and in a dry run nothing ever is
            return
        times = {**self._memory[group_name].left_alone_until, **dict.fromkeys(drain.workloads, until)}
        self._remember(group_name, left_alone_until=times)

    # Choosing a node

    def _run_clocks(self, pool: PoolState, after: float) -> list[MachineState]:
        """Times how long each node's pods have fitted elsewhere, and returns the nodes that are due, best first."""
        due = []
        timed = failed = 0
        for machine in self._moves.candidates(pool):
            if timed == MOST_CLOCKS or failed == MOST_FAILED_SEARCHES:
                break
            group, pods = self._state.group_of(machine), gpu_pods_to_move(machine)
            if not _may_consolidate(group) or machine in self._statuses or any(map(why_never_moved, pods)):
                continue
            if not self._moves.fits_elsewhere(machine):
                failed += 1
                continue
            timed += 1
            since = (group.previous.consolidation or _NO_MEMORY).movable_since.get(machine.name, self._now)
            self._remember(group.name, movable_since={**self._memory[group.name].movable_since, machine.name: since})
            # A pod that came to the node later has not been able to move for as long as the others.
            self._due_at[machine] = max(since, *(max(pod.started, pod.created) for pod in pods)) + after
            self._deadlines.add(self._due_at[machine])
            if self._now >= self._due_at[machine]:
                due.append(machine)
        return due

    def _start_drain(self, pool: PoolState, due: Sequence[MachineState], after: float) -> None:
        if not due or any(self._memory[group.name].drain for group in pool.groups):
            return
        pool_must_wait = self._why_pool_waits(pool)
        for machine in due:
            if self._moves.is_destination(machine):
                continue
            reason = pool_must_wait or self._why_node_waits(machine) or self._moves.reserve_room(machine)
            if reason:
                self._postponed[machine] = reason
                continue
            group, pods = self._state.group_of(machine), gpu_pods_to_move(machine)
            bound = self._bound_pods_by_workload()
            # After its grace period a pod is gone. Its controller may then wait before it makes another: a Job's
            # waits for up to 10 minutes, which is half of the default readyTimeout.
            deadline = self._now + REMOVAL_WAIT + max(pod.grace_seconds for pod in pods) + group.ready_timeout / 2
            workloads = {workload: bound[workload] for workload in map(workload_of, pods)}
            drain = Drain(machine=machine.name, since=self._now, deadline=deadline, workloads=workloads)
            self._keep_draining(machine, drain, after)
            return

    def _why_pool_waits(self, pool: PoolState) -> Reason | None:
        backoff_until = max((b.until for g in pool.groups if (b := self._memory[g.name].backoff)), default=0)
        if self._now < backoff_until:
            self._deadlines.add(backoff_until)
            return reasons.ConsolidationInBackoff(backoff_until)
        if waiting := [each for each in self._up.verdicts.values() if each.is_demand and each.pool == pool.name]:
            return reasons.PodsWaitForPool(len(waiting))
        if nodes_above_minimum(pool, self._idle) <= 0:
            return KeptForMinimum(pool.min_nodes, pool.window)
        return None

    def _why_node_waits(self, machine: MachineState) -> Reason | None:
        group = self._state.group_of(machine)
        own = self._memory[group.name].left_alone_until
        if len(own) >= MOST_REMEMBERED_WORKLOADS:
            self._deadlines.add(min(own.values()))
            return reasons.ConsolidationInBackoff(min(own.values()))
        for pod in gpu_pods_to_move(machine):
            until = max(memory.left_alone_until.get(workload_of(pod), 0) for memory in self._memory.values())
            if until:
                self._deadlines.add(until)
                return reasons.MovedRecently(pod.key, until)
        return self._moves.why_held(machine) or self._why_not_evict(machine)

    def _why_not_evict(self, machine: MachineState) -> Reason | None:
        """Checked before the node is tainted, and again in each plan until its pods are evicted."""
        return (
            self._moves.why_pods_stay(machine)
            or self._moves.idle_node_that_fits(machine, self._idle)
            or self._hazard(machine)
        )

    def _hazard(self, machine: MachineState) -> Reason | None:
        """No pod is moved off a node that could not be removed afterwards."""
        group = self._state.group_of(machine)
        due = [each for each in group.machines if each in self._idle and self._idle[each].due_because]
        return hazard(group, [machine, *due])

    # Following a drain

    def _follow_drain(self, group: NodeGroup, drain: Drain) -> None:
        machine = next((each for each in group.machines if each.name == drain.machine), None)
        after = group.pool.consolidate_after if group.pool else None
        self._leave_alone(group.name, drain, until=self._now + (after or 0))  # should the drain end in this plan
        if machine is None or machine.stage is Stage.DELETING:
            self._remember(group.name, drain=None, backoff=None)
            return
        if after is None or not _may_consolidate(group) or not machine.in_service:
            self._remember(group.name, drain=None)
            if machine.in_service and machine not in self._idle:
                self._statuses[machine] = RemovalStatus(blocked_by=reasons.ConsolidationOff())
            return

        bound = self._bound_pods_by_workload(leaving_out=machine.node_name)
        replaced = not gpu_pods_to_move(machine) and all(bound[each] >= pods for each, pods in drain.workloads.items())
        if reason := self._why_give_up(machine, drain):
            self._give_up(machine, drain, reason, after, pods_were_replaced=replaced)
        elif replaced and not machine.gpu_pods:
            self._deadlines.add(drain.deadline)
            status = self._idle.get(machine, RemovalStatus())
            self._statuses[machine] = replace(status, due_because=reasons.Consolidated(machine.node_name))
        else:
            self._keep_draining(machine, drain, after)

    def _why_give_up(self, machine: MachineState, drain: Drain) -> Reason | None:
        if machine in self._idle and self._idle[machine].blocked_by:  # it is empty by now, and something keeps it
            return self._idle[machine].blocked_by
        if reason := self._moves.why_held(machine):
            return reason
        if drain.tainted_at and not machine.has_removal_taint:
            return reasons.RemovalTaintLifted()
        if self._now >= drain.deadline:
            return reasons.MoveTimedOut(machine.node_name)
        pods = gpu_pods_to_move(machine)
        for pod in pods:
            if pod.created > drain.since or workload_of(pod) not in drain.workloads:
                return HeldByPod(pod.key, "JustArrived")
        if not pods:
            return None
        if drain.evicting:
            # Our own evictions have used up budgets by now. The Eviction API enforces them for the pods that are left.
            return self._moves.why_no_consent(machine) or self._moves.reserve_room(machine)
        pool = self._state.pools[self._state.group_of(machine).pool_name]
        return self._why_pool_waits(pool) or self._why_not_evict(machine) or self._moves.reserve_room(machine)

    def _keep_draining(self, machine: MachineState, drain: Drain, after: float) -> None:
        if machine.has_removal_taint and not drain.tainted_at:
            drain = replace(drain, tainted_at=self._now)
        if drain.tainted_at and not drain.evicting:
            self._deadlines.add(drain.tainted_at + REMOVAL_WAIT)  # for bindings that were in flight to land
            drain = replace(drain, evicting=self._now >= drain.tainted_at + REMOVAL_WAIT)
        self._remember(machine.group_name, drain=drain)
        # Recorded before the wait, so that it is in the pool's status by the time that a pod is evicted.
        self._leave_alone(machine.group_name, drain, until=drain.deadline + after)
        self._deadlines.add(drain.deadline)
        self._statuses[machine] = RemovalStatus(
            idle_since=self._idle[machine].idle_since if machine in self._idle else None,
            draining_because=reasons.Consolidating(machine.node_name, after),
            evict_gpu_pods=drain.evicting,
        )

    def _give_up(
        self, machine: MachineState, drain: Drain, reason: Reason, after: float, *, pods_were_replaced: bool
    ) -> None:
        group = self._state.group_of(machine)
        # If it is empty, its idle clock starts afresh. That gives a late replacement the time to come back to it.
        self._statuses[machine] = RemovalStatus(blocked_by=reason)
        self._remember(group.name, drain=None)
        self._deadlines.plan_again_at_once()  # to start its clocks
        if not drain.evicting or pods_were_replaced or group.pool is None:
            return  # nobody has lost anything, and the node is simply needed again
        backoff = FAILED_MOVE.after_failure(
            self._memory[group.name].backoff, self._now, max(after, group.ready_timeout)
        )
        pause = backoff.until - self._now
        self._remember(group.name, backoff=backoff)
        self._events.append(event_on(group.pool, reasons.ConsolidationFailed(machine.node_name, reason, pause)))

    def _bound_pods_by_workload(self, leaving_out: str = "") -> Counter[str]:
        """Of the workloads that may be moved. A replacement is known by making up its workload's number again."""
        return Counter(
            workload_of(pod)
            for node, pods in self._state.pods_by_node.items()
            if node != leaving_out
            for pod in pods
            if pod.safe_to_evict and not pod.deleting
        )


def _may_consolidate(group: NodeGroup) -> bool:
    return group.writable and group.mode is Mode.SCALE
