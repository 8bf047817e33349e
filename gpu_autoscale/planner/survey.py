"""Sort a snapshot into pools, their MachineSets and their machines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpu_autoscale.model.machines import Machine, MachineSet
from gpu_autoscale.model.memory import SetMemory
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Mode, Pool
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pools import InvalidSpec, MachineSetMissing, MachineSetShared, UnreadableObject
from gpu_autoscale.model.shapes import Shape, ShapeOverride
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner import authority, backoff, stages
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.fleet import Clock, Fleet, Group, PoolState
from gpu_autoscale.planner.schedule import floor_of
from gpu_autoscale.planner.shapes import accelerator_resources, has_accelerators, learn, shape_of

READY_TIMEOUT, BARE_METAL_READY_TIMEOUT = 20 * 60, 60 * 60
_NO_MEMORY, _NO_OVERRIDE = SetMemory(), ShapeOverride()


def survey(snapshot: Snapshot, now: float) -> Fleet:
    fleet = _index(snapshot, now)
    fleet.unmarked_at.update(snapshot.memory.scratch.unmarked_at)
    owners = _add_pools(fleet)
    machines: dict[str, list[Machine]] = defaultdict(list)
    for machine in snapshot.machines:
        machines[machine.machine_set].append(machine)
    for machine_set in snapshot.machine_sets:
        pool, own = owners.get(machine_set.name), machines[machine_set.name]
        if pool or has_accelerators(machine_set) or _bears_our_marks(machine_set, own):
            _add_group(fleet, _new_group(machine_set, pool, snapshot), own)
    for state in fleet.pools.values():
        state.groups.sort(key=lambda group: state.pool.machine_sets.index(group.name))
        state.floor = floor_of(state, fleet.clock)
    return fleet


def _index(snapshot: Snapshot, now: float) -> Fleet:
    by_node: dict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        if not pod.finished:
            by_node[pod.node].append(pod)
    unbound, bound = by_node.pop("", []), dict(by_node)
    is_accelerator = accelerator_resources(snapshot.pools, snapshot.machine_sets)
    nodes = {node.name: node for node in snapshot.nodes}
    return Fleet(snapshot, Clock(now), is_accelerator, Fitter(snapshot, bound, is_accelerator), nodes, bound, unbound)


def _add_pools(fleet: Fleet) -> dict[str, Pool]:
    """Returns the pool of each MachineSet that exactly one sound pool names."""
    snapshot = fleet.snapshot
    replicas = {machine_set.name: machine_set.replicas for machine_set in snapshot.machine_sets}
    named_by: dict[str, list[Pool]] = defaultdict(list)
    for pool in sorted(snapshot.pools, key=lambda pool: pool.name):
        names = dict.fromkeys(pool.machine_sets)
        problems: list[Reason] = [InvalidSpec(pool.invalid)] if pool.invalid else []
        fleet.pools[pool.name] = PoolState(pool, [], problems, sum(replicas.get(name, 0) for name in names))
        for name in names:
            named_by[name].append(pool)
    for name, pools in named_by.items():
        if problem := _naming_problem(name, pools, replicas, snapshot):
            for pool in pools:
                fleet.pools[pool.name].problems.append(problem)
    return {name: pools[0] for name, pools in named_by.items() if len(pools) == 1 and not pools[0].invalid}


def _naming_problem(name: str, pools: Sequence[Pool], known: Mapping[str, int], snapshot: Snapshot) -> Reason | None:
    if len(pools) > 1:
        return MachineSetShared(name, tuple(pool.name for pool in pools))
    if name in known:
        return None
    if any(broken.kind == "MachineSet" and broken.name == name for broken in snapshot.unreadable):
        return UnreadableObject("MachineSet", name)
    return MachineSetMissing(name)


def _bears_our_marks(machine_set: MachineSet, machines: Sequence[Machine]) -> bool:
    return bool(machine_set.removal or machine_set.resized) or any(each.marked or each.usable_at for each in machines)


def _new_group(machine_set: MachineSet, pool: Pool | None, snapshot: Snapshot) -> Group:
    template, memory = machine_set.template, snapshot.memory.sets.get(machine_set.name, _NO_MEMORY)
    bare_metal = template.platform == "BareMetal"
    # Giving back a bare-metal host wipes its disks, and giving back prepaid capacity saves nothing.
    mode = Mode.GROW_ONLY if bare_metal or template.prepaid else Mode.SCALE
    ready_timeout = BARE_METAL_READY_TIMEOUT if bare_metal else READY_TIMEOUT
    if pool is None:
        return Group(machine_set, None, memory, Mode.ADVISE, ready_timeout, None)
    price = pool.hourly_prices.get(machine_set.name, 0 if template.prepaid else pool.hourly_price)
    return Group(machine_set, pool, memory, pool.mode or mode, pool.ready_timeout or ready_timeout, price)


def _add_group(fleet: Fleet, group: Group, machines: Sequence[Machine]) -> None:
    fleet.groups.append(group)
    if group.pool:
        fleet.pools[group.pool.name].groups.append(group)
    group.learned = group.before.learned
    _work_out_shape(group, fleet.snapshot)
    stages.add_members(fleet, group, machines)
    learned = learn(group.machine_set, group.learned, list(_finished_nodes(group, fleet.clock)), fleet.snapshot)
    if learned is not group.learned:
        group.learned = learned
        _work_out_shape(group, fleet.snapshot)
    group.backoff = backoff.update(group, fleet.clock)
    group.contest = authority.count_reversals(group, fleet.clock.now)
    group.advised_because = authority.restraint(group, fleet.snapshot)


def _finished_nodes(group: Group, clock: Clock) -> Iterator[tuple[Machine, Node]]:
    for member in group.members:
        if member.in_service and member.machine and member.node and not member.has_labels_to_come(clock):
            yield member.machine, member.node


def _work_out_shape(group: Group, snapshot: Snapshot) -> None:
    found = shape_of(group.machine_set, group.pool.node if group.pool else _NO_OVERRIDE, group.learned, snapshot)
    group.shape, group.shape_problem = (found, None) if isinstance(found, Shape) else (None, found)
