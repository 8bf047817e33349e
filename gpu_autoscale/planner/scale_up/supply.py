"""The nodes that pods can be counted on: in service, upcoming, or added by this plan."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import AffinityUnmet, SpreadTooUneven
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.fit import Fitter, SimulatedNode
from gpu_autoscale.planner.scale_up.demand import Placement
from gpu_autoscale.planner.scale_up.search_positions import SearchPositions
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup, StartingNode


class Availability(Enum):
    IN_SERVICE = auto()
    UPCOMING = auto()
    NEW = auto()  # this plan adds it


@dataclass(slots=True, eq=False, repr=False)
class CandidateNode:
    simulated: SimulatedNode
    availability: Availability
    group: NodeGroup | None  # None for a GPU node that is in no node group
    machine: MachineState | None
    starting: StartingNode | None = None  # for an upcoming node that is in no node group
    placed_pods: int = 0
    being_freed: bool = False  # it is modelled without pods that are still terminating

    @property
    def name(self) -> str:
        return self.simulated.name

    @property
    def group_name(self) -> str:
        return self.group.name if self.group else ""

    @property
    def pool_name(self) -> str:
        return self.group.pool_name if self.group else ""

    @property
    def is_schedulable(self) -> bool:
        """The scheduler can bind to it now."""
        fenced = self.machine and self.machine.has_removal_taint
        return self.availability is Availability.IN_SERVICE and not (fenced or self.being_freed)


NodeFilter = Callable[[CandidateNode], bool]
_MAY_CHANGE = (AffinityUnmet, SpreadTooUneven)  # placing other pods can let a pod onto a node that refused it so


class Supply:
    def __init__(self, state: ClusterState, fitter: Fitter, being_freed: Container[str] = ()) -> None:
        self._state, self._fitter = state, fitter
        self.in_service = sorted((node for node in self._nodes_in_service() if node.simulated.gpus), key=_busiest_first)
        for node in self.in_service:
            node.being_freed = node.name in being_freed
        self.in_service.sort(key=lambda node: node.being_freed)
        self._upcoming: dict[str, list[CandidateNode]] = defaultdict(list)  # by node group, new ones included
        for node in self._upcoming_nodes():
            self._upcoming[node.group_name].append(node)
        self._searches = SearchPositions()

    def nodes(self) -> Iterator[CandidateNode]:
        yield from self.in_service
        for of_group in self._upcoming.values():
            yield from of_group

    def find(self, placement: Placement, allowed: NodeFilter | None = None) -> CandidateNode | None:
        """The first node with room. Of the upcoming ones, the group that the last plan chose for the pod is first."""
        if node := self._first_fit(None, placement, allowed):
            return node
        chosen = self._state.snapshot.memory.scratch.chosen_groups.get(placement.pod.key)
        for name in sorted(self._upcoming, key=lambda name: name != chosen):
            node = self._first_fit(name, placement, allowed)
            if node and not _is_only_advised(node):
                return node
        return None

    def find_in(self, group: NodeGroup, placement: Placement, allowed: NodeFilter | None) -> CandidateNode | None:
        """The first of the group's upcoming and new nodes with room."""
        return self._first_fit(group.name, placement, allowed)

    def add_node(self, group: NodeGroup, shape: Shape) -> CandidateNode:
        nodes = self._upcoming[group.name]
        simulated = self._fitter.new_node(f"{group.name}+{len(nodes) + 1}", shape)
        nodes.append(CandidateNode(simulated, Availability.NEW, group, None))
        return nodes[-1]

    def remove_node(self, node: CandidateNode) -> None:
        """Undo `add_node`."""
        self._upcoming[node.group_name].remove(node)
        self._fitter.remove_node(node.simulated)

    def place(self, placement: Placement, node: CandidateNode) -> None:
        self._fitter.place(placement.requirements, node.simulated)
        placement.node = node
        node.placed_pods += 1
        self._searches.pod_placed()

    def unplace(self, placement: Placement, node: CandidateNode) -> None:
        """Only for the pods that were placed last, and for all of those before the next search."""
        if not placement.refused_on_new_node:
            self._fitter.unplace(placement.requirements, node.simulated)
            node.placed_pods -= 1
            self._searches.pod_unplaced()
        placement.node = None
        placement.refused_on_new_node = False

    def _first_fit(self, group: str | None, placement: Placement, allowed: NodeFilter | None) -> CandidateNode | None:
        """Among the group's upcoming nodes, or with no group, among the nodes in service."""
        nodes = self.in_service if group is None else self._upcoming[group]
        requirements = placement.requirements
        gpus = 0 if requirements.shares else requirements.gpus
        start = self._skip_full_nodes(group, nodes, gpus)
        if start == len(nodes) or requirements.too_costly:
            return None
        search = (group, allowed, placement.refused_groups, placement.refused_nodes, placement.demand.pool)
        for_good, for_now = (search, requirements.kind), (search, requirements.refusal_key())
        refused_for_good = max(start, self._searches.get(for_good))
        index = max(refused_for_good, self._searches.get(for_now))
        topology = requirements.topology
        if topology and topology.is_first_of_its_group and not topology.spread:
            refused_for_good = index  # nothing that refused it can change
        while index < len(nodes):
            node, misfit = nodes[index], None
            if node.simulated.gpus_free >= gpus and (not allowed or allowed(node)) and _may_use(placement, node):
                misfit = self._misfit(placement, node)
                if misfit is None:
                    break
            if refused_for_good == index and not isinstance(misfit, _MAY_CHANGE):
                refused_for_good += 1
            index += 1
        if not requirements.shares_claim:  # once another pod has that claim on a node, this one needs no device there
            self._searches.advance(for_good, refused_for_good)
            self._searches.advance(for_now, index)
        return nodes[index] if index < len(nodes) else None

    def _skip_full_nodes(self, group: str | None, nodes: Sequence[CandidateNode], gpus: int) -> int:
        index = self._searches.get((group, gpus))
        while index < len(nodes) and nodes[index].simulated.gpus_free < gpus:
            index += 1
        self._searches.advance((group, gpus), index)
        return index

    def _misfit(self, placement: Placement, node: CandidateNode) -> Reason | None:
        if node.availability is not Availability.IN_SERVICE and node.group and node.group.shape:
            return self._fitter.check_scale_up(placement.requirements, node.simulated, node.group.shape)
        return self._fitter.check(placement.requirements, node.simulated)

    def _nodes_in_service(self) -> Iterator[CandidateNode]:
        state = self._state
        for node in filter(state.is_supply, state.nodes.values()):
            if state.unknowns.has_unreadable_pod(node.name) or node.name in state.starting_outside_groups:
                continue
            machine = state.machines_by_node.get(node.name)
            if machine is None:
                if node.name in state.snapshot.devices.by_node or any(map(state.is_accelerator, node.allocatable)):
                    yield CandidateNode(self._fitter.existing_node(node), Availability.IN_SERVICE, None, None)
            elif machine.in_service:
                group = state.group_of(machine)
                yield CandidateNode(self._fitter.existing_node(node), Availability.IN_SERVICE, group, machine)

    def _upcoming_nodes(self) -> Iterator[CandidateNode]:
        for group in self._state.groups.values():
            for machine in group.machines:
                if not machine.upcoming or group.shape is None or (group.closed and not machine.node):
                    continue
                if machine.node and not self._state.is_supply(machine.node):
                    continue
                if machine.node:
                    simulated = self._fitter.existing_node(machine.node)
                else:
                    simulated = self._fitter.new_node(machine.name, group.shape)
                yield CandidateNode(simulated, Availability.UPCOMING, group, machine)
        for name, starting in self._state.starting_outside_groups.items():
            simulated = self._fitter.existing_node(self._state.nodes[name])
            yield CandidateNode(simulated, Availability.UPCOMING, None, None, starting)


def _may_use(placement: Placement, node: CandidateNode) -> bool:
    if placement.demand.pool and node.machine and node.machine.health:  # spare capacity would keep it for ever
        return False
    refused = node.group_name in placement.refused_groups or node.name in placement.refused_nodes
    return not refused and placement.demand.pool in ("", node.pool_name)


def _is_only_advised(node: CandidateNode) -> bool:
    """A new node in a group that we may not write to will never come, so it is no capacity."""
    return node.availability is Availability.NEW and not (node.group and node.group.writable)


def _busiest_first(node: CandidateNode) -> tuple[bool, bool, bool, float, int, str]:
    """A node that a pod is counted on is kept from scale-down. So busy nodes come first, then the best idle one."""
    idle = node.simulated.gpus_free == node.simulated.gpus
    price = (node.group.hourly_price or 0) if idle and node.group else 0
    outdated = bool(idle and node.group and node.machine and node.group.is_outdated(node.machine))
    return not node.is_schedulable, idle, outdated, price, node.simulated.gpus_free, node.name
