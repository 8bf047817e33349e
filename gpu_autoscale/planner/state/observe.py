"""The first phase: sort a snapshot into pools, their node groups and their machines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields

from msgspec.structs import replace

from gpu_autoscale.model.machines import NODE_GROUP_KINDS, GroupRef, Machine, NodeGroupSpec, Stage
from gpu_autoscale.model.memory import NodeGroupMemory
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import BARE_METAL_READY_TIMEOUT, READY_TIMEOUT, Mode, Pool
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import NodeUnreachable
from gpu_autoscale.model.reasons.pools import (
    InvalidSpec,
    MachineSetMissing,
    MachineSetShared,
    ScaledByAnotherPool,
    UnreadableObject,
)
from gpu_autoscale.model.shapes import LearnedShape, Shape, ShapeOverride
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.shapes import accelerator_resources, has_accelerators, learn, shape_of
from gpu_autoscale.planner.state import (
    costs,
    group_backoff,
    health,
    karpenter,
    lifecycle,
    ownership,
    stage_times,
)
from gpu_autoscale.planner.state.cluster import ClusterObjects, ClusterState, MachineState, NodeGroup, PoolState
from gpu_autoscale.planner.state.group_window import with_window
from gpu_autoscale.planner.state.min_nodes import minimum_now
from gpu_autoscale.planner.state.templates import observe_template

MAX_FINISHED_PODS = 100  # for each node
_NO_MEMORY, _NO_OVERRIDE = NodeGroupMemory(), ShapeOverride()


def observe(snapshot: Snapshot, now: float) -> ClusterState:
    objects, deadlines = _index(snapshot, now), Deadlines(now)
    pools_by_group = _pools_by_group(snapshot.pools)
    groups = _observe_groups(objects, pools_by_group, deadlines)
    pools = _observe_pools(objects, groups, pools_by_group, deadlines)
    machines_by_node = {
        machine.node.name: machine for group in groups.values() for machine in group.machines if machine.node
    }
    totals = costs.totals(objects, groups.values(), machines_by_node)
    assessments = health.of_all_nodes(machines_by_node, objects, READY_TIMEOUT, deadlines)
    starting = karpenter.starting_nodes(objects, machines_by_node, READY_TIMEOUT, deadlines)
    return ClusterState(
        **{field.name: getattr(objects, field.name) for field in fields(objects)},
        pools=pools,
        groups=groups,
        machines_by_node=machines_by_node,
        expected_shapes={**_expected_shapes(groups.values()), **{name: each.shape for name, each in starting.items()}},
        starting_outside_groups=starting,
        unhealthy_nodes={name: each.health for name, each in assessments.items() if each.health},
        health_memory={name: each.memory for name, each in assessments.items()},
        stage_times=stage_times.just_finished(groups.values(), now),
        totals=totals,
        spend=costs.updated_spend(snapshot.memory.spend, totals, now),
        next_deadline=deadlines.earliest,
    )


def _index(snapshot: Snapshot, now: float) -> ClusterObjects:
    by_node: dict[str, list[Pod]] = defaultdict(list)
    finished: dict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        if pod.finished:
            finished[pod.node].append(pod)
        else:
            by_node[pod.node].append(pod)
    finished.pop("", None)
    unbound = by_node.pop("", [])
    bound = dict(by_node)
    is_accelerator = accelerator_resources(snapshot.pools, snapshot.node_groups)
    return ClusterObjects(
        snapshot=snapshot,
        now=now,
        nodes={node.name: node for node in snapshot.nodes},
        pods_by_node=bound,
        finished_pods_by_node={name: _latest(pods) for name, pods in finished.items()},
        unbound_pods=unbound,
        is_accelerator=is_accelerator,
        gpus_of=Fitter(snapshot, bound, is_accelerator).gpus_of,
    )


def _latest(finished: Sequence[Pod]) -> Sequence[Pod]:
    """A node that rejects a Deployment's pods collects thousands of them, and the last few say as much as all do."""
    if len(finished) <= MAX_FINISHED_PODS:
        return finished
    return sorted(finished, key=lambda pod: pod.failure.at if pod.failure else pod.started)[-MAX_FINISHED_PODS:]


