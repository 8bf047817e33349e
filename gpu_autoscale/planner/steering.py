"""The last phase: steer new pods to the nodes that will stay anyway, so that the others drain by themselves.

The scheduler counts a node's PreferNoSchedule taints, and weighs the count three times as much as free CPU and
memory. So a pool's nodes are ranked, and each gets a grade: from none to three such taints. With more, the step from
one grade to the next would no longer outweigh the scheduler's wish to spread pods.

The count is weighed against the highest among the nodes that fit. So one taint against none outweighs a pod's own
request to be spread, and two against one does not. That is why the best node has one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from gpu_autoscale.model.actions import SetTaints
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import DOMAIN, ENDING_TAINT, UNHEALTHY_TAINT, Node, Taint
from gpu_autoscale.model.plan import Step
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import node_matches, tolerates
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, PoolState
from gpu_autoscale.planner.state.costs import node_costs

STEERING = tuple(Taint(f"{DOMAIN}/draining-{grade}", effect="PreferNoSchedule") for grade in (1, 2, 3))
_STEERING_KEYS = frozenset(taint.key for taint in STEERING)
HYSTERESIS = 1.25  # to avoid flapping, nodes one grade apart swap ranks only when their load differs by 25%
CHANGES_PER_IDLE_TIMEOUT = 4
WRITES_PER_PLAN = 20  # so that a large pool's taints never hold up a scale-up
AGE_UNIT, AGE_POWER = 600, 0.25  # a job that has run for a day counts about 3.5 times as much as a new one


@dataclass(frozen=True, slots=True)
class Steering:
    steps: Sequence[Step]
    steered_at: Mapping[str, float]  # when each pool's grades last changed
    next_deadline: float | None


def steer(state: ClusterState, removals: Sequence[Step]) -> Steering:
    """Also taints a node that rejects its pods, and lifts our taints from nodes that no longer need them."""
    deadlines = Deadlines(state.now)
    steered_at = {name: at for name, at in state.snapshot.memory.scratch.steered_at.items() if name in state.pools}
    grades: dict[str, int] = {}
    regraded, spread = [], cache(partial(_spread_workloads, state))
    for pool in state.pools.values():
        nodes = _steered_nodes(pool)
        ending = {nodes.pop(each).name: len(STEERING) for each in list(nodes) if _is_ending(each, state)}
        current = {node.name: _grade(node) if _may_drain(machine, state) else 0 for machine, node in nodes.items()}
        due_at = steered_at.get(pool.name, 0) + pool.spec.idle_timeout / CHANGES_PER_IDLE_TIMEOUT
        to_replace = _outdated_to_drain(nodes, state) | _unhealthy_to_drain(nodes, state)
        others = {machine: node for machine, node in nodes.items() if machine not in to_replace}
        whole_groups = any(group.only_scales_to_zero for group in pool.groups)
        wanted = _grades_by_group(others, pool, state) if whole_groups else _wanted_grades(others, pool, state)
        wanted |= {machine.node_name: len(STEERING) for machine in to_replace}
        wanted = _open_to_replicas(wanted, spread, state)
        if wanted != current and not deadlines.passed(due_at):
            wanted = _open_to_replicas(current, spread, state)
        elif wanted != current:
            regraded.append(pool.name)
        grades |= wanted | ending
    writes = list(_taint_writes(grades, state, removals))
    if len(writes) <= WRITES_PER_PLAN:  # otherwise the pool stays due, and the next plan goes on
        steered_at |= dict.fromkeys(regraded, state.now)
    return Steering([Step((write,)) for write in writes[:WRITES_PER_PLAN]], steered_at, deadlines.earliest)


def _steered_nodes(pool: PoolState) -> dict[MachineState, Node]:
    """The nodes that take new pods."""
    if not pool.spec.steer:
        return {}
    nodes = {}
    for machine in pool.machines:
        node = machine.node
        if node and machine.in_service and not (node.cordoned or node.updating or machine.has_removal_taint):
            nodes[machine] = node
    return nodes


def _is_ending(machine: MachineState, state: ClusterState) -> bool:
    """In GrowOnly too, because it is not we who will remove the node."""
    group = state.group_of(machine)
    return group.writable and group.ending is not None


def _may_drain(machine: MachineState, state: ClusterState) -> bool:
    """Whether we could remove it, were it empty."""
    group = state.group_of(machine)
    if not (group.writable and group.mode is Mode.SCALE and machine.node) or machine.node.scale_down_disabled:
        return False
    return not any(state.local_volumes.on(machine.node.name, machine.node.labels))


def _outdated_to_drain(nodes: Mapping[MachineState, Node], state: ClusterState) -> set[MachineState]:
    """An outdated node is replaced only once it is idle, so it gets new pods last, if there is a current one."""
    outdated = {machine for machine in nodes if state.group_of(machine).is_outdated(machine)}
    if len(outdated) == len(nodes):
        return set()
    return {machine for machine in outdated if _may_drain(machine, state)}


def _unhealthy_to_drain(nodes: Mapping[MachineState, Node], state: ClusterState) -> set[MachineState]:
    return {each for each in nodes if each.health and not each.health.out_of_service and _may_drain(each, state)}


def _grade(node: Node) -> int:
    return len([taint for taint in node.taints if taint.key in _STEERING_KEYS])


def _wanted_grades(nodes: Mapping[MachineState, Node], pool: PoolState, state: ClusterState) -> dict[str, int]:
    """Nodes that cannot go get no taint, those that make up the minimum one, and empty ones the most.

    The busy nodes with room share the grades evenly. A full node takes no pod whatever its grade, so it keeps the one
    that it has, which saves a write each time that it fills up.
    """
    grades = {node.name: 0 for node in nodes.values()}
    removable = [machine for machine in nodes if _may_drain(machine, state)]
    minimum = 0 if pool.spec.spare_slots else pool.min_nodes  # a slot stays free only while pods go elsewhere
    if len(nodes) <= max(minimum, 1):
        return grades
    with_room = [machine for machine in removable if machine.gpus_used < machine.gpus]
    for machine in removable:
        if machine.gpus_used >= machine.gpus:
            grades[nodes[machine].name] = _grade(nodes[machine])

    ranked = _best_kept_first(with_room, nodes, pool, state)
    kept = max(max(minimum, 1) - (len(nodes) - len(ranked)), 0)
    empty = [machine for machine in ranked[kept:] if not machine.gpu_pods]
    others = ranked[:kept] + [machine for machine in ranked[kept:] if machine.gpu_pods]
    steps = len(STEERING) - 1 if empty else len(STEERING)
    for place, machine in enumerate(others):
        grades[machine.node_name] = 1 if place < kept else 1 + min(place, place * steps // len(others))
    return grades | {machine.node_name: len(STEERING) for machine in empty}


def _spread_workloads(state: ClusterState) -> list[list[Pod]]:
    """The running GPU pods of each workload that asks to be spread."""
    by_workload = defaultdict(list)
    for pods in state.pods_by_node.values():
        for pod in pods:
            if pod.prefers_spread and not pod.deleting and pod.node in state.nodes and state.gpus_of(pod):
                by_workload[pod.namespace, pod.owner].append(pod)
    return list(by_workload.values())


def _open_to_replicas(
    grades: dict[str, int], spread: Callable[[], Sequence[Sequence[Pod]]], state: ClusterState
) -> dict[str, int]:
    """Lowers one busy node's grade, where it would otherwise lose a workload's next replica to a node that has one."""
    busy = [m for name in sorted(grades, key=grades.__getitem__) if (m := state.machines_by_node[name]).gpu_pods]
    with_room = [machine for machine in busy if machine.gpus_used < machine.gpus]
    grades = dict(grades)
    for replicas in spread() if any(grades[machine.node_name] for machine in with_room) else ():
        pod, hosts = replicas[0], {each.node for each in replicas}
        open_hosts = (name for name in hosts if _has_room(pod, name, state))
        best_host = min((grades.get(name, _grade(state.nodes[name])) for name in open_hosts), default=len(STEERING))
        others = (machine.node_name for machine in with_room if machine.node_name not in hosts)
        if best_host < 2 and (other := next((name for name in others if _has_room(pod, name, state)), None)):
            grades[other] = min(grades[other], 2 * best_host)
    return grades


def _has_room(pod: Pod, name: str, state: ClusterState) -> bool:
    node, requested = state.nodes[name], [each.needs.requests for each in (pod, *state.pods_by_node.get(name, ()))]
    if not node_matches(pod.needs, node.labels, name) or not all(
        tolerates(pod.needs.tolerations, t) for t in node.taints
    ):
        return False
    return all(sum(each.get(key, 0) for each in requested) <= node.allocatable.get(key, 0) for key in requested[0])


def _grades_by_group(nodes: Mapping[MachineState, Node], pool: PoolState, state: ClusterState) -> dict[str, int]:
    """Node groups that only scale to zero drain as wholes: all of a group's nodes get one grade."""
    by_group: dict[str, list[MachineState]] = {}
    for machine in nodes:
        by_group.setdefault(machine.group_name, []).append(machine)

    def order(machines: Sequence[MachineState]) -> tuple[bool, float, int]:
        grade = min(_grade(nodes[machine]) for machine in machines)
        load = sum(machine.gpus_used for machine in machines)
        return all(_may_drain(machine, state) for machine in machines), -load / HYSTERESIS**grade, grade

    grades: dict[str, int] = {}
    draining = []
    for machines in sorted(by_group.values(), key=order):
        may_drain = all(_may_drain(machine, state) for machine in machines)
        if len(grades) < max(pool.min_nodes, 1) or not may_drain:
            grades |= {machine.node_name: int(may_drain) for machine in machines}
        else:
            draining.append(machines)
    for place, machines in enumerate(draining, 1):
        grades |= {machine.node_name: 2 if place <= (len(draining) + 1) // 2 else 3 for machine in machines}
    return grades if draining else dict.fromkeys(grades, 0)


def _best_kept_first(
    machines: Sequence[MachineState], nodes: Mapping[MachineState, Node], pool: PoolState, state: ClusterState
) -> list[MachineState]:
    """The most GPUs at work, on the oldest jobs, at the lowest price for a GPU."""
    # Ages are taken when the latest job started, and not now, so that a quiet pool's ranking never drifts.
    latest = max((_started(pod) for machine in machines for pod in machine.gpu_pods), default=0)
    costs = node_costs(pool.groups)

    def order(machine: MachineState) -> tuple[float, float, int, float, str]:
        load = sum(
            state.gpus_of(pod) * (1 + (latest - _started(pod)) / AGE_UNIT) ** AGE_POWER for pod in machine.gpu_pods
        )
        shape, grade = state.group_of(machine).shape, _grade(nodes[machine])
        price = costs[machine.group_name].price / shape.gpus if shape and shape.gpus else 1
        weighted_load = load / HYSTERESIS**grade
        load_for_money = weighted_load / price if price else math.inf  # prepaid nodes cost nothing to keep
        return -load_for_money, -weighted_load, grade, machine.usable_at, machine.name

    return sorted(machines, key=order)


def _started(pod: Pod) -> float:
    return pod.started or pod.created


def _needs_unhealthy_taint(node: Node, state: ClusterState) -> bool:
    if node.name not in state.unhealthy_nodes or not state.unhealthy_nodes[node.name].needs_taint:
        return False
    machine = state.machines_by_node.get(node.name)
    return machine is not None and state.group_of(machine).writable


def _taint_writes(grades: Mapping[str, int], state: ClusterState, removals: Sequence[Step]) -> Iterator[SetTaints]:
    # A second write to one node would fail on its resourceVersion.
    written = {action.node for step in removals for action in step.actions if isinstance(action, SetTaints)}
    for node in state.nodes.values():
        wanted = STEERING[: grades.get(node.name, 0)]
        if _needs_unhealthy_taint(node, state):
            wanted = (*wanted, UNHEALTHY_TAINT)
        machine = state.machines_by_node.get(node.name)
        if machine and state.group_of(machine).closed and _is_ending(machine, state):
            wanted = (*wanted, ENDING_TAINT)
        if not (wanted or node.taints) or node.name in written:
            continue
        if machine and (machine.has_removal_taint or machine.stage is Stage.DELETING):  # scale-down owns its taints
            continue
        if {taint.key for taint in node.taints if taint.ours} != {taint.key for taint in wanted}:
            others = (taint for taint in node.taints if not taint.ours)
            yield SetTaints(node.name, node.resource_version, (*others, *wanted))
