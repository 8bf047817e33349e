"""The only ledger of room for evicted pods. Room stays taken, so that two nodes never count on the same."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import DeviceClaimRef, Pod
from gpu_autoscale.model.reasons.machines import HeldByPod
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import PodRequirements, SimulatedNode
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState

LOOK_AGAIN_EVERY = 60  # seconds; room on nodes without GPUs comes and goes without causing a plan


class Room:
    def __init__(self, state: ClusterState, up: ScaleUp, deadlines: Deadlines) -> None:
        self._state, self._deadlines, self._fitter = state, deadlines, state.new_fitter()
        self._pods_to_add = dict(up.placed_pods)
        self._reserved: dict[str, list[tuple[PodRequirements, SimulatedNode]]] = {}  # by the node that they leave
        self._arrivals: Counter[str] = Counter()  # by the node that they go to

    def reserve(self, machine: MachineState) -> HeldByPod | None:
        """For all of its pods or none, widest first. Asking again changes nothing."""
        if machine.node_name in self._reserved or not machine.pods_to_evict:
            return None
        reserved = self._reserved[machine.node_name] = []
        for pod in sorted(machine.pods_to_evict, key=self._state.gpus_of, reverse=True):
            requirements = self._replacement_of(pod)
            node = next(self._nodes_with_room(requirements), None) if requirements else None
            if requirements is None or node is None:
                self.release(machine)
                if not self._state.gpus_of(pod):
                    self._deadlines.add(self._state.now + LOOK_AGAIN_EVERY)
                return HeldByPod(pod.key, "NowhereElse")
            self._fitter.place(requirements, node)
            self._arrivals[node.name] += 1
            reserved.append((requirements, node))
        return None

    def release(self, machine: MachineState) -> None:
        for requirements, node in self._reserved.pop(machine.node_name, ()):
            self._fitter.unplace(requirements, node)
            self._arrivals[node.name] -= 1

    def is_destination(self, machine: MachineState) -> bool:
        """Whether room is reserved on it. Emptying it would move those pods a second time."""
        return self._arrivals[machine.node_name] > 0

    def could_take(self, node: Node, pod: Pod) -> bool:
        requirements = self._replacement_of(pod)
        return requirements is not None and not self._fitter.check(requirements, self._with_pending_pods(node))

    @cached_property
    def free_gpus(self) -> Sequence[int]:
        """On each node that GPU pods can be moved to."""
        return [node.gpus_free for node in self._gpu_destinations]

    def _replacement_of(self, pod: Pod) -> PodRequirements | None:
        """None if it has no sure place: a pod that uses GPUs without requesting them could land on any node."""
        if pod.device_claims:  # a claim that was made from a template stays with the old pod
            claims = (DeviceClaimRef(template=each.template) if each.template else each for each in pod.device_claims)
            pod = replace(pod, name=f"{pod.name}-replacement", node="", device_claims=tuple(claims))
        found = self._fitter.requirements_of(pod)
        if not isinstance(found, PodRequirements):
            return None
        return found if not found.gpus or found.accelerators or found.fraction else None

    def _nodes_with_room(self, requirements: PodRequirements) -> Iterator[SimulatedNode]:
        for node in self._gpu_destinations if requirements.gpus else self._other_destinations():
            is_open = node.gpus_free >= requirements.gpus and node.name not in self._reserved
            if is_open and not self._fitter.check(requirements, node):
                yield node

    def _other_destinations(self) -> Iterator[SimulatedNode]:
        """Each search starts where the last one ended, past the nodes that are already full."""
        for _ in range(len(self._staying_nodes)):
            yield self._with_pending_pods(self._staying_nodes[0])
            self._staying_nodes.rotate(-1)

    @cached_property
    def _staying_nodes(self) -> deque[Node]:
        """Those in no node group of ours, and then the busy ones."""
        in_groups = self._state.machines_by_node
        nodes = deque(node for name, node in self._state.nodes.items() if name not in in_groups)
        nodes.extend(each.node for each in in_groups.values() if each.node and each.in_service and each.gpu_pods)
        return nodes

    @cached_property
    def _gpu_destinations(self) -> Sequence[SimulatedNode]:
        """Fullest first. They may be in any pool or in none, since the scheduler would use them all the same."""
        nodes = [self._with_pending_pods(node) for node in self._state.nodes.values() if self._takes_gpu_pods(node)]
        return sorted(nodes, key=lambda node: (node.gpus_free, node.name))

    def _takes_gpu_pods(self, node: Node) -> bool:
        state = self._state
        if node.name in state.unhealthy_nodes or node.taken_out_by:
            return False
        if machine := state.machines_by_node.get(node.name):
            has_room = machine.gpus_used < machine.gpus
            return has_room and machine.is_busy and not machine.has_removal_taint and not node.updating
        if node.name not in state.snapshot.devices.by_node and not any(map(state.is_accelerator, node.allocatable)):
            return False
        pods = state.pods_by_node.get(node.name, ())
        return any(state.gpus_of(pod) for pod in pods if not (pod.part_of_node or pod.deleting))

    def _with_pending_pods(self, node: Node) -> SimulatedNode:
        """The node as it will be once the Pending pods that scale-up has counted on it are bound."""
        simulated = self._fitter.existing_node(node)
        for pod in self._pods_to_add.pop(node.name, ()):
            requirements = self._fitter.requirements_of(pod)
            if isinstance(requirements, PodRequirements):
                self._fitter.place(requirements, simulated)
        return simulated
