"""Machines that have run no GPU work for the pool's idleTimeout."""

from collections.abc import Iterator, Sequence

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import IdleTooLong, NoLongerNeeded
from gpu_autoscale.planner.disruption.decision import Decision, Proposal
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import FOR_GANG, LOST, MachineState, NodeGroup, PoolState
from gpu_autoscale.planner.state.costs import node_costs

# A node group remakes a lost node by itself. The pods that were on it have this long to come back and claim it.
LOST_NODE_TIMEOUT = 60


def run_clocks(pool: PoolState, judge: Judge) -> None:
    """Notes since when each unused machine has been idle. The methods go by that."""
    for group in pool.groups:
        for machine in group.machines:
            if _is_unused(machine, judge.up):
                reserved = machine in judge.up.reserved_for
                since = None if reserved else _idle_since(machine, group, pool, judge.state.now)
                judge.decisions[machine] = Decision(idle_since=since)


def proposals(pool: PoolState, judge: Judge) -> Iterator[Proposal]:
    """Each machine alone, except that those of a group which only scales to zero go all at once or not at all."""
    state, up = judge.state, judge.up
    units: dict[MachineState | str, list[MachineState]] = {}
    for machine in _in_order_of_removal([each for each in pool.machines if _is_unused(each, up)], pool, judge):
        alone = machine in up.reserved_for or not state.group_of(machine).only_scales_to_zero
        units.setdefault(machine if alone else machine.group_name, []).append(machine)
    for together in units.values():
        timeouts = {each: _idle_timeout(each, state.group_of(each), pool, up) for each in together}
        at = max((judge.decision(each).idle_since or state.now) + timeout for each, (timeout, _) in timeouts.items())
        yield Proposal(machines={each: reason for each, (_, reason) in timeouts.items()}, at=at)


def _is_unused(machine: MachineState, up: ScaleUp) -> bool:
    """A machine that someone else asked for may finish booting before it counts as idle."""
    if machine.gpu_pods or not (machine.in_service or machine.upcoming):
        return False
    if machine.stage is Stage.DEGRADED:  # it has a deadline of its own, unless it is known to be unhealthy
        return machine.health is not None and machine.health.replace_at is not None
    return machine.in_service or bool(up.bought_for(machine))


def _idle_since(machine: MachineState, group: NodeGroup, pool: PoolState, now: float) -> float | None:
    """None while the node is cordoned or being updated. The clock starts again afterwards."""
    if machine.node and (machine.node.cordoned or machine.node.updating):
        return None
    if machine.previous and machine.previous.idle_since is not None:
        return machine.previous.idle_since
    if _is_being_removed(machine, group):  # the last leader's clock had run out
        return now - pool.spec.idle_timeout
    return now


def _idle_timeout(machine: MachineState, group: NodeGroup, pool: PoolState, up: ScaleUp) -> tuple[float, Reason]:
    """How long the machine may be idle, and the reason to give when that time is up."""
    timeout, name = pool.spec.idle_timeout, machine.node.name if machine.node else machine.name
    bought_for = up.bought_for(machine)
    if bought_for == FOR_GANG and group.backoff:  # the gang has moved to another group, and needs room under maxNodes
        return 0, NoLongerNeeded(name)
    if machine.in_service:
        return timeout, IdleTooLong(name, timeout)
    return min(timeout, LOST_NODE_TIMEOUT) if bought_for == LOST else timeout, NoLongerNeeded(name)


def _in_order_of_removal(unused: Sequence[MachineState], pool: PoolState, judge: Judge) -> Sequence[MachineState]:
    """The pool's minimum keeps the last of these."""
    costs = node_costs(pool.groups) if unused and pool.min_nodes else {}
    dearest_first = {name: place for place, name in enumerate(sorted(costs, key=costs.__getitem__, reverse=True))}

    def order(machine: MachineState) -> tuple[bool, bool, bool, bool, bool, int, float]:
        group = judge.state.group_of(machine)
        deleted_first_anyway = machine.resource is not None and machine.resource.goes_first
        return (
            not (machine.has_removal_taint or _is_being_removed(machine, group)),
            machine.health is None,
            machine.in_service,  # those still on their way first
            not deleted_first_anyway,
            not group.is_outdated(machine),
            dearest_first.get(group.name, 0),
            judge.decision(machine).idle_since or 0,  # the longest idle first
        )

    return sorted(unused, key=order)


def _is_being_removed(machine: MachineState, group: NodeGroup) -> bool:
    intent = group.spec.removal
    return intent is not None and not intent.lowered and machine.name in intent.machines
