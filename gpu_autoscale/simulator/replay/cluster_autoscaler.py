"""A model of OpenShift's cluster autoscaler, correctly configured. docs/cost.md gives its rules and their source."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.quantities import CPU, MEMORY, PODS
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.clock import Timer
from gpu_autoscale.simulator.cluster.hardware import SimulatedHardware
from gpu_autoscale.simulator.cluster.scoring import NodeInfo

SCAN_INTERVAL = 10
GPU_POD_AGE = 30  # it does not scale up until the oldest unschedulable GPU pod is this old
DELAY_AFTER_ADD = 600  # nor scale down for this long after a scale-up
UTILIZATION_THRESHOLD = 0.5  # only a node with a smaller share of its GPUs in use can be unneeded
ROUNDING_ERROR = 1e-3


class ClusterAutoscalerModel:
    def __init__(
        self, cluster: SimulatedCluster, hardware: Mapping[str, SimulatedHardware], nodes: Mapping[str, NodeInfo]
    ) -> None:
        """`nodes` is the scheduler's running count of what each node holds. It is only read."""
        self._cluster, self._clock = cluster, cluster.clock
        self._nodes = nodes
        self._templates = {name: _template(each) for name, each in hardware.items()}
        self._pools = {name: pool for pool in cluster.pools.values() for name in pool.node_groups}
        self._jobs_may_move = any(pool.consolidate_after is not None for pool in cluster.pools.values())
        self._unneeded_since: dict[str, float] = {}
        self._draining = ""  # it drains one node at a time
        self._scale_down_allowed_at = self._started_at = self._clock.now
        self._timer = Timer(cluster.clock, self._scan)
        cluster.watch_everything(lambda before, after: self._scan_after(self._clock.now))

    def _scan_after(self, time: float) -> None:
        """Schedules the first scan after this time. Scans that would find nothing new are skipped, for speed."""
        scans_so_far = (time - self._started_at + ROUNDING_ERROR) // SCAN_INTERVAL
        self._timer.set(self._started_at + (scans_so_far + 1) * SCAN_INTERVAL)

    def _is_due(self, deadline: float) -> bool:
        """Whether the deadline has passed. If it has not, a scan is scheduled for then."""
        if self._clock.now < deadline - ROUNDING_ERROR:
            self._scan_after(max(self._clock.now, deadline - SCAN_INTERVAL / 2))
            return False
        return True

    def _scan(self) -> None:
        if self._draining and not self._jobs_on(self._draining):
            self._remove(self._draining)
            self._draining = ""
            return  # a scale-up at the same instant would cancel the decrement, so that is left to the next scan
        unplaced = self._without_room()
        pods_too_new = bool(unplaced) and not self._is_due(min(pod.created for pod in unplaced) + GPU_POD_AGE)
        if unplaced and not pods_too_new:
            self._scale_up(unplaced)
        self._unneeded_since = {name: self._unneeded_since.get(name, self._clock.now) for name in self._unneeded()}
        if self._unneeded_since and not pods_too_new and self._is_due(self._scale_down_allowed_at):
            self._scale_down()

    def _without_room(self) -> list[Pod]:
        """The unschedulable pods that neither the nodes nor the machines on their way will hold."""
        pending = [pod for pod in self._cluster.unbound_pods() if pod.unschedulable]
        if not pending:
            return []
        nodes = []
        for machine in self._cluster.machines.values():
            if machine.marked or machine.deleting or machine.name == self._draining:
                continue
            info = self._nodes.get(machine.node)
            if info is None or not info.gpus:
                nodes.append(NodeInfo(self._templates[machine.node_group]))
            elif info.free_gpus:
                nodes.append(info.copy())
        return [pod for pod in pending if not _place(pod, nodes)]

    def _scale_up(self, pods: Sequence[Pod]) -> None:
        options = {
            name: nodes
            for name, pool in self._pools.items()
            if (nodes := _estimate(pods, self._templates[name], pool.max_nodes - self._size(pool)))
        }
        if options:
            name = min(options, key=lambda name: _waste(options[name]))
            self._resize(name, len(options[name]))
            self._scale_down_allowed_at = self._clock.now + DELAY_AFTER_ADD

    def _unneeded(self) -> list[str]:
        """The empty nodes, and then those under the threshold whose jobs may move and fit on the nodes that stay."""
        with_room = {name: info for name, info in self._nodes.items() if info.free_gpus and not info.node.cordoned}
        unneeded = [name for name, info in with_room.items() if info.free_gpus == info.gpus]
        if not self._jobs_may_move:
            return unneeded
        staying = {name: info for name, info in with_room.items() if name not in unneeded}
        underused = [name for name, info in staying.items() if 1 - info.free_gpus / info.gpus < UTILIZATION_THRESHOLD]
        underused.sort(key=lambda name: name not in self._unneeded_since)  # earlier candidates are tried first
        for name in underused:
            jobs = self._jobs_on(name)
            was_given_jobs = staying[name].free_gpus < with_room[name].free_gpus
            if was_given_jobs or self._pool_of(name).consolidate_after is None:
                continue
            others = {other: info.copy() for other, info in staying.items() if other != name}
            destinations = list(others.values())
            if all(_place(pod, destinations) for pod in jobs):
                staying = others
                unneeded.append(name)
        return unneeded

    def _scale_down(self) -> None:
        for name, since in self._unneeded_since.items():
            pool = self._pool_of(name)
            size = self._size(pool)
            if self._draining and self._pool_of(self._draining) is pool:
                size -= 1
            if size <= pool.min_nodes or not self._is_due(since + pool.idle_timeout):
                continue
            jobs = self._jobs_on(name)
            if not jobs:
                self._remove(name)
            elif not self._draining:
                self._draining = name
                self._cluster.nodes.change(name, cordoned=True)
                for pod in jobs:
                    self._cluster.pods.change(pod.name, deleting=True)

    def _remove(self, name: str) -> None:
        self._cluster.nodes.change(name, cordoned=True)
        self._cluster.machines.change(name, marked=True)
        self._resize(self._cluster.machines[name].node_group, -1)

    def _jobs_on(self, node: str) -> list[Pod]:
        return [pod for pod in self._cluster.pods_on(node) if not pod.part_of_node]

    def _pool_of(self, machine: str) -> Pool:
        return self._pools[self._cluster.machines[machine].node_group]

    def _size(self, pool: Pool) -> int:
        return sum(self._cluster.node_groups[name].replicas for name in pool.node_groups)

    def _resize(self, name: str, by: int) -> None:
        self._cluster.node_groups.change(name, replicas=self._cluster.node_groups[name].replicas + by)