def _pools_by_group(pools: Iterable[Pool]) -> dict[str, list[Pool]]:
    """Every pool that names each node group."""
    named_by: dict[str, list[Pool]] = {}
    for pool in sorted(pools, key=lambda pool: pool.name):
        for name in dict.fromkeys(pool.node_groups):
            named_by.setdefault(name, []).append(pool)
    return named_by


def _owner(pools: Sequence[Pool]) -> Pool | None:
    """Advice yields to a pool that acts. If two act, or two only advise, none gets the group."""
    acting = [pool for pool in pools if pool.mode is not Mode.ADVISE] or pools
    return acting[0] if len(acting) == 1 and not acting[0].invalid else None


def _observe_groups(
    objects: ClusterObjects, pools_by_group: Mapping[str, Sequence[Pool]], deadlines: Deadlines
) -> dict[str, NodeGroup]:
    machines_by_group: dict[str, list[Machine]] = defaultdict(list)
    for machine in objects.snapshot.machines:
        machines_by_group[machine.node_group].append(machine)
    groups = {}
    for group_spec in objects.snapshot.node_groups:
        pools, machines = pools_by_group.get(group_spec.name, ()), machines_by_group[group_spec.name]
        pool = _owner(pools)
        if pool or has_accelerators(group_spec) or _has_our_annotations(group_spec, machines):
            groups[group_spec.name] = _observe_group(group_spec, pool, machines, objects, deadlines)
    return groups


def _has_our_annotations(group_spec: NodeGroupSpec, machines: Sequence[Machine]) -> bool:
    """A node group that has left its pool is observed until what we wrote on it has been cleared."""
    if group_spec.removal or group_spec.resized:
        return True
    return any(machine.marked or machine.usable_at for machine in machines)


def _observe_group(
    group_spec: NodeGroupSpec,
    pool: Pool | None,
    machines: Sequence[Machine],
    objects: ClusterObjects,
    deadlines: Deadlines,
) -> NodeGroup:
    """Fill in the group part by part. Each part depends on those before it."""
    snapshot, now = objects.snapshot, objects.now
    group = _configured_group(group_spec, pool, machines, objects)
    group = _with_shape(group, group.previous.learned, snapshot)
    staged = lifecycle.observe_machines(group, machines, objects, deadlines)
    group = replace(group, machines=[health.with_health(each, group, objects, deadlines) for each in staged])
    learned = group.learned if objects.unknowns.gpu_settings_are_unknown else _learn_shape(group, snapshot)
    if learned is not group.learned:
        group = _with_shape(group, learned, snapshot)
    group = replace(
        group_backoff.with_backoffs(group, now, deadlines),
        usual_seconds=stage_times.usual_seconds(group, now),
        contest=ownership.count_reversals(group, now),
        template=observe_template(group, now),
    )
    reason = ownership.advice_only_reason(group, snapshot) or objects.unknowns.about_node_group(group_spec)
    group = group_backoff.with_failed_machines(replace(group, advice_only_reason=reason), deadlines)
    return with_window(group, deadlines)


def _configured_group(
    group_spec: NodeGroupSpec, pool: Pool | None, machines: Sequence[Machine], objects: ClusterObjects
) -> NodeGroup:
    """The group with its settings: the pool's, or else the defaults of its platform."""
    template = group_spec.template
    bare_metal = template.platform == "BareMetal"
    ready_timeout: float = BARE_METAL_READY_TIMEOUT if bare_metal else READY_TIMEOUT
    mode, price = Mode.ADVISE, None
    if pool:
        end = pool.limit_of(group_spec.name).end
        prepaid = template.prepaid and (end is None or objects.now < end)  # after that, instances run at full price
        # Giving back a physical host wipes its disks, and giving back prepaid capacity saves nothing.
        mode = pool.mode or (Mode.SCALE if template.virtual and not prepaid else Mode.GROW_ONLY)
        ready_timeout = pool.ready_timeout or ready_timeout
        price = 0 if prepaid else pool.price_of(group_spec.name)
    return NodeGroup(
        spec=group_spec,
        pool=pool,
        previous=objects.snapshot.memory.groups.get(group_spec.name, _NO_MEMORY),
        mode=mode,
        ready_timeout=ready_timeout,
        hourly_price=price,
        live_machines=len([machine for machine in machines if not machine.deleting]),
    )


