"""Say what happens to each waiting pod."""

from collections.abc import Hashable, Iterator, Sequence

from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.reasons import Reason, pods
from gpu_autoscale.model.reasons.misfits import NoSuchResource, OnlySlices, TooWide
from gpu_autoscale.planner.demand import Demand, Seat
from gpu_autoscale.planner.market import Market
from gpu_autoscale.planner.supply import Arrival, Slot

Obstacle = tuple[Reason, tuple[pods.Rejection, ...]]


def verdicts_on(demands: Sequence[Demand], market: Market, now: float) -> Iterator[Verdict]:
    obstacles: dict[Hashable, Obstacle] = {}
    for demand in demands:
        for seat in demand.seats if demand.real_pods and demand.may_buy else ():
            ask, slot = seat.ask, seat.slot
            if slot:
                pool = slot.group.pool.name if slot.group and slot.group.pool else ""
                reason, host = _seated(slot, pool, now), slot.host.name
                yield Verdict(
                    pod=ask.pod, gpus=ask.gpus, reason=reason, pool=pool, machine_set=slot.machine_set, host=host
                )
                continue
            key = (ask.kind, seat.barred, ask.pod.namespace, frozenset(ask.pod.labels.items()))
            reason, rejections = obstacles[key] = obstacles.get(key) or obstacle(seat, market)
            pool = next((each.pool for each in rejections if each.reason is reason), "")
            yield Verdict(
                pod=ask.pod, gpus=ask.gpus, reason=demand.shortfall or reason, pool=pool, rejections=rejections
            )


def obstacle(seat: Seat, market: Market) -> Obstacle:
    """The most telling reason that a pod gets no node, and the reason of each MachineSet."""
    blocked, unsuitable = market.rejections(seat)
    rejections = (*blocked, *unsuitable)
    near_misses = blocked or [each for each in unsuitable if isinstance(each.reason, pods.SchedulerRefused)]
    if near_misses:
        return near_misses[0].reason, rejections
    widths = [(each.reason, each.pool) for each in unsuitable if isinstance(each.reason, TooWide)]
    if widths and all(isinstance(each.reason, TooWide | NoSuchResource | OnlySlices) for each in unsuitable):
        widest, pool = max(widths, key=lambda pair: pair[0].has)
        return pods.WiderThanEveryPool(widest.resource, widest.needed, pool, widest.has), rejections
    return pods.NoPoolFits(rejections) if market.groups else pods.NoPools(), rejections


def _seated(slot: Slot, pool: str, now: float) -> Reason:
    group, member = slot.group, slot.member
    if slot.arrival is Arrival.READY or group is None:
        return pods.FitsNow(slot.host.name)
    if member:
        return pods.NodeOnItsWay(slot.host.name, member.stage, member.since(now), group.usual_seconds.get(member.stage))
    if group.advised_because:
        return pods.ScaleUpAdvised(pool, group.name, group.advised_because)
    return pods.NeedsNewNode(pool, group.name)