def _template(hardware: SimulatedHardware) -> Node:
    """What a node has left for jobs."""
    free = Counter({**hardware.allocatable, **hardware.accelerators})
    for pod in hardware.daemons:
        free.subtract({**pod.needs.requests, PODS: 1})
    return Node(name="template", allocatable=free)


def _place(pod: Pod, nodes: Sequence[NodeInfo]) -> bool:
    info = next((info for info in nodes if info.has_room(pod)), None)
    if info:
        info.add(pod)
    return info is not None


def _estimate(pods: Sequence[Pod], template: Node, limit: int) -> list[NodeInfo]:
    """First fit, largest first, where size is CPU and memory."""

    def size(pod: Pod) -> float:
        return sum(pod.needs.requests.get(resource, 0) / template.allocatable[resource] for resource in (CPU, MEMORY))

    nodes: list[NodeInfo] = []
    for pod in sorted(pods, key=size, reverse=True):
        if _place(pod, nodes) or len(nodes) >= limit:
            continue
        new_node = NodeInfo(template)
        if _place(pod, [new_node]):
            nodes.append(new_node)
    return nodes


def _waste(nodes: Sequence[NodeInfo]) -> float:
    """The least-waste expander's measure: the shares of CPU and of memory that would stay unused."""
    return sum(1 - info.requested[r] / info.node.allocatable[r] for info in nodes for r in (CPU, MEMORY)) / len(nodes)
