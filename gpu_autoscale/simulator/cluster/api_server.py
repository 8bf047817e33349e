"""The simulated API server: it holds the objects, and tells its watchers of each change."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from gpu_autoscale.model.gangs import ProvisioningRequest
from gpu_autoscale.model.machines import Machine, NodeGroupSpec
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.simulator.cluster.clock import VirtualClock

Item = TypeVar("Item", Pod, Node, Machine, NodeGroupSpec, Pool, ProvisioningRequest)


class SimulatedStore(dict[str, Item], Generic[Item]):
    """Objects of one kind. Names are unique across namespaces here."""

    def __init__(self) -> None:
        self._watchers: list[Callable[[Item | None, Item | None], None]] = []
        self._versions = itertools.count(1)

    def watch(self, watcher: Callable[[Item | None, Item | None], None]) -> None:
        """The watcher gets each object as it was and as it is; None where it did not or does not exist."""
        self._watchers.append(watcher)

    def put(self, item: Item) -> None:
        if hasattr(item, "resource_version"):
            item = replace(item, resource_version=str(next(self._versions)))
        before = self.get(item.name)
        self[item.name] = item
        for watcher in self._watchers:
            watcher(before, item)

    def change(self, name: str, /, **fields: Any) -> None:
        if name in self:
            self.put(replace(self[name], **fields))

    def remove(self, name: str) -> None:
        if (before := self.pop(name, None)) is not None:
            for watcher in self._watchers:
                watcher(before, None)


class SimulatedCluster:
    def __init__(self, start: float, seed: int = 0) -> None:
        self.clock = VirtualClock(start)
        self.random = random.Random(seed)  # breaks every tie, so that a run can be repeated
        self.pools: SimulatedStore[Pool] = SimulatedStore()
        self.node_groups: SimulatedStore[NodeGroupSpec] = SimulatedStore()
        self.machines: SimulatedStore[Machine] = SimulatedStore()
        self.nodes: SimulatedStore[Node] = SimulatedStore()
        self.pods: SimulatedStore[Pod] = SimulatedStore()  # unfinished
        self.provisioning_requests: SimulatedStore[ProvisioningRequest] = SimulatedStore()
        self.static_objects = Snapshot()  # what the simulation never changes: policy, budgets, the GPU stack
        self._pods_by_node: dict[str, dict[str, Pod]] = defaultdict(dict)
        self.pods.watch(self._index)

    def watch_everything(self, watcher: Callable[[object, object], None]) -> None:
        for store in (self.pools, self.node_groups, self.machines, self.nodes, self.pods, self.provisioning_requests):
            store.watch(watcher)

    def pods_on(self, node: str) -> list[Pod]:
        return list(self._pods_by_node.get(node, {}).values()) if node else []

    def unbound_pods(self) -> Collection[Pod]:
        return self._pods_by_node[""].values()

    def machines_of(self, node_group: str) -> list[Machine]:
        return [machine for machine in self.machines.values() if machine.node_group == node_group]

    def snapshot(self, memory: Memory) -> Snapshot:
        return replace(
            self.static_objects,
            pools=tuple(self.pools.values()),
            node_groups=tuple(self.node_groups.values()),
            machines=tuple(self.machines.values()),
            nodes=tuple(self.nodes.values()),
            pods=tuple(self.pods.values()),
            provisioning_requests=tuple(self.provisioning_requests.values()),
            memory=memory,
        )

    def _index(self, before: Pod | None, after: Pod | None) -> None:
        if before and (after is None or after.node != before.node):
            del self._pods_by_node[before.node][before.name]
        if after:
            self._pods_by_node[after.node][after.name] = after
