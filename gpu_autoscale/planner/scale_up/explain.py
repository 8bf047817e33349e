"""Say what happens to each Pending pod."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gpu_autoscale.catalog.accelerators import vendor_of_resource
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.reasons import Reason, pods
from gpu_autoscale.model.reasons.misfits import NoSuchResource, OnlyShares, OnlySlices, TooWide
from gpu_autoscale.planner.scale_up.demand import Demand, Placement
from gpu_autoscale.planner.scale_up.group_choice import NodeGroupSelector
from gpu_autoscale.planner.scale_up.supply import Availability, CandidateNode


class Obstacle(NamedTuple):
    reason: Reason  # the most telling
    rejections: tuple[pods.Rejection, ...]  # the reason of each node group


def verdicts_on(demands: Sequence[Demand], selector: NodeGroupSelector) -> Iterator[Verdict]:
    obstacles: dict[Hashable, Obstacle] = {}  # replicas meet the same one, so it is worked out once
    for demand in demands:
        if not (demand.real_pods and demand.may_scale_up):
            continue
        for placement in demand.placements:
            pod, gpus = placement.pod, placement.requirements.gpus
            if node := placement.node:
                reason = _placed_reason(node)
                yield Verdict(
                    pod=pod, gpus=gpus, reason=reason, pool=node.pool_name, node_group=node.group_name, node=node.name
                )
                continue
            key = (
                placement.requirements.kind,
                placement.refused_groups,
                placement.backoff,
                pod.namespace,
                frozenset(pod.labels.items()),
            )
            if key not in obstacles:
                obstacles[key] = obstacle(placement, selector)
            reason, rejections = obstacles[key]
            pool = next((each.pool for each in rejections if each.reason is reason), "")
            yield Verdict(pod=pod, gpus=gpus, reason=demand.shortfall or reason, pool=pool, rejections=rejections)


def obstacle(placement: Placement, selector: NodeGroupSelector) -> Obstacle:
    """Why a pod gets no node."""
    blocked, unsuitable = selector.rejections(placement)
    if placement.requirements.too_costly:
        return Obstacle(placement.requirements.too_costly, ())
    rejections = (*blocked, *unsuitable)
    near_misses = blocked or [each for each in unsuitable if isinstance(each.reason, pods.SchedulerRefused)]
    if near_misses:
        return Obstacle(near_misses[0].reason, rejections)
    too_narrow = [(each.reason, each.pool) for each in unsuitable if isinstance(each.reason, TooWide)]
    if too_narrow and all(_has_too_few_gpus(each.reason) for each in unsuitable):
        widest, pool = max(too_narrow, key=lambda pair: pair[0].has)
        return Obstacle(pods.WiderThanEveryPool(widest.resource, widest.needed, pool, widest.has), rejections)
    return Obstacle(pods.NoPoolFits(rejections) if rejections or selector.groups else pods.NoPools(), rejections)


def _has_too_few_gpus(misfit: Reason) -> bool:
    if isinstance(misfit, NoSuchResource):
        return not misfit.unknown and vendor_of_resource(misfit.resource) is not None
    return isinstance(misfit, TooWide | OnlySlices | OnlyShares)


def deserves_an_event(verdict: Verdict) -> bool:
    """Not a pod that is being helped, nor one whose wait is its own scheduler's or queue's to explain."""
    helped = pods.FitsNow | pods.NodeOnItsWay | pods.NeedsNewNode | pods.Nominated
    not_ours = pods.Gated | pods.BeingDeleted | pods.PartOfNode | pods.NotYetJudged
    return not isinstance(verdict.reason, helped | not_ours)


def _placed_reason(node: CandidateNode) -> Reason:
    group, machine = node.group, node.machine
    if node.starting:
        return pods.NodeOnItsWay(node.name, node.starting.stage, node.starting.since)
    if node.availability is Availability.IN_SERVICE or group is None:
        return (pods.FitsOnceFreed if node.being_freed else pods.FitsNow)(node.name)
    if machine:
        return pods.NodeOnItsWay(node.name, machine.stage, machine.stage_since, group.usual_seconds.get(machine.stage))
    if group.advice_only_reason:
        return pods.ScaleUpAdvised(group.pool_name, group.ref, group.advice_only_reason)
    return pods.NeedsNewNode(group.pool_name, group.ref)
