"""Steer new pods to the nodes that will stay anyway, so that the others drain by themselves.

The scheduler counts a node's PreferNoSchedule taints, and weighs the count three times as much as free CPU and
memory. So a pool's nodes are ranked, and get from none to three taints: with more, the step from one grade to the
next would no longer outweigh the scheduler's wish to spread.
"""

from collections.abc import Iterator, Mapping, Sequence

from gpu_autoscale.model.actions import SetTaints
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import DOMAIN, FENCE, Node, Taint
from gpu_autoscale.model.plan import Step
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.planner.fleet import Fleet, Member, PoolState
from gpu_autoscale.planner.market import node_costs

STEERING = tuple(Taint(f"{DOMAIN}/draining-{grade}", effect="PreferNoSchedule") for grade in (1, 2, 3))
STICKINESS = 1.25  # a node needs this much more work than another to pass it by one grade
CHANGES_PER_IDLE_TIMEOUT = 4
WRITES_PER_PLAN = 20  # so that a large pool's taints never hold up a purchase
YOUNG, AGE_POWER = 600, 0.25  # a job that has run for a day counts about 3.5 times as much as a new one


def steer(fleet: Fleet) -> dict[str, float]:
    """Returns when each pool's taints last changed. Also lifts our taints from nodes that are no longer ours."""
    before = fleet.snapshot.memory.scratch.steered_at
    grades: dict[str, int] = {}
    regraded = []
    for name, state in fleet.pools.items():
        nodes = dict(_open_nodes(state)) if state.pool.steer else {}
        current = {node.name: _grade(node) if _may_drain(member) else 0 for member, node in nodes.items()}
        due = fleet.clock.passed(before.get(name, 0) + state.pool.idle_timeout / CHANGES_PER_IDLE_TIMEOUT)
        wanted = _grades(nodes, state, fleet) if due else current
        if wanted != current:
            regraded.append(name)
        grades |= wanted
    writes = list(_writes(grades, fleet))
    fleet.steps += [Step((write,)) for write in writes[:WRITES_PER_PLAN]]
    finished = dict.fromkeys(regraded, fleet.clock.now) if len(writes) <= WRITES_PER_PLAN else {}
    return {name: at for name, at in before.items() if name in fleet.pools} | finished


def _open_nodes(state: PoolState) -> Iterator[tuple[Member, Node]]:
    for group in state.groups:
        for member in group.members:
            node = member.node
            if node and member.in_service and not (node.cordoned or node.updating or member.fenced):
                yield member, node


def _may_drain(member: Member) -> bool:
    kept = member.node is not None and member.node.scale_down_disabled
    return member.group.ours and member.group.mode is Mode.SCALE and not kept


def _grade(node: Node) -> int:
    return sum(taint.ours and taint.key != FENCE.key for taint in node.taints)


def _grades(nodes: Mapping[Member, Node], state: PoolState, fleet: Fleet) -> dict[str, int]:
    """Nodes that cannot go, and those that make up the floor, get no taint. The rest share the grades evenly."""
    grades = {node.name: 0 for node in nodes.values()}
    if len(nodes) < 2:
        return grades
    ranked = _rank([member for member in nodes if _may_drain(member)], nodes, state, fleet)
    fixed = len(nodes) - len(ranked)
    draining = ranked[max(1, state.floor, fixed) - fixed :]
    for place, member in enumerate(draining, 1):
        share = place * (len(STEERING) + 1) // (len(draining) + 1)
        grades[nodes[member].name] = max(min(place, share), 1 if fixed else 0)
    return grades


def _rank(members: Sequence[Member], nodes: Mapping[Member, Node], state: PoolState, fleet: Fleet) -> list[Member]:
    """Best kept first: most GPUs at work, on the oldest jobs, at the lowest price for a GPU."""
    # Ages are taken when the latest job started, and not now, so that a quiet pool's ranking never drifts.
    latest = max((pod.started or pod.created for member in members for pod in member.work), default=0)
    costs = node_costs(state.groups) if len(state.groups) > 1 else {}

    def order(member: Member) -> tuple[float, int, float, str]:
        work = sum(
            fleet.fitter.gpus_of(pod) * (1 + (latest - (pod.started or pod.created)) / YOUNG) ** AGE_POWER
            for pod in member.work
        )
        shape, grade = member.group.shape, _grade(nodes[member])
        price = costs[member.group.name] / shape.gpus if costs and shape and shape.gpus else 1
        return -work / price / STICKINESS**grade, grade, member.usable_at, member.name

    return sorted(members, key=order)


def _writes(grades: Mapping[str, int], fleet: Fleet) -> Iterator[SetTaints]:
    written = {action.node for step in fleet.steps for action in step.actions if isinstance(action, SetTaints)}
    for node in fleet.nodes.values():
        steering = STEERING[: grades.get(node.name, 0)]
        if not (steering or node.taints) or node.name in written:
            continue
        member = fleet.members_by_node.get(node.name)
        if member and (member.fenced or member.stage is Stage.DELETING):  # its taints are the removal's to change
            continue
        if {taint.key for taint in node.taints if taint.ours} != {taint.key for taint in steering}:
            yield SetTaints(node.name, node.resource_version, (*(t for t in node.taints if not t.ours), *steering))
