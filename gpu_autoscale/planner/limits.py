"""What stops a purchase: maxNodes, backoff, and the caps on GPUs and money. None of them touches running work."""

import math
from datetime import UTC, datetime, timedelta

from gpu_autoscale.model.memory import Spend
from gpu_autoscale.model.plan import Totals
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pools import CostCapReached, GpuCapReached, PoolAtMaximum, PriceUnknown, Settling
from gpu_autoscale.planner import backoff
from gpu_autoscale.planner.fleet import Fleet, Group, Member
from gpu_autoscale.planner.shapes import physical_gpus

SETTLING_PATIENCE = 30  # seconds for which demand waits on a decrement before it looks elsewhere
ROUNDING = 1e-9


class Limits:
    """Running totals, with this plan's purchases added as they are made."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._policy = fleet, fleet.snapshot.policy
        billed = [member for group in fleet.groups for member in group.members if _is_billed(member)]
        outside = (node for name, node in fleet.nodes.items() if name not in fleet.members_by_node)
        self._gpus = sum(map(self._gpus_of, billed)) + sum(physical_gpus(n, fleet.is_accelerator) for n in outside)
        self._hourly = round(sum(member.group.hourly_price or 0 for member in billed), 6)
        now, before = fleet.clock.now, fleet.snapshot.memory.spend
        self.totals = Totals(gpus=self._gpus, hourly_cost=self._hourly, monthly_cost=spent(before, now))
        changed = self._hourly != before.hourly
        self.spend = Spend(amount=self.totals.monthly_cost, hourly=self._hourly, at=now) if changed else before

    def blocker(self, group: Group) -> Reason | None:
        """Why one more machine of this MachineSet may not be bought."""
        if resting := backoff.reason_for(group, self._fleet.clock):
            return resting
        if group.pool and self.nodes_left(group.pool.name, after_advice=not group.ours) < 1:
            return PoolAtMaximum(group.pool.name, group.pool.max_nodes)
        removal = group.machine_set.removal
        if removal and removal.lowered and self._fleet.clock.passed(removal.since + SETTLING_PATIENCE):
            return Settling(group.name) if group.shrinking else self._cap(group)
        return self._cap(group)

    def buy(self, group: Group, machines: int = 1) -> None:
        group.bought += machines
        if group.ours:  # advice must not use up a cap that a real purchase needs
            self._gpus += machines * (group.shape.gpus if group.shape else 0)
            self._hourly += machines * (group.hourly_price or 0)

    def nodes_left(self, pool: str, after_advice: bool = True) -> int:
        state = self._fleet.pools[pool]
        bought = sum(group.bought for group in state.groups if group.ours or after_advice)
        return state.pool.max_nodes - state.replicas - bought

    def gpus_left(self) -> float:
        return math.inf if self._policy.max_gpus is None else self._policy.max_gpus - self._gpus

    def money_left(self) -> float:
        """Per hour."""
        hourly, monthly = self._policy.max_hourly_cost, self._policy.max_monthly_cost
        left = (
            math.inf if hourly is None else hourly - self._hourly,
            math.inf if monthly is None else monthly - self.totals.monthly_cost - self._hourly,
        )
        return max(min(left), 0) + ROUNDING

    def _cap(self, group: Group) -> Reason | None:
        policy, price = self._policy, group.hourly_price
        if policy.max_gpus is not None:
            if group.shape is None:
                return group.shape_problem
            if group.shape.gpus > self.gpus_left():
                return GpuCapReached(policy.max_gpus, self._gpus, group.shape.gpus)
        if price is None:
            return None if self.money_left() == math.inf else PriceUnknown(group.name)
        if price <= self.money_left():
            return None
        if policy.max_hourly_cost is not None and self._hourly + price > policy.max_hourly_cost + ROUNDING:
            return CostCapReached("hourly", policy.max_hourly_cost, self._hourly + price)
        self._fleet.clock.wake(_month_start(_month_start(self._fleet.clock.now) + timedelta(days=32).total_seconds()))
        return CostCapReached("monthly", policy.max_monthly_cost or 0, self.totals.monthly_cost + self._hourly + price)

    def _gpus_of(self, member: Member) -> int:
        if member.group.shape:
            return member.group.shape.gpus
        return physical_gpus(member.node, self._fleet.is_accelerator) if member.node else 0


def spent(spend: Spend, now: float) -> float:
    """So far in this calendar month, in UTC."""
    start = _month_start(now)
    return (spend.amount if spend.at >= start else 0) + spend.hourly * max(now - max(spend.at, start), 0) / 3600


def _month_start(now: float) -> float:
    today = datetime.fromtimestamp(now, UTC)
    return datetime(today.year, today.month, 1, tzinfo=UTC).timestamp()


def _is_billed(member: Member) -> bool:
    """Machines on their way and on their way out are. One that the provider never made is not."""
    return not (member.machine and member.machine.error and member.node is None)
