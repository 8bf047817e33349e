"""Place every demand: by priority and then widest first, on nodes in service, then upcoming ones, then new ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from gpu_autoscale.model.nodes import ZONE
from gpu_autoscale.model.pods import Needs
from gpu_autoscale.model.reasons.pods import GangDoesNotFit, NoDomainHolds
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
class _Domain:
    """The nodes with one value of a label. As a filter it is equal for every gang, so each search resumes the last."""

    key: str
    value: str

    def __call__(self, node: CandidateNode) -> bool:
        return _domain_of(node, self.key) == self


def _domain_of(node: CandidateNode, key: str) -> _Domain:
    """Where a node will be is not known for a label such as a rack's, so such a node is a domain by itself."""
    return _Domain(key, node.simulated.labels.get(key, "" if key == ZONE else node.name))


def _group_has_not_failed(node: CandidateNode) -> bool:
    return not (node.group and node.group.backoff)


def _is_not_in_backoff(node: CandidateNode) -> bool:
    return not (node.machine and node.group and node.group.in_backoff)


class Placer:
    def __init__(
        self,
        state: ClusterState,
        fitter: Fitter,
        supply: Supply,
        limits: Limits,
        feedback: SchedulerFeedback,
        deadlines: Deadlines,
    ) -> None:
        self._limits, self._deadlines = limits, deadlines
        self._supply = supply
        self._unused_new_nodes = [node for node in self._supply.in_service if _is_new_and_unused(node)]
        self.selector = NodeGroupSelector(state, fitter, self._supply, limits, feedback)
        self.kept_for_gangs: dict[MachineState, str] = {}  # the name of the gang that each machine waits for

    def place_all(self, demands: Sequence[Demand]) -> None:
        """Sets `node` on each placement that gets one, and `shortfall` on each gang that does not fit."""
        ordered = sorted(
            demands, key=lambda each: (-each.priority, each.pool, each.queued_at, widest_first(each.placements[0]))
        )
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
        """All of it or none. Each pod set that requires a topology domain gets one first."""
        pod_sets: dict[tuple[str, Needs | None], list[Placement]] = defaultdict(list)
        for each in demand.placements:
            key = each.pod.required_topology
            pod_sets[key, each.pod.needs if key else None].append(each)
        rest = pod_sets.pop(("", None), [])
        apart = next((key for (key, _), own in pod_sets.items() if not self._place_in_one_domain(own, key)), "")
        if not apart and (self._try(rest, [], _group_has_not_failed) or self._place_in_best(rest, self._zones)):
            return
        # Across zones. Where a domain is required, this only shows whether anything else is in the way.
        self._place([each for each in demand.placements if not each.node], self.selector.groups, _is_not_in_backoff)
        unplaced = [placement for placement in demand.placements if not placement.node]
        if unplaced or apart:
            because = obstacle(unplaced[0], self.selector).reason if unplaced else NoDomainHolds(apart)
            unplaced = unplaced or [each for each in demand.placements if each.pod.required_topology == apart]
            gpus = sum(placement.requirements.gpus for placement in unplaced)
            demand.shortfall = GangDoesNotFit(demand.name, len(demand.placements), len(unplaced), gpus, because)
            self._undo(demand.placements)
            self._keep_early_nodes(demand)

    def _place_in_one_domain(self, placements: Sequence[Placement], key: str) -> bool:
        needed = sum(each.requirements.gpus for each in placements if not each.requirements.shares)
        free: Counter[_Domain] = Counter()
        for node in self._supply.nodes():
            free[_domain_of(node, key)] += node.simulated.gpus_free
        beside = {labels.get(key) for labels in placements[0].demand.beside}
        roomy = sorted((each for each in free if free[each] >= needed), key=lambda each: each.value not in beside)
        if any(self._try(placements, [], domain) for domain in roomy):
            return True
        if self._place_in_best(placements, [each for each in self._domains(key) if each.value]):
            return True
        old = set(self._supply.nodes())
        for group in self.selector.groups:  # on one new node, which is in one domain of any kind
            if self._try(placements, [group], lambda node: node not in old):
                if len(_nodes_of(placements)) == 1:
                    return True
                self._undo(placements)
        return False

    def _place_in_best(self, placements: Sequence[Placement], domains: Iterable[_Domain]) -> bool:
        """Of the domains that hold all: where the gang's other pods run, then by preference, then the cheapest."""
        ranked: dict[_Domain, tuple[bool, Preference, NodeCost, str]] = {}
        for domain in domains:
            if self._try(placements, self._groups_in(domain), domain):
                added = [e.group for e in _nodes_of(placements) if e.availability is Availability.NEW and e.group]
                self._undo(placements)
                elsewhere = all(each.get(domain.key, "") != domain.value for each in placements[0].demand.beside)
                cost = total_cost([self.selector.costs[group.name] for group in added], [1] * len(added))
                ranked[domain] = (elsewhere, max(map(preference, added), default=(False, False, 0)), cost, domain.value)
        best = min(ranked, key=ranked.__getitem__, default=None)
        return best is not None and self._try(placements, self._groups_in(best), best)

    @cached_property
    def _zones(self) -> list[_Domain]:
        return list(dict.fromkeys((*self._domains(ZONE), *(_domain_of(e, ZONE) for e in self._supply.in_service))))

    def _domains(self, key: str) -> list[_Domain]:
        """Those in which nodes can be added."""
        return list(dict.fromkeys(_Domain(key, _label(group, key)) for group in self.selector.groups))

    def _groups_in(self, domain: _Domain) -> list[NodeGroup]:
        return [group for group in self.selector.groups if _label(group, domain.key) == domain.value]

    def _try(self, placements: Sequence[Placement], groups: Sequence[NodeGroup], allowed: NodeFilter) -> bool:
        self._place(placements, groups, allowed)
        if all(placement.node for placement in placements):
            return True
        self._undo(placements)
        return False

    def _undo(self, placements: Iterable[Placement]) -> None:
        for placement in placements:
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


def _nodes_of(placements: Iterable[Placement]) -> list[CandidateNode]:
    return list(dict.fromkeys(placement.node for placement in placements if placement.node))


def _label(group: NodeGroup, key: str) -> str:
    return group.shape.labels.get(key, "") if group.shape else ""
