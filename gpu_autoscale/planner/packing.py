"""Seat every demand: by priority and then widest first, on free GPUs, then those on their way, then new ones."""

from collections.abc import Sequence
from itertools import groupby

from gpu_autoscale.model.nodes import ZONE
from gpu_autoscale.model.reasons.pods import GangDoesNotFit
from gpu_autoscale.planner.demand import Demand, Seat, widest_first
from gpu_autoscale.planner.fleet import FOR_GANG, Fleet, Group, Member
from gpu_autoscale.planner.limits import Limits
from gpu_autoscale.planner.market import Market, standing
from gpu_autoscale.planner.refusals import Refusals
from gpu_autoscale.planner.supply import Arrival, Filter, Slot, Supply
from gpu_autoscale.planner.verdicts import obstacle

BATCH = 256  # pods whose nodes are chosen together


class Packer:
    def __init__(self, fleet: Fleet, limits: Limits, refusals: Refusals) -> None:
        self._fleet, self._limits = fleet, limits
        self._supply = Supply(fleet)
        self.market = Market(fleet, self._supply, limits, refusals)
        self._untouched = [slot for slot in self._supply.ready if slot.member and _is_untouched(slot.member, fleet)]

    def pack(self, demands: Sequence[Demand]) -> None:
        ordered = sorted(demands, key=lambda demand: (-demand.priority, demand.pool, widest_first(demand.seats[0])))
        for (_, pool), equals in groupby(ordered, key=lambda demand: (demand.priority, demand.pool)):
            seats = []
            for demand in equals:
                if demand.atomic:
                    self._pack_gang(demand)
                else:
                    seats += demand.seats
            groups = [group for group in self.market.groups if not pool or (group.pool and group.pool.name == pool)]
            for start in range(0, len(seats), BATCH):
                self._seat(seats[start : start + BATCH], groups)

    def _seat(self, seats: Sequence[Seat], groups: Sequence[Group], allowed: Filter | None = None) -> None:
        for seat in seats:
            if slot := self._supply.find(seat, allowed):
                self._supply.take(seat, slot)
        untouched = list(filter(allowed, self._untouched))
        if left := [s for s in seats if not s.slot and s.demand.may_buy and not self._let_down(s, untouched)]:
            self.market.buy(left, groups, allowed)

    def _let_down(self, seat: Seat, untouched: Sequence[Slot]) -> bool:
        """A new, empty node that should have fitted the pod and does not: another like it would be no better.

        The pod is counted on that node all the same, and so comes to be refused by the scheduler.
        """
        for slot in untouched if seat.demand.real_pods else ():
            if not slot.seats and slot.group and slot.group.pool and not self.market.misfit(seat, slot.group):
                seat.slot, seat.let_down = slot, True
                return True
        return False

    def _pack_gang(self, demand: Demand) -> None:
        """All of it or none: on what there is, else in the best single zone, else across zones."""
        groups, clock = self.market.groups, self._fleet.clock
        if self._try(demand, [], lambda slot: not (slot.group and slot.group.backoff)):
            return
        zones = dict.fromkeys([*map(_zone, groups), *(slot.zone for slot in self._supply.ready)])
        quotes = [(quote, zone) for zone in zones if (quote := self._quote(demand, zone))]
        if quotes and self._try_zone(demand, min(quotes)[1]):
            return
        self._seat(demand.seats, groups, lambda slot: not (slot.member and slot.member.group.resting(clock)))
        if short := [seat for seat in demand.seats if not seat.slot]:
            because, _ = obstacle(short[0], self.market)
            gpus = sum(seat.ask.gpus for seat in short)
            demand.shortfall = GangDoesNotFit(demand.name, len(demand.seats), len(short), gpus, because)
            self._undo(demand)
            self._keep_early_nodes(demand)

    def _quote(self, demand: Demand, zone: str) -> tuple[bool, tuple[bool, float], float] | None:
        if not self._try_zone(demand, zone):
            return None
        bought = [slot.group for slot in _slots(demand) if slot.arrival is Arrival.NEW and slot.group]
        self._undo(demand)
        cost = sum(self.market.costs[group.name] for group in bought)
        return zone not in demand.zones, max(map(standing, bought), default=(False, 0)), cost

    def _try_zone(self, demand: Demand, zone: str) -> bool:
        groups = [group for group in self.market.groups if _zone(group) == zone]
        return self._try(demand, groups, lambda slot: slot.zone == zone)

    def _try(self, demand: Demand, groups: Sequence[Group], allowed: Filter) -> bool:
        self._seat(demand.seats, groups, allowed)
        if all(seat.slot for seat in demand.seats):
            return True
        self._undo(demand)
        return False

    def _undo(self, demand: Demand) -> None:
        for seat in demand.seats:
            if slot := seat.slot:
                self._supply.give_back(seat, slot)
                if slot.arrival is Arrival.NEW and not slot.seats and slot.group:
                    self._supply.close(slot)
                    self._limits.buy(slot.group, -1)

    def _keep_early_nodes(self, demand: Demand) -> None:
        """With no other MachineSet to try, a gang's first nodes wait for the rest until their deadline."""
        suitable = [group for group in self.market.groups if not self.market.misfit(demand.seats[0], group)]
        for group in suitable if all(group.backoff for group in suitable) else ():
            for member in group.members:
                if member.bought_for == FOR_GANG and not self._fleet.clock.passed(
                    member.requested_at + group.ready_timeout
                ):
                    member.reserved_for = demand.name


def _is_untouched(member: Member, fleet: Fleet) -> bool:
    """Bought for pods, just arrived, open, and none of them is on it yet."""
    return bool(member.bought_for and member.node and not member.node.cordoned) and member.is_new(fleet.clock)


def _slots(demand: Demand) -> list[Slot]:
    return list(dict.fromkeys(seat.slot for seat in demand.seats if seat.slot))


def _zone(group: Group) -> str:
    return group.shape.labels.get(ZONE, "") if group.shape else ""
