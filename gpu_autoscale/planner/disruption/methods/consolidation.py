"""Empty busy nodes, in pools that set consolidateAfter, by moving the GPU pods that have agreed to it.

This module chooses the node and follows its drain; `removal` makes the writes. A drain ends in one of two ways:

    the evicted pods are gone and their replacements are bound -> the node is due, and goes like an idle one
    anything else, by its deadline at the latest               -> the taint is lifted, and the pool backs off

The pool also backs off if the node goes and another is needed in its place.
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
from gpu_autoscale.model.reasons.machines import HeldByPod
from gpu_autoscale.planner.backoff import FAILED_MOVE
from gpu_autoscale.planner.disruption.decision import REMOVAL_WAIT, Decision
from gpu_autoscale.planner.disruption.gate import why_never_moved, wrong_machine_could_go
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.disruption.methods.payoff import Payoff
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup, PoolState
from gpu_autoscale.planner.state.costs import node_costs
from gpu_autoscale.planner.workloads import controller_digest

MOST_CLOCKS = 100  # in a pool. They are stored in its status, and only one node can go at a time.
MOST_REMEMBERED_WORKLOADS = 500  # by a node group. It bounds the pool's status: at this many, no drain starts.
# A node whose pods fit nowhere is tried against every other. To bound a plan's time, a pool's search ends at this many.
MOST_FAILED_SEARCHES = 100
MOST_FAILURES = 3  # in a row, under one load
_NO_MEMORY = ConsolidationMemory()


@dataclass(frozen=True, slots=True, kw_only=True)
class Consolidation:
    memory: Mapping[str, ConsolidationMemory]  # by node group
    events: Sequence[Event]
    due_at: Mapping[MachineState, float]  # for each node whose pods fit elsewhere
    postponed: Mapping[MachineState, Reason]  # why one that is due is not drained


def candidates(pool: PoolState, judge: Judge) -> list[MachineState]:
    """The busy nodes whose removal would save money, if there may be room for their pods. The best come first."""
    free_gpus, most_free = sum(judge.room.free_gpus), max(judge.room.free_gpus, default=0)
    groups = [group for group in pool.groups if group.mode is not Mode.GROW_ONLY and group.hourly_price != 0]
    found = [
        machine
        for group in groups
        for machine in group.machines
        if machine.gpus_used <= free_gpus and machine.is_busy
        if max(map(judge.state.gpus_of, machine.gpu_pods_to_evict)) <= most_free
    ]
    costs = node_costs(pool.groups)
    # The fewest pods to disturb, then the highest price.
    return sorted(found, key=lambda m: (len(m.gpu_pods), -costs[m.group_name].price, m.gpus_used, m.name))


class Consolidator:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._state, self._deadlines, self._now = judge, judge.state, judge.deadlines, judge.state.now
        self._memory = {name: self._unexpired_memory(group) for name, group in self._state.groups.items()}
        self._payoff = Payoff(judge)
        self._events: list[Event] = []
        self._replaced: set[str] = set()  # the draining machines whose pods' replacements are all bound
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
        memory = {name: memory for name, memory in self._memory.items() if memory != _NO_MEMORY}
        return Consolidation(memory=memory, events=self._events, due_at=self._due_at, postponed=self._postponed)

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
        for machine in candidates(pool, self._judge):
            if timed == MOST_CLOCKS or failed == MOST_FAILED_SEARCHES:
                break
            group, pods = self._state.group_of(machine), machine.gpu_pods_to_evict
            if not _may_consolidate(group) or machine in self._judge.decisions or any(map(why_never_moved, pods)):
                continue
            if self._judge.room.reserve(machine):
                failed += 1
                continue
            self._judge.room.release(machine)
            timed += 1
            since = (group.previous.consolidation or _NO_MEMORY).movable_since.get(machine.name, self._now)
            self._remember(group.name, movable_since={**self._memory[group.name].movable_since, machine.name: since})
            # A pod that came to the node later has not been able to move for as long as the others.
            self._due_at[machine] = max(since, *(max(pod.started, pod.created) for pod in pods)) + after
            if self._deadlines.passed(self._due_at[machine]):
                due.append(machine)
        return due

    def _start_drain(self, pool: PoolState, due: Sequence[MachineState], after: float) -> None:
        if not due or any(self._memory[group.name].drain for group in pool.groups):
            return
        judge, pool_must_wait = self._judge, self._why_pool_waits(pool, due[0]) or self._why_in_backoff(pool)
        for machine in due:
            if judge.room.is_destination(machine):
                continue
            if reason := pool_must_wait or self._why_node_waits(machine) or self._why_not_evict(machine):
                judge.room.release(machine)
                self._postponed[machine] = reason
                continue
            pods, pools, bound = (
                machine.gpu_pods_to_evict,
                self._payoff.pools_open_to(machine),
                self._bound_pods_by_workload(),
            )
            # After its grace period a pod is gone. Its controller may then wait before it makes another: a Job's
            # waits for up to 10 minutes, which is half of the default readyTimeout.
            wait = max(pod.grace_seconds for pod in pods) + self._state.group_of(machine).ready_timeout / 2
            drain = Drain(
                machine=machine.name,
                since=self._now,
                deadline=self._now + REMOVAL_WAIT + wait,
                workloads={workload: bound[workload] for workload in map(controller_digest, pods)},
                pools=pools,
                nodes=self._payoff.nodes_that_stay(pools),
                gpus=self._payoff.gpus_wanted(pools),
            )
            self._keep_draining(machine, drain, after)
            return

    def _why_in_backoff(self, pool: PoolState) -> Reason | None:
        for group in pool.groups:
            if (backoff := self._memory[group.name].backoff) is None:
                continue
            if not self._deadlines.passed(backoff.until):
                return reasons.ConsolidationInBackoff(backoff.until)
            # The load is noted only now, because pods were still on the move when the last attempt failed.
            revision = f"{pool.spec.generation}/{self._payoff.gpus_wanted([pool.name])}"
            self._remember(group.name, backoff=replace(backoff, revision=backoff.revision or revision))
            if backoff.failures >= MOST_FAILURES and backoff.revision in ("", revision):
                return reasons.MovesKeepFailing(backoff.failures)
        return None

    def _why_pool_waits(self, pool: PoolState, machine: MachineState) -> Reason | None:
        if waiting := [each for each in self._judge.up.verdicts.values() if each.is_demand and each.pool == pool.name]:
            return reasons.PodsWaitForPool(len(waiting))
        budget = self._judge.pools[pool.name]
        soon = (pool.spec.consolidate_after or 0) + self._state.group_of(machine).ready_timeout
        return budget.on_move(ahead=soon) or budget.on_turn(machine)

    def _why_node_waits(self, machine: MachineState) -> Reason | None:
        own = self._memory[machine.group_name].left_alone_until
        if len(own) >= MOST_REMEMBERED_WORKLOADS:
            self._deadlines.add(min(own.values()))
            return reasons.ConsolidationInBackoff(min(own.values()))
        workloads = {controller_digest(pod): pod for pod in machine.gpu_pods_to_evict}
        for memory in self._memory.values():
            for workload in workloads.keys() & memory.left_alone_until.keys():
                self._deadlines.add(memory.left_alone_until[workload])
                return reasons.MovedRecently(workloads[workload].key, memory.left_alone_until[workload])
            # Two drains at once could count on the same retry of a Job, or have their pods take each other's room.
            if (other := memory.drain) and (other.workloads.keys() & workloads or self._shares_room(machine, other)):
                return reasons.AnotherNodeIsLeaving(other.machine)
        return self._judge.gate.on_node(machine)

    def _shares_room(self, machine: MachineState, other: Drain) -> bool:
        if other.machine in self._replaced:
            return False
        return other.pools is None or not set(other.pools).isdisjoint(self._payoff.pools_open_to(machine))

    def _why_not_evict(self, machine: MachineState) -> Reason | None:
        """Checked before the node is tainted, and again in each plan until its pods are evicted."""
        judge, group = self._judge, self._state.group_of(machine)
        due = {machine, *(each for each in group.machines if judge.decision(each).due_because)}
        return (
            judge.objection_of_pods(machine)
            or wrong_machine_could_go(group, due)  # no pod is moved off a node that could not be removed afterwards
            or judge.room.reserve(machine)
            or self._payoff.why_it_may_not_pay(machine)
        )

    # Following a drain

    def _follow_drain(self, group: NodeGroup, drain: Drain) -> None:
        machine = next((each for each in group.machines if each.name == drain.machine), None)
        after = group.pool.consolidate_after if group.pool else None
        self._leave_alone(group.name, drain, until=self._now + (after or 0))  # should the drain end in this plan
        if machine is None or machine.stage is Stage.DELETING:
            self._remember(group.name, drain=None)
            if self._load_is_no_higher(drain) and self._payoff.nodes_that_stay(drain.pools or ()) >= drain.nodes:
                self._back_off(group, drain.machine, reasons.MoveSavedNothing())
            else:
                self._remember(group.name, backoff=None)
            return
        if after is None or not _may_consolidate(group) or not machine.in_service:
            self._remember(group.name, drain=None)
            if machine.in_service and machine not in self._judge.decisions:
                self._judge.keep(machine, reasons.ConsolidationOff())
            return

        bound = self._bound_pods_by_workload(leaving_out=machine.node_name)
        replaced = not machine.gpu_pods_to_evict and all(bound[each] >= pods for each, pods in drain.workloads.items())
        if replaced:
            self._replaced.add(machine.name)
        if reason := self._why_give_up(machine, drain):
            self._give_up(machine, drain, reason, pods_were_replaced=replaced)
        elif replaced and not machine.gpu_pods:
            self._deadlines.add(drain.deadline)
            self._judge.remove(machine, reasons.Consolidated(machine.node_name))
        else:
            self._keep_draining(machine, drain, after)

    def _why_give_up(self, machine: MachineState, drain: Drain) -> Reason | None:
        judge = self._judge
        # It has a decision if it is empty by now.
        if reason := judge.decision(machine).blocked_by or judge.gate.on_node(machine):
            return reason
        if drain.tainted_at and not machine.has_removal_taint:
            return reasons.RemovalTaintLifted()
        if self._now >= drain.deadline:
            return reasons.MoveTimedOut(machine.node_name)
        pods = machine.gpu_pods_to_evict
        for pod in pods:
            if pod.created > drain.since or controller_digest(pod) not in drain.workloads:
                return HeldByPod(pod.key, "JustArrived")
        if not pods:
            return None
        if drain.evicting:
            # Our own evictions have used up budgets by now. The Eviction API enforces them for the pods that are left.
            return judge.gate.on_pods(machine) or judge.workloads.on_jobs(machine) or judge.room.reserve(machine)
        pool = self._state.pools[self._state.group_of(machine).pool_name]
        return self._why_pool_waits(pool, machine) or self._why_not_evict(machine)

    def _keep_draining(self, machine: MachineState, drain: Drain, after: float) -> None:
        if machine.has_removal_taint and not drain.tainted_at:
            drain = replace(drain, tainted_at=self._now)
        if drain.tainted_at and not drain.evicting:
            self._deadlines.add(drain.tainted_at + REMOVAL_WAIT)  # for bindings that were in flight to land
            drain = replace(drain, evicting=self._now >= drain.tainted_at + REMOVAL_WAIT)
        self._remember(machine.group_name, drain=drain)
        self._judge.pools[self._state.group_of(machine).pool_name].take_turn(machine)
        # Recorded before the wait, so that it is in the pool's status by the time that a pod is evicted.
        self._leave_alone(machine.group_name, drain, until=drain.deadline + after)
        self._deadlines.add(drain.deadline)
        # The widest go first, so that their replacements reach the scheduler while there is most room.
        pods = sorted(machine.gpu_pods_to_evict, key=self._state.gpus_of, reverse=True)
        self._judge.workloads.spend(pods)
        self._judge.decisions[machine] = Decision(
            idle_since=self._judge.decision(machine).idle_since,
            draining_because=reasons.Consolidating(machine.node_name, after),
            evict=tuple(pods) if drain.evicting else (),
        )

    def _give_up(self, machine: MachineState, drain: Drain, reason: Reason, *, pods_were_replaced: bool) -> None:
        # If it is empty, its idle clock starts afresh. That gives a late replacement the time to come back to it.
        self._judge.decisions[machine] = Decision(blocked_by=reason)
        self._judge.room.release(machine)
        self._remember(machine.group_name, drain=None)
        self._deadlines.plan_again_at_once()  # to start its clocks
        group = self._state.group_of(machine)
        if drain.evicting and not pods_were_replaced:
            self._back_off(group, machine.node_name, reason)
        elif drain.evicting and self._load_is_no_higher(drain):
            self._back_off(group, machine.node_name, reasons.MoveSavedNothing())

    def _load_is_no_higher(self, drain: Drain) -> bool:
        """If it is higher, it is not the move's fault that as many nodes are needed."""
        return drain.pools is not None and self._payoff.gpus_wanted(drain.pools) <= drain.gpus

    def _back_off(self, group: NodeGroup, node: str, reason: Reason) -> None:
        if group.pool:
            unit = max(group.pool.consolidate_after or 0, group.ready_timeout)
            backoff = FAILED_MOVE.after_failure(self._memory[group.name].backoff, self._now, unit)
            self._remember(group.name, backoff=backoff)
            self._events.append(
                event_on(group.pool, reasons.ConsolidationFailed(node, reason, backoff.until - self._now))
            )

    def _bound_pods_by_workload(self, leaving_out: str = "") -> Counter[str]:
        """Of the workloads that may be moved. A replacement is known by making up its workload's number again."""
        return Counter(
            controller_digest(pod)
            for node, pods in self._state.pods_by_node.items()
            if node != leaving_out
            for pod in pods
            if pod.safe_to_evict and not pod.deleting
        )


def _may_consolidate(group: NodeGroup) -> bool:
    return group.writable and group.mode is Mode.SCALE
