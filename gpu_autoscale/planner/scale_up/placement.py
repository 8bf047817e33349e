"""Place every demand: by priority and then widest first, on nodes in service, then upcoming ones, then new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from gpu_autoscale.model.nodes import ZONE
from gpu_autoscale.model.reasons.pods import GangDoesNotFit
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.scale_up.demand import Demand, Placement, widest_first
from gpu_autoscale.planner.scale_up.explain import obstacle
from gpu_autoscale.planner.scale_up.group_choice import NodeGroupSelector, Preference, preference
from gpu_autoscale.planner.scale_up.limits import Limits
from gpu_autoscale.planner.scale_up.scheduler_feedback import SchedulerFeedback
from gpu_autoscale.planner.scale_up.supply import Availability, CandidateNode, NodeFilter, Supply
from gpu_autoscale.planner.state.cluster import FOR_GANG, ClusterState, MachineState, NodeGroup
from gpu_autoscale.planner.state.costs import NodeCost, total_cost

BATCH = 256  # pods whose nodes are chosen together


@dataclass(frozen=True, slots=True)
class _InZone:
    """A filter that is equal for every gang, so that each search goes on where the last one ended."""

    zone: str

    def __call__(self, node: CandidateNode) -> bool:
        return node.zone == self.zone


def _group_has_not_failed(node: CandidateNode) -> bool:
    return not (node.group and node.group.backoff)


def _is_not_in_backoff(node: CandidateNode) -> bool:
    return not (node.machine and node.group and node.group.in_backoff)


class Placer:
    def __init__(
        self, state: ClusterState, fitter: Fitter, limits: Limits, feedback: SchedulerFeedback, deadlines: Deadlines
    ) -> None:
        self._limits, self._deadlines = limits, deadlines
        self._supply = Supply(state, fitter)
        self._unused_new_nodes = [node for node in self._supply.in_service if _is_new_and_unused(node)]
        self.selector = NodeGroupSelector(state, fitter, self._supply, limits, feedback)
        self.kept_for_gangs: dict[MachineState, str] = {}  # the name of the gang that each machine waits for

    def place_all(self, demands: Sequence[Demand]) -> None:
        """Sets `node` on each placement that gets one, and `shortfall` on each gang that does not fit."""
        ordered = sorted(demands, key=lambda each: (-each.priority, each.pool, widest_first(each.placements[0])))
        for (_, pool), equals in groupby(ordered, key=lambda demand: (demand.priority, demand.pool)):
            placements = []
            for demand in equals:
                if demand.atomic:
                    self._place_gang(demand)
                else:
                    placements += demand.placements
            groups = [group for group in self.selector.groups if not pool or group.pool_name == pool]
            for start in range(0, len(placements), BATCH):
                self._place(placements[start : start + BATCH], groups)

    def _place(
        self, placements: Sequence[Placement], groups: Sequence[NodeGroup], allowed: NodeFilter | None = None
    ) -> None:
        """On the nodes that `allowed` lets through, and then on new nodes from `groups`."""
        for placement in placements:
            if node := self._supply.find(placement, allowed):
                self._supply.place(placement, node)
        unplaced = [placement for placement in placements if not placement.node and placement.demand.may_scale_up]
        if not unplaced:
            return
        unused = [node for node in filter(allowed, self._unused_new_nodes) if not node.placed_pods]
        need_nodes = []
        for placement in unplaced:
            if node := self._should_have_fitted(placement, unused):
                # Counting the pod on that node all the same starts the clock on the scheduler's refusal.
                placement.node = node
                placement.refused_on_new_node = True
            else:
                need_nodes.append(placement)
        if need_nodes:
            self.selector.place_on_new_nodes(need_nodes, groups, allowed)

    def _should_have_fitted(self, placement: Placement, unused: Sequence[CandidateNode]) -> CandidateNode | None:
        """A new, empty node that fits the pod by its group's shape and not in fact. Another would be no better."""
        if not placement.demand.real_pods:
            return None
        for node in unused:
            if (
                not node.placed_pods
                and node.group
                and node.pool_name
                and not self.selector.misfit(placement, node.group)
            ):
                return node
        return None

    def _place_gang(self, demand: Demand) -> None:
        """All of it or none: on the nodes that there are, else in the best single zone, else across zones."""
        groups = self.selector.groups
        if self._try(demand, [], _group_has_not_failed):
            return
        zone = self._best_zone(demand)
        if zone is not None and self._try_zone(demand, zone):
            return
        self._place(demand.placements, groups, _is_not_in_backoff)
        if unplaced := [placement for placement in demand.placements if not placement.node]:
            because = obstacle(unplaced[0], self.selector).reason
            gpus = sum(placement.requirements.gpus for placement in unplaced)
            demand.shortfall = GangDoesNotFit(demand.name, len(demand.placements), len(unplaced), gpus, because)
            self._undo(demand)
            self._keep_early_nodes(demand)

    def _best_zone(self, demand: Demand) -> str | None:
        """Of the zones that hold the whole gang: where its other pods run, then by preference, then the cheapest."""
        ranked: list[tuple[bool, Preference, NodeCost, str]] = []
        for zone in self._zones:
            if self._try_zone(demand, zone):
                added = [
                    node.group for node in _nodes_of(demand) if node.availability is Availability.NEW and node.group
                ]
                self._undo(demand)
                least_preferred = max(map(preference, added), default=(False, 0))
                cost = total_cost([self.selector.costs[group.name] for group in added], [1] * len(added))
                ranked.append((zone not in demand.zones, least_preferred, cost, zone))
        return min(ranked)[-1] if ranked else None

    @cached_property
    def _zones(self) -> list[str]:
        zones = [*map(_zone, self.selector.groups), *(node.zone for node in self._supply.in_service)]
        return list(dict.fromkeys(zones))

    def _try_zone(self, demand: Demand, zone: str) -> bool:
        groups = [group for group in self.selector.groups if _zone(group) == zone]
        return self._try(demand, groups, _InZone(zone))

    def _try(self, demand: Demand, groups: Sequence[NodeGroup], allowed: NodeFilter) -> bool:
        self._place(demand.placements, groups, allowed)
        if all(placement.node for placement in demand.placements):
            return True
        self._undo(demand)
        return False

    def _undo(self, demand: Demand) -> None:
        for placement in demand.placements:
            if node := placement.node:
                self._supply.unplace(placement, node)
                if node.availability is Availability.NEW and not node.placed_pods and node.group:
                    self._supply.remove_node(node)
                    self._limits.count(node.group, -1)

    def _keep_early_nodes(self, demand: Demand) -> None:
        """When every group that suits a gang has failed, its first nodes wait for the rest until their deadline."""
        suitable = [group for group in self.selector.groups if not self.selector.misfit(demand.placements[0], group)]
        if not all(group.backoff for group in suitable):
            return
        for group in suitable:
            for machine in group.machines:
                deadline = machine.requested_at + group.ready_timeout
                if machine.bought_for == FOR_GANG and not self._deadlines.passed(deadline):
                    self.kept_for_gangs[machine] = demand.name


def _is_new_and_unused(node: CandidateNode) -> bool:
    """It was added for pods, has just arrived and takes pods, and none of them is on it yet."""
    machine, group = node.machine, node.group
    if machine is None or group is None or machine.node is None or machine.health:
        return False
    return bool(machine.bought_for) and not machine.node.cordoned and group.is_new(machine)


def _nodes_of(demand: Demand) -> list[CandidateNode]:
    return list(dict.fromkeys(placement.node for placement in demand.placements if placement.node))


def _zone(group: NodeGroup) -> str:
    return group.shape.labels.get(ZONE, "") if group.shape else ""
