"""A node in the scheduling simulation: what it offers, and running totals of what is left."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.devices import DEVICES, Device
from gpu_autoscale.model.nodes import HOSTNAME, Node, Taint
from gpu_autoscale.model.pods import HostPort, Pod
from gpu_autoscale.model.quantities import PODS, Resources
from gpu_autoscale.model.shapes import Shape

CORDON = Taint("node.kubernetes.io/unschedulable")
_NOT_READY = Taint("node.kubernetes.io/not-ready")
_KUBELET_LABELS = ("kubernetes.io/", "topology.")  # prefixes of labels that are final once the node has registered

IsAccelerator = Callable[[str], bool]


@dataclass(slots=True, eq=False, repr=False)
class SimulatedNode:
    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    allocatable: Resources
    accelerators: tuple[str, ...]  # the resources in `allocatable` that count towards `gpus`
    free: dict[str, int]
    gpus: int
    gpus_free: int
    cordoned: bool = False
    # By number. It is replaced and never changed, so that copies of the node can share it.
    ports: Mapping[int, Sequence[HostPort]] = field(default_factory=dict)
    placed_pods: list[Pod] = field(default_factory=list)  # on the node in the simulation only, not bound to it
    devices: Sequence[Device] = ()
    allocated_devices: set[int] = field(default_factory=set)  # indexes into `devices`
    bound_pods: Sequence[Pod] = ()
    _daemons: list[Pod] | None = None
    _daemon_requests: dict[str, int] = field(default_factory=dict)

    @property
    def daemons(self) -> list[Pod]:
        """The DaemonSet and static pods that it runs, or will."""
        if self._daemons is None:
            pods = (*self.bound_pods, *self.placed_pods)
            self._daemons = [pod for pod in pods if pod.part_of_node and not pod.validates_gpus]
        return self._daemons

    def daemon_to_blame(self, resource: str, needed: int) -> Pod | None:
        """The largest DaemonSet pod, if the daemons alone leave too little of the resource."""
        if resource not in self._daemon_requests:
            self._daemon_requests[resource] = sum(pod.needs.requests.get(resource, 0) for pod in self.daemons)
        if needed + self._daemon_requests[resource] <= self.allocatable[resource]:
            return None
        owned = [pod for pod in self.daemons if not pod.static and resource in pod.needs.requests]
        return max(owned, key=lambda pod: pod.needs.requests[resource], default=None)

    predicted: bool = False  # no node of its kind has been seen, so it may have more resources than these

    def add_pod(self, pod: Pod, requests: Resources) -> None:
        self.placed_pods.append(pod)
        if pod.needs.host_ports:
            self.ports = _ports_of((*self.bound_pods, *self.placed_pods))
        for resource, amount in requests.items():
            self.free[resource] = self.free.get(resource, 0) - amount
        self.count_free_gpus()

    def remove_pod(self, pod: Pod, requests: Resources) -> None:
        self.placed_pods.remove(pod)
        if pod.needs.host_ports:
            self.ports = _ports_of((*self.bound_pods, *self.placed_pods))
        for resource, amount in requests.items():
            self.free[resource] += amount
        self.count_free_gpus()

    def set_devices(self, devices: Sequence[Device], allocated: Iterable[int] = ()) -> None:
        self.devices = devices
        self.allocated_devices = set(allocated)
        # Presumed devices are the GPUs that the node also offers as a resource, so they are counted already.
        counted_already = self.gpus > 0 and any(device.presumed for device in devices)
        if not counted_already:
            self.gpus += len(devices)
        self.count_free_gpus()

    def count_free_gpus(self) -> None:
        """Bring `gpus_free` up to date with `free` and `allocated_devices`."""
        used = len(self.allocated_devices)
        if self.devices:
            self.free[DEVICES] = len(self.devices) - used
        for resource in self.accelerators:
            used += self.allocatable[resource] - max(self.free[resource], 0)
        self.gpus_free = max(self.gpus - used, 0)

    def copy_as(self, name: str) -> "SimulatedNode":
        """A copy under another name. Only for a node that has no device allocated."""
        return SimulatedNode(
            name,
            {**self.labels, HOSTNAME: name},
            self.taints,
            self.allocatable,
            self.accelerators,
            self.free.copy(),
            self.gpus,
            self.gpus_free,
            self.cordoned,
            self.ports,
            self.placed_pods.copy(),
            self.devices,
            predicted=self.predicted,
        )


def node_as_it_is(node: Node, pods: Sequence[Pod], is_accelerator: IsAccelerator) -> SimulatedNode:
    simulated = _build(node.name, node.labels, _effective_taints(node), node.allocatable, pods, (), is_accelerator)
    simulated.cordoned = node.cordoned
    return simulated


def node_from_shape(shape: Shape, is_accelerator: IsAccelerator) -> SimulatedNode:
    simulated = _build("", shape.labels, shape.taints, shape.allocatable, (), shape.daemons, is_accelerator)
    simulated.predicted = not shape.learned
    return simulated


def node_as_expected(node: Node, shape: Shape, pods: Sequence[Pod], is_accelerator: IsAccelerator) -> SimulatedNode:
    """A node that is still starting, as it will be once it is up.

    Where the node and its shape differ, the shape wins, and the node's start-up taints are ignored. Otherwise a pod
    that fits the shape would not fit the node that was added for it, and would trigger another scale-up.
    """
    allocatable = {name: amount for name, amount in node.allocatable.items() if not is_accelerator(name)}
    for name, amount in shape.allocatable.items():
        allocatable[name] = max(amount, allocatable.get(name, 0))
    final_labels = {key: value for key, value in node.labels.items() if key.startswith(_KUBELET_LABELS)}
    labels = {**node.labels, **shape.labels, **final_labels}
    running_daemons = {_daemon_identity(pod) for pod in pods if pod.part_of_node}
    missing_daemons = [pod for pod in shape.daemons if _daemon_identity(pod) not in running_daemons]
    return _build(node.name, labels, shape.taints, allocatable, pods, missing_daemons, is_accelerator)


def _effective_taints(node: Node) -> tuple[Taint, ...]:
    """The node's taints without ours, which we can lift, and with the one that the node controller is about to add."""
    taints = tuple(taint for taint in node.taints if not taint.liftable)
    if not node.ready and not any(taint.key.endswith(("/not-ready", "/unreachable")) for taint in taints):
        return (_NOT_READY, *taints)
    return taints


