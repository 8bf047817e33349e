"""Turns proposals into one decision for each machine, by asking the gate, the budgets and the room."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import GrowOnly, HeldByVolume, KeptForMinimum, RunsGpuWork, ScaleDownDisabled
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption.budget import PoolBudget, WorkloadBudget
from gpu_autoscale.planner.disruption.decision import IN_USE, REMOVAL_WAIT, Decision, Proposal
from gpu_autoscale.planner.disruption.gate import Gate, whole_group_must_go
from gpu_autoscale.planner.disruption.room import Room
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState


class Judge:
    def __init__(self, state: ClusterState, up: ScaleUp, deadlines: Deadlines) -> None:
        self.state, self.up, self.deadlines = state, up, deadlines
        self.gate, self.room = Gate(state, up, deadlines), Room(state, up, self._stays_anyway, deadlines)
        self.workloads = WorkloadBudget(state, deadlines)
        self.pools = {name: PoolBudget(pool, state, up, deadlines) for name, pool in state.pools.items()}
        self.decisions: dict[MachineState, Decision] = {}

    def decision(self, machine: MachineState) -> Decision:
        return self.decisions.get(machine, IN_USE)

    def objection(self, machine: MachineState, *, replaced: bool = False) -> Reason | None:
        """Why the machine may not go. If it may, its pods have room elsewhere from now on."""
        if machine.gpu_pods:
            return RunsGpuWork(machine.gpu_pods[0].key)
        return (
            self.gate.on_node(machine, replaced=replaced)
            or self.objection_of_pods(machine)
            or self.room.reserve(machine)
        )

    def objection_of_pods(self, machine: MachineState) -> Reason | None:
        workloads = self.workloads
        return self.gate.on_pods(machine) or workloads.on_jobs(machine) or workloads.on_disruption_budgets(machine)

    def consider(self, proposal: Proposal) -> None:
        """Of several proposals for one machine, the one that removes it soonest wins."""
        undecided = [each for each in proposal.machines if not self._is_leaving(each)]
        if vetoes := self._vetoes(proposal) if undecided else None:
            for machine in undecided:
                if self.decision(machine).remove_at is None:
                    self.keep(machine, vetoes[machine])
            return
        budget = self.pools[self.state.group_of(next(iter(proposal.machines))).pool_name]
        if not proposal.replaced:
            budget.count_as_gone(proposal.machines)
        for machine in undecided:
            earlier = self.decision(machine)
            remove_at = min(filter(None, (proposal.at, earlier.remove_at)), default=None)
            self.decisions[machine] = Decision(idle_since=earlier.idle_since, remove_at=remove_at)
            is_due = proposal.at is None or self.deadlines.passed(proposal.at)
            if is_due and proposal.one_at_a_time:
                budget.take_turn(machine)
                is_due = machine.has_removal_taint or not budget.on_turn(machine)
            if is_due:
                self.remove(machine, proposal.machines[machine])

    def keep(self, machine: MachineState, because: Reason) -> None:
        self.decisions[machine] = Decision(idle_since=self.decision(machine).idle_since, blocked_by=because)

    def remove(self, machine: MachineState, because: Reason) -> None:
        """Where a PodDisruptionBudget lets only some of its pods go at once, it is drained first."""
        decision, evictable = self.decision(machine), self.workloads.spend(machine.pods_to_evict)
        if len(evictable) == len(machine.pods_to_evict):
            self.decisions[machine] = replace(decision, due_because=because)
            return
        if machine.has_removal_taint and not self.workloads.has_time_to_drain(machine):
            self.give_up_evicting(machine)
            return
        settled = machine.has_removal_taint and self.deadlines.passed(machine.tainted_since + REMOVAL_WAIT)
        self.decisions[machine] = replace(decision, draining_because=because, evict=evictable if settled else ())

    def give_up_evicting(self, machine: MachineState) -> None:
        """Its idle clock starts again, and so there is another attempt later."""
        idle_since = self.decision(machine).idle_since and self.state.now
        self.decisions[machine] = Decision(idle_since=idle_since, eviction_failed=True)
        self.deadlines.plan_again_at_once()

    def _stays_anyway(self, machine: MachineState) -> bool:
        for_good = KeptForMinimum | GrowOnly | ScaleDownDisabled | HeldByVolume
        return machine in self.up.reserved_for or isinstance(self.decision(machine).blocked_by, for_good)

    def _is_leaving(self, machine: MachineState) -> bool:
        decision = self.decision(machine)
        return bool(decision.due_because or decision.draining_because)

    def _vetoes(self, proposal: Proposal) -> Mapping[MachineState, Reason]:
        """One for each of the machines, or none."""
        together = proposal.machines
        group = self.state.group_of(next(iter(together)))
        own = {each: veto for each in together if (veto := self.objection(each, replaced=proposal.replaced))}
        shared = None
        if proposal.at is not None and not any(each.failed_because for each in together):
            shared = (
                whole_group_must_go(group, together.keys() - own.keys())
                or (None if proposal.replaced else self.pools[group.pool_name].on_minimum(together))
                or self.gate.on_new_pod(together, proposal.at)
            )
        if not (own or shared):
            return {}
        for machine in together:
            if self.decision(machine).remove_at is None:
                self.room.release(machine)
        return {each: own.get(each) or shared or next(iter(own.values())) for each in together}
