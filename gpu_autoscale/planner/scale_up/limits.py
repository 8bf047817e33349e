"""What stops a scale-up: maxNodes, windows, backoff, and the caps on GPUs and money. None touches running work."""

import math
from collections import Counter

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import StoppedGrowing
from gpu_autoscale.model.reasons.pools import (
    CostCapReached,
    GpuCapReached,
    GroupAtMaximum,
    PoolAtMaximum,
    PriceUnknown,
    Settling,
)
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup
from gpu_autoscale.planner.state.costs import next_month_start
from gpu_autoscale.planner.state.group_backoff import backoff_reason

SCALE_DOWN_TIMEOUT = 30  # seconds for which demand waits on a group's scale-down before it looks elsewhere
ROUNDING = 1e-9  # prices are floats, and a sum that meets a cap exactly must not exceed it


class Limits:
    """Counts the nodes that this plan has chosen so far, and says what is left under each limit."""

    def __init__(self, state: ClusterState, deadlines: Deadlines) -> None:
        self._state, self._deadlines, self._policy = state, deadlines, state.snapshot.policy
        self._gpus, self._hourly = state.totals.gpus, state.totals.hourly_cost
        self._has_failed_successor: dict[str, bool] = {}  # by node group, once asked
        self.counted: Counter[str] = Counter()  # new nodes, by node group

    def count(self, group: NodeGroup, nodes: int) -> None:
        """Count new nodes against the limits. A negative number gives them back."""
        self.counted[group.name] += nodes
        if group.writable:  # advice must not use up a cap that a real scale-up needs
            self._gpus += nodes * (group.shape.gpus if group.shape else 0)
            self._hourly += nodes * (group.billed_price or 0)

    def blocker(self, group: NodeGroup) -> Reason | None:
        """Why the group may not have one more node."""
        if group.closed:
            return group.ending
        if blocker := group.not_begun or backoff_reason(group) or group.known_blocker:
            return blocker
        if group.stopped_by:
            return StoppedGrowing(group.ref, group.stopped_by)
        if group.pool and self.nodes_left(group.pool.name, after_advice=not group.writable) < 1:
            return PoolAtMaximum(group.pool.name, group.pool.max_nodes, self._state.pools[group.pool.name].broken)
        if self.nodes_left_in(group) < 1:
            return GroupAtMaximum(group.pool_name, group.ref, group.limit.max_nodes or 0)
        if self._awaits_removal_of_successor(group):
            return Settling(group.ref)
        removal = group.spec.removal
        is_late = removal and removal.lowered and self._deadlines.passed(removal.since + SCALE_DOWN_TIMEOUT)
        if is_late and group.scaling_down:
            return Settling(group.ref)
        return self._gpu_cap(group) or self._cost_cap(group)

    def nodes_left(self, pool_name: str, *, after_advice: bool = True) -> int:
        """Under the pool's maxNodes. Nodes that are only advised are left out when a real scale-up asks."""
        pool = self._state.pools[pool_name]
        added = sum(self.counted[group.name] for group in pool.groups if group.writable or after_advice)
        return pool.spec.max_nodes - pool.replicas - added

    def nodes_left_in(self, group: NodeGroup) -> float:
        """Under the group's own maxNodes. A machine that is being deleted still takes its place in a reservation."""
        if group.limit.max_nodes is None:
            return math.inf
        leaving = sum(each.deleting for each in group.machines) if group.spec.template.prepaid else 0
        return group.limit.max_nodes - group.replicas - leaving - self.counted[group.name]

    def gpus_left(self) -> float:
        return math.inf if self._policy.max_gpus is None else self._policy.max_gpus - self._gpus

    def money_left(self) -> float:
        """For each hour."""
        left = math.inf
        if self._policy.max_hourly_cost is not None:
            left = self._policy.max_hourly_cost - self._hourly
        if self._policy.max_monthly_cost is not None:
            left = min(left, self._policy.max_monthly_cost - self._state.totals.monthly_cost - self._hourly)
        return max(left, 0) + ROUNDING

    def _awaits_removal_of_successor(self, group: NodeGroup) -> bool:
        """A replica that has inherited a failure may outlast the backoff, if a deletion holds up its Machine.

        That Machine comes up like any other, so adding one beside it would make two for the same pods.
        """
        if group.name not in self._has_failed_successor:
            self._has_failed_successor[group.name] = any(self._may_yet_come_up(each, group) for each in group.machines)
        return self._has_failed_successor[group.name]

    def _may_yet_come_up(self, machine: MachineState, group: NodeGroup) -> bool:
        resource = machine.resource
        if machine.stage is not Stage.FAILED or machine.usable_at or (resource and resource.error):
            return False
        return resource is None or not self._deadlines.passed(resource.created + group.ready_timeout)

    def _gpu_cap(self, group: NodeGroup) -> Reason | None:
        if self._policy.max_gpus is None:
            return None
        if group.shape is None:
            return group.shape_problem
        if group.shape.gpus > self.gpus_left():
            return GpuCapReached(self._policy.max_gpus, self._gpus, group.shape.gpus)
        return None

    def _cost_cap(self, group: NodeGroup) -> Reason | None:
        policy, price = self._policy, group.hourly_price
        if price == 0 or self.money_left() == math.inf:
            return None
        if price is None or self._state.totals.unpriced:
            return PriceUnknown(self._state.totals.unpriced or group.ref)
        if price <= self.money_left():
            return None
        hourly = self._hourly + price
        if policy.max_hourly_cost is not None and hourly > policy.max_hourly_cost + ROUNDING:
            return CostCapReached("hourly", policy.max_hourly_cost, hourly)
        self._deadlines.add(next_month_start(self._state.now))
        return CostCapReached("monthly", policy.max_monthly_cost or 0, self._state.totals.monthly_cost + hourly)