def _daemon_identity(pod: Pod) -> tuple[str, str]:
    """The same on every node. A static pod is named after its node, so it is identified by its namespace alone."""
    if pod.owner and pod.owner.kind == "DaemonSet":
        return pod.namespace, pod.owner.name
    return pod.namespace, ""


def _build(
    name: str,
    labels: Labels,
    taints: tuple[Taint, ...],
    allocatable: Resources,
    bound_pods: Sequence[Pod],
    daemons: Sequence[Pod],
    is_accelerator: IsAccelerator,
) -> SimulatedNode:
    accelerators = tuple(resource for resource, amount in allocatable.items() if amount and is_accelerator(resource))
    gpus = sum(allocatable[resource] for resource in accelerators)
    free = dict(allocatable)
    for pod in bound_pods:
        for resource, amount in pod.needs.requests.items():
            # The GPU Operator's validator releases its GPU within seconds, which is no reason to add another node.
            if resource not in accelerators or not pod.validates_gpus:
                free[resource] = free.get(resource, 0) - amount
    free[PODS] = free.get(PODS, 0) - len(bound_pods)
    node = SimulatedNode(
        name,
        labels,
        taints,
        allocatable,
        accelerators,
        free,
        gpus,
        gpus,
        ports=_ports_of(bound_pods),
        bound_pods=bound_pods,
    )
    node.count_free_gpus()
    # A daemon that does not fit stays Pending, and takes no room. The platform's own are small and preempt others.
    for daemon in sorted(daemons, key=lambda daemon: _largest_share(daemon, allocatable)):
        requests = {**daemon.needs.requests, PODS: 1}
        if all(amount <= free.get(resource, 0) for resource, amount in requests.items()):
            node.add_pod(daemon, requests)
    return node


def _ports_of(pods: Iterable[Pod]) -> dict[int, list[HostPort]]:
    ports: dict[int, list[HostPort]] = {}
    for pod in pods:
        for port in pod.needs.host_ports:
            ports.setdefault(port.port, []).append(port)
    return ports


def _largest_share(pod: Pod, allocatable: Resources) -> float:
    shares = (amount / max(allocatable.get(resource, 0), 1) for resource, amount in pod.needs.requests.items())
    return max(shares, default=0)
