"""Which of a pool's machines should go: those that failed, and those that have been idle for too long."""

from collections.abc import Mapping, Sequence

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason, machines
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.scale_down.blockers import Blockers
from gpu_autoscale.planner.scale_down.status import RemovalStatus
from gpu_autoscale.planner.scale_up.demand import NEW_POD_TIMEOUT
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import FOR_GANG, LOST, ClusterState, MachineState, NodeGroup, PoolState
from gpu_autoscale.planner.state.costs import node_costs

# A node group remakes a lost node by itself. The pods that were on it have this long to come back and claim it.
LOST_NODE_TIMEOUT = 60


def failed_machines(pool: PoolState, blockers: Blockers) -> dict[MachineState, RemovalStatus]:
    statuses = {}
    for group in pool.groups:
        for machine in group.machines:
            if machine.failed_because is None or machine.stage is Stage.DELETING:
                continue
            blocker = blockers.why_it_stays(machine)
            # Even a pool that only grows clears away what never became a node.
            if blocker is None and machine.node and group.mode is Mode.GROW_ONLY:
                blocker = machines.GrowOnly()
            if blocker:
                statuses[machine] = RemovalStatus(blocked_by=blocker)
            else:
                statuses[machine] = RemovalStatus(due_because=machine.failed_because)
    return statuses


def idle_machines(
    pool: PoolState, state: ClusterState, up: ScaleUp, blockers: Blockers, deadlines: Deadlines
) -> dict[MachineState, RemovalStatus]:
    present = [machine for machine in pool.machines if machine.in_service or machine.upcoming]
    unused = [machine for machine in present if _is_unused(machine, up)]
    if not unused:
        return {}
    statuses = {
        machine: RemovalStatus(blocked_by=machines.Reserved(up.reserved_for[machine]))
        for machine in unused
        if machine in up.reserved_for
    }
    idle_since = {machine: _idle_since(machine, pool, state) for machine in unused if machine not in statuses}

    # A usable node is not given up for one that is still on its way, unless something is waiting for that one.
    above_minimum = len(present) - pool.min_nodes
    warm_above_minimum = len([each for each in present if each.usable_at or each in up.reserved_for]) - pool.min_nodes
    for together in _removed_together(_in_order_of_removal(idle_since, pool, state), state):
        group, warm = state.group_of(together[0]), len([machine for machine in together if machine.usable_at])
        blocked = _why_they_stay(together, group, blockers)
        if not blocked and (len(together) > above_minimum or warm > max(warm_above_minimum, 0)):
            blocked = dict.fromkeys(together, machines.KeptForMinimum(pool.min_nodes, pool.window))
        if blocked:
            statuses |= {
                each: RemovalStatus(idle_since=idle_since[each], blocked_by=blocked[each]) for each in together
            }
            continue
        above_minimum -= len(together)
        warm_above_minimum -= warm
        timeouts = {machine: _idle_timeout(machine, group, pool, up) for machine in together}
        remove_at = max((idle_since[machine] or state.now) + timeout for machine, (timeout, _) in timeouts.items())
        new_pod = next((up.may_be_bound_to[machine] for machine in together if machine in up.may_be_bound_to), None)
        if new_pod and remove_at <= state.now < remove_at + NEW_POD_TIMEOUT:
            # The idle clock runs on, or a stream of pods that no scheduler looks at would keep the node for ever.
            deadlines.add(remove_at + NEW_POD_TIMEOUT)
            reserved = machines.Reserved(new_pod)
            statuses |= {each: RemovalStatus(idle_since=idle_since[each], blocked_by=reserved) for each in together}
            continue
        deadlines.add(remove_at)
        for machine, (_, reason) in timeouts.items():
            due_because = reason if state.now >= remove_at else None
            statuses[machine] = RemovalStatus(
                idle_since=idle_since[machine], remove_at=remove_at, due_because=due_because
            )
    return statuses


def _removed_together(idle: Sequence[MachineState], state: ClusterState) -> list[list[MachineState]]:
    """Each machine alone, except that those of a group which only scales to zero go all at once or not at all."""
    units: dict[MachineState | str, list[MachineState]] = {}
    for machine in idle:
        key = machine.group_name if state.group_of(machine).only_scales_to_zero else machine
        units.setdefault(key, []).append(machine)
    return list(units.values())


