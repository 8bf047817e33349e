"""The only ledger of room for evicted pods. Room stays taken, so that two nodes never count on the same."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.model.nodes import KARPENTER_POOL, Node
from gpu_autoscale.model.pods import DeviceClaimRef, Pod
from gpu_autoscale.model.reasons.machines import HeldByPod
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import Fitter, PodRequirements, SimulatedNode
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState

LOOK_AGAIN_EVERY = 60  # seconds; room on nodes without GPUs comes and goes without causing a plan


class Room:
    def __init__(
        self, state: ClusterState, up: ScaleUp, stays: Callable[[MachineState], bool], deadlines: Deadlines
    ) -> None:
        """`stays` says whether an empty node is paid for anyway. It is asked when a GPU pod first needs room."""
        self._stays, self._bound_only = stays, state.new_fitter()
        self._state, self._deadlines, self._fitter = state, deadlines, state.new_fitter()
        self._pods_to_add = dict(up.placed_pods)
        self._reserved: dict[str, list[tuple[PodRequirements, SimulatedNode]]] = {}  # by the node that they leave
        self._arrivals: Counter[str] = Counter()  # by the node that they go to
        on_tainted = (pod for each in state.machines_by_node.values() if each.tainted_since for pod in each.pods)
        late = (pod for pod in on_tainted if pod.deleting and pod.owner and pod.owner.kind in ("StatefulSet", "Job"))
        self._evicted = [pod for pod in late if not state.gpus_of(pod)]  # the record of a drain holds room for GPU pods

    def reserve(self, machine: MachineState) -> HeldByPod | None:
        """For all of its pods or none, widest first. Asking again changes nothing."""
        if machine.node_name in self._reserved or not machine.pods_to_evict:
            return None
        self._reserve_for_late_replacements()
        reserved = self._reserved[machine.node_name] = []
        for pod in sorted(machine.pods_to_evict, key=self._state.gpus_of, reverse=True):
            requirements = self._replacement_of(pod, self._fitter)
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

    def destinations(self, machine: MachineState) -> list[str]:
        """The nodes on which room is reserved for its GPU pods."""
        return [node.name for requirements, node in self._reserved.get(machine.node_name, ()) if requirements.gpus]

    def open_to(self, machine: MachineState) -> list[Node]:
        """Where the scheduler could put one of its GPU pods, which knows nothing of what we keep room for."""
        state, fitter = self._state, self._bound_only
        pods = [each for pod in machine.gpu_pods_to_evict if (each := self._replacement_of(pod, fitter))]
        nodes = (node for node in state.nodes.values() if self._has_free_gpus(node) and node is not machine.node)
        return [node for node in nodes if not all(fitter.check(pod, fitter.existing_node(node)) for pod in pods)]

    @cached_property
    def free_gpus(self) -> Sequence[int]:
        """On each node that GPU pods can be moved to."""
        return [node.gpus_free for node in self._gpu_destinations]

    def _reserve_for_late_replacements(self) -> None:
        """A StatefulSet or a Job replaces an evicted pod only some time later. Until then its room must stay free."""
        while self._evicted:
            requirements = self._replacement_of(self._evicted.pop(), self._fitter)
            if requirements and (node := next(self._nodes_with_room(requirements), None)):
                self._fitter.place(requirements, node)

    def _replacement_of(self, pod: Pod, fitter: Fitter) -> PodRequirements | None:
        """None if it has no sure place: a pod that uses GPUs without requesting them could land on any node."""
        if pod.device_claims:  # a claim that was made from a template stays with the old pod
            claims = (DeviceClaimRef(template=each.template) if each.template else each for each in pod.device_claims)
            pod = replace(pod, name=f"{pod.name}-replacement", node="", device_claims=tuple(claims))
        found = fitter.requirements_of(pod)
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
        """It is sound, and is paid for whether or not they come."""
        state = self._state
        if node.name in state.unhealthy_nodes or node.taken_out_by or node.updating or not self._has_free_gpus(node):
            return False
        machine = state.machines_by_node.get(node.name)
        if machine and state.group_of(machine).ending:
            return False
        if machine is None:
            work = (pod for pod in state.pods_by_node.get(node.name, ()) if not (pod.part_of_node or pod.deleting))
            return KARPENTER_POOL not in node.labels or any(map(state.gpus_of, work))
        group = state.group_of(machine)
        never_scaled = group.pool is None and group.spec.autoscaler is None
        return machine.is_busy or (machine.in_service and (never_scaled or self._stays(machine)))

    def _has_free_gpus(self, node: Node) -> bool:
        state = self._state
        if machine := state.machines_by_node.get(node.name):
            return machine.gpus_used < machine.gpus and not machine.has_removal_taint
        return node.name in state.snapshot.devices.by_node or any(map(state.is_accelerator, node.allocatable))

    def _with_pending_pods(self, node: Node) -> SimulatedNode:
        """The node as it will be once the Pending pods that scale-up has counted on it are bound."""
        simulated = self._fitter.existing_node(node)
        for pod in self._pods_to_add.pop(node.name, ()):
            requirements = self._fitter.requirements_of(pod)
            if isinstance(requirements, PodRequirements):
                self._fitter.place(requirements, simulated)
        return simulated