def _with_shape(group: NodeGroup, learned: LearnedShape | None, snapshot: Snapshot) -> NodeGroup:
    found = shape_of(group.spec, group.pool.node if group.pool else _NO_OVERRIDE, learned, snapshot)
    if isinstance(found, Shape):
        return replace(group, learned=learned, shape=found, shape_problem=None)
    return replace(group, learned=learned, shape=None, shape_problem=found)


def _learn_shape(group: NodeGroup, snapshot: Snapshot) -> LearnedShape | None:
    examples = [
        (machine.resource, machine.node)
        for machine in group.machines
        if machine.in_service and machine.resource and machine.node and not group.has_labels_to_come(machine)
        if not (machine.health or machine.node.taken_out_by)
    ]
    return learn(group.spec, group.learned, examples, snapshot)


def _observe_pools(
    objects: ClusterObjects,
    groups: Mapping[str, NodeGroup],
    pools_by_group: Mapping[str, Sequence[Pool]],
    deadlines: Deadlines,
) -> dict[str, PoolState]:
    snapshot = objects.snapshot
    replicas = {group_spec.name: group_spec.replicas for group_spec in snapshot.node_groups}
    pools = {}
    for pool in sorted(snapshot.pools, key=lambda pool: pool.name):
        names = list(dict.fromkeys(pool.node_groups))
        own = [groups[name] for name in names if name in groups and groups[name].pool is pool]
        problems: list[Reason] = [InvalidSpec(pool.invalid)] if pool.invalid else []
        left_out = dict.fromkeys(names, problems[0]) if problems else {}
        for name in names:
            group, rivals = GroupRef(name, pool.group_kind), pools_by_group[name]
            owner = _owner(rivals)
            if owner and owner is not pool:
                problems.append(ScaledByAnotherPool(group, owner.name))
            elif len(rivals) > 1 and not owner:
                left_out[name] = MachineSetShared(group, tuple(each.name for each in rivals))
            elif name not in replicas:
                left_out[name] = _why_missing(group, snapshot)
        minimum = minimum_now(pool, own, objects.now, deadlines)
        machines = [machine for group in own for machine in group.machines]
        size = sum(replicas.get(name, _last_known_size(name, snapshot)) for name in names)
        pools[pool.name] = PoolState(
            spec=pool,
            groups=own,
            problems=list(dict.fromkeys((*problems, *left_out.values()))),
            left_out=left_out,
            replicas=size - sum(not each.counts for each in machines),
            broken=next(filter(None, (_why_broken(each) for each in machines)), None),
            min_nodes=minimum.nodes,
            window=minimum.window,
            next_window=minimum.next_window,
            too_many_unhealthy=health.too_many_unhealthy(pool.name, own),
        )
    return pools


def _why_broken(machine: MachineState) -> Reason | None:
    if machine.stage is Stage.DELETING or not machine.counts:
        return None
    if machine.node and machine.node.silent_since and not machine.failed_because:
        return NodeUnreachable(machine.node.name, machine.node.silent_since)
    return machine.failed_because


def _last_known_size(group: str, snapshot: Snapshot) -> int:
    """The machines of a node group that cannot be read still count towards its pool's maxNodes."""
    memory = snapshot.memory.groups.get(group)
    unreadable = any(each.kind in NODE_GROUP_KINDS and each.name == group for each in snapshot.unreadable)
    return len(memory.machines) if memory and unreadable else 0


def _why_missing(group: GroupRef, snapshot: Snapshot) -> Reason:
    for broken in snapshot.unreadable:
        if broken.kind in NODE_GROUP_KINDS and broken.name == group.name:
            return UnreadableObject(broken.kind, group.name, broken.error)
    return MachineSetMissing(group)


def _expected_shapes(groups: Iterable[NodeGroup]) -> dict[str, Shape]:
    """The one place that decides which nodes are modelled by their group's shape, and not by their Node object."""
    shapes = {}
    for group in groups:
        for machine in group.machines:
            if machine.node and group.shape and (machine.upcoming or _is_finishing(machine, group, group.shape)):
                shapes[machine.node.name] = group.shape
    return shapes


def _is_finishing(machine: MachineState, group: NodeGroup, shape: Shape) -> bool:
    """A new node that has the expected GPUs may still lack labels, or carry a startup taint."""
    node = machine.node
    if node is None or node.cordoned or machine.health or not machine.in_service or not group.is_new(machine):
        return False
    return all(node.allocatable.get(name, 0) == amount for name, amount in shape.accelerators.items())
