"""What consolidation would save in each pool, whether or not it is turned on.

It is no part of a plan, since only the plugin shows it and the scaler should not pay for it in every plan.
"""

from collections import Counter

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.disruption.methods import consolidation
from gpu_autoscale.planner.disruption.phase import Disruption, judge_unused_machines
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState


class NodeSaving(Frozen, frozen=True, kw_only=True):
    """A node whose pods fit on other busy nodes."""

    node: str
    gpus: int
    pods: int  # GPU pods
    hourly_price: float | None
    blocked_by: Reason | None  # what its pods' owners would have to change
    draining: bool
    due_at: float | None  # where consolidation is on
    postponed_by: Reason | None


def consolidation_savings(state: ClusterState, up: ScaleUp, down: Disruption) -> dict[str, list[NodeSaving]]:
    """By pool. The nodes could all be emptied together: no two count on the same room."""
    judge = Judge(state, up, Deadlines(state.now))
    judge_unused_machines(judge)
    found = [(pool, each) for pool in state.pools.values() for each in consolidation.candidates(pool, judge)]
    candidates = [(pool, machine) for pool, machine in found if not judge.gate.on_node(machine)]
    draining = {machine for _, machine in candidates if _is_draining(machine, down)}
    blockers = {each: None if each in draining else judge.objection_of_pods(each) for _, each in candidates}
    # The room goes first to the nodes that are being emptied, and then to those that could be as things stand.
    candidates.sort(key=lambda pair: (pair[1] not in draining, blockers[pair[1]] is not None))

    savings: dict[str, list[NodeSaving]] = {name: [] for name in state.pools}
    failed_searches: Counter[str] = Counter()
    for pool, machine in candidates:
        budget = judge.pools[pool.name]
        if budget.on_minimum([machine]) or judge.room.is_destination(machine):
            continue
        if failed_searches[pool.name] >= consolidation.MOST_FAILED_SEARCHES or judge.room.reserve(machine):
            failed_searches[pool.name] += 1
            continue
        budget.count_as_gone([machine])
        saving = NodeSaving(
            node=machine.node_name,
            gpus=machine.gpus,
            pods=len(machine.gpu_pods),
            hourly_price=state.group_of(machine).hourly_price,
            blocked_by=blockers[machine],
            draining=machine in draining,
            due_at=down.consolidation.due_at.get(machine),
            postponed_by=down.consolidation.postponed.get(machine),
        )
        savings[pool.name].append(saving)
    return savings


def _is_draining(machine: MachineState, down: Disruption) -> bool:
    """A plan that nobody carries out, such as the advisor's, drains nothing."""
    return machine.has_removal_taint and down.decision(machine).draining_because is not None
