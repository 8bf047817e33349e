"""How many may go: of a pool's nodes in all and at a time, and of a workload's pods over the whole cluster."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from gpu_autoscale.model.jobs import JobRetries
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.pods import DisruptionBudget, Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.consolidation import AnotherNodeIsLeaving, PodMayNotMove
from gpu_autoscale.model.reasons.machines import HeldByPod, KeptForMinimum
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, PoolState


class PoolBudget:
    def __init__(self, pool: PoolState, state: ClusterState, up: ScaleUp, deadlines: Deadlines) -> None:
        self._pool, self._state, self._deadlines = pool, state, deadlines
        present = [machine for machine in pool.machines if machine.in_service or machine.upcoming]
        self._above_minimum = len(present) - pool.min_nodes
        # A usable node is not given up for one that is still on its way, unless something is waiting for that one.
        self._usable_above = len([m for m in present if m.usable_at or m in up.reserved_for]) - pool.min_nodes
        self.turn = self._unfinished_turn()  # the machine whose turn it is, and since when

    def on_minimum(self, going: Collection[MachineState]) -> KeptForMinimum | None:
        below = len(going) > self._above_minimum or _usable(going) > max(self._usable_above, 0)
        return KeptForMinimum(self._pool.min_nodes, self._pool.window) if below else None

    def on_move(self, ahead: float) -> KeptForMinimum | None:
        """An eviction is not worth it if a node would be added back: for one that fails, or for a window `ahead`."""
        pool, window = self._pool, self._pool.next_window
        left = self._above_minimum + pool.min_nodes - sum(each.upcoming for each in pool.machines) - 1
        if window and self._deadlines.passed(window.start - ahead) and left < window.min_nodes:
            return KeptForMinimum(window.min_nodes, window)
        return KeptForMinimum(pool.min_nodes, pool.window) if left < pool.min_nodes else None

    def count_as_gone(self, going: Collection[MachineState]) -> None:
        self._above_minimum -= len(going)
        self._usable_above -= _usable(going)

    def on_turn(self, machine: MachineState | None = None) -> Reason | None:
        """A pool replaces or empties one node at a time, so that a mistake costs one node."""
        return AnotherNodeIsLeaving(self.turn[0].name) if self.turn and self.turn[0] is not machine else None

    def take_turn(self, machine: MachineState) -> None:
        self.turn = self.turn or (machine, self._state.now)

    def _unfinished_turn(self) -> tuple[MachineState, float] | None:
        """A turn lasts until the Machine has gone. One that is stuck holds the others up for only readyTimeout."""
        for machine in self._pool.machines:
            since = machine.previous.turn_since if machine.previous else 0
            is_leaving = machine.has_removal_taint or machine.stage is Stage.DELETING
            if (
                since
                and is_leaving
                and not self._deadlines.passed(since + self._state.ready_timeout(machine.group_name))
            ):
                return machine, since
        return None


class WorkloadBudget:
    """PodDisruptionBudgets, and the retries of Jobs."""

    def __init__(self, state: ClusterState, deadlines: Deadlines) -> None:
        self._state, self._deadlines = state, deadlines
        self._spent: Counter[DisruptionBudget | JobRetries] = Counter()  # by the evictions of this plan

    def on_jobs(self, machine: MachineState) -> Reason | None:
        """An eviction must not fail a Job."""
        evictions: Counter[JobRetries] = Counter()
        for pod in machine.pods_to_evict:
            if pod.owner is None or pod.owner.kind != "Job":
                continue
            job = self._job_of(pod)
            if job is None:
                return PodMayNotMove(pod.key, "JobUnknown", pod.owner.name)
            evictions[job] += 1
            if job.evictions_allowed is not None:
                # A Job's status may not count a pod yet that was evicted from another node a moment ago.
                leaving = [each for each in self._terminating.get(job, ()) if each.node != pod.node]
                if evictions[job] + self._spent[job] + len(leaving) > job.evictions_allowed:
                    return PodMayNotMove(pod.key, "JobRetries", job.limited_by)
        return None

    def on_disruption_budgets(self, machine: MachineState) -> Reason | None:
        """GPU pods must all be able to go at once. Other pods go in turn, and wait a while for their budget."""
        evictions: Counter[DisruptionBudget] = Counter()
        for pod in machine.pods_to_evict:
            budgets = list(self._budgets_of(pod))
            if len(budgets) > 1:
                return HeldByPod(pod.key, "SeveralBudgets", " and ".join(each.name for each in budgets[:2]))
            for budget in budgets:
                if self._state.gpus_of(pod):
                    evictions[budget] += 1
                    allowed = evictions[budget] + self._spent[budget] <= budget.disruptions_allowed
                else:
                    allowed = budget.disruptions_allowed > 0 or self.has_time_to_drain(machine)
                if not allowed:
                    return HeldByPod(pod.key, "DisruptionBudget", budget.name)
        return None

    def has_time_to_drain(self, machine: MachineState) -> bool:
        deadline = machine.tainted_since + self._state.ready_timeout(machine.group_name)
        return machine.has_removal_taint and not self._deadlines.passed(deadline)

    def spend(self, pods: Sequence[Pod]) -> tuple[Pod, ...]:
        """Counts the evictions, and returns the pods whose PodDisruptionBudgets let them go now."""
        now = []
        for pod in pods:
            budgets = list(self._budgets_of(pod))
            if all(self._spent[each] < each.disruptions_allowed for each in budgets):
                now.append(pod)
            self._spent.update(filter(None, (*budgets, self._job_of(pod))))
        return tuple(now)

    def _budgets_of(self, pod: Pod) -> Iterator[DisruptionBudget]:
        return (each for each in self._budgets.get(pod.namespace, ()) if selects(each.selector, pod.labels))

    def _job_of(self, pod: Pod) -> JobRetries | None:
        return self._jobs.get((pod.namespace, pod.owner.name)) if pod.owner and pod.owner.kind == "Job" else None

    @cached_property
    def _budgets(self) -> Mapping[str, Sequence[DisruptionBudget]]:
        by_namespace = defaultdict(list)
        for budget in self._state.snapshot.budgets:
            by_namespace[budget.namespace].append(budget)
        return by_namespace

    @cached_property
    def _jobs(self) -> Mapping[tuple[str, str], JobRetries]:
        if any(api.resource == "jobs.batch" for api in self._state.snapshot.unavailable):
            return {}  # they may have used up their retries since they were last seen
        return {(job.namespace, job.name): job for job in self._state.snapshot.jobs}

    @cached_property
    def _terminating(self) -> Mapping[JobRetries | None, Sequence[Pod]]:
        by_job = defaultdict(list)
        for pod in self._state.snapshot.pods:
            if pod.deleting and not pod.finished:
                by_job[self._job_of(pod)].append(pod)
        return by_job


def _usable(machines: Collection[MachineState]) -> int:
    return len([machine for machine in machines if machine.usable_at])
