"""What keeps a node that runs no GPU work, and which of its pods may be moved."""

from collections.abc import Iterator, Sequence

from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason, machines
from gpu_autoscale.model.reasons.machines import HeldByPod
from gpu_autoscale.model.reasons.pools import UnreadableObject
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.planner.fit import Ask, Host
from gpu_autoscale.planner.fleet import Fleet, Member

LOOK_FOR_ROOM_EVERY = 60  # seconds; room on ordinary nodes comes and goes without causing a plan


def squatters(member: Member) -> list[Pod]:
    """The pods that must be evicted before the node goes. One that is already terminating needs no help."""
    return [pod for pod in member.pods if not pod.part_of_node and not pod.deleting]


def hold_on(member: Member, fleet: Fleet) -> Reason | None:
    if member.work:
        return machines.RunsGpuWork(member.work[0].key)
    if member.node is None:
        return None
    if hold := _hold_on_node(member.node, fleet):
        return hold
    pods = squatters(member)
    return next(filter(None, (_hold_by_pod(pod, pods, fleet) for pod in pods)), None) or _with_no_room(pods, fleet)


def _hold_on_node(node: Node, fleet: Fleet) -> Reason | None:
    if node.updating:
        return machines.Updating()
    if node.cordoned:
        return machines.Cordoned()
    if node.scale_down_disabled:
        return machines.ScaleDownDisabled()
    if not fleet.clock.passed(node.hold_until):
        return machines.OnHold(node.hold_until)
    for broken in fleet.snapshot.unreadable:
        if broken.kind == "Pod" and broken.parent == node.name:
            return UnreadableObject(broken.kind, broken.name)
    return None


def _hold_by_pod(pod: Pod, neighbours: Sequence[Pod], fleet: Fleet) -> HeldByPod | None:
    if pod.safe_to_evict is False:
        return HeldByPod(pod.key, "NotSafeToEvict")
    if not pod.safe_to_evict:
        if pod.owner is None:
            return HeldByPod(pod.key, "NoController")
        if pod.owner.kind != "ReplicaSet":
            return HeldByPod(pod.key, "NotReplicated", pod.owner.kind)
        if pod.local_data:
            return HeldByPod(pod.key, "LocalData")
    storage = fleet.snapshot.storage
    for name in pod.volume_claims:
        claim = storage.claims.get(f"{pod.namespace}/{name}")
        if claim and (volume := storage.volumes.get(claim.volume)) and volume.node_local:
            return HeldByPod(pod.key, "LocalVolume", volume.name)
    for budget in fleet.snapshot.budgets:
        covered = [p for p in neighbours if p.namespace == budget.namespace and selects(budget.selector, p.labels)]
        if pod in covered and len(covered) > budget.disruptions_allowed:
            return HeldByPod(pod.key, "DisruptionBudget", budget.name)
    return None


def _with_no_room(pods: Sequence[Pod], fleet: Fleet) -> HeldByPod | None:
    """Room that is found stays taken, so that two idle nodes never count on the same."""
    fitter, moves = fleet.fitter, list[tuple[Ask, Host]]()
    for pod in pods:
        ask = fitter.ask(pod)
        host = next((h for h in _staying(fleet) if not fitter.check(ask, h)), None) if isinstance(ask, Ask) else None
        if host is None or not isinstance(ask, Ask):
            for move in moves:
                fitter.unplace(*move)
            fleet.clock.wake(fleet.clock.now + LOOK_FOR_ROOM_EVERY)
            return HeldByPod(pod.key, "NowhereElse")
        fitter.place(ask, host)
        moves.append((ask, host))
    return None


def _staying(fleet: Fleet) -> Iterator[Host]:
    for node in fleet.nodes.values():
        member = fleet.members_by_node.get(node.name)
        if node.ready and (member is None or (member.in_service and member.work)):
            yield fleet.fitter.node_host(node)
