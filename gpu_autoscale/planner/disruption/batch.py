"""Which of a node group's due machines are removed together, now."""

from collections.abc import Mapping

from gpu_autoscale.model.machines import Removal
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.planner.disruption.gate import wrong_machine_could_go
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup

EVICTION_TIMEOUT = 60


def choose_batch(group: NodeGroup, judge: Judge, *, scaling_up: bool) -> Mapping[MachineState, Reason]:
    """Each with why it goes. Those that are due and must stay get that as their decision."""
    due = {each: reason for each in group.machines if (reason := judge.decision(each).due_because)}
    intent = group.spec.removal
    if not due or (intent and intent.lowered) or (scaling_up and not intent):
        return {}
    if intent and any(machine.name in intent.machines for machine in due):
        if not group.only_scales_to_zero:
            due = {machine: reason for machine, reason in due.items() if _belongs_with(intent, machine)}
        if any(each.pods_to_evict for each in due) and judge.deadlines.passed(intent.since + EVICTION_TIMEOUT):
            for machine in due:
                judge.give_up_evicting(machine)
            return {}
    if reason := wrong_machine_could_go(group, due):
        for machine in due:
            judge.keep(machine, reason)
        return {}
    return due


def _belongs_with(intent: Removal, machine: MachineState) -> bool:
    """A machine that falls due during a removal waits for the next, or a trickle of them would keep restarting it.

    One that the controller would pick anyway cannot wait.
    """
    return machine.name in intent.machines or machine.resource is None or machine.resource.goes_first
