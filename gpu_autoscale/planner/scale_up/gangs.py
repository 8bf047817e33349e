"""Gather the pods that only run together into one demand."""

from collections import defaultdict
from collections.abc import Container, Sequence

from gpu_autoscale.model.gangs import Gang
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pods import GangIncomplete, WaitsForQuota
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import PodRequirements
from gpu_autoscale.planner.scale_up.demand import NEW_POD_TIMEOUT, Demand, pod_demand
from gpu_autoscale.planner.state.cluster import ClusterState

# These may create some pods only once others run, so waiting for all of them could be for ever.
STARTED_IN_STAGES = ("JobSet", "PyTorchJob", "LeaderWorkerSet")
_GangKey = tuple[str, str, str]  # kind, namespace and name


def group_into_demands(
    pending: Sequence[PodRequirements], state: ClusterState, deadlines: Deadlines
) -> tuple[list[Demand], list[Verdict]]:
    """A demand for each gang and each pod that is in none, and verdicts on the pods of gangs that must wait."""
    demands: list[Demand] = []
    verdicts: list[Verdict] = []
    pending_by_gang: dict[_GangKey, list[PodRequirements]] = defaultdict(list)
    for each in pending:
        if key := _gang_key(each.pod):
            pending_by_gang[key].append(each)
        else:
            demands.append(pod_demand(each, deadlines))
    if not pending_by_gang:
        return demands, verdicts

    declared = {(gang.kind, gang.namespace, gang.name): gang for gang in state.snapshot.gangs}
    members_by_gang = _members_by_gang(state.snapshot.pods, pending_by_gang)
    for key, own in pending_by_gang.items():
        members = members_by_gang[key]
        gang = declared.get(key) or _gang_of_pods(key, members)
        if reason := _why_wait(gang, members, deadlines):
            verdicts += [Verdict(pod=each.pod, gpus=each.gpus, reason=reason, is_demand=False) for each in own]
        else:
            demands += _demands(gang, own, members, state, deadlines)
    return demands, verdicts


def _gang_key(pod: Pod) -> _GangKey | None:
    return (pod.gang.kind, pod.namespace, pod.gang.name) if pod.gang else None


def _members_by_gang(pods: Sequence[Pod], wanted: Container[_GangKey]) -> dict[_GangKey, list[Pod]]:
    """Bound or not, and with or without GPUs."""
    members = defaultdict(list)
    for pod in pods:
        key = _gang_key(pod)
        if key and key in wanted and not (pod.finished or pod.deleting or pod.gates):
            members[key].append(pod)
    return members


def _gang_of_pods(key: _GangKey, members: Sequence[Pod]) -> Gang:
    """With no object to declare its size, a gang is as large as its pods say, or else as they are many."""
    kind, namespace, name = key
    size = max(pod.gang.size for pod in members if pod.gang) or len(members)
    return Gang(kind=kind, namespace=namespace, name=name, size=size)


def _name(gang: Gang) -> str:
    return f"gang {gang.namespace}/{gang.name}"


def _why_wait(gang: Gang, members: Sequence[Pod], deadlines: Deadlines) -> Reason | None:
    if gang.waits_for_quota:
        return WaitsForQuota(members[0].scheduler)
    if len(members) >= gang.size:
        return None
    rest_may_never_come = gang.kind in STARTED_IN_STAGES or any(pod.node for pod in members)
    if rest_may_never_come and deadlines.passed(max(pod.created for pod in members) + NEW_POD_TIMEOUT):
        return None
    return GangIncomplete(_name(gang), len(members), gang.size)


def _demands(
    gang: Gang, pending: Sequence[PodRequirements], members: Sequence[Pod], state: ClusterState, deadlines: Deadlines
) -> list[Demand]:
    """One atomic demand for the pods that the gang needs to reach its size, and one for each pod beyond that."""
    oldest_first = sorted(pending, key=lambda each: (each.pod.created, each.pod.name))
    singles = [pod_demand(each, deadlines) for each in oldest_first]
    needed = gang.size - (len(members) - len(pending))
    # A gang scheduler may mark just one pod as unschedulable, and mean them all.
    if needed <= 0 or not any(each.pod.unschedulable for each in pending):
        return singles
    beside = tuple(state.nodes[name].labels for name in {pod.node for pod in members} if name in state.nodes)
    together = Demand(_name(gang), max(single.priority for single in singles), atomic=True, beside=beside)
    return [*singles[needed:], together.with_pods(oldest_first[:needed])]