def _why_they_stay(
    together: Sequence[MachineState], group: NodeGroup, blockers: Blockers
) -> dict[MachineState, Reason]:
    """A reason for each of the machines, or for none."""
    if group.mode is Mode.GROW_ONLY:
        return dict.fromkeys(together, machines.GrowOnly())
    own = {machine: reason for machine in together if (reason := blockers.why_it_stays(machine))}
    staying = list(own)
    if group.only_scales_to_zero:
        staying += [each for each in group.machines if each not in together and (each.in_service or each.upcoming)]
    if not staying:
        return {}
    held = machines.OnlyScalesToZero(group.ref, staying[0].node_name or staying[0].name)
    return {machine: own.get(machine, held) for machine in together}


def outdated_machines(up: ScaleUp, statuses: Mapping[MachineState, RemovalStatus]) -> dict[MachineState, RemovalStatus]:
    """Those that make way for a waiting pod go at once, whatever the idle timeout and the pool's minimum say."""
    return {
        machine: RemovalStatus(idle_since=statuses[machine].idle_since, due_because=reason)
        for machine, reason in up.outdated_in_the_way.items()
    }


def _is_unused(machine: MachineState, up: ScaleUp) -> bool:
    """A machine that someone else asked for may finish booting before it counts as idle."""
    if machine.gpu_pods:
        return False
    if machine.stage is Stage.DEGRADED:  # it has a deadline of its own, unless it is known to be unhealthy
        return machine.health is not None and machine.health.replace_at is not None
    return machine.in_service or bool(up.bought_for(machine))


def _idle_since(machine: MachineState, pool: PoolState, state: ClusterState) -> float | None:
    """None while the node is cordoned or being updated. The clock starts again afterwards."""
    if machine.node and (machine.node.cordoned or machine.node.updating):
        return None
    if machine.previous and machine.previous.idle_since is not None:
        return machine.previous.idle_since
    if _is_being_removed(machine, state.group_of(machine)):  # the last leader's clock had run out
        return state.now - pool.spec.idle_timeout
    return state.now


def _idle_timeout(machine: MachineState, group: NodeGroup, pool: PoolState, up: ScaleUp) -> tuple[float, Reason]:
    """How long the machine may be idle, and the reason to give when that time is up."""
    timeout, name = pool.spec.idle_timeout, machine.node.name if machine.node else machine.name
    bought_for = up.bought_for(machine)
    if bought_for == FOR_GANG and group.backoff:  # the gang has moved to another group, and needs room under maxNodes
        return 0, machines.NoLongerNeeded(name)
    if machine.in_service:
        return timeout, machines.IdleTooLong(name, timeout)
    if bought_for == LOST:
        return min(timeout, LOST_NODE_TIMEOUT), machines.NoLongerNeeded(name)
    return timeout, machines.NoLongerNeeded(name)


def _in_order_of_removal(
    idle_since: dict[MachineState, float | None], pool: PoolState, state: ClusterState
) -> Sequence[MachineState]:
    """The pool's minimum keeps the last of these."""
    costs = node_costs(pool.groups)
    dearest_first = sorted(costs, key=costs.__getitem__, reverse=True)

    def order(machine: MachineState) -> tuple[bool, bool, bool, bool, bool, int, float]:
        deleted_first_anyway = machine.resource is not None and machine.resource.goes_first
        return (
            not _is_being_removed(machine, state.group_of(machine)),
            machine.health is None,
            machine.in_service,  # those still on their way first
            not deleted_first_anyway,
            not state.group_of(machine).is_outdated(machine),
            dearest_first.index(machine.group_name) if pool.min_nodes else 0,
            idle_since[machine] or 0,  # the longest idle first
        )

    return sorted(idle_since, key=order)


def _is_being_removed(machine: MachineState, group: NodeGroup) -> bool:
    intent = group.spec.removal
    return intent is not None and not intent.lowered and machine.name in intent.machines
